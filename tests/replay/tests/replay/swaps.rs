//! Flows across changes to the backends.

use std::collections::{BTreeMap, BTreeSet};

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde_json::json;
use tenbin_forward::DropReason;
use tenbin_lab::listener;
use tenbin_packets::{ACK, FIN, Packet, RST, SYN};

use crate::{
    case::{Case, FOUR_BACKENDS, PORT, each},
    rig::{CLIENT_ISN, Rig},
    unreachable::port_unreachable,
};

fn backends_of_new_flows(case: Case, rig: &mut Rig, clients: std::ops::Range<u32>) -> Vec<u8> {
    clients.map(|client| rig.backend_for(&case.tcp(client, SYN))).collect()
}

#[test]
fn flows_are_shared_by_weight_and_only_the_ratio_matters() {
    each(Case::any, |case, rig| {
        let [tenth, same, none] = [(1, 10), (10, 100), (1, 1_000_000)].map(|(light, heavy)| {
            rig.wait(60_000);
            rig.set_backends(&[(11, light), (12, heavy)]);
            backends_of_new_flows(case, rig, 0..1100)
        });
        assert!((70..130).contains(&tenth.iter().filter(|&&backend| backend == 11).count()));
        assert_eq!(tenth, same);
        assert!(none.iter().all(|&backend| backend == 12));
    });
}

#[test]
fn order_and_history_make_no_difference() {
    each(Case::any, |case, rig| {
        rig.set_backends(&[(11, 1), (12, 2), (13, 1)]);
        let first = backends_of_new_flows(case, rig, 0..200);
        for detour in
            [&[(13, 5), (20, 1)][..], &[], &[(12, 2)], &[(13, 1), (11, 1), (30, 0), (12, 2)]]
        {
            rig.set_backends(detour);
        }
        rig.wait(60_000);
        assert_eq!(rig.flows(), 0);
        assert_eq!(backends_of_new_flows(case, rig, 0..200), first);
    });
}

#[test]
fn every_release_sends_these_flows_to_these_backends() {
    each(Case::is_plain, |case, rig| {
        let chosen = backends_of_new_flows(case, rig, 0..24);
        let chosen: String = chosen.iter().map(|backend| (backend - 10).to_string()).collect();
        let expected = match (case.is_nat(), case.is_v4(), case.backend(11).is_ipv4()) {
            (true, true, _) => "343441141322334422322341",
            (true, false, _) => "214322413143332213414213",
            (false, true, true) => "341123441323434142214231",
            (false, true, false) => "231141223324343443313433",
            (false, false, true) => "411442141131324424142442",
            (false, false, false) => "341424444422123241442213",
        };
        assert_eq!(chosen, expected);
    });
}

#[test]
fn two_ports_of_one_address_get_half_each() {
    each(Case::is_nat, |case, rig| {
        let backends = [81, 82].map(|port| json!({"address": case.backend(11), "port": port}));
        rig.set_options(&json!({"backends": backends}));
        let on_first =
            (0..480).filter(|&client| rig.forward(&case.udp(client)).ip.destination().port() == 81);
        assert!((200..280).contains(&on_first.count()));
    });
}

#[test]
fn a_removed_backends_flows_never_reach_its_successor() {
    each(Case::uses_no_client_address, |case, rig| {
        rig.set_backends(&[(11, 1)]);
        let connection = rig.connect(1);
        rig.forward(&case.udp(1));
        // Enough comings and goings that the removed backend's slots are used again.
        for round in 0..30_u16 {
            let others = listener("TCP", 1 + round, case.mode, (20..100).map(|n| case.backend(n)));
            rig.set_listeners(case.listeners(&[(12, 1)], &json!({})).into_iter().chain([others]));
        }
        assert_eq!(rig.backend_for(&case.udp(1)), 12);
        let stray = connection.client_packet(ACK);
        if case.is_nat() {
            assert_eq!(rig.refuse(&stray.frame(), DropReason::NoFlow).unwrap().ip.tcp().0, RST);
            let [reset] = &rig.send(&connection.backend_packet(ACK).frame())[..] else {
                panic!("not one packet")
            };
            assert_eq!((reset.ip.tcp().0, reset.ip.destination()), (RST, connection.reply.0));
        } else {
            assert_eq!(rig.backend_for(&stray), 12);
        }
    });
}

#[test]
fn a_reused_tuple_leaves_a_drained_backend_and_a_retransmitted_syn_stays() {
    each(Case::is_plain, |case, rig| {
        rig.set_backends(&[(11, 1)]);
        let [finished, reset, open] = [1, 2, 3].map(|client| rig.connect(client));
        let syn = |client, sequence| case.tcp(client, SYN).numbers(sequence, 0);
        let first = rig.forward(&syn(4, CLIENT_ISN));
        rig.forward(&finished.client_packet(FIN | ACK));
        if case.is_nat() {
            rig.forward(&finished.backend_packet(FIN | ACK));
        }
        rig.forward(&finished.client_packet(ACK).numbers(CLIENT_ISN + 2, 0));
        rig.forward(&reset.client_packet(RST));

        rig.set_backends(&[(11, 0), (12, 1)]);
        assert_eq!([1, 2].map(|client| rig.backend_for(&syn(client, 5))), [12, 12]);
        assert_eq!(rig.forward(&syn(4, CLIENT_ISN)).ip, first.ip);
        // A new attempt after an abandoned one, and a blind SYN that a live connection survives.
        assert_eq!([4, 3].map(|client| rig.backend_for(&syn(client, 5))), [12, 12]);
        rig.assert_alive(&open);
        assert_eq!(rig.flows(), 4);
    });
}

#[test]
fn without_backends_new_flows_are_refused() {
    each(Case::any, |case, rig| {
        rig.set_backends(&[(11, 1)]);
        let connection = rig.connect(1);
        rig.forward(&case.udp(1));
        for (client, backends) in [(2, &[(11, 0)][..]), (1, &[])] {
            rig.set_backends(backends);
            let syn = case.tcp(client, SYN).numbers(41, 0).frame();
            let reset = rig.refuse(&syn, DropReason::NoBackend).unwrap().ip;
            assert_eq!((reset.source(), reset.destination()), (case.vip(), case.client(client)));
            assert_eq!(reset.tcp(), (RST | ACK, 0, 42));
            let error = rig.refuse(&case.udp(client).frame(), DropReason::NoBackend).unwrap();
            assert_eq!(error.ip.icmp().0, port_unreachable(case));
            if client == 2 {
                rig.assert_alive(&connection);
            }
        }
    });
}

#[test]
fn random_changes_leave_other_listeners_and_surviving_backends_alone() {
    each(Case::is_plain, |case, rig| {
        let mut random = SmallRng::seed_from_u64(8);
        let untouched: Vec<_> = (0..5).map(|client| rig.connect(client)).collect();
        let mut pins = BTreeMap::new();
        for _ in 0..40 {
            let present: BTreeSet<u8> = (0..4).map(|_| random.random_range(20..26)).collect();
            let changing =
                listener("UDP", PORT + 1, case.mode, present.iter().map(|&n| case.backend(n)));
            rig.set_listeners(
                case.listeners(&FOUR_BACKENDS, &json!({})).into_iter().chain([changing]),
            );
            untouched.iter().for_each(|connection| rig.assert_alive(connection));
            for client in 0..10 {
                let backend = rig.backend_for(&Packet::udp(
                    case.client(client),
                    (case.vip().ip(), PORT + 1).into(),
                ));
                let before = pins.insert(client, backend).filter(|before| present.contains(before));
                assert!(
                    present.contains(&backend) && before.is_none_or(|before| before == backend)
                );
            }
        }
        assert!(rig.tally().dropped.is_empty());
    });
}

#[test]
fn flows_outlive_a_change_of_tunnel_but_not_a_change_to_nat() {
    each(
        |case| case.mode == "gre" && case.is_typical(),
        |case, rig| {
            let connection = rig.connect(1);
            let (gue, nat) = (Case { mode: "gue", ..case }, Case { mode: "nat", ..case });
            let backends = [(connection.backend, 0), (20, 1)];
            rig.set_listeners(gue.listeners(&backends, &json!({})));
            assert_eq!(
                gue.backend_of(&rig.forward(&connection.client_packet(ACK))),
                connection.backend
            );
            rig.set_listeners(nat.listeners(&backends, &json!({})));
            rig.refuse(&connection.client_packet(ACK).frame(), DropReason::NoFlow);
        },
    );
}
