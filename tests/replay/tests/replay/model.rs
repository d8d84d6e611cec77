//! The flow model's invariants, under seeded traffic, floods and changes in a small table.

use std::collections::HashSet;

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::json;
use tenbin_forward::{EndCause, FlowChange};
use tenbin_packets::{ACK, Packet, SYN};

use crate::{
    case::{Case, FOUR_BACKENDS, each_quickly},
    rig::{Connection, Flood, Rig},
};

const SEEDS: u64 = 4;
const ROUNDS: usize = 100;
/// Floods come from the clients above these.
const REAL_CLIENTS: u32 = 10_000;
/// Connections have first sequence numbers from here up, and floods have 0.
const FIRST_ISN: u32 = 1 << 24;
const SOURCE_FLOWS: u32 = 4;

struct World<'a> {
    rig: &'a mut Rig,
    random: SmallRng,
    listeners: [Case; 5],
    /// Connections whose handshake ended, and that nothing since has had a right to end.
    proven: Vec<Connection>,
    /// By the events, the first sequence numbers of the connections that are in the tables.
    open: HashSet<u32>,
    clients: u32,
    evictions: usize,
}

impl World<'_> {
    fn listener(&mut self) -> Case {
        *self.listeners.choose(&mut self.random).unwrap()
    }

    fn step(&mut self) {
        match self.random.random_range(0..12) {
            0..4 => (0..8).for_each(|_| self.connect()),
            4 | 5 => self.flood(),
            6 => self.close(),
            7 => self.forge_syn(),
            8 => self.change_listener(),
            9 => {
                let weights = [0; 3].map(|_| self.random.random_range(1..5));
                self.rig.set_flow_shares(&weights);
            }
            10 => drop(self.rig.wait(self.random.random_range(0..1500))),
            _ => {
                self.rig.wait(self.random.random_range(0..40_000));
                self.compare_paths();
            }
        }
    }

    fn connect(&mut self) {
        let (case, client) = (self.listener(), self.clients);
        let initial = FIRST_ISN + client;
        self.clients += 1;
        let sent = self.rig.send(&case.tcp(client, SYN).numbers(initial, 0).frame());
        let Some(syn) = sent.iter().find(|seen| seen.ip.tcp().0 == SYN) else { return };
        let connection = Connection::begun_by(case, client, initial, syn);
        self.rig.complete(&connection);
        self.proven.extend(case.is_nat().then_some(connection));
    }

    fn flood(&mut self) {
        let (case, kind) = (self.listener(), *Flood::ALL.choose(&mut self.random).unwrap());
        let first = REAL_CLIENTS + self.random.random_range(0..1000);
        self.rig.flood(case, kind, first..first + self.random.random_range(1..300));
    }

    fn close(&mut self) {
        for _ in 0..self.proven.len() / 4 {
            let index = self.random.random_range(0..self.proven.len());
            self.rig.close(&self.proven.swap_remove(index));
        }
    }

    fn forge_syn(&mut self) {
        for live in self.proven.sample(&mut self.random, 5) {
            self.rig.send(&live.case.tcp(live.client, SYN).frame());
        }
    }

    /// Each backend may be removed, drained or in use.
    fn change_listener(&mut self) {
        let (case, random) = (self.listener(), &mut self.random);
        let backends = (11..15).map(|number| (number, random.random_range(0..8_u32)));
        let backends = Vec::from_iter(backends.filter(|&(_, n)| n > 0).map(|(b, n)| (b, n / 3)));
        let options = json!({
            "maxFlows": random.random_bool(0.3).then(|| random.random_range(20..200)),
            "proxyProtocol": (case.is_nat() && random.random()).then_some("v2"),
            "balance": if random.random() { "maglev" } else { "leastFlows" },
            "perSource": random.random_bool(0.5).then(|| json!({"maxFlows": SOURCE_FLOWS})),
        });
        self.rig.serve_with(case, &backends, &options);
        let is_kept = |number| backends.iter().any(|&(kept, _)| kept == number);
        self.proven.retain(|each| each.case.vip() != case.vip() || is_kept(each.backend));
    }

    /// An IP option takes a packet off the fast path.
    fn compare_paths(&mut self) {
        let direct = self.listeners.iter().filter(|case| case.is_direct());
        let datagrams = direct.map(|case| case.udp(self.clients).sized(100));
        let both_ways = |each: &Connection| [each.client_packet(ACK), each.backend_packet(ACK)];
        let packets: Vec<_> = self.proven.iter().flat_map(both_ways).chain(datagrams).collect();
        for packet in packets {
            let [slow, _, fast] = [1, 0, 0].map(|extras| {
                let sent = self.rig.send(&Packet { extras, ..packet.clone() }.frame());
                let forwarded = sent.into_iter().filter(|seen| seen.ip.protocol == packet.protocol);
                let gist = forwarded.map(|seen| {
                    (
                        seen.next_hop(),
                        seen.addressee(),
                        seen.ip.from,
                        seen.ip.hop_limit,
                        seen.ip.payload,
                    )
                });
                gist.collect::<Vec<_>>()
            });
            assert_eq!(slow, fast);
        }
        self.rig.assert_all_alive(&self.proven);
    }

    fn check_events(&mut self) {
        for event in self.rig.take_events() {
            let initial = event.record.detail().client_initial;
            self.evictions +=
                usize::from(matches!(event.change, FlowChange::Ended(EndCause::Evicted(_))));
            let is_in_order = match event.change {
                _ if initial < FIRST_ISN => true,
                FlowChange::Opened => self.open.insert(initial),
                FlowChange::Ended(_) => self.open.remove(&initial),
                _ => self.open.contains(&initial),
            };
            assert!(is_in_order, "{event:?}");
        }
        for connection in &self.proven {
            assert!(self.open.contains(&(FIRST_ISN + connection.client)), "lost {connection:?}");
        }
    }

    /// Every source may have a flow again, and each backend has as few as the other.
    fn check_that_nothing_is_still_counted(&mut self) {
        for case in self.listeners {
            // The IPv6 clients share a /64.
            let limit = if case.is_v4() { 1 } else { 100 };
            let options = json!({"balance": "leastFlows", "perSource": {"maxFlows": limit}});
            self.rig.serve_with(case, &FOUR_BACKENDS, &options);
            let mut flows = [0; 4];
            for client in 0..100 {
                let connection = self.rig.open(case, client, 0);
                flows[usize::from(connection.backend - 11)] += 1;
                assert!(
                    flows.iter().max() <= flows.iter().min().map(|least| least + 1).as_ref(),
                    "{flows:?}"
                );
            }
            self.rig.wait(30_000);
            self.rig.run_for(1100);
        }
    }

    fn check_counts(&mut self) {
        let rig = &mut *self.rig;
        // A whole round of the sweep, which ends a flow's two entries one at a time.
        rig.wait(1000);
        let flows = self.listeners.map(|case| rig.flows_of(case));
        let entries = self.listeners.iter().zip(flows).map(|(case, flows)| flows * case.entries());
        assert_eq!((entries.sum(), flows.iter().sum()), (rig.entries(), rig.tally().flows));
        // A label is charged for its resting NAT ports too.
        let charged = rig.tables().label_usage().map(|l| l.ipv4.entries + l.ipv6.entries);
        let charged = usize::try_from(charged.sum::<u64>()).unwrap();
        assert!((rig.entries()..=rig.capacity()).contains(&charged), "{charged} are charged");
    }
}

#[test]
fn counts_agree_proven_flows_stay_and_both_paths_send_the_same() {
    each_quickly(Case::is_nat, |case, rig| {
        let [second, third] = [1, 2].map(|label| case.in_label(label, "nat"));
        let on_link = Case { outer: case.inner, ..second.on_port(80, "l2") };
        let listeners = [case, case.on_port(80, "gre"), second, on_link, third];
        rig.resize_in_all(630);
        for seed in 0..if case.is_plain() { SEEDS } else { 1 } {
            eprintln!("seed {seed}");
            listeners.iter().for_each(|&listener| rig.serve(listener, &[(11, 1), (12, 1)]));
            let (random, proven, open) = (SmallRng::seed_from_u64(seed), vec![], HashSet::new());
            let mut world =
                World { rig, random, listeners, proven, open, clients: 0, evictions: 0 };
            for _ in 0..ROUNDS {
                (0..4).for_each(|_| world.step());
                world.check_counts();
                world.check_events();
            }
            assert!(world.evictions > 1000, "the table was seldom full");

            world.proven.clear();
            world.rig.wait(2_000_000);
            world.rig.run_for(2500);
            world.check_events();
            assert_eq!((world.rig.flows(), world.open.len()), (0, 0));
            world.check_that_nothing_is_still_counted();
        }
    });
}
