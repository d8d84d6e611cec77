//! Both ends of a `nat` connection are told when the chassis ends it.

use std::collections::HashSet;

use serde_json::json;
use tenbin_lab::plan::NAT;
use tenbin_packets::{ACK, FIN, RST, Seen};

use crate::{
    case::{Case, ONE_BACKEND, each, each_quickly},
    rig::{CLIENT_ISN, Connection, Rig},
};

/// Two rounds of the sweep.
pub(crate) const SWEEP_MILLIS: u32 = 2500;

/// Connections that have carried data both ways, too briefly for any packet to renew them.
fn used(case: Case, rig: &mut Rig) -> Vec<Connection> {
    rig.serve(case, &ONE_BACKEND);
    let connect = |(client, initial)| {
        let connection = rig.open(case, client, initial);
        rig.complete(&connection);
        let connection = connection.after(70_000 * client, 3_000_000 * client);
        rig.assert_alive(&connection);
        connection
    };
    (0..).zip([CLIENT_ISN, u32::MAX - 5, 0, 0x9fff_0000]).map(connect).collect()
}

/// Each end must get one RST, with just the number that it expects next (RFC 5961).
#[track_caller]
pub(crate) fn assert_resets(sent: &[Seen], connections: &[Connection]) {
    let describe = |seen: &Seen| {
        let (flags, sequence, _) = seen.ip.tcp();
        (seen.ip.source(), seen.ip.destination(), flags & !ACK, sequence)
    };
    let both_ends = |c: &Connection| {
        let to_client = (c.case.vip(), c.case.client(c.client), RST, c.backend_next);
        [to_client, (c.nat(), c.reply.0, RST, c.client_next)]
    };
    let mut sent: Vec<_> = sent.iter().map(describe).collect();
    let mut expected: Vec<_> = connections.iter().flat_map(both_ends).collect();
    sent.sort();
    expected.sort();
    assert_eq!(sent, expected);
}

#[test]
fn when_the_backend_is_removed() {
    each(Case::is_nat, |case, rig| {
        let connections = used(case, rig);
        rig.set_backends(&[(11, 0), (12, 1)]);
        let bystander = rig.connect(50);
        rig.set_backends(&[(12, 1)]);
        let sent = rig.run_for(SWEEP_MILLIS);
        assert_resets(&sent, &connections);
        let to_backend = sent.iter().filter(|seen| seen.ip.to == case.backend(11));
        assert!(to_backend.map(|seen| case.backend_of(seen)).eq([11; 4]));
        assert_eq!((rig.run_for(SWEEP_MILLIS), rig.flows()), (vec![], 1));
        rig.assert_alive(&bystander);
    });
}

#[test]
fn when_the_flow_expires() {
    each(Case::is_nat, |case, rig| {
        let connections = used(case, rig);
        assert_eq!(rig.wait(899_000), []);
        assert_resets(&rig.run_for(120_000), &connections);
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn when_the_listener_or_the_nat_address_is_removed_or_the_mode_changes() {
    each_quickly(Case::has_nat_address, |case, rig| {
        let changes: [&dyn Fn(&mut Rig); 3] = [
            &|rig| rig.set_listeners(case.on_port(80, "nat").listeners(&ONE_BACKEND, &json!({}))),
            &|rig| rig.serve(Case { mode: "gre", ..case }, &ONE_BACKEND),
            &|rig| {
                rig.label.nat_addresses = NAT.hosts(2).into();
                rig.publish();
            },
        ];
        for change in changes {
            let connections = used(case, rig);
            change(rig);
            assert_resets(&rig.run_for(SWEEP_MILLIS), &connections);
        }
    });
}

/// The sweep comes to a flow's two entries at different times.
#[test]
fn both_or_neither_if_the_change_is_undone_while_the_sweep_is_under_way() {
    each_quickly(Case::has_nat_address, |case, rig| {
        let serve = |rig: &mut Rig, seconds: u32| {
            rig.serve_with(case, &ONE_BACKEND, &json!({"idleTimeoutSeconds": seconds}));
        };
        let shorten_timeout: &dyn Fn(&mut Rig) = &|rig| serve(rig, 5);
        let change_nat_address = &|rig: &mut Rig| {
            rig.label.nat_addresses = NAT.hosts(2).into();
            rig.publish();
        };
        let remove_backend = &|rig: &mut Rig| rig.set_backends(&[(12, 1)]);
        for (change, ends_all) in
            [(shorten_timeout, false), (change_nat_address, false), (remove_backend, true)]
        {
            serve(rig, 900);
            let connections: Vec<_> = (0..60).map(|client| rig.connect(client)).collect();
            rig.wait(200_000);
            let nat_addresses = rig.label.nat_addresses.clone();
            change(rig);
            let mut sent = rig.run_for(300);
            rig.label.nat_addresses = nat_addresses;
            serve(rig, 900);
            sent.extend(rig.run_for(SWEEP_MILLIS));

            let is_told = |c: &Connection| {
                sent.iter().any(|seen| seen.ip.destination() == case.client(c.client))
            };
            let (ended, open): (Vec<_>, Vec<_>) = connections.into_iter().partition(is_told);
            assert!(!ended.is_empty() && open.is_empty() == ends_all);
            assert_resets(&sent, &ended);
            assert_eq!(rig.flows(), open.len());
            rig.assert_all_alive(&open);
            rig.wait(2_000_000);
        }
    });
}

#[test]
fn though_many_more_changes_follow_before_the_sweep_comes() {
    each_quickly(Case::is_nat, |case, rig| {
        let connections = used(case, rig);
        for round in 0..40 {
            let others = (20..60).map(|number| (number + 40 * (round % 2), 1));
            rig.set_backends(&Vec::from_iter(others));
        }
        assert_resets(&rig.run_for(SWEEP_MILLIS), &connections);
    });
}

#[test]
fn a_half_closed_connection_is_reset_too() {
    each_quickly(Case::is_nat, |case, rig| {
        let mut connections = used(case, rig);
        rig.forward(&connections[0].client_packet(FIN | ACK));
        rig.forward(&connections[1].backend_packet(FIN | ACK));
        connections[0] = connections[0].after(1, 0);
        connections[1] = connections[1].after(0, 1);
        rig.assert_all_alive(&connections);
        rig.set_backends(&[(12, 1)]);
        assert_resets(&rig.run_for(SWEEP_MILLIS), &connections);
    });
}

#[test]
fn nobody_is_told_of_closed_half_open_udp_or_direct_return_flows() {
    each_quickly(Case::is_typical, |case, rig| {
        for removes_backend in [true, false] {
            let connections = used(case, rig);
            if case.is_nat() {
                connections[..2].iter().for_each(|connection| rig.close(connection));
                rig.forward(&connections[2].client_packet(RST));
                rig.forward(&connections[3].backend_packet(RST));
            }
            rig.open(case, 10, CLIENT_ISN);
            rig.forward(&case.udp(1));
            if removes_backend {
                rig.set_backends(&[(12, 1)]);
            }
            assert_eq!([rig.run_for(SWEEP_MILLIS), rig.wait(1_100_000)].concat(), []);
            assert_eq!(rig.entries(), 0);
        }
    });
}

#[test]
fn nobody_is_told_when_a_label_leaves_since_another_chassis_may_carry_it() {
    each_quickly(Case::is_nat, |case, rig| {
        let moved = case.in_label(1, "nat");
        used(moved, rig);
        rig.remove_label(moved);
        assert_eq!((rig.run_for(SWEEP_MILLIS), rig.entries()), (vec![], 0));
    });
}

#[test]
fn resets_keep_to_their_labels_budget_and_all_come_in_the_end() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let (other, workers) = (case.in_label(1, "nat"), rig.workers());
        rig.resize(40_000);
        rig.set_backends(&ONE_BACKEND);
        let count = u32::try_from(12_000 * workers).unwrap();
        (0..count).for_each(|client| _ = rig.connect(client));
        let few = used(other, rig);
        rig.serve(case, &[]);
        rig.serve(other, &[]);

        let is_of_few =
            |seen: &Seen| [other.vip().ip(), other.nat_address()].contains(&seen.ip.from);
        let (of_few, mut sent): (Vec<_>, Vec<_>) =
            rig.run_for(1200).into_iter().partition(is_of_few);
        assert_resets(&of_few, &few);
        assert!(sent.len() <= (2500 + 12_000 + 2) * workers, "{} at once", sent.len());
        sent.extend(rig.run_for(6000));
        let told: HashSet<_> = sent.iter().map(|s| (s.ip.source(), s.ip.destination())).collect();
        assert_eq!([sent.len(), told.len(), rig.entries()], [24_000 * workers, sent.len(), 0]);
    });
}

/// A client that is downloading sends a last acknowledgement, and then nothing more.
#[test]
fn so_do_they_for_more_clients_that_speak_at_once_than_any_budget_allows() {
    each_quickly(Case::is_nat, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let count = u32::try_from(3000 * rig.workers()).unwrap();
        let connections: Vec<_> =
            (0..count).map(|client| rig.connect(client).after(0, 9)).collect();
        rig.set_backends(&[(12, 1)]);
        let last_words = connections.iter().flat_map(|c| rig.send(&c.client_packet(ACK).frame()));
        let mut sent: Vec<_> = last_words.collect();
        sent.extend(rig.run_for(SWEEP_MILLIS));
        assert_resets(&sent, &connections);
        assert_eq!((rig.flows(), rig.share_usage(case)[0]), (0, 0));
    });
}
