//! Real workers on a real port, stepped by hand through every reason for a drop. No buffer may
//! leak, and no worker may allocate or free anything.
//!
//! DPDK starts once a process and the allocator counts every thread, so this is one test.

mod bench;
mod fields;

use std::net::SocketAddr;

use serde_json::json;
use strum::VariantArray;
use tenbin_forward::{
    Builder, DropReason, HostKind, Label, Network, Port, Reports, Route, Sharing, Wanted,
    watch::Watch,
};
use tenbin_packets::{
    ACK, PORT_MAC, Packet, RST, SYN, Seen, arp_request, checksum, fragments, ping,
};
use tenbin_slice::Slice;
use tenbin_worker::{FlowLogKind, FlowLogReader, Stage};

use crate::bench::{Attachment, Bench};

fn client(number: u32) -> SocketAddr {
    ((0xcb00_7101 + number / 60_000).to_be_bytes(), u16::try_from(1 + number % 60_000).unwrap())
        .into()
}

fn vip(port: u16) -> SocketAddr {
    ([192, 0, 2, 1], port).into()
}

fn builder() -> Builder {
    let listener = |port: u16, mode: &str, backend: &str| json!({"protocol": "UDP", "port": port, "forwarding": mode, "backends": [{"address": backend}]});
    let mut listeners = [
        listener(1, "gre", "10.0.0.1"),
        listener(2, "nat", "10.0.0.1"),
        listener(3, "l2", "10.0.0.1"),
        listener(4, "gre", "10.1.0.1"),
        listener(5, "gre", "2001:db8::1"),
        listener(6, "nat", "10.0.0.1"),
        listener(7, "gre", "10.0.0.1"),
        listener(8, "gre", "10.0.0.1"),
        listener(9, "gre", "10.0.0.1"),
        listener(10, "nat", "10.0.0.2"),
        listener(11, "nat", "10.0.0.3"),
        listener(12, "nat", "10.0.0.4"),
    ];
    listeners[1]["idleTimeoutSeconds"] = 3600.into();
    listeners[5]["maxFlows"] = 1.into();
    listeners[6]["allowedSources"] = json!(["10.0.0.0/8"]);
    listeners[7]["rejectWeight"] = u32::MAX.into();
    listeners[8]["backends"] = json!([]);
    listeners[9..].iter_mut().for_each(|listener| listener["protocol"] = "TCP".into());
    listeners[10]["proxyProtocol"] = "v2".into();
    let listeners = Vec::from_iter(listeners.into_iter().chain(fields::listeners()));
    let slice = json!({"label": "a", "instances": [{"name": "a", "addresses": ["192.0.2.1"], "listeners": listeners}]});

    let (gateway, ipv6_gateway) = ([198, 51, 100, 1].into(), "fe80::1".parse().unwrap());
    let route = |prefix: &str, gateway| Route::via(prefix.parse().unwrap(), gateway);
    let addresses = vec![[198, 51, 100, 2].into()];
    let mut builder = Builder::new(2);
    builder.set_network(Network {
        ports: vec![Port { mac: PORT_MAC, mtu: 1500, addresses, up: true }],
        routes: vec![
            route("0.0.0.0/0", Some(gateway)),
            route("10.1.0.0/16", None),
            route("2001:db8:6::/48", Some(ipv6_gateway)),
        ],
        neighbours: [gateway, ipv6_gateway].map(|address| ((0, address), [4; 6])).into(),
        ..Network::default()
    });
    let nat_addresses = vec![[192, 0, 2, 65].into(), "2001:db8:1::1".parse().unwrap()];
    let label = Label::new(Slice::parse(&slice.to_string()).unwrap(), nat_addresses);
    builder.set_labels(&[Label { answers_neighbours: true, ..label }]).unwrap();
    builder
}

fn drop_single_packets(bench: &mut Bench) {
    let to = |port| Packet::udp(client(0), vip(port));
    bench.send(&to(6).frame());
    bench.wait(1000);
    let mut malformed = to(1).frame();
    malformed[14] = 0x41;
    let mut last_hop = to(2).frame();
    (last_hop[22], last_hop[24], last_hop[25]) = (1, 0, 0);
    let sum = checksum(&last_hop[14..34]);
    last_hop[24..26].copy_from_slice(&sum);
    let mut frames = vec![
        malformed,
        [&[2; 6], &to(1).frame()[6..]].concat(),
        last_hop,
        to(1).frame()[..30].into(),
        to(1).sized(1500).frame(),
        to(1).sized(3000).frame(),
        Packet { dont_fragment: false, ..to(1) }.sized(1900).frame(),
        Packet::udp(([224, 0, 0, 1], 1).into(), vip(1)).frame(),
        Packet::tcp(client(0), vip(10), ACK).frame(),
        arp_request([198, 51, 100, 1].into(), [192, 0, 2, 1].into()),
    ];
    frames.extend([3, 4, 5, 6, 7, 8, 9, 99].map(|port| to(port).frame()));
    frames.extend((1..20).map(|number| Packet::udp(client(number), vip(6)).frame()));
    let large = to(2).sized(200).frame();
    frames.extend(fragments(&large, 1, &[0..16, 0..16, 8..24]));
    frames.extend(fragments(&large, 2, &[96..200, 0..96]));
    frames.iter().for_each(|frame| drop(bench.send(frame)));
    bench.offer_untagged(&to(1).frame());
}

fn flow_of_first_worker(bench: &mut Bench) -> u32 {
    let is_first_workers = |&flow: &u32| {
        bench.offer(&Packet::udp(client(flow), vip(1)).frame());
        bench.turn();
        let is_sent = !bench.collect().is_empty();
        bench.poll(2);
        bench.collect();
        is_sent
    };
    (100..200).find(is_first_workers).unwrap()
}

/// A busy worker keeps a burst in hand between turns, and one that has caught up keeps none.
fn forward_long_queues(bench: &mut Bench, flow: u32) {
    let frame = |len| Packet::udp(client(flow), vip(1)).sized(len).frame();
    for (count, after_a_turn) in
        [(1, 1), (31, 31), (32, 32), (64, 64), (200, 200), (256, 192), (300, 192)]
    {
        (100..100 + count).for_each(|len| bench.offer(&frame(len)));
        assert!(bench.turn());
        let mut sent = bench.collect();
        assert_eq!(sent.len(), after_a_turn);
        bench.poll(1);
        sent.extend(bench.collect());
        let lens = sent.iter().map(|frame| Seen::new(frame).ip.bytes.len());
        assert_eq!(Vec::from_iter(lens), Vec::from_iter(100..100 + count));
    }
}

/// The backend resets a connection whose header it has yet to get.
fn lose_a_proxy_header(bench: &mut Bench) {
    let syn = Seen::new(&bench.send(&Packet::tcp(client(0), vip(11), SYN).frame()).unwrap()).ip;
    let from_backend = |flags| Packet::tcp(syn.destination(), syn.source(), flags);
    // The SYN's number has been lowered by the header's 28 bytes.
    bench.send(&from_backend(SYN | ACK).numbers(0, 1_u32.wrapping_sub(28)).frame());
    bench.send(&Packet::tcp(client(0), vip(11), ACK).numbers(1, 1).frame());
    bench.send(&from_backend(RST).numbers(1, 0).frame());
}

fn exhaust_everything(bench: &mut Bench) {
    use DropReason::*;
    let request = ping(client(0).ip(), vip(0).ip(), b"x");
    let large = Packet::udp(client(0), vip(1)).sized(200).frame();
    let flow = |round| Packet::udp(client(round % 16), vip(1)).frame();

    // With one buffer left for the request, there is none for the reply.
    let mut hoard: Vec<_> = std::iter::from_fn(|| bench.pool.allocate()).collect();
    hoard.pop();
    bench.send(&request);
    drop(hoard);

    bench.until(AnswerLimit, |bench, _| drop(bench.send(&request)));
    bench.until(HostLimit, |bench, _| drop(bench.send(&Packet::udp(client(0), client(1)).frame())));
    bench.until(FragmentLimit, |bench, id| {
        drop(bench.send(&fragments(&large, id, &[8..16, 16..24])[0]))
    });
    // Nobody takes what is sent, with replies and split packets among it.
    bench.wait(1000);
    bench.until(TransmitFull, |bench, round| {
        let split = Packet { dont_fragment: false, ..Packet::udp(client(0), vip(1)) }.sized(1600);
        [flow(round), request.clone(), split.frame()].iter().for_each(|frame| bench.offer(frame));
        bench.poll(2);
    });
    bench.until(HandOffFull, |bench, round| {
        bench.offer(&flow(round));
        bench.poll(1);
    });
    bench.poll(2);
    bench.collect();

    // Only a handshake in `nat` makes a flow that nothing evicts.
    let connect = |bench: &mut Bench, client, port| {
        let Some(syn) = bench.send(&Packet::tcp(client, vip(port), SYN).frame()) else { return };
        let syn = Seen::new(&syn).ip;
        bench.send(&Packet::tcp(syn.destination(), syn.source(), SYN | ACK).numbers(0, 1).frame());
        bench.send(&Packet::tcp(client, vip(port), ACK).numbers(1, 1).frame());
    };
    bench.until(NatPortsExhausted, |bench, round| connect(bench, client(round), 10));
    bench.until(FlowTableFull, |bench, round| connect(bench, client(round), 12));
}

fn scan_on_both_lanes(bench: &mut Bench, flows: usize) {
    let mut second = bench.scans.take_second_lane().unwrap();
    assert!(bench.scans.take_second_lane().is_none() && second.take_second_lane().is_none());
    // Nobody reads the second lane until the first has been through the whole table twice.
    second.begin(Wanted::All);
    assert!(!second.collect(|_| {}));
    let mut found = [0; 3];
    for count in &mut found[..2] {
        bench.scans.begin(Wanted::All);
        while !bench.scans.collect(|_| *count += 1) {
            bench.wait(1);
        }
    }
    assert!(!second.collect(|_| found[2] += 1), "its ring never filled");
    while !second.collect(|_| found[2] += 1) {
        bench.wait(1);
    }
    assert_eq!(found, [flows; 3]);
}

/// Captures, reports, scans and adoptions, with the flow tables full.
/// Nothing has read it through all the floods.
fn read_the_flow_log(bench: &mut Bench, log: &mut FlowLogReader) {
    assert!(bench.control.stats().any(|stats| stats.lost_flow_log_events.get() > 0));
    let (tables, mut events) = (bench.control.view().tables(), vec![]);
    let mut is_logged = |bench: &mut Bench, log: &mut FlowLogReader, number| {
        bench.send(&Packet::udp(client(number), vip(1)).frame()).unwrap();
        log.take_events(usize::MAX, &mut events);
        let opened = events.drain(..).filter(|event| event.kind == FlowLogKind::Opened);
        let mut flows = opened.filter_map(|event| Some(tables.summarize(&event.record)?.flow));
        flows.any(|flow| flow.client == client(number))
    };
    assert!(is_logged(bench, log, 900_000), "a flood crowded out another listener");
    log.set_on(false);
    bench.wait(1);
    assert!(!is_logged(bench, log, 900_001));

    log.set_on(true);
    log.begin_listing();
    while log.is_listing() {
        bench.wait(1);
        log.take_listed(5000, &mut events);
    }
    assert!(events.len() > 10_000 && events.iter().all(|it| it.kind == FlowLogKind::Listed));
}

fn do_housekeeping(bench: &mut Bench, builder: &mut Builder) {
    builder.watch = Some(Watch { vip: vip(0).ip(), snap_len: 60 });
    let reports = Reports::Everything;
    builder.sharing = Sharing { reports, awaits_flows: true, peer_lost_at: Some(bench.now) };
    bench.control.publish(builder.build());
    bench.wait(1);
    bench.send(&Packet::tcp(client(70_000), vip(10), ACK).frame());
    bench.send(&Packet::udp(client(0), vip(1)).sized(1000).frame());
    let captured =
        bench.captures.take(10).into_iter().map(|p| (p.stage, p.frame.len(), p.original_len));
    let refused = Stage::Dropped(DropReason::AwaitingSync);
    assert_eq!(
        captured.collect::<Vec<_>>(),
        [
            (Stage::Received, 54, 54),
            (refused, 54, 54),
            (Stage::Received, 60, 1014),
            (Stage::Sent, 60, 1038)
        ]
    );
    bench.wait(500_000);
    bench.send(&Packet::tcp(client(0), vip(10), ACK).numbers(1, 1).frame());
    assert!(bench.reports.take().count() > 0);

    let (tables, mut flows) = (bench.control.view().tables(), vec![]);
    bench.scans.begin(Wanted::All);
    while !bench
        .scans
        .collect(|record| flows.extend(tables.describe(record).map(|found| found.flow)))
    {
        bench.wait(1);
    }
    assert!(flows.len() > 10_000);
    scan_on_both_lanes(bench, flows.len());
    for flow in &flows {
        let (worker, record) = tables.place("a", flow, &bench.steering).unwrap();
        while bench.adoptions.offer(worker, record).is_none() {
            bench.wait(1);
        }
    }
    while bench.adoptions.backlog() > 0 {
        bench.wait(1);
    }
    (builder.watch, builder.sharing) = Default::default();
}

/// LACP's frames pass both ways from the start, and others once the member may carry them.
fn aggregate(bench: &mut Bench) {
    let datagram = Packet::udp(client(0), vip(1)).frame();
    let pdu = [&[1, 0x80, 0xc2, 0, 0, 2][..], &[4; 6], &[0x88, 0x09], &[1; 110]].concat();
    bench.offer_untagged(&pdu);
    assert_eq!(bench.send(&datagram), None);
    assert_eq!(bench.members[0].receive().as_ref(), Some(&pdu));
    bench.members[0].send(&pdu);
    bench.wait(1);
    assert_eq!(bench.collect_raw(), [pdu]);
    for distributes in [false, true] {
        bench.members.iter().for_each(|member| member.set(true, distributes));
        bench.wait(1);
        assert_eq!(bench.send(&datagram).is_some(), distributes);
    }
    assert_eq!(bench.dropped(DropReason::NotAggregated), 2);
}

#[test]
fn nothing_leaks_and_workers_never_allocate_or_free() {
    let eal = bench::start_dpdk();
    let [plain, bonded] = [Attachment::Plain, Attachment::Bonded].map(|it| run_through(eal, it));
    assert_eq!((plain, bonded), (vec![DropReason::Lacp, DropReason::NotAggregated], vec![]));
}

/// Returns the reasons for which nothing was dropped.
fn run_through(eal: dpdk::Eal, attachment: Attachment) -> Vec<DropReason> {
    let mut builder = builder();
    let mut bench = Bench::start(eal, attachment, &mut builder);
    let mut flow_log = bench.control.take_flow_log().unwrap();
    flow_log.set_on(true);
    // The first poll offers the far end its buffers.
    bench.poll(2);
    if attachment == Attachment::Bonded {
        aggregate(&mut bench);
    }
    drop_single_packets(&mut bench);
    let flow = flow_of_first_worker(&mut bench);
    forward_long_queues(&mut bench, flow);
    lose_a_proxy_header(&mut bench);
    fields::use_each(&mut bench);
    exhaust_everything(&mut bench);

    for round in 1..=1000 {
        bench.control.publish(builder.build());
        bench.control.reclaim();
        assert!(!bench.control.is_settled() && bench.control.freed() == round - 1);
        bench.send(&Packet::udp(client(0), vip(1)).frame()).unwrap();
        assert!(bench.control.is_settled());
    }

    read_the_flow_log(&mut bench, &mut flow_log);
    do_housekeeping(&mut bench, &mut builder);
    bench.wait(3000);
    let unseen =
        DropReason::VARIANTS.iter().copied().filter(|&it| bench.dropped(it) == 0).collect();

    // A worker that is told to stop keeps no burst in hand.
    bench.control.publish(builder.build());
    (0..300).for_each(|_| bench.offer(&Packet::udp(client(flow), vip(1)).frame()));
    bench.turn();
    bench.control.stop();
    (0..300).for_each(|_| bench.offer(&Packet::udp(client(flow), vip(1)).frame()));
    bench.turn();
    let outcomes = bench.control.stats().map(|stats| {
        let dropped = DropReason::VARIANTS.iter().map(|&reason| stats.dropped(reason));
        let to_host = HostKind::VARIANTS.iter().map(|&kind| stats.to_host(kind));
        stats.forwarded.get() + dropped.chain(to_host).sum::<u64>()
    });
    assert_eq!(
        outcomes.sum::<u64>(),
        bench.control.stats().map(|stats| stats.received.get()).sum::<u64>()
    );
    bench.poll(2);
    bench.collect();
    assert_eq!(bench.pool.in_use(), 0);
    unseen
}
