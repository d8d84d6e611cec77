//! `nat` flows whose two entries are on different workers, as those of another chassis often are.

use serde_json::json;
use tenbin_forward::{EndCause, FlowChange, Reports, Sharing};
use tenbin_packets::{ACK, FIN, Packet, RST};

use crate::{
    case::{Case, DRAINED, ONE_BACKEND},
    resets::{SWEEP_MILLIS, assert_resets},
    rig::{CLIENT_ISN, Connection, Flood, Rig},
};

const FLOWS: usize = 40;

/// Gives four workers the flows that `begin` makes on a chassis with one.
fn each_split(
    options: &serde_json::Value,
    begin: fn(Case, &mut Rig, u32) -> Connection,
    test: impl Fn(Case, &mut Rig, &[Connection]),
) {
    for case in Case::all().filter(|case| case.is_plain_nat()) {
        let [mut first, mut rig] = [1, 4].map(|workers| Rig::new(workers, case));
        first.serve_with(case, &ONE_BACKEND, options);
        rig.serve_with(case, &DRAINED, options);
        rig.resize(210);
        let mut splits = 0;
        let connections = (0..).take(FLOWS).map(|client| {
            let (connection, before) = (begin(case, &mut first, client), rig.entries_by_worker());
            rig.copy_flows_of(&mut first);
            splits +=
                rig.entries_by_worker().iter().zip(before).filter(|&(a, b)| *a > b).count() - 1;
            connection
        });
        let connections: Vec<_> = connections.collect();
        assert!(splits > FLOWS / 2, "only {splits} are split");
        assert_eq!(rig.take_milestones(), [FlowChange::Adopted; FLOWS]);
        test(case, &mut rig, &connections);
        rig.wait(2_000_000);
        assert_eq!(rig.flows(), 0);
    }
}

fn each_established(test: impl Fn(Case, &mut Rig, &[Connection])) {
    each_split(&json!({}), |case, rig, client| rig.connect_to(case, client), test);
}

fn half_open(case: Case, rig: &mut Rig, client: u32) -> Connection {
    rig.open(case, client, CLIENT_ISN)
}

#[test]
fn they_finish_their_handshakes_and_are_proven() {
    for options in [json!({}), json!({"proxyProtocol": "v2"})] {
        each_split(&options, half_open, |case, rig, connections| {
            connections.iter().for_each(|connection| rig.complete(connection));
            rig.flood_twice(case, Flood::Udp, 0..3000);
            rig.wait(100_000);
            assert_eq!(rig.flows(), FLOWS);
            let later: Vec<_> = connections.iter().map(|each| each.after(100, 100)).collect();
            rig.assert_all_alive(&later);
        });
    }
}

#[test]
fn traffic_from_either_side_keeps_both_entries_and_is_reported() {
    each_established(|_, rig, connections| {
        rig.share(Sharing { reports: Reports::Established, ..Sharing::default() });
        for side in [Connection::client_packet, Connection::backend_packet] {
            for _ in 0..3 {
                assert_eq!(rig.wait(890_000), []);
                connections.iter().for_each(|each| drop(rig.forward(&side(each, ACK))));
                assert_eq!([rig.flows(), rig.take_reports().len()], [FLOWS; 2]);
            }
        }
    });
}

#[test]
fn they_close_together_and_make_way_for_the_next_connection() {
    each_established(|case, rig, connections| {
        let (finished, reset) = connections.split_at(FLOWS / 2);
        finished.iter().for_each(|connection| rig.close(connection));
        reset.iter().for_each(|connection| drop(rig.forward(&connection.client_packet(RST))));
        let new = connections.iter().step_by(2).map(|old| rig.open(case, old.client, 5));
        let new: Vec<_> = new.collect();
        new.iter().for_each(|connection| rig.complete(connection));
        assert_eq!((rig.wait(70_000), rig.flows()), (vec![], FLOWS / 2));
        rig.assert_all_alive(&new);
    });
}

#[test]
fn a_lost_connections_successor_replaces_both_and_a_forged_one_neither() {
    each_established(|case, rig, connections| {
        let (lost, live) = connections.split_at(FLOWS / 2);
        let new: Vec<_> = connections.iter().map(|old| rig.open(case, old.client, 5)).collect();
        new[..lost.len()].iter().for_each(|connection| rig.complete(connection));
        rig.assert_all_alive(live);
        rig.wait(70_000);
        assert!(new.iter().all(|connection| connection.backend == 12) && rig.flows() == FLOWS);
        rig.assert_all_alive(&[&new[..lost.len()], live].concat());
    });
}

#[test]
fn each_end_is_reset_once() {
    for removes_backend in [true, false] {
        each_established(|_, rig, connections| {
            let later: Vec<_> = connections.iter().map(|each| each.after(5000, 70_000)).collect();
            rig.assert_all_alive(&later);
            if removes_backend {
                rig.set_backends(&[(12, 1)]);
            }
            assert_resets(&[rig.run_for(SWEEP_MILLIS), rig.wait(1_100_000)].concat(), &later);
            let cause = if removes_backend { EndCause::BackendRemoved } else { EndCause::Expired };
            assert_eq!(rig.take_milestones(), [FlowChange::Ended(cause); FLOWS]);
        });
    }
}

#[test]
fn they_expire_without_adding_to_a_backed_up_workers_queue() {
    each_established(|_, rig, connections| {
        rig.assert_all_alive(connections);
        let handed_off = rig.tally().handed_off;
        rig.back_up_workers();
        assert_resets(&rig.wait(1_100_000), connections);
        assert_eq!((rig.flows(), rig.tally().handed_off), (0, handed_off));
    });
}

#[test]
fn an_eviction_takes_both() {
    each_split(&json!({}), half_open, |case, rig, connections| {
        rig.flood(case, Flood::Syn, 1000..4000);
        let forwarded = rig.tally().forwarded;
        for connection in connections {
            rig.send(&connection.syn_ack().frame());
            rig.send(&connection.client_packet(ACK).frame());
        }
        assert!(rig.tally().forwarded == forwarded && rig.flows() > 400);
    });
}

#[test]
fn the_next_packet_makes_up_for_a_lost_update() {
    each_established(|_, rig, connections| {
        for loses in [true, false, true, false] {
            rig.wait(440_000);
            rig.lose_updates(loses);
            connections.iter().for_each(|each| drop(rig.forward(&each.client_packet(ACK))));
        }
        assert_eq!(rig.flows(), FLOWS);
    });
}

#[test]
fn an_entry_that_has_lost_the_other_ends_when_it_next_speaks() {
    each_established(|_, rig, connections| {
        let send_all = |rig: &mut Rig, packet: fn(&Connection) -> Packet| {
            connections.iter().for_each(|each| drop(rig.send(&packet(each).frame())));
        };
        rig.lose_updates(true);
        for _ in 0..2 {
            rig.wait(600_000);
            send_all(rig, |each| each.backend_packet(ACK));
        }
        let splits = 2 * FLOWS - rig.entries();
        rig.lose_updates(false);
        send_all(rig, |each| each.backend_packet(FIN | ACK));
        assert!(splits > FLOWS / 2 && rig.flows() == FLOWS - splits);
        assert_eq!(rig.take_milestones(), vec![FlowChange::Ended(EndCause::Expired); splits]);
    });
}

#[test]
fn a_forward_entry_that_missed_the_flows_end_learns_of_it_from_its_next_packet() {
    each_established(|_, rig, connections| {
        rig.lose_updates(true);
        connections.iter().for_each(|each| drop(rig.forward(&each.backend_packet(RST))));
        rig.wait(70_000);
        let splits = rig.entries();
        rig.lose_updates(false);
        rig.take_events();
        connections.iter().for_each(|each| drop(rig.send(&each.client_packet(FIN | ACK).frame())));
        assert!(splits > FLOWS / 2 && rig.flows() == 0);
        assert_eq!(rig.take_milestones(), vec![FlowChange::Ended(EndCause::HalfLost); splits]);
    });
}
