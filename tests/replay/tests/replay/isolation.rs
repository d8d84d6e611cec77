//! A flood on one listener harms no other, in its label or in another.

use tenbin_forward::DropReason;
use tenbin_packets::{ACK, Ip, SYN};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each_quickly},
    rig::{CLIENT_ISN, Flood, Rig},
};

const ENTRIES: usize = 2000;

/// Empties the tables, and gives a listener of each kind in the same label and in another.
fn bystanders(case: Case, rig: &mut Rig) -> [Case; 4] {
    rig.wait(2_000_000);
    let all = [
        case.on_port(80, "nat"),
        case.on_port(81, "gre"),
        case.in_label(1, "nat"),
        Case { outer: case.inner, ..case.in_label(1, "l2").on_port(81, "l2") },
    ];
    all.iter().for_each(|&other| rig.serve(other, &ONE_BACKEND));
    all
}

fn under_each_flood(test: impl Fn(Case, &mut Rig, Flood, [Case; 4])) {
    each_quickly(
        |case| case.is_nat() || case.mode == "l2",
        |case, rig| {
            rig.resize_in_all(ENTRIES);
            for kind in Flood::ALL {
                eprintln!("{kind:?}");
                let others = bystanders(case, rig);
                test(case, rig, kind, others);
            }
        },
    );
}

#[test]
fn repeated_forged_acks_keep_no_nat_connection_out() {
    each_quickly(
        |case| case.mode == "l2",
        |case, rig| {
            rig.resize_in_all(ENTRIES);
            let [same_label, _, other_label, _] = bystanders(case, rig);
            rig.flood_twice(case, Flood::Ack, 1000..9000);
            for other in [same_label, other_label] {
                let got_in = (0..100).filter_map(|client| rig.try_connect(other, client));
                assert_eq!(got_in.count(), 100, "{other:?}");
            }
        },
    );
}

#[test]
fn a_flood_that_just_fills_the_table_and_renews_itself_keeps_nobody_out() {
    under_each_flood(|case, rig, kind, others| {
        // In parts that fit, so that each part lasts until it is repeated.
        for part in 0..12 {
            rig.flood(case, kind, 1000..1500 + 500 * part);
            rig.wait(1000);
        }
        let mut connections = vec![];
        for other in others {
            connections.extend((0..30).map(|client| rig.connect_to(other, client)));
            rig.serve(other, &DRAINED);
        }
        rig.assert_all_alive(&connections);
    });
}

#[test]
fn the_open_flows_of_others_all_survive_however_silent() {
    under_each_flood(|case, rig, kind, others| {
        let (mut connections, mut datagrams) = (vec![], vec![]);
        for other in others {
            connections.extend((0..25).map(|client| rig.connect_to(other, client)));
            datagrams.extend((0..15).map(|n| (other.udp(n), rig.forward(&other.udp(n)).ip)));
            rig.serve(other, &DRAINED);
        }
        rig.flood_twice(case, kind, 1000..7000);
        rig.assert_all_alive(&connections);
        for (datagram, before) in datagrams {
            let after = rig.forward(&datagram);
            let ends = |ip: &Ip| (ip.source(), ip.destination());
            assert_eq!((after.next_hop()[5], ends(&after.ip)), (11, ends(&before)));
        }
    });
}

#[test]
fn another_labels_handshakes_outlast_a_flood_that_goes_through_the_table_many_times() {
    under_each_flood(|case, rig, kind, [.., nat, direct]| {
        rig.flood_twice(case, kind, 1000..4000);
        let mut begun = vec![];
        for other in [nat, direct] {
            begun.extend((0..20).map(|client| rig.open(other, client, CLIENT_ISN)));
            rig.serve(other, &DRAINED);
        }
        rig.flood(case, kind, 4000..12_000);
        begun.iter().for_each(|connection| rig.complete(connection));
    });
}

#[test]
fn a_flood_spread_over_many_listeners_takes_no_more_from_another_label() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.resize_in_all(ENTRIES);
        let other = case.in_label(1, "gre");
        rig.serve(other, &ONE_BACKEND);
        // Far more than any one of the flooded listeners can have.
        let connections: Vec<_> = (0..600).map(|client| rig.connect_to(other, client)).collect();
        rig.serve(other, &DRAINED);
        for port in 1..=20 {
            let flooded = case.on_port(port, case.mode);
            rig.serve(flooded, &ONE_BACKEND);
            rig.flood_twice(flooded, Flood::Udp, 0..400);
        }
        rig.assert_all_alive(&connections);
    });
}

#[test]
fn one_labels_answers_spend_nothing_of_anothers_budgets() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let other = case.in_label(1, "nat");
        let provocations = |case: Case| {
            let refusing = case.on_port(80, "nat");
            [
                (case.tcp(1, ACK).frame(), DropReason::NoFlow),
                (refusing.tcp(1, SYN).frame(), DropReason::NoBackend),
                (refusing.udp(1).frame(), DropReason::NoBackend),
                (case.udp(1).sized(1501).frame(), DropReason::TooBig),
            ]
        };
        for label in [case, other] {
            rig.serve(label, &ONE_BACKEND);
            rig.serve(label.on_port(80, "nat"), &[]);
        }
        for ((noise, reason), (frame, _)) in provocations(case).into_iter().zip(provocations(other))
        {
            assert!((0..3000).filter_map(|_| rig.refuse(&noise, reason)).count() < 3000);
            assert!(rig.refuse(&frame, reason).is_some(), "{reason:?}");
        }
    });
}
