//! `deniedSources` and `perSource`.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};
use tenbin_forward::{DropReason, EndCause, FlowChange};
use tenbin_lab::plan::CLIENTS;
use tenbin_packets::{ACK, FIN, Packet, RST, SYN};

use crate::{
    case::{Case, FOUR_BACKENDS, ONE_BACKEND, each, each_quickly, each_with_spare},
    rig::Rig,
};

/// Clients whose numbers differ by 100 have one address.
fn of_one_host(nth: u32) -> u32 {
    1 + 100 * nth
}

/// No two share a /64, and none is a real client.
fn stranger(case: Case, number: u32) -> IpAddr {
    let [_, high, middle, low] = number.to_be_bytes();
    match case.is_v4() {
        true => [198, 18 + high, middle, low].into(),
        false => [0x20, 1, 0xd, 0xb8, 0xff, high, middle, low, 0, 0, 0, 0, 0, 0, 0, 1].into(),
    }
}

fn udp_from(case: Case, address: IpAddr, port: u16) -> Vec<u8> {
    Packet::udp(SocketAddr::new(address, port), case.vip()).frame()
}

#[test]
fn a_denied_source_gets_no_answer_whatever_else_allows_or_refuses_it() {
    each(Case::any, |case, rig| {
        let (denied, allowed) = ([case.client(1).ip()], CLIENTS.prefixed(0));
        rig.set_options(&json!({"deniedSources": denied, "allowedSources": allowed}));
        for packet in [
            case.tcp(1, SYN),
            case.tcp(1, ACK),
            case.udp(1),
            Packet { hop_limit: 1, ..case.udp(1) },
        ] {
            assert_eq!(rig.refuse(&packet.frame(), DropReason::Denied), None);
        }
        rig.connect(2);
    });
}

#[test]
fn a_hundred_thousand_prefixes_deny_just_what_they_hold() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let is_denied = |number: u32| !number.is_multiple_of(5);
        let denied = (0..125_000)
            .filter(|&n| is_denied(n))
            .map(|n| stranger(case, n).to_string().parse().unwrap());
        let mut slice = (*rig.label.slice).clone();
        std::sync::Arc::make_mut(&mut slice.instances[0]).listeners[1].denied_sources =
            denied.collect();
        rig.label.slice = slice.into();
        rig.publish();
        for number in (0..125_000).step_by(101) {
            let sent = rig.send(&udp_from(case, stranger(case, number), 1));
            assert_eq!(sent.is_empty(), is_denied(number), "{number}");
        }
    });
}

#[test]
fn denying_a_source_ends_its_flows_with_their_next_packet_and_only_the_backend_is_told() {
    each_quickly(Case::any, |case, rig| {
        let [speaker, listener, silent, bystander] =
            [1, 101, 201, 2].map(|client| rig.connect(client));
        rig.forward(&case.udp(1));
        rig.take_events();
        rig.set_options(&json!({"deniedSources": [case.client(1).ip()]}));

        let mut sent = rig.send(&speaker.client_packet(ACK).frame());
        sent.extend(rig.send(&case.udp(1).frame()));
        assert_eq!(rig.dropped(DropReason::Denied), 2);
        if case.is_nat() {
            sent.extend(rig.send(&listener.backend_packet(ACK).frame()));
        }
        rig.assert_alive(&bystander);
        sent.extend(rig.run_for(1100));
        assert_eq!(rig.take_milestones(), [FlowChange::Ended(EndCause::Denied); 4]);
        let resets = Vec::from_iter(
            sent.iter().map(|seen| (seen.ip.destination(), seen.ip.source(), seen.ip.tcp().0)),
        );
        let told = [speaker, listener, silent].map(|it| (it.reply.0, it.reply.1, RST));
        assert_eq!(resets, &told[..if case.is_nat() { 3 } else { 0 }]);
    });
}

#[test]
fn a_list_that_changes_all_the_time_still_ends_silent_flows() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.connect(1);
        for round in 0..25 {
            rig.set_options(
                &json!({"deniedSources": [case.client(1).ip(), stranger(case, round)]}),
            );
            rig.run_for(100);
        }
        assert_eq!(rig.flows(), 0);
    });
}

fn limited(limits: Value) -> Value {
    json!({"perSource": limits})
}

#[track_caller]
fn assert_at_limit(case: Case, rig: &mut Rig, client: u32) {
    assert_eq!(rig.refuse(&case.tcp(client, SYN).frame(), DropReason::SourceMaxFlows), None);
}

#[test]
fn a_source_has_so_many_open_flows_over_all_workers_and_a_closed_one_makes_room() {
    each(Case::any, |case, rig| {
        rig.set_options(&limited(json!({"maxFlows": 5})));
        let connections = Vec::from_iter((0..5).map(|nth| rig.connect(of_one_host(nth))));
        assert_at_limit(case, rig, of_one_host(5));
        rig.assert_all_alive(&connections);
        // Another listener and another source have their own.
        rig.forward(&case.udp(of_one_host(5)));
        rig.forward(&Packet::tcp((stranger(case, 1), 1).into(), case.vip(), SYN));

        rig.close(&connections[0]);
        rig.connect(of_one_host(5));
        assert_at_limit(case, rig, of_one_host(6));
    });
}

#[test]
fn an_ipv6_source_is_its_64() {
    each_quickly(
        |case| case.is_typical() && !case.is_v4(),
        |case, rig| {
            rig.set_options(&limited(json!({"maxFlows": 1})));
            rig.connect(1);
            assert_at_limit(case, rig, 2);
        },
    );
}

#[test]
fn however_its_flows_end_a_source_gets_its_room_back() {
    each_quickly(Case::is_typical, |case, rig| {
        let options = limited(json!({"maxFlows": 3}));
        let fill = |rig: &mut Rig, first: u32| {
            (first..first + 3).for_each(|nth| _ = rig.forward(&case.udp(of_one_host(nth))));
            rig.refuse(&case.udp(of_one_host(99)).frame(), DropReason::SourceMaxFlows);
        };
        rig.resize_in_all(600);
        rig.set_listeners(case.listeners(&ONE_BACKEND, &options));
        fill(rig, 0);
        rig.wait(100_000);
        fill(rig, 10);
        rig.set_listeners(case.listeners(&[(12, 1)], &options));
        // The sweep of so small a table takes up to two seconds.
        rig.run_for(2000);
        fill(rig, 20);
        // Evicted, in bursts.
        rig.send_raw(&Vec::from_iter(
            (0..3000).map(|number| udp_from(case, stranger(case, number), 1)),
        ));
        fill(rig, 30);
    });
}

#[test]
fn flows_from_before_the_limit_count_once_they_are_renewed_and_free_nothing_that_they_never_took() {
    each_quickly(Case::is_typical, |case, rig| {
        let old = Vec::from_iter((0..4).map(|nth| rig.connect(of_one_host(nth))));
        rig.set_options(&limited(json!({"maxFlows": 2})));
        let new = [4, 5].map(|nth| rig.connect(of_one_host(nth)));
        rig.close(&old[0]);
        assert_at_limit(case, rig, of_one_host(6));

        rig.wait(200_000);
        rig.assert_all_alive(&old[1..]);
        new.iter().for_each(|connection| rig.close(connection));
        assert_at_limit(case, rig, of_one_host(6));
    });
}

#[test]
fn new_flows_come_at_the_rate_after_a_seconds_worth_and_open_ones_are_not_slowed() {
    each_quickly(Case::is_typical, |case, rig| {
        rig.set_options(&limited(json!({"newFlowsPerSecond": 10})));
        let burst = |rig: &mut Rig, nths: std::ops::Range<u32>| {
            // Each twice, since a repeat must not be charged.
            let frames =
                nths.flat_map(|nth| [nth; 2]).map(|nth| case.udp(of_one_host(nth)).frame());
            rig.send_raw(&Vec::from_iter(frames)).len() / 2
        };
        assert_eq!([burst(rig, 0..4), burst(rig, 4..30)], [4, 6]);
        assert_eq!((rig.flows(), rig.dropped(DropReason::SourceRate)), (10, 40));
        rig.wait(500);
        assert_eq!([burst(rig, 30..60), burst(rig, 0..4)], [5, 4]);
    });
}

#[test]
fn a_spare_counts_the_flows_that_it_has_copies_of() {
    each_with_spare(Case::any, |case, active, spare| {
        for rig in [&mut *active, spare] {
            rig.set_listeners(case.listeners(&FOUR_BACKENDS, &limited(json!({"maxFlows": 2}))));
        }
        let connections = [0, 1].map(|nth| active.connect(of_one_host(nth)));
        // The second copy is no news.
        spare.copy_flows_of(active);
        spare.copy_flows_of(active);
        assert_at_limit(case, spare, of_one_host(2));
        spare.assert_all_alive(&connections);
        spare.close(&connections[0]);
        spare.connect(of_one_host(2));
    });
}

#[test]
fn with_direct_return_a_flow_stops_counting_at_the_clients_fin_though_a_download_follows() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.set_options(&limited(json!({"maxFlows": 1})));
        for nth in 0..3 {
            let connection = rig.connect(of_one_host(nth));
            rig.forward(&connection.client_packet(FIN | ACK));
            rig.forward(&connection.after(1, 5000).client_packet(ACK));
        }
        rig.connect(of_one_host(3));
        assert_at_limit(case, rig, of_one_host(4));
    });
}

#[test]
fn a_flood_that_evicts_a_direct_flow_costs_its_source_no_packet_and_none_of_its_rate() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let limits = json!({"maxFlows": 2, "newFlowsPerSecond": 3});
        // Evicted at the listener's limit, and by the table's.
        for max_flows in [Some(20), None] {
            rig.resize_in_all(300);
            rig.set_listeners([]);
            rig.set_listeners(
                case.listeners(&ONE_BACKEND, &json!({"perSource": limits, "maxFlows": max_flows})),
            );
            let connection = rig.connect(1);
            rig.forward(&case.udp(1));
            for round in 0..8 {
                let forged = (1000 * round..1000 * (round + 1)).map(|n| stranger(case, n));
                let ack = |from| Packet::tcp((from, 1).into(), case.vip(), ACK).frame();
                rig.send_raw(&Vec::from_iter(forged.clone().map(ack)));
                rig.assert_alive(&connection);
                rig.send_raw(&Vec::from_iter(forged.map(|from| udp_from(case, from, 1))));
                rig.forward(&case.udp(1));
            }
            rig.connect(of_one_host(1));
        }
    });
}

#[test]
fn a_direct_connection_that_has_no_entry_goes_on_past_its_sources_limit_and_gets_none() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.set_options(&limited(json!({"maxFlows": 2})));
        (0..10).for_each(|nth| _ = rig.forward(&case.tcp(of_one_host(nth), ACK)));
        assert_eq!(rig.flows(), 2);
        assert_at_limit(case, rig, of_one_host(10));
    });
}

#[test]
fn an_ipv4_address_that_is_denied_as_a_dual_stack_server_logs_it_is_denied() {
    each_quickly(
        |case| case.is_typical() && case.is_v4(),
        |case, rig| {
            rig.set_options(&json!({"deniedSources": [format!("::ffff:{}", case.client(1).ip())]}));
            rig.refuse(&case.udp(1).frame(), DropReason::Denied);
            rig.forward(&case.udp(2));
        },
    );
}
