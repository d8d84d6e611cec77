//! A NAT port rests after its connection, which the backend remembers in TIME-WAIT.

use std::{
    collections::{HashMap, HashSet},
    net::SocketAddr,
    ops::Range,
};

use serde_json::json;
use tenbin_forward::{DropReason, NAT_PORTS};
use tenbin_packets::SYN;

use crate::{
    case::{Case, ONE_BACKEND, PORT, each_quickly},
    rig::{Connection, Rig},
};

/// Opens and closes a connection each millisecond, and returns their NAT endpoints.
fn churn(case: Case, rig: &mut Rig, clients: Range<u32>, initial: u32) -> Vec<SocketAddr> {
    let connect = |client| {
        let connection = rig.open(case, client, initial);
        rig.complete(&connection);
        rig.close(&connection);
        rig.wait(1);
        connection.nat()
    };
    clients.map(connect).collect()
}

#[track_caller]
fn assert_none_reused(first: &[SocketAddr], second: &[SocketAddr]) {
    let distinct: HashSet<_> = first.iter().chain(second).collect();
    assert_eq!(first.len() + second.len() - distinct.len(), 0, "ports were reused");
}

#[test]
fn ports_rest_when_their_flows_give_way_at_max_flows() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        rig.serve_with(case, &ONE_BACKEND, &json!({"maxFlows": 3000}));
        let first = churn(case, rig, 0..3000, 1);
        assert_none_reused(&first, &churn(case, rig, 3000..6000, 1));
    });
}

#[test]
fn ports_rest_when_their_clients_come_back_on_the_same_tuples() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let first = churn(case, rig, 0..3000, 1);
        assert_none_reused(&first, &churn(case, rig, 0..3000, 1_000_000));
    });
}

#[test]
fn ports_rest_in_a_full_table_and_across_a_change_to_the_listener() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        rig.resize_in_all(1000);
        rig.set_backends(&ONE_BACKEND);
        let first = churn(case, rig, 0..3000, 1);
        rig.set_backends(&[(11, 5), (12, 0)]);
        assert_none_reused(&first, &churn(case, rig, 3000..6000, 1));
    });
}

#[test]
fn ports_rest_for_another_listener_with_the_same_backend() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let (other, backend) = (case.on_port(80, "nat"), case.backend(11));
        let options = json!({"maxFlows": 100, "backends": [{"address": backend, "port": PORT}]});
        [case, other].into_iter().for_each(|listener| rig.serve_with(listener, &[], &options));
        let first = churn(case, rig, 0..3000, 1);
        assert_none_reused(&first, &churn(other, rig, 0..3000, 1));
    });
}

#[test]
fn under_endless_churn_a_port_comes_round_only_after_nearly_all_the_others() {
    each_quickly(Case::is_nat_in_v4, |case, rig| {
        rig.serve_with(case, &ONE_BACKEND, &json!({"maxFlows": 500}));
        let (mut last_used, mut shortest_rest) = (HashMap::new(), usize::MAX);
        for (turn, port) in churn(case, rig, 0..68_000, 1).into_iter().enumerate() {
            if let Some(before) = last_used.insert(port, turn) {
                shortest_rest = shortest_rest.min(turn - before);
            }
        }
        assert!((59_000..68_000).contains(&shortest_rest), "{shortest_rest}");
    });
}

#[test]
fn bursts_of_refused_syns_bring_no_port_round_sooner() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let next_ports = |rig: &mut Rig, refused: Range<u32>| {
            rig.serve_with(case, &ONE_BACKEND, &json!({"maxFlows": 20}));
            (0..20).for_each(|client| _ = rig.connect(client));
            rig.send_raw(&Vec::from_iter(refused.clone().map(|n| case.tcp(n, SYN).frame())));
            assert_eq!(rig.dropped(DropReason::MaxFlows), refused.len());
            rig.serve(case, &ONE_BACKEND);
            Vec::from_iter((20..40).map(|client| rig.connect(client).nat()))
        };
        let mut spared = Rig::new(rig.workers().try_into().unwrap(), case);
        assert_eq!(next_ports(rig, 100..2100), next_ports(&mut spared, 0..0));
    });
}

#[test]
fn when_no_port_is_free_those_that_closed_first_are_taken() {
    each_quickly(Case::is_nat_in_v4, |case, rig| {
        rig.resize_in_all(160_000);
        rig.set_backends(&ONE_BACKEND);
        let open: Vec<_> = (0..66_000).filter_map(|client| rig.try_connect(case, client)).collect();
        assert!(open.len() > NAT_PORTS.len() * 99 / 100, "only {}", open.len());
        let unused = NAT_PORTS.len() - open.len();
        // Interleaved, so that the order in which they were opened is no guide.
        let [earlier, later] = [1, 0].map(|first| {
            let closed: Vec<Connection> = open.iter().skip(first).step_by(40).copied().collect();
            closed.iter().for_each(|connection| rig.close(connection));
            rig.wait(15_000);
            HashSet::<_>::from_iter(closed.iter().map(Connection::nat))
        });
        let taken: Vec<_> = (70_000..70_500).map(|client| rig.connect(client).nat()).collect();
        let [of_earlier, of_later] =
            [earlier, later].map(|ports| taken.iter().filter(|nat| ports.contains(nat)).count());
        assert!(of_later == 0 && of_earlier + unused >= 500, "{of_earlier} and {of_later}");
    });
}

#[test]
fn a_udp_flood_takes_no_port_from_another_listeners_flows_and_keeps_no_new_one_out() {
    each_quickly(Case::is_nat_in_v4, |case, rig| {
        rig.resize_in_all(160_000);
        let (flooded, backend) = (case.on_port(80, "nat"), case.backend(11));
        let options = json!({"backends": [{"address": backend, "port": PORT}]});
        [case, flooded].into_iter().for_each(|listener| rig.serve_with(listener, &[], &options));
        (0..2000).for_each(|client| drop(rig.forward(&case.udp(client))));
        rig.wait(10);
        (0..68_000).for_each(|client| drop(rig.send(&flooded.udp(client).frame())));
        assert_eq!(rig.flows_of(case), 2000);
        (2000..4000).for_each(|client| drop(rig.forward(&case.udp(client))));
        assert_eq!(rig.flows_of(case), 4000);
    });
}
