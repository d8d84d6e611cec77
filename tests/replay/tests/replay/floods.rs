//! Full flow tables, and `maxFlows`.

use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_packets::{ACK, Packet, SYN};

use crate::{
    case::{Case, FOUR_BACKENDS, each},
    rig::{BACKEND_ISN, CLIENT_ISN, Rig},
};

/// Forged handshakes: the sender never sees the SYN-ACK, so it must guess what to acknowledge.
fn flood(case: Case, rig: &mut Rig, clients: std::ops::Range<u32>) {
    for client in clients {
        let syn = rig.forward(&case.tcp(client, SYN)).ip;
        if case.is_nat() {
            rig.forward(
                &Packet::tcp(syn.destination(), syn.source(), SYN | ACK).numbers(BACKEND_ISN, 1),
            );
        }
        rig.forward(&case.tcp(client, ACK).numbers(1, 12_345));
    }
}

#[test]
fn a_flood_evicts_no_flow_in_use_and_keeps_nobody_out() {
    each(Case::is_plain, |case, rig| {
        rig.resize(300);
        rig.set_backends(&[(11, 1)]);
        let used: Vec<_> = (0..50).map(|client| rig.connect(client)).collect();
        rig.use_later(&used);
        rig.set_backends(&[(11, 0), (12, 1)]);

        flood(case, rig, 1000..6000);
        assert!(rig.entries() + rig.workers() >= rig.capacity(), "the table is not full");
        rig.assert_all_alive(&used);

        // A real client, with more of the flood during its handshake.
        let new = rig.open(case, 99, CLIENT_ISN);
        flood(case, rig, 6000..6020);
        rig.complete(&new);
        rig.use_later(&[new]);
        rig.set_backends(&[(11, 0), (12, 0), (13, 1)]);
        flood(case, rig, 7000..10_000);
        rig.assert_alive(&new);
        assert!(rig.flows() > 51);
    });
}

#[test]
fn a_table_full_of_proven_flows_leaves_direct_return_the_hash_and_refuses_nat() {
    each(Case::is_plain, |case, rig| {
        let labels = [case.on_port(80, "nat"), case.in_label(1, "nat")];
        let labels = labels.map(|nat| Case { outer: case.inner, ..nat });
        rig.resize(1);
        labels.iter().for_each(|&nat| rig.serve(nat, &FOUR_BACKENDS));
        let mut proven = vec![];
        for nat in labels {
            proven.extend((0..400).filter_map(|client| rig.try_connect(nat, client)));
        }
        assert_eq!(rig.entries(), rig.capacity());
        if case.is_nat() {
            for packet in [case.tcp(999, SYN), case.udp(999)] {
                assert_eq!(rig.refuse(&packet.frame(), DropReason::FlowTableFull), None);
            }
        } else {
            rig.connect(999);
        }
        assert_eq!((rig.flows_of(case), rig.unpinned()), (0, if case.is_nat() { 0 } else { 2 }));
        rig.assert_all_alive(&proven);
    });
}

#[test]
fn max_flows_caps_one_listener_and_not_the_others() {
    each(Case::is_typical, |case, rig| {
        let limited = |backends: &[(u8, u32)]| {
            let [capped, free] =
                [json!({"maxFlows": 30}), json!({})].map(|o| case.listeners(backends, &o));
            [capped[0].clone(), free[1].clone()]
        };
        rig.set_listeners(limited(&FOUR_BACKENDS));

        // At the limit, the forged flows give way to a real client.
        flood(case, rig, 1000..1300);
        assert_eq!(rig.flows(), 30);
        let mut open: Vec<_> = (0..5).map(|client| rig.connect(client)).collect();
        rig.use_later(&open);
        flood(case, rig, 2000..2300);
        assert_eq!(rig.flows(), 30);
        open.iter().for_each(|connection| rig.assert_alive(connection));

        // Proven ones don't, and only `nat` has those.
        rig.wait(850_000);
        rig.use_later(&open);
        rig.wait(200_000);
        open.extend((5..30).map(|client| rig.connect(client)));
        rig.use_later(&open);
        if case.is_nat() {
            rig.refuse(&case.tcp(77, SYN).frame(), DropReason::MaxFlows);
        } else {
            rig.connect(77);
        }
        (0..100).for_each(|client| drop(rig.forward(&case.udp(client))));
        assert_eq!(rig.flows(), 130);

        // The flows of a removed backend no longer count.
        rig.set_listeners(limited(&[(20, 1)]));
        rig.wait(1000);
        for client in 100..130 {
            rig.connect(client);
        }
        assert_eq!(rig.flows(), 30);
    });
}
