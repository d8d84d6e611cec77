//! Backends that only some holders can reach.

use serde_json::{Value, json};
use tenbin_api::{
    Health,
    LabelState::{Announced, Unconfirmed},
    ListenerQuery,
};
use tenbin_lab::{
    Site,
    crowd::{self, Crowd},
    fleet::{ECHO_PORTS, Fleet, LABELS, Layout},
    plan::{CHASSIS, FAMILIES, LAN},
    wait_until,
};

use crate::{echoes, holders, serve, site};

fn checked(mut slice: Value) -> Value {
    for listener in slice["instances"][0]["listeners"].as_array_mut().unwrap() {
        listener["healthCheck"] = json!({
            "protocol": "TCP", "port": 80, "intervalMillis": 1000, "timeoutMillis": 500,
            "rise": 1, "fall": 2,
        });
    }
    slice
}

#[track_caller]
fn await_health(site: &Site, number: u8, health: Health) {
    wait_until(&format!("chassis {number} to find every backend {health}"), || {
        let listeners = site.remote(number).backends(&ListenerQuery::default());
        listeners.iter().flat_map(|l| l.backends.iter().flatten()).all(|b| b.health == health)
    });
}

#[test]
fn a_chassis_that_alone_cannot_reach_the_backends_steps_down_until_it_can() {
    let holdings = [200, 100].map(|preference| vec![Layout::holding(0, preference)]).into();
    let fleet = Fleet::new(Layout { holdings, ..Layout::n_plus_one() });
    fleet.push(&checked(fleet.slice(0, 2)), &[1, 2]);
    fleet.await_order(0, &[1, 2]);
    let (client, [own4, own6]) = (&fleet.lab().client, LAN.hosts(CHASSIS));
    let crowds = ECHO_PORTS.map(|(_, port)| Crowd::open(client, &Fleet::vips(0), port, 20));

    for backend in &fleet.lab().backends {
        backend.host.filter("input", &format!("ip saddr {own4} drop"));
        backend.host.filter("input", &format!("ip6 saddr {own6} drop"));
    }
    await_health(&fleet.site, 1, Health::Down);
    let reason = fleet.site.remote(1).label_when(LABELS[0], Unconfirmed).reason;
    assert!(reason.contains("backends"), "{reason}");
    fleet.await_routes(0, &[2]);
    for vip in Fleet::vips(0) {
        crowd::connect(client, (vip, ECHO_PORTS[0].1).into()).unwrap();
    }

    fleet.lab().backends.iter().for_each(|backend| backend.host.unfilter());
    fleet.await_order(0, &[1, 2]);
    assert!(Crowd::roll_call_of(&crowds).iter().all(|report| report.lost == 0));
}

#[test]
fn backends_that_fail_and_return_for_every_holder_move_nothing() {
    let site = site();
    let all = holders::<2>(&site, &echoes(&site));
    let await_probes = |rounds: u64| {
        let attempts = || all[0].metrics().total("health_attempts_total");
        let wanted = attempts() + rounds * FAMILIES.len() as u64;
        wait_until("more probes", || attempts() >= wanted);
    };
    // Each starts its probes when it gets the slice, so they reach their verdicts apart.
    serve(&site, &checked(echoes(&site)), &[1]);
    await_health(&site, 1, Health::Up);
    serve(&site, &checked(echoes(&site)), &[2]);
    await_health(&site, 2, Health::Up);
    let monitors = all.each_ref().map(|chassis| chassis.monitor_routes());

    // The first outage outlasts any wait before a step down; the second ends with its verdicts.
    for rounds in [4, 0] {
        site.lab.backends[0].host.filter("input", "tcp dport 80 drop");
        [1, 2].into_iter().for_each(|number| await_health(&site, number, Health::Down));
        await_probes(rounds);
        site.lab.backends[0].host.unfilter();
        [1, 2].into_iter().for_each(|number| await_health(&site, number, Health::Up));
    }
    await_probes(3);
    for (number, monitor) in (1..).zip(monitors) {
        assert_eq!(monitor.changes(), [""; 0]);
        assert_eq!(site.remote(number).label("lab").state, Announced);
    }
}
