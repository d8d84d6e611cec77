//! Random mistakes, in every order. Removing or opening anything takes evidence that somebody meant it.

use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::{GROUP, Sim};
use crate::{fleet::StoredInstance, index::Kind, names::Owner};

pub(super) const POLICY: &str = "CycloudGatewayPolicy";
const TRAFFIC: &str = "ClusterCycloudNetworkDataplaneTrafficPolicy";
/// Every guard allows a part of this.
pub(super) const GUARD: &str = "203.0.113.0/24";
const NARROWER: &str = "203.0.113.128/25";
/// `own` is guarded by its own policy, and `heir` by that of the class `guarded`.
const GUARDED: [&str; 2] = ["n/own", "n/heir"];
const BYSTANDERS: [&str; 2] = ["calm/web", "calm/service/db"];
const CRDS: [Kind; 5] =
    [Kind::GatewayInstance, Kind::AddressClaim, Kind::GatewayPolicy, Kind::TCPRoute, Kind::Gateway];

pub(super) fn allowing(prefix: &str) -> Value {
    json!({"tenbin": {"allowedSources": [prefix]}})
}

fn route(sim: &mut Sim, name: &str, (namespace, gateway): (&str, &str)) {
    let parents = json!([{"namespace": namespace, "name": gateway}]);
    let rules = json!([{"backendRefs": [{"name": "x", "port": 80}]}]);
    sim.spec("TCPRoute", name, json!({"parentRefs": parents, "rules": rules}));
}

/// Applies every manifest as it should be, with this prefix for the careless tenant's guards.
pub(super) fn mend(sim: &mut Sim, prefix: &str) {
    CRDS.into_iter().for_each(|kind| sim.set_installed(kind, true));
    ["c", "guarded"].into_iter().for_each(|class| sim.class(class, &[1, 2]));
    sim.delete(POLICY, "n/rival");
    sim.replicas("heir", 1);
    sim.policy("tenbin-system/guard", ("GatewayClass", "guarded"), allowing(prefix));
    for (namespace, gateway, prefix) in [("n", "own", prefix), ("calm", "web", GUARD)] {
        let mut settings = allowing(prefix);
        settings["tenbin"]["families"] = Value::Null;
        settings["tenbin"]["later"] = Value::Null;
        sim.policy(&format!("{namespace}/guard"), ("Gateway", gateway), settings);
        sim.service(&format!("{namespace}/x"), 0, 2);
    }
    for (name, class) in [("n/own", "c"), ("n/heir", "guarded"), ("calm/web", "c")] {
        sim.gateway(name);
        sim.spec(
            "Gateway",
            name,
            json!({"gatewayClassName": class, "addresses": null, "infrastructure": null}),
        );
        route(sim, name, name.split_once('/').unwrap());
    }
}

pub(super) fn platform() -> Sim {
    let mut sim = Sim::new(&[&[(1, 200)], &[(2, 200)], &[(1, 100), (2, 100)]]);
    sim.class("bare", &[]);
    mend(&mut sim, GUARD);
    sim.service("calm/db", 16, 1);
    sim.spec(
        "Service",
        "calm/db",
        json!({"type": "LoadBalancer", "loadBalancerClass": "tenbin.example/c"}),
    );
    sim.settle();
    sim
}

/// On every chassis.
pub(super) fn stored(sim: &Sim, owner: &str) -> Vec<StoredInstance> {
    let (namespace, name) = owner.split_once('/').unwrap();
    let (owner, slices) = (Owner::new(namespace, name), sim.slices.values());
    slices
        .flat_map(|held| {
            held.slice.instances_of(&owner).map(|(_, found)| found.clone()).collect::<Vec<_>>()
        })
        .collect()
}

pub(super) fn delete_all(sim: &mut Sim, kind: Kind) {
    let all: Vec<_> = sim.api.objects.keys().filter(|(own, _)| *own == kind).cloned().collect();
    all.iter().for_each(|(_, key)| sim.api.delete(kind, key));
}

/// What a careless tenant of namespace `n`, or a careless administrator, does next.
fn act(sim: &mut Sim, random: &mut ChaCha8Rng) -> usize {
    let gateway = *GUARDED.choose(random).unwrap();
    let (policy, target) =
        *[("n/guard", ("Gateway", "own")), ("tenbin-system/guard", ("GatewayClass", "guarded"))]
            .choose(random)
            .unwrap();
    let edit = |sim: &mut Sim, spec| sim.spec("Gateway", gateway, spec);
    let listeners = |protocols: &[&str]| {
        let all =
            protocols.iter().map(|p| json!({"name": p.to_lowercase(), "protocol": p, "port": 80}));
        json!({"listeners": all.collect::<Value>()})
    };
    let choice = random.random_range(0..28);
    match choice {
        0 => sim.policy(policy, target, allowing("203.0.113.0/33")),
        1 => sim.policy(policy, target, allowing(NARROWER)),
        2 => sim.policy(policy, (target.0, "misspelt"), allowing(GUARD)),
        3 => sim.policy(policy, ("Gatewya", target.1), allowing(GUARD)),
        4 => sim.policy(
            "n/guard",
            ("Gateway", "own"),
            json!({"tenbin": {"families": ["unreadable"]}}),
        ),
        5 => sim.policy(
            "n/guard",
            ("Gateway", "own"),
            json!({"tenbin": {"allowedSources": null, "later": [GUARD]}}),
        ),
        6 => sim.policy("n/rival", ("Gateway", "own"), json!({})),
        7 => sim.policy("n/meddling", ("GatewayClass", "c"), json!({"network": {"replicas": 2}})),
        8 => sim.replicas("heir", random.random_range(1..=3)),
        9 => edit(sim, json!({"gatewayClassName": "misspelt"})),
        10 => edit(sim, json!({"gatewayClassName": "bare"})),
        11 => edit(sim, listeners(&["HTTP"])),
        12 => edit(sim, listeners(&["TCP", "UDP", "HTTP"])),
        13 => edit(sim, json!({"listeners": "unreadable"})),
        14 => edit(sim, json!({"infrastructure": {"parametersRef": {"name": "x"}}})),
        15 | 16 => {
            let host = 16 * random.random_range(1..=2) + random.random_range(1..7);
            edit(sim, json!({"addresses": [{"value": format!("192.0.2.{host}")}]}));
        }
        17 => {
            route(sim, "n/intruder", ("calm", "web"));
            sim.spec("TCPRoute", "n/intruder", json!({"rules": "unreadable"}));
        }
        18 => sim.service("n/x", 0, random.random_range(0..4)),
        19 => sim.apply("EndpointSlice", "n/x", json!({"endpoints": "unreadable"})),
        20 => delete_all(sim, *CRDS[..2].choose(random).unwrap()),
        21 => sim.set_installed(*CRDS.choose(random).unwrap(), false),
        22 => sim.set_installed(*CRDS.choose(random).unwrap(), true),
        23 => {
            let names =
                json!([{"name": "misspelt"}, {"name": format!("t{}", random.random_range(1..=2))}]);
            sim.spec(TRAFFIC, "c", json!({"trafficConfig": {"dataplaneTargetRefs": names}}));
        }
        24 => sim.spec(
            TRAFFIC,
            "c",
            json!({"targetRefs": [{"group": GROUP, "kind": "GatewayClass", "name": "x"}]}),
        ),
        25 => sim.restart(["", "", "--controller-name misspelt"].choose(random).unwrap()),
        26 => sim.lead(),
        _ => sim.api.now += 400,
    }
    choice
}

/// One watch event, one reconciler, one job or one push, so that they come in every order.
fn advance(sim: &mut Sim, random: &mut ChaCha8Rng) {
    match random.random_range(0..10) {
        0..3 => {
            let due: Vec<_> = sim
                .api
                .watches
                .iter()
                .filter(|(_, due)| !due.is_empty())
                .map(|(&k, _)| k)
                .collect();
            due.choose(random).is_some_and(|&kind| sim.watch(kind))
        }
        3 => sim.write(),
        4 => sim.sync(["lb1", "lb2", "lb3"].choose(random).unwrap()),
        _ => sim.reconcile(),
    };
}

#[test]
fn no_bystanders_slice_changes_and_no_guarded_gateway_opens() {
    let seeds = std::env::var("MISTAKE_SEEDS").map_or(40, |count| count.parse().unwrap());
    let guard: ipnet::IpNet = GUARD.parse().unwrap();
    for seed in 0..seeds {
        let (mut sim, mut random, mut acts) = (platform(), ChaCha8Rng::seed_from_u64(seed), vec![]);
        let before = BYSTANDERS.map(|owner| stored(&sim, owner));
        let check = |sim: &Sim, acts: &[usize]| {
            assert_eq!(BYSTANDERS.map(|owner| stored(sim, owner)), before, "seed {seed}: {acts:?}");
            for owner in GUARDED {
                let all = stored(sim, owner);
                let listeners: Vec<_> =
                    all.iter().flat_map(|i| &i.readable().unwrap().listeners).collect();
                let mut sources =
                    listeners.iter().map(|listener| listener.allowed_sources.as_ref());
                let is_guarded =
                    sources.all(|all| all.is_some_and(|all| guard.contains(&all[0].0)));
                let is_served = listeners.iter().any(|listener| listener.port == 80);
                assert!(is_guarded && is_served, "seed {seed}: {acts:?} leave {owner} as {all:?}");
            }
        };
        for _ in 0..12 {
            acts.push(act(&mut sim, &mut random));
            for _ in 0..*[0, 10, 100, 400].choose(&mut random).unwrap() {
                advance(&mut sim, &mut random);
                check(&sim, &acts);
            }
        }
        sim.settle();
        check(&sim, &acts);

        sim.restart("");
        // One whose record has been lost takes no wider guard than it has.
        mend(&mut sim, NARROWER);
        (0..3).for_each(|_| sim.wait(1000));
        check(&sim, &acts);
        for name in GUARDED.into_iter().chain(["calm/web"]) {
            let status = &sim.get("Gateway", name)["status"];
            assert_eq!(
                sim.condition("Gateway", name, "Programmed"),
                "True/Programmed",
                "seed {seed}: {acts:?}: {status}"
            );
        }
    }
}
