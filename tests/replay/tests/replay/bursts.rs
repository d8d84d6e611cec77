//! The same seeded traffic, in every mode and family at once, must fare alike however it is taken:
//! with any instruction set, in bursts that overlap, or one by one on the slow path.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::LazyLock,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use serde_json::{Value, json};
use tenbin_forward::{
    DropReason, FlowChange, FlowDetail, InstructionSet, Origin, Shortage, Traffic, vlan::Trunk,
};
use tenbin_packets::{ACK, FIN, Ip, Packet, RST, SYN, Seen, TCP};

use crate::{
    case::{Case, FOUR_BACKENDS},
    rig::{Rig, for_the_slow_path},
};

/// Holds all the floods together.
const ROOMY: usize = 80_000;
/// Small enough to fill, and large enough for a listener to evict its own flows in batches.
const TIGHT: usize = 1200;

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Bursts(InstructionSet),
    Overlapped,
    /// Overlapped, with tags of two VLANs in turn.
    Tagged,
    OneByOne,
    SlowPath,
}

/// All that can be seen of a run.
#[derive(Debug, PartialEq)]
struct Outcome {
    sent: Vec<(Origin, Vec<u8>)>,
    dropped: BTreeMap<DropReason, usize>,
    events: Vec<(FlowChange, FlowDetail)>,
    traffic: Vec<Traffic>,
    /// Each label's entries and evictions.
    labels: Vec<[u64; 3]>,
}

struct Run {
    rig: Rig,
    way: Way,
    random: SmallRng,
    listeners: Vec<Case>,
    /// Those of the listeners that get traffic, as the remainders of their clients' numbers.
    kinds: Vec<u32>,
    /// By the number that each client has in its packets, the ends of its backend's answers.
    replies: HashMap<u32, (SocketAddr, SocketAddr)>,
    sent: Vec<(Origin, Vec<u8>)>,
}

/// Every case, and then each field that bears on new flows with `nat` and with direct return.
static LISTENERS: LazyLock<Vec<(Case, Value)>> = LazyLock::new(|| {
    let fields = [
        json!({"balance": "leastFlows"}),
        json!({"perSource": {"maxFlows": 6, "newFlowsPerSecond": 5}}),
        json!({"balance": "perPacket", "rejectWeight": 1}),
        json!({"quic": {"serverIdLength": 1}, "deniedSources": ["203.0.113.16/28"]}),
    ];
    let some = || Case::all().filter(|case| case.is_v4() && (case.is_nat() || case.is_typical()));
    let with_fields =
        fields.into_iter().flat_map(|field| some().map(move |case| (case, field.clone())));
    let all = Case::all().map(|case| (case, json!({"maxSegmentSize": 1200}))).chain(with_fields);
    let placed = all.zip(1000..).map(|((case, options), port)| {
        let label = u8::from(!case.is_v4()) + 2 * u8::from(case.mode == "gue");
        (Case { label, port, ..case }, options)
    });
    placed.collect()
});

/// Each has a TCP listener and a UDP one.
fn kinds() -> u32 {
    2 * u32::try_from(LISTENERS.len()).unwrap()
}

fn kinds_where(is_wanted: impl Fn(Case, &Value) -> bool) -> impl Iterator<Item = u32> {
    let cases =
        (0..).zip(&*LISTENERS).filter(move |(_, (case, options))| is_wanted(*case, options));
    cases.flat_map(|(index, _)| [2 * index, 2 * index + 1])
}

fn kinds_of_batches() -> impl Iterator<Item = u32> {
    kinds_where(|case, options| {
        (case.is_typical() || case.is_nat()) && options.get("maxSegmentSize").is_some()
    })
}

impl Run {
    fn new(way: Way, workers: u8, entries: usize) -> Self {
        let listeners = Vec::from_iter(LISTENERS.iter().map(|&(case, _)| case));
        let mut rig = Rig::new(workers, listeners[0]);
        rig.resize_both(entries);
        LISTENERS.iter().for_each(|(case, options)| rig.serve_with(*case, &FOUR_BACKENDS, options));
        if let Way::Bursts(set) = way {
            rig.chassis().set_instruction_set(set);
        }
        let random = SmallRng::seed_from_u64(entries as u64);
        let kinds = Vec::from_iter(0..kinds());
        Self { rig, way, random, listeners, kinds, replies: HashMap::new(), sent: vec![] }
    }

    /// A client keeps to one listener and one protocol, and its number ends its payload.
    fn packet(&mut self, client: u32, flags: u8) -> Packet {
        let case = self.listeners[client as usize / 2 % self.listeners.len()];
        let number = client / kinds();
        let mut packet =
            if client.is_multiple_of(2) { case.tcp(number, flags) } else { case.udp(number) };
        if packet.protocol == TCP {
            packet = packet.numbers(client + u32::from(flags != SYN), 1);
            packet.tcp_options = if flags == SYN { vec![2, 4, 5, 180] } else { vec![] };
        }
        // As a QUIC packet it has a short header, and may name any backend or none.
        let payload =
            [&[0x40, 0, self.random.random_range(11..17)], &client.to_be_bytes()[..]].concat();
        Packet { payload, class: self.random.random(), ..packet }
    }

    /// Any packet of a few thousand clients and their backends, now and then one with a fault.
    fn any_packet(&mut self) -> Packet {
        let number = self.random.random_range(0..3000 / u32::try_from(self.kinds.len()).unwrap());
        let client = number * kinds() + self.kinds.choose(&mut self.random).unwrap();
        let flags = *[SYN, SYN, ACK, ACK, ACK, ACK, ACK, ACK, FIN | ACK, RST]
            .choose(&mut self.random)
            .unwrap();
        let packet = self.packet(client, flags);
        match (self.random.random_range(0..100), self.replies.get(&client)) {
            (0, _) => Packet { hop_limit: 1, ..packet },
            (1, _) => Packet { to: SocketAddr::new(packet.to.ip(), 9), ..packet },
            (2, _) => packet.sized(1490),
            (3..40, Some(&(from, to))) if packet.protocol == TCP => {
                let (flags, sequence) = if flags == SYN { (SYN | ACK, 0) } else { (flags, 1) };
                Packet::tcp(from, to, flags).numbers(sequence, client + 1)
            }
            (3..40, Some(&(from, to))) => Packet::udp(from, to),
            _ => packet,
        }
    }

    fn deliver(&mut self, packets: &[Packet]) {
        let (chassis, frames) =
            (self.rig.chassis(), Vec::from_iter(packets.iter().map(Packet::frame)));
        let sent = match self.way {
            Way::Bursts(_) => chassis.receive(0, &frames),
            Way::Overlapped => chassis.receive_overlapped(0, &frames),
            Way::Tagged => {
                let tag = |(frame, id): (&Vec<u8>, u8)| {
                    [&frame[..12], &[0x81, 0, 0, id], &frame[12..]].concat()
                };
                let tagged = Vec::from_iter(frames.iter().zip([7, 8].into_iter().cycle()).map(tag));
                chassis.receive_on_trunk(0, &tagged, &Trunk::new([(0, Some(7)), (0, Some(8))]))
            }
            Way::OneByOne => frames.chunks(1).flat_map(|one| chassis.receive(0, one)).collect(),
            Way::SlowPath => frames
                .iter()
                .flat_map(|one| chassis.receive(0, &[for_the_slow_path(one)]))
                .collect(),
        };
        for (_, frame) in sent.iter().filter(|(origin, _)| *origin == Origin::Forwarded) {
            let ip = Seen::new(frame).ip;
            if is_from_nat(&ip) {
                let client = u32::from_be_bytes(*ip.bytes.last_chunk().unwrap());
                self.replies.insert(client, (ip.destination(), ip.source()));
            }
        }
        self.sent.extend(sent);
    }

    fn mix(mut self) -> Self {
        for _ in 0..150 {
            let len = *[1, 5, 63, 64, 65, 200].choose(&mut self.random).unwrap();
            let packets = Vec::from_iter((0..len).map(|_| self.any_packet()));
            self.deliver(&packets);
            let sent = self.rig.chassis().wait(self.random.random_range(0..40));
            self.sent.extend(sent);
        }
        self
    }

    /// Each kind of batch fills the table in turn, and goes on into it.
    fn flood(mut self) -> Self {
        for kind in kinds_of_batches() {
            if self.kinds.contains(&kind) {
                let clients = (3000..7000).map(|number| number * kinds() + kind);
                let packets = Vec::from_iter(clients.map(|client| self.packet(client, SYN)));
                self.deliver(&packets);
            }
        }
        self
    }

    fn outcome(mut self) -> Outcome {
        self.rig.chassis().wait(100);
        let events = self.rig.take_events().into_iter();
        let labels = self.rig.tables().label_usage();
        let labels = labels
            .map(|l| [l.ipv4.entries, l.ipv6.entries, l.evictions(Shortage::Table)])
            .collect();
        let outcome = Outcome {
            sent: self.sent,
            dropped: self.rig.tally().dropped.clone(),
            events: events.map(|event| (event.change, event.record.detail())).collect(),
            traffic: self.rig.chassis().builder.traffic().map(|listener| listener.total).collect(),
            labels,
        };
        assert!(outcome.sent.len() > 5000 && outcome.events.len() > 2000);
        outcome
    }
}

impl Outcome {
    /// IDs go by a packet's place in its burst.
    fn without_outer_ids(mut self) -> Self {
        self.sent.iter_mut().for_each(|(_, frame)| *frame = without_outer_id(frame));
        self
    }

    /// Names the first difference, since all of both would be megabytes.
    #[track_caller]
    fn assert_is(&self, other: &Self) {
        for (index, (own, other)) in self.events.iter().zip(&other.events).enumerate() {
            assert_eq!(own, other, "event {index}");
        }
        for (index, (own, other)) in self.sent.iter().zip(&other.sent).enumerate() {
            assert_eq!(own, other, "frame {index}");
        }
        assert_eq!((&self.dropped, &self.labels), (&other.dropped, &other.labels));
        assert!(self == other);
    }
}

/// For a packet that was forwarded.
fn is_from_nat(ip: &Ip) -> bool {
    let backends = |case: &Case| FOUR_BACKENDS.map(|(number, _)| case.backend(number));
    LISTENERS
        .iter()
        .any(|(case, _)| case.port == ip.destination().port() && backends(case).contains(&ip.to))
}

/// Also of a packet that has been translated into IPv4.
fn without_outer_id(frame: &[u8]) -> Vec<u8> {
    let Seen { tunnel, ip, .. } = Seen::new(frame);
    let has_port =
        |case: &Case| [ip.source(), ip.destination()].iter().any(|end| end.port() == case.port);
    let mut cases = LISTENERS.iter().map(|(case, _)| case);
    let case = cases.find(|case| {
        if tunnel.is_some() { case.is_tunnel() } else { case.translates() && has_port(case) }
    });
    case.map_or_else(|| frame.into(), |case| case.without_outer_id(frame))
}

#[test]
fn every_instruction_set_and_overlapped_or_tagged_bursts_send_the_bytes_that_the_portable_code_does()
 {
    for (workers, entries) in [(1, ROOMY), (1, TIGHT), (3, TIGHT)] {
        let outcome = |way| Run::new(way, workers, entries).mix().flood().mix().outcome();
        let portable = outcome(Way::Bursts(InstructionSet::PORTABLE));
        for way in InstructionSet::available()
            .skip(1)
            .map(Way::Bursts)
            .chain([Way::Overlapped, Way::Tagged])
        {
            outcome(way).assert_is(&portable);
        }
    }
}

#[test]
fn the_fast_path_opens_counts_and_sends_as_the_slow_path_does() {
    for workers in [1, 3] {
        let outcome = |way| Run::new(way, workers, ROOMY).mix().flood().mix().outcome();
        let [fast, slow] = [Way::OneByOne, Way::SlowPath].map(outcome);
        fast.without_outer_ids().assert_is(&slow.without_outer_ids());
    }
}

/// Listeners of about one size are ranked only roughly, so either way may take from either.
#[test]
fn a_batch_evicts_the_flows_of_its_listener_that_the_slow_path_would() {
    for (kind, workers) in kinds_of_batches().flat_map(|kind| [(kind, 1), (kind, 3)]) {
        println!("kind {kind}, {workers} workers");
        let run = |way| Run { kinds: vec![kind], ..Run::new(way, workers, TIGHT) };
        let [fast, slow] =
            [Way::OneByOne, Way::SlowPath].map(|way| run(way).flood().mix().outcome());
        assert!(fast.labels.iter().any(|[.., evictions]| *evictions > 1000));
        fast.without_outer_ids().assert_is(&slow.without_outer_ids());
    }
}

/// A burst's flows are opened ahead of its other packets, so only their NAT ports may differ.
#[test]
fn a_burst_leaves_as_its_packets_would_one_by_one() {
    let gist = |way| {
        // These count flows, which close later than others of the same burst open.
        let counts = |options: &Value| {
            options["balance"] == "leastFlows" || options["perSource"].is_object()
        };
        let kinds =
            kinds_where(|_, options| !counts(options) && options["quic"].is_null()).collect();
        let run = Run { kinds, ..Run::new(way, 1, ROOMY) }.mix();
        let Outcome { sent, dropped, traffic, labels, .. } = run.outcome();
        let forwarded = sent.into_iter().filter(|(origin, _)| *origin == Origin::Forwarded);
        let frames = forwarded.map(|(_, frame)| match Seen::new(&frame).ip {
            ip if is_from_nat(&ip) => {
                (Some(ip.destination()), ip.bytes.last_chunk::<4>().unwrap().to_vec())
            }
            _ => (None, without_outer_id(&frame)),
        });
        (Vec::from_iter(frames), dropped, traffic, labels)
    };
    let [together, apart] = [Way::Bursts(InstructionSet::best()), Way::SlowPath].map(gist);
    together.0.iter().zip(&apart.0).for_each(|(together, apart)| assert_eq!(together, apart));
    assert!(together == apart);
}
