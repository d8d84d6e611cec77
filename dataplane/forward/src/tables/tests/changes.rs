//! A planned change must end where a plan of all the labels does.

use std::net::IpAddr;

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use tenbin_slice::{Edition, Instance, Patch};

use super::*;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn vip(label: usize, number: u8) -> IpAddr {
    [192, 0, label.try_into().unwrap(), number].into()
}

fn labels(editions: &[Edition]) -> Vec<Label> {
    let label = |(index, edition): (usize, &Edition)| Label {
        slice: edition.slice().clone(),
        vip_ranges: vec![format!("{}/30", vip(index, 0)).parse().unwrap()],
        nat_addresses: vec![vip(index, 9)],
        answers_neighbours: index != 1,
    };
    editions.iter().enumerate().map(label).collect()
}

/// From few choices, so that VIPs and tables are shared, and listeners move between instances.
fn any_instance(label: usize, name: u8, random: &mut SmallRng) -> Value {
    let vips: Vec<_> = (1..4).map(|number| vip(label, number)).collect();
    let count = random.random_range(1..3);
    let addresses: Vec<_> = vips.sample(random, count).collect();
    let listener = |_| {
        let backends = (1..=*[0, 2, 2, 3, 20].choose(random).unwrap())
            .map(|number| json!({"address": format!("198.51.100.{number}")}));
        json!({
            "protocol": "UDP",
            "port": random.random_range(1..4),
            "forwarding": (["nat", "nat", "gre"].choose(random)),
            "backends": backends.collect::<Value>(),
            "tableSize": if random.random_ratio(1, 8) { 100_003 } else { 23 },
            "healthCheck": random.random::<bool>().then(|| json!({"protocol": "TCP"})),
        })
    };
    let listeners: Value = (0..[1, 1, 2, 0][usize::from(name)]).map(listener).collect();
    json!({"name": name.to_string(), "addresses": addresses, "listeners": listeners})
}

fn any_patch(label: usize, random: &mut SmallRng) -> Patch {
    let names: Vec<u8> = [0, 1, 2, 3].sample(random, 3).copied().collect();
    let (upsert, remove) = names[..random.random_range(1..4)].split_at(random.random_range(0..2));
    let (upsert, remove) = if random.random() { (upsert, remove) } else { (remove, upsert) };
    let upsert: Value = upsert.iter().map(|&name| any_instance(label, name, random)).collect();
    let remove: Vec<_> = remove.iter().map(u8::to_string).collect();
    serde_json::from_value(json!({"upsert": upsert, "remove": remove})).unwrap()
}

fn disturb(builders: &mut [Builder; 2], random: &mut SmallRng) {
    let address = vip(random.random_range(0..NAMES.len()), random.random_range(1..4));
    let service = Service { address, protocol: Protocol::Udp, port: random.random_range(1..4) };
    let backend = SocketAddr::from(([198, 51, 100, random.random_range(1..4)], service.port));
    let unhealthy: UnhealthyBackends =
        random.random::<bool>().then_some((backend, Health::Down)).into_iter().collect();
    let most = random.random_ratio(1, 4).into();
    for builder in builders {
        builder.set_health(service, unhealthy.clone());
        builder.follow_health(most);
        builder.release_retired();
    }
}

/// Sends a few packets to each listener, and says all that can be seen.
fn observe(builder: &mut Builder, labels: &[Label]) -> Vec<String> {
    let tables = builder.build();
    let mut seen = vec![format!("{:?}", NAMES.map(|name| builder.lags_behind_health(name)))];
    for (index, label) in labels.iter().enumerate() {
        for address in (1..4).map(|number| vip(index, number)) {
            let is_used = label.slice.instances.iter().any(|i| i.addresses.contains(&address));
            let role = if is_used { Role::Vip } else { Role::UnusedVip };
            assert_eq!(tables.directory.role(address), Some(role));
            assert_eq!(tables.directory.answers_for(address), is_used && label.answers_neighbours);
            for port in 1..4 {
                let service = Service { address, protocol: Protocol::Udp, port };
                let mut written = label.slice.listeners();
                let written = written.find(|&(_, vip, spec)| Service::new(vip, spec) == service);
                let (installed, listener) =
                    (builder.traffic_of(&service), tables.directory.listener(&service));
                assert_eq!(
                    installed.as_ref().map(|found| (found.instance, address, found.spec)),
                    written
                );
                assert_eq!(listener.is_some(), written.is_some());
                let Some((installed, listener)) = installed.zip(listener) else { continue };
                for handle in (0..23).flat_map(|slot| listener.maglev().backend_at(slot)) {
                    tables.members.target(handle, 0).unwrap().counters.inbound.count(1);
                }
                seen.push(format!("{service} {:?} {:?}", installed.total, installed.backends));
            }
        }
    }
    seen
}

#[test]
fn any_series_of_changes_ends_where_whole_plans_do() {
    let random = &mut SmallRng::seed_from_u64(12);
    let mut editions = NAMES.map(|name| Edition::new(Slice::empty(name)));
    let mut builders = [(); 2].map(|()| Builder::new(1));
    builders.iter_mut().for_each(|builder| builder.set_labels(&labels(&editions)).unwrap());
    let mut changed = 0;
    while changed < 1000 {
        let index = random.random_range(0..NAMES.len());
        let Ok(edition) = editions[index].patched(&any_patch(index, random)) else { continue };
        let changes = edition.changes_since(&editions[index]);
        changed += usize::from(!changes.added.is_empty() || !changes.removed.is_empty());
        editions[index] = edition;
        let labels = labels(&editions);
        let mut plans = [
            builders[0].plan_change(NAMES[index], &changes).unwrap(),
            builders[1].plan(labels.clone()).unwrap(),
        ];
        assert!(plans[0].change.is_some());
        let [part, whole] = plans.each_mut().map(|plan| {
            plan.fill_tables();
            let counts: Vec<_> = plan.counted.iter().map(|l| (l.listeners, l.members)).collect();
            (plan.fullness(), plan.filled.len(), counts)
        });
        assert_eq!(part, whole);

        disturb(&mut builders, random);
        builders.iter_mut().zip(plans).for_each(|(builder, plan)| builder.apply(plan));
        disturb(&mut builders, random);
        let [part, whole] = builders.each_mut().map(|builder| observe(builder, &labels));
        assert_eq!(part, whole);
    }

    let table =
        builders[0].installed.values().next().map(|i| Arc::downgrade(&i.listener.balancer.table));
    builders[0].set_labels(&[]).unwrap();
    assert_eq!((builders[0].maglev_tables.bytes(), table.unwrap().strong_count()), (0, 0));
}

/// With every listener on every VIP. Each has a health check, and so may need a table to itself.
fn large(vips: u8, listeners: u16, backends: u16, table_size: u32) -> Arc<Instance> {
    let backends: Vec<_> = (1..=backends).collect();
    let options = json!({"tableSize": table_size, "healthCheck": {}});
    let label = label(&vec![&backends[..]; listeners.into()], &options);
    let addresses = (0..vips).map(|number| vip(7, number)).collect();
    Instance { addresses, ..(*label.slice.instances[0]).clone() }.into()
}

#[test]
fn a_change_is_refused_for_what_it_comes_to_with_the_other_labels() {
    let small = label(&[&[1, 2]], &json!({"tableSize": 1_048_573}));
    let empty = Edition::new(Slice::empty("b"));
    let with = |edition: &Edition| {
        vec![Label { slice: edition.slice().clone(), ..small.clone() }, small.clone()]
    };
    let mut builder = Builder::new(1);
    builder.set_labels(&with(&empty)).unwrap();
    for (instance, refusal) in [
        (large(128, 512, 0, 3), "65537 listeners"),
        (large(100, 20, 200, 211), "400002 backends"),
        (large(32, 32, 1, 1_048_573), "1074787325 bytes"),
    ] {
        let edition = empty.patched(&Patch { upsert: vec![instance], ..Patch::default() }).unwrap();
        Builder::check(&with(&edition)[..1]).unwrap();
        let error = builder.plan_change("b", &edition.changes_since(&empty)).err();
        assert_eq!(error, builder.plan(with(&edition)).err());
        assert!(error.unwrap().to_string().starts_with(refusal));
    }
}
