//! Which backend a new flow gets: `leastFlows`, `slowStartSeconds`, `backup` and `affinity: client`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::Duration,
};

use serde_json::{Value, json};
use tenbin_forward::{
    DropReason,
    Health::{self, *},
};
use tenbin_lab::plan::NAT;
use tenbin_packets::{ACK, FIN, SYN, Seen};
use tenbin_slice::Protocol;

use crate::{
    case::{Case, FOUR_BACKENDS, ONE_BACKEND, each_quickly, each_with_spare},
    rig::{Connection, Rig},
};

fn least_flows() -> Value {
    json!({"balance": "leastFlows"})
}

fn tally(backends: impl IntoIterator<Item = u8>) -> Vec<(u8, u32)> {
    let mut counts = BTreeMap::new();
    backends.into_iter().for_each(|backend| *counts.entry(backend).or_default() += 1);
    counts.into_iter().collect()
}

fn connect_all(rig: &mut Rig, clients: Range<u32>) -> Vec<Connection> {
    clients.map(|client| rig.connect(client)).collect()
}

fn spread(connections: &[Connection]) -> Vec<(u8, u32)> {
    tally(connections.iter().map(|connection| connection.backend))
}

#[test]
fn least_flows_fills_the_emptiest_backend_by_weight_and_counts_no_closed_flow() {
    each_quickly(Case::any, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        let first = connect_all(rig, 0..10);
        rig.set_listeners(case.listeners(&[(11, 1), (12, 1), (13, 2), (14, 0)], &least_flows()));
        assert_eq!(spread(&connect_all(rig, 10..40)), [(12, 10), (13, 20)]);
        first[..6].iter().for_each(|connection| rig.close(connection));
        assert_eq!(spread(&connect_all(rig, 40..46)), [(11, 6)]);
    });
}

#[test]
fn least_flows_spreads_one_burst_and_many_backends_evenly() {
    each_quickly(Case::is_typical, |case, rig| {
        // Past 16 it compares a sample, which keeps them within a few of each other. By hash they
        // would be some 25 apart.
        for (count, leeway) in [(16, 0), (80, 4)] {
            let backends = Vec::from_iter((11..11 + count).map(|number| (number, 1)));
            rig.set_listeners([]);
            rig.set_listeners(case.listeners(&backends, &least_flows()));
            let clients = u32::from(count) * 1000..u32::from(count) * 1030;
            let sent =
                rig.send_raw(&Vec::from_iter(clients.map(|client| case.udp(client).frame())));
            let counts = tally(sent.iter().map(|frame| case.backend_of(&Seen::new(frame))));
            assert!(
                counts.len() == backends.len()
                    && counts.iter().all(|(_, n)| n.abs_diff(30) <= leeway),
                "{counts:?}"
            );
        }
    });
}

#[test]
fn with_least_flows_a_direct_flow_that_has_no_entry_goes_by_hash() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        let by_hash = Vec::from_iter((100..130).map(|client| {
            rig.tables()
                .explain(Protocol::Tcp, case.client(client), case.vip())
                .unwrap()
                .backend
                .ip()
        }));
        rig.set_listeners(case.listeners(&ONE_BACKEND, &json!({})));
        connect_all(rig, 0..20);
        // In the middle of a connection, and then with no room for one.
        for (flags, options) in
            [(ACK, least_flows()), (SYN, json!({"balance": "leastFlows", "maxFlows": 1}))]
        {
            rig.set_options(&options);
            let first = if flags == SYN { 115 } else { 100 };
            for (client, expected) in (100..).zip(&by_hash).skip(first - 100).take(15) {
                assert_eq!(case.backend(rig.backend_for(&case.tcp(client, flags))), *expected);
            }
        }
    });
}

#[test]
fn least_flows_counts_no_direct_flow_whose_client_has_finished() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        rig.set_backends(&ONE_BACKEND);
        for connection in connect_all(rig, 0..10) {
            rig.forward(&connection.client_packet(FIN | ACK));
            rig.forward(&connection.after(1, 5000).client_packet(ACK));
        }
        rig.set_listeners(case.listeners(&[(11, 1), (12, 1)], &least_flows()));
        assert_eq!(spread(&connect_all(rig, 10..20)), [(11, 5), (12, 5)]);
    });
}

#[test]
fn with_least_flows_a_direct_handshake_outlives_its_entry_in_a_flood_of_syns() {
    each_quickly(Case::is_typical_direct, |case, rig| {
        for max_flows in [Some(50), None] {
            rig.resize_in_all(300);
            rig.set_listeners([]);
            rig.set_options(&json!({"balance": "leastFlows", "maxFlows": max_flows}));
            let flood = |rig: &mut Rig, round: u32| {
                let clients = 1000 * (round + 1)..1000 * (round + 2);
                rig.send_raw(&Vec::from_iter(clients.map(|client| case.tcp(client, SYN).frame())));
            };
            flood(rig, 0);
            for client in 1..20 {
                let connection = rig.open(case, client, 1);
                flood(rig, client);
                rig.assert_alive(&connection);
            }
        }
    });
}

#[test]
fn with_least_flows_a_spare_keeps_each_flows_backend_and_goes_on_from_its_counts() {
    each_with_spare(Case::any, |case, active, spare| {
        active.set_backends(&ONE_BACKEND);
        let connections = connect_all(active, 0..8);
        active.close(&connections[0]);
        spare.set_listeners(case.listeners(&[(11, 1), (12, 1)], &least_flows()));
        spare.copy_flows_of(active);
        spare.assert_all_alive(&connections[1..]);
        assert_eq!(spread(&connect_all(spare, 10..19)), [(11, 1), (12, 8)]);
    });
}

/// Each backend's percent of new flows, with 0 for those that are refused.
fn shares(case: Case, rig: &Rig) -> Vec<(u8, u32)> {
    let backend =
        |client| match rig.tables().explain(Protocol::Tcp, case.client(client), case.vip()) {
            Ok(choice) => (11..100).find(|&n| case.backend(n) == choice.backend.ip()).unwrap(),
            Err(_) => 0,
        };
    tally((0..10_000).map(backend))
        .into_iter()
        .map(|(backend, flows)| (backend, (flows + 50) / 100))
        .collect()
}

#[track_caller]
fn assert_shares(case: Case, rig: &Rig, expected: &[(u8, u32)]) {
    let found = shares(case, rig);
    let is_near = |(a, b): (&(u8, u32), &(u8, u32))| a.0 == b.0 && a.1.abs_diff(b.1) <= 1;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_near), "{found:?}");
}

fn wind_to(rig: &mut Rig, seconds: u64) {
    let builder = &mut rig.chassis().builder;
    builder.set_time(Duration::from_secs(seconds));
    // Two protocols on two VIPs.
    builder.follow_health(4);
    assert!(!builder.follow_health(1), "a step is due again at once");
    rig.publish();
}

fn is_one_of_each(case: Case) -> bool {
    case.is_typical() && case.is_v4()
}

#[test]
fn a_new_or_recovered_backend_reaches_its_weight_over_the_time_and_the_first_ones_have_it_at_once()
{
    each_quickly(is_one_of_each, |case, rig| {
        let options = json!({"slowStartSeconds": 190, "healthCheck": {}});
        let serve =
            |rig: &mut Rig, backends: &[_]| rig.set_listeners(case.listeners(backends, &options));
        rig.set_listeners([]);
        serve(rig, &[(11, 1), (12, 1)]);
        // As after a restart, when one answers its first probe before the other.
        rig.set_health([(12, Unprobed)].into_iter());
        rig.set_health([].into_iter());
        assert_shares(case, rig, &[(11, 50), (12, 50)]);

        wind_to(rig, 1000);
        serve(rig, &[(11, 1), (12, 1), (13, 2)]);
        for (seconds, old, new) in
            [(1000, 48, 5), (1090, 33, 33), (1189, 26, 49), (1190, 25, 50), (9000, 25, 50)]
        {
            wind_to(rig, seconds);
            assert_shares(case, rig, &[(11, old), (12, old), (13, new)]);
        }

        rig.set_health([(11, Down)].into_iter());
        serve(rig, &[(11, 1), (12, 1), (13, 0)]);
        wind_to(rig, 10_000);
        rig.set_health([].into_iter());
        wind_to(rig, 10_040);
        // A push in between starts nothing again.
        serve(rig, &[(11, 1), (12, 1), (13, 2)]);
        assert_shares(case, rig, &[(11, 19), (12, 74), (13, 7)]);
    });
}

#[test]
fn a_slow_start_leaves_the_refused_share_alone_at_any_weight() {
    each_quickly(is_one_of_each, |case, rig| {
        let options = json!({"slowStartSeconds": 19, "rejectWeight": u32::MAX});
        rig.set_listeners(
            case.listeners(&[(21, u32::MAX), (22, u32::MAX - 1), (23, u32::MAX - 2)], &options),
        );
        assert_shares(case, rig, &[(0, 25), (21, 25), (22, 25), (23, 25)]);
        wind_to(rig, 100);
        rig.set_listeners(case.listeners(&[(21, u32::MAX - 1), (24, u32::MAX)], &options));
        assert_shares(case, rig, &[(0, 33), (21, 63), (24, 3)]);
    });
}

#[test]
fn backups_get_new_flows_only_while_no_other_backend_can() {
    each_quickly(is_one_of_each, |case, rig| {
        let serve = |rig: &mut Rig, weight, check: Value| {
            let mut listeners =
                case.listeners(&[(11, weight), (12, 1), (13, 1)], &json!({"healthCheck": check}));
            for listener in &mut listeners {
                (1..3).for_each(|index| listener["backends"][index]["backup"] = true.into());
            }
            rig.set_listeners(listeners);
        };
        let refuse = || json!({"whenAllDown": "refuse"});
        type Healths = [(u8, Health)];
        let cases: [(_, _, &Healths, &[u8]); _] = [
            (1, json!({}), &[], &[11]),
            (0, Value::Null, &[], &[12, 13]),
            (1, json!({}), &[(11, Down)], &[12, 13]),
            (1, json!({}), &[(11, Unprobed), (13, Down)], &[12]),
            (1, json!({}), &[(11, Unprobed), (12, Unprobed), (13, Down)], &[11]),
            (1, json!({}), &[(11, Down), (12, Down), (13, Down)], &[11]),
            (1, refuse(), &[(11, Down), (12, Down)], &[13]),
            (1, refuse(), &[(11, Down), (12, Down), (13, Down)], &[0]),
        ];
        for (weight, check, health, expected) in cases {
            serve(rig, weight, check);
            rig.set_health(health.iter().copied());
            assert!(
                shares(case, rig).iter().map(|(backend, _)| backend).eq(expected),
                "{health:?}"
            );
        }

        rig.set_health([(11, Down)].into_iter());
        let on_backup = rig.connect(1);
        rig.set_health([].into_iter());
        assert_eq!(rig.connect(2).backend, 11);
        rig.assert_alive(&on_backup);
        assert_eq!(rig.dropped(DropReason::NoBackend), 0);
    });
}

#[test]
fn client_affinity_sends_a_clients_ports_to_one_host_where_source_affinity_does_not() {
    each_quickly(Case::is_plain_nat, |case, rig| {
        let agreeing = |rig: &mut Rig, affinity, first: u32| {
            let [control, data] = [21, 30_000].map(|port| Case { port, ..case });
            let mut listeners = control.listeners(&FOUR_BACKENDS, &json!({"affinity": affinity}));
            listeners[0]["backends"][0]["port"] = 2121.into();
            listeners.extend(
                data.listeners(&FOUR_BACKENDS, &json!({"affinity": affinity, "endPort": 31_000})),
            );
            rig.set_listeners(listeners);
            let backends = (first..first + 100).map(|client| {
                let later = Case { port: 30_000 + u16::try_from(client).unwrap(), ..case };
                [control.tcp(client, SYN), later.tcp(client + 500, SYN), later.udp(client)]
                    .map(|it| rig.backend_for(&it))
            });
            tally(backends.filter(|[a, b, c]| a == b && b == c).map(|[backend, ..]| backend))
        };
        let total = |counts: &[(u8, u32)]| counts.iter().map(|(_, count)| count).sum::<u32>();
        assert!(total(&agreeing(rig, "sourceAddress", 0)) < 50);
        let by_client = agreeing(rig, "client", 100);
        assert_eq!((total(&by_client), by_client.len()), (100, 4));
    });
}

#[test]
fn client_affinity_gives_all_of_a_clients_flows_one_nat_address_and_uses_each() {
    each_quickly(Case::has_nat_address, |case, rig| {
        rig.label.nat_addresses = (1..=3).flat_map(|number| NAT.hosts(number)).collect();
        let options = json!({"affinity": "client", "endPort": case.port + 9});
        rig.set_listeners(case.listeners(&FOUR_BACKENDS, &options));
        let mut address_of = |host: u32| {
            let flows = (0..10_u16).flat_map(|n| {
                let (case, client) =
                    (Case { port: case.port + n, ..case }, host + 100 * u32::from(n));
                [case.tcp(client, SYN), case.udp(client)]
            });
            let seen: BTreeSet<_> = flows.map(|it| rig.forward(&it).ip.source().ip()).collect();
            assert_eq!(seen.len(), 1, "{seen:?}");
            seen
        };
        assert_eq!((0..30).flat_map(&mut address_of).collect::<BTreeSet<_>>().len(), 3);
    });
}
