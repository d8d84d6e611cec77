//! Backends that an operator has drained, and handshakes that never finish.

use std::collections::BTreeSet;

use serde_json::json;
use tenbin_forward::{BackendDetails, DropReason, Health, Service, Unserved};
use tenbin_packets::SYN;
use tenbin_slice::Protocol;

use crate::{
    case::{Case, PORT, each_quickly},
    rig::Rig,
};

fn drain(case: Case, rig: &mut Rig, backends: &[u8]) {
    let builder = &mut rig.chassis().builder;
    builder.set_drained_backends(
        BTreeSet::from_iter(backends.iter().map(|&it| case.backend(it))).into(),
    );
    assert!(builder.lags_behind_drains());
    builder.follow_health(usize::MAX);
    assert!(!builder.lags_behind_drains());
    rig.publish();
}

fn details(case: Case, rig: &mut Rig) -> Vec<BackendDetails> {
    let service = Service { address: case.vip().ip(), protocol: Protocol::Tcp, port: PORT };
    rig.chassis().builder.listeners().details_of(&service).collect()
}

fn unserved(case: Case, rig: &mut Rig) -> Vec<Unserved> {
    let listeners = rig.chassis().builder.listeners();
    let ours = listeners.unserved(case.label_name()).filter(|it| it.0.address == case.vip().ip());
    ours.map(|(.., why)| why).collect()
}

#[test]
fn a_drained_backend_keeps_its_flows_and_gets_no_new_one_even_when_all_are_down() {
    each_quickly(Case::is_plain, |case, rig| {
        let checked = json!({"healthCheck": {"whenAllDown": "useAll"}});
        rig.set_listeners(case.listeners(&[(11, 1)], &checked));
        let connection = rig.connect(1);
        assert_eq!(rig.backend_for(&case.udp(1)), 11);
        drain(case, rig, &[11]);
        assert_eq!(unserved(case, rig), [Unserved::Drained; 2]);
        rig.refuse(&case.udp(2).frame(), DropReason::NoBackend);

        rig.set_listeners(case.listeners(&[(11, 1000), (12, 1)], &checked));
        assert_eq!(unserved(case, rig), []);
        rig.set_health([(12, Health::Down)].into_iter());
        assert_eq!(unserved(case, rig), [Unserved::Down; 2]);
        (2..20).for_each(|client| assert_eq!(rig.backend_for(&case.tcp(client, SYN)), 12));
        rig.assert_alive(&connection);
        assert_eq!(rig.backend_for(&case.udp(1)), 11);

        drain(case, rig, &[]);
        assert_eq!((rig.backend_for(&case.udp(2)), unserved(case, rig)), (11, vec![]));
        rig.set_listeners([]);
        assert_eq!(rig.chassis().builder.listeners().unserved_count(case.label_name()), 0);
    });
}

#[test]
fn a_handshake_that_never_finishes_is_counted_once_by_the_side_that_was_silent() {
    each_quickly(Case::is_nat, |case, rig| {
        rig.set_backends(&[(11, 1)]);
        let finished = rig.connect(1);
        let closed = rig.connect(2);
        rig.close(&closed);
        let abandoned = rig.open(case, 3, 7);
        rig.forward(&abandoned.syn_ack());
        for client in [4, 4, 5] {
            rig.open(case, client, 7);
        }
        let counts = |rig: &mut Rig| {
            let all = details(case, rig).into_iter();
            all.fold([0; 3], |[a, b, c], it| {
                [a + it.handshakes.unanswered, b + it.handshakes.abandoned, c + it.closed_flows]
            })
        };
        rig.run_for(5000);
        assert_eq!(counts(rig), [0, 0, 1]);
        rig.run_for(70_000);
        assert_eq!(counts(rig), [2, 1, 0]);
        rig.assert_alive(&finished);
    });
}
