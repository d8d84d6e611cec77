//! What health does to the tables, and the way that probes take.

use std::{collections::BTreeSet, net::SocketAddr};

use serde_json::json;
use tenbin_forward::{DropReason, Health, Health::*, ProbeKey, ProbeRoute, Service};
use tenbin_lab::plan::{CHASSIS, LAN};
use tenbin_packets::{Packet, SYN};
use tenbin_slice::Protocol;

use crate::{
    case::{Case, PORT, each},
    rig::Rig,
};

/// Of a table so small that these clients are sure to reach every slot.
fn winners(case: Case, rig: &Rig) -> BTreeSet<Result<u8, DropReason>> {
    let choices: Vec<_> =
        (0..400).map(|n| rig.tables().explain(Protocol::Tcp, case.client(n), case.vip())).collect();
    assert!(
        [0, 23].contains(&choices.iter().flatten().map(|c| c.slot).collect::<BTreeSet<_>>().len())
    );
    let number = |address| (11..15).find(|&number| case.backend(number) == address).unwrap();
    choices.into_iter().map(|choice| choice.map(|choice| number(choice.backend.ip()))).collect()
}

#[test]
fn no_slot_names_a_dead_backend_while_one_is_alive() {
    each(Case::is_plain, |case, rig| {
        for when_all_down in ["useAll", "refuse"] {
            rig.set_options(
                &json!({"tableSize": 23, "healthCheck": {"whenAllDown": when_all_down}}),
            );
            for combination in 0..81 {
                let health: [Health; 4] =
                    [1, 3, 9, 27].map(|place| [Up, Unprobed, Down][combination / place % 3]);
                rig.set_health((11..).zip(health));
                let best =
                    if when_all_down == "refuse" { Up } else { health.into_iter().min().unwrap() };
                let mut expected: BTreeSet<_> =
                    (11..).zip(health).filter(|&(_, h)| h == best).map(|(n, _)| Ok(n)).collect();
                expected.extend(expected.is_empty().then_some(Err(DropReason::NoBackend)));
                assert_eq!(winners(case, rig), expected, "{health:?}");
            }
        }
    });
}

#[test]
fn udp_flows_leave_a_dead_backend_only_for_a_better_one() {
    each(Case::is_plain, |case, rig| {
        rig.set_listeners(case.listeners(&[(11, 1)], &json!({"healthCheck": {}})));
        let connection = rig.connect(1);
        assert_eq!(rig.backend_for(&case.udp(1)), 11);
        rig.set_listeners(case.listeners(&[(11, 1), (12, u32::MAX)], &json!({"healthCheck": {}})));
        for (health, expected) in
            [([Down, Down], 11), ([Unprobed, Up], 11), ([Down, Up], 12), ([Up, Unprobed], 12)]
        {
            rig.set_health((11..).zip(health));
            assert_eq!(rig.backend_for(&case.udp(1)), expected, "{health:?}");
            rig.assert_alive(&connection);
        }
        rig.wait(2000);
        assert_eq!((rig.flows(), rig.traffic().new_flows), (2, 3));
    });
}

#[test]
fn a_probe_goes_to_the_backend_that_its_source_port_names_and_is_not_traffic() {
    each(Case::is_plain, |case, rig| {
        let from = |port| SocketAddr::new(LAN.host(case.inner, CHASSIS), port);
        let target = Service { address: case.vip().ip(), protocol: Protocol::Tcp, port: PORT };
        let spec = rig.label.slice.instances[0].listeners[0].clone();
        for (source_port, backend) in [(61_000, 13), (61_001, 11)] {
            let to = if case.is_nat() {
                SocketAddr::new(case.backend(backend), PORT)
            } else {
                case.vip()
            };
            if case.is_direct() {
                rig.set_probe_route(
                    ProbeKey { target, source_port },
                    ProbeRoute::new(&spec, target.address, case.backend(backend)),
                );
            }
            let syn = Packet::tcp(from(source_port), to, SYN).frame();
            let sent = rig.probe(&syn).remove(0);
            let bytes = if case.is_nat() { syn[14..].into() } else { case.as_delivered(&syn) };
            assert_eq!((case.backend_of(&sent), sent.ip.bytes), (backend, bytes));
        }
        assert!(rig.probe(&Packet::tcp(from(61_002), case.vip(), SYN).frame()).is_empty());
        assert_eq!(rig.traffic(), Default::default());
    });
}
