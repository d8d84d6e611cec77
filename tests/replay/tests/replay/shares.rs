//! How labels divide a full table.

use tenbin_forward::{DropReason, Shortage};
use tenbin_packets::{ACK, SYN};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND, each_quickly, each_with_spare},
    rig::{CLIENT_ISN, Connection, Flood, Rig},
};

const ENTRIES: usize = 2520;

/// Labels with the first's mode and one backend, in a small table.
fn labels<const N: usize>(case: Case, rig: &mut Rig) -> [Case; N] {
    rig.resize_in_all(ENTRIES);
    let all = std::array::from_fn(|label| case.in_label(label.try_into().unwrap(), case.mode));
    all.iter().for_each(|&label| rig.serve(label, &ONE_BACKEND));
    all
}

/// To within a hundredth of the table.
#[track_caller]
fn assert_near(entries: usize, expected: usize) {
    assert!(entries.abs_diff(expected) <= ENTRIES / 100, "{entries} and not {expected}");
}

/// Tries far more than fit.
fn connect_all(case: Case, rig: &mut Rig) -> Vec<Connection> {
    (0..3000).filter_map(|client| rig.try_connect(case, client)).collect()
}

#[test]
fn shares_follow_the_weights_and_the_labels_that_there_are() {
    each_quickly(Case::is_typical, |case, rig| {
        let all: [_; 3] = labels(case, rig);
        assert_eq!(rig.capacity(), ENTRIES);
        for (weights, shares) in [
            (&[2, 3, 5][..], [504, 756, 1260]),
            (&[4], [1680, 420, 420]),
            (&[u32::MAX; 3], [840; 3]),
            (&[1, 1, 2, 1000], [630, 630, 1260]),
        ] {
            assert!(rig.set_flow_shares(weights) && !rig.set_flow_shares(weights));
            assert_eq!(all.map(|label| rig.share_usage(label)), shares.map(|share| [0, share]));
        }
        rig.remove_label(all[2]);
        assert_eq!((rig.share_usage(case), rig.tables().label_usage().count()), ([0, 1260], 2));
    });
}

#[test]
fn usage_is_by_label_and_family_and_outlasts_changes() {
    each_quickly(Case::is_typical, |case, rig| {
        let [first, second] = labels(case, rig);
        rig.flood(first, Flood::Udp, 0..100);
        rig.flood(second, Flood::Syn, 0..30);
        rig.serve(first, &DRAINED);
        rig.set_flow_shares(&[1, 2]);
        let entries = |rig: &mut Rig| [first, second].map(|label| rig.share_usage(label)[0]);
        assert_eq!(entries(rig), [100, 30].map(|flows| flows * case.entries()));
        let usage = rig.label_usage(first);
        assert_eq!(if case.is_v4() { usage.ipv6.entries } else { usage.ipv4.entries }, 0);
        rig.wait(30_000);
        assert_eq!(entries(rig), [100 * case.entries(), 0]);
    });
}

#[test]
fn anyone_may_use_free_room_and_gives_it_back_to_those_under_their_share() {
    each_quickly(Case::is_typical, |case, rig| {
        let [light, heavy] = labels(case, rig);
        rig.set_flow_shares(&[1, 9]);
        rig.flood_twice(light, Flood::Udp, 0..5000);
        assert_near(rig.share_usage(light)[0], ENTRIES);
        let evicted = rig.label_usage(light).evictions(Shortage::Table);

        rig.flood(heavy, Flood::Udp, 0..600);
        assert_eq!(
            (rig.flows_of(heavy), rig.label_usage(heavy).evictions(Shortage::Table)),
            (600, 0)
        );
        assert_eq!(rig.label_usage(light).evictions(Shortage::Table), evicted + 600);
    });
}

#[test]
fn labels_that_all_want_more_end_up_with_their_shares_however_fast_each_sends() {
    each_quickly(Case::is_typical, |case, rig| {
        let [fast, slow, slower] = labels(case, rig);
        let mut round = 0;
        for weights in [[1, 1, 1], [1, 2, 4], [5, 1, 1]] {
            rig.set_flow_shares(&weights);
            for _ in 0..80 {
                for (label, count) in [(fast, 100), (slow, 50), (slower, 30)] {
                    rig.flood(label, Flood::Udp, round * count..(round + 1) * count);
                }
                round += 1;
            }
            for label in [fast, slow, slower] {
                let [entries, share] = rig.share_usage(label);
                assert_near(entries, share);
            }
        }
    });
}

#[test]
fn proven_flows_are_never_evicted_and_leave_the_last_tenth_to_other_labels() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let [greedy, late] = labels(case, rig);
        let mut connections = connect_all(greedy, rig);
        assert_near(2 * connections.len(), ENTRIES * 9 / 10);
        assert_eq!(rig.refuse(&greedy.tcp(5000, SYN).frame(), DropReason::FlowTableFull), None);

        // What can be evicted may have it meanwhile.
        rig.flood_twice(greedy, Flood::Udp, 0..1000);
        assert_near(rig.entries(), ENTRIES);
        connections.extend(connect_all(late, rig));
        assert_near(2 * connections.len(), ENTRIES);

        Flood::ALL.into_iter().for_each(|kind| rig.flood_twice(late, kind, 5000..6000));
        rig.assert_all_alive(&connections);
    });
}

#[test]
fn handshakes_that_all_begin_before_any_ends_do_not_keep_the_last_tenth() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let [greedy, late] = labels(case, rig);
        let begun: Vec<_> = (0..1500).map(|client| rig.open(greedy, client, CLIENT_ISN)).collect();
        for connection in &begun {
            rig.send(&connection.syn_ack().frame());
            rig.send(&connection.client_packet(ACK).frame());
        }
        assert_near(rig.entries(), ENTRIES);
        assert_near(2 * connect_all(late, rig).len(), ENTRIES / 10);
    });
}

#[test]
fn one_listeners_proven_flows_leave_room_for_the_labels_other_listeners() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let ([greedy], late) = (labels(case, rig), case.on_port(80, "nat"));
        rig.serve(late, &ONE_BACKEND);
        connect_all(greedy, rig);
        assert_near(2 * connect_all(late, rig).len(), ENTRIES / 10);
    });
}

#[test]
fn a_peers_flows_take_their_labels_share_from_a_flood() {
    each_with_spare(Case::is_typical, |case, active, spare| {
        let [[_, quiet], [flooded, _]] = [&mut *active, &mut *spare].map(|rig| labels(case, rig));
        for kind in [Flood::Syn, Flood::Udp] {
            let connections: Vec<_> =
                (0..400).map(|client| active.connect_to(quiet, client)).collect();
            spare.serve(quiet, &DRAINED);
            spare.flood(flooded, kind, 0..5000);
            spare.copy_flows_of(active);
            spare.flood(flooded, kind, 5000..10_000);
            spare.assert_all_alive(&connections);
            assert_eq!((spare.refused_adoptions(), spare.label_usage(quiet).lost_copies), (0, 0));
            [&mut *active, &mut *spare].into_iter().for_each(|rig| drop(rig.wait(2_000_000)));
            active.wait(100);
        }
    });
}

#[test]
fn each_copy_that_finds_no_room_is_counted_for_its_label_and_harms_no_other() {
    each_with_spare(Case::is_typical, |case, active, spare| {
        let [large, small] = labels(case, spare);
        let own: Vec<_> = (0..300).map(|client| spare.connect_to(small, client)).collect();
        spare.serve(small, &DRAINED);
        active.set_backends(&ONE_BACKEND);
        (0..4000).for_each(|client| _ = active.connect_to(large, client));

        spare.copy_flows_of(active);
        let lost = [large, small].map(|label| spare.label_usage(label).lost_copies);
        assert_eq!(lost, [4000 - spare.flows_of(large) as u64, 0]);
        assert_eq!(
            (spare.refused_adoptions() as u64, spare.flows()),
            (lost[0], 300 + spare.flows_of(large))
        );
        assert!(spare.entries() > ENTRIES * 85 / 100, "only {} entries", spare.entries());
        spare.assert_all_alive(&own);
    });
}

/// A lost copy calls for a bulk copy of every label, and would be evicted again.
#[test]
fn a_copy_that_gives_way_at_max_flows_is_not_lost_for_want_of_room() {
    each_with_spare(Case::is_typical, |case, active, spare| {
        for rig in [&mut *active, &mut *spare] {
            rig.serve_with(case, &ONE_BACKEND, &serde_json::json!({"maxFlows": 50}));
        }
        active.flood(case, Flood::Udp, 0..50);
        spare.copy_flows_of(active);
        spare.flood(case, Flood::Udp, 50..500);
        let usage = spare.label_usage(case);
        assert!(usage.evictions(Shortage::MaxFlows) > 400);
        assert_eq!(usage.lost_copies, 0);
    });
}
