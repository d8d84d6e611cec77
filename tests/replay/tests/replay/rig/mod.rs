//! A chassis without DPDK: real pipelines, joined by plain queues, on a clock that the test winds.

mod control;

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, SocketAddr},
    process::Command,
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};
use tenbin_forward::{
    Buffer, Builder, Capacity, DropReason, Handoff, HeapBuffer, HostKind, Label, Network, NextHop,
    Origin, Outlet, Pin, Pipeline, Port, PortId, Request, Route, Steering, Tables, Traffic,
};
use tenbin_lab::{
    binary, output_of,
    plan::{CHASSIS, GATEWAY, LAN, NAT, VIPS},
};
use tenbin_packets::{ACK, PORT_MAC, Packet, ROUTER_MAC, SYN, Seen, pcap};
use tenbin_slice::Slice;

use crate::case::{Case, FOUR_BACKENDS};

/// The same as `tenbin replay`'s, so that both choose the same NAT ports.
const SEED: [u8; 32] = [0; 32];
/// tshark is slow, and a flood's packets are all alike.
const MOST_FRAMES_KEPT: usize = 500;
pub(crate) const CLIENT_ISN: u32 = 0x1000_0000;
pub(crate) const BACKEND_ISN: u32 = 0x7000_0000;

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) forwarded: usize,
    pub(crate) generated: usize,
    pub(crate) to_host: Vec<HostKind>,
    pub(crate) dropped: BTreeMap<DropReason, usize>,
    pub(crate) requests: Vec<Request>,
    pub(crate) ports: Vec<PortId>,
    reports: Vec<Pin>,
    frames: Vec<Vec<u8>>,
    handoffs: VecDeque<(usize, Handoff<HeapBuffer>)>,
}

impl Outlet for Tally {
    type Buffer = HeapBuffer;

    fn allocate(&mut self) -> Option<HeapBuffer> {
        // Dirty, as a buffer from a pool is.
        Some(HeapBuffer::new(&[0xee; 2048]))
    }

    fn transmit(&mut self, port: PortId, packet: HeapBuffer, origin: Origin) {
        *if origin == Origin::Forwarded { &mut self.forwarded } else { &mut self.generated } += 1;
        self.ports.push(port);
        self.frames.push(packet.data().into());
    }

    fn pass_to_host(&mut self, _: PortId, _: HeapBuffer, kind: HostKind) {
        self.to_host.push(kind);
    }

    fn discard(&mut self, _: HeapBuffer, reason: DropReason) {
        *self.dropped.entry(reason).or_default() += 1;
    }

    fn hand_off(&mut self, worker: usize, handoff: Handoff<HeapBuffer>) {
        self.handoffs.push_back((worker, handoff));
    }

    fn request(&mut self, request: Request) {
        self.requests.push(request);
    }

    fn report(&mut self, pin: Pin) {
        self.reports.push(pin);
    }
}

/// A TCP connection as the client and its backend see it.
#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub(crate) client: u32,
    pub(crate) backend: u8,
    /// The source and destination of the backend's packets.
    pub(crate) reply: (SocketAddr, SocketAddr),
}

impl Connection {
    pub(crate) fn client_packet(&self, case: Case, flags: u8) -> Packet {
        case.tcp(self.client, flags).numbers(CLIENT_ISN + 1, BACKEND_ISN + 1)
    }

    pub(crate) fn backend_packet(&self, flags: u8) -> Packet {
        Packet::tcp(self.reply.0, self.reply.1, flags).numbers(BACKEND_ISN + 1, CLIENT_ISN + 1)
    }
}

pub(crate) struct Rig {
    case: Case,
    pub(crate) tally: Tally,
    pub(crate) network: Network,
    pub(crate) label: Label,
    builder: Builder,
    tables: Arc<Tables>,
    steering: Arc<Steering>,
    pipelines: Vec<Pipeline<HeapBuffer>>,
    now: Duration,
    received: usize,
    sent: Vec<Vec<u8>>,
    /// What has arrived, for as long as `tenbin replay` could do the same.
    recording: Option<Vec<(Duration, Vec<u8>)>>,
}

impl Rig {
    /// Starts with a TCP and a UDP listener, each with four backends.
    pub(crate) fn new(workers: u8, case: Case) -> Self {
        let port =
            Port { mac: PORT_MAC, mtu: 1500, addresses: LAN.hosts(CHASSIS).into(), up: true };
        let mut network = Network { ports: vec![port], ..Network::default() };
        for (index, everywhere) in ["0.0.0.0/0", "::/0"].into_iter().enumerate() {
            let gateway = LAN.hosts(GATEWAY)[index];
            network.routes.push(route(everywhere, &[(0, Some(gateway))]));
            network.routes.push(route(&LAN.prefixed(0)[index], &[(0, None)]));
            network.neighbours.insert((0, gateway), ROUTER_MAC);
            network
                .neighbours
                .extend((11..100).map(|n| ((0, LAN.hosts(n)[index]), [2, 1, 0, 0, 0, n])));
        }
        let label = Label {
            slice: Slice::empty("lab").into(),
            vip_ranges: VIPS.prefixed(0).map(|range| range.parse().unwrap()).into(),
            nat_addresses: NAT.hosts(1).into(),
            answers_neighbours: false,
        };
        let mut builder = Builder::new(workers.into());
        let mut rig = Self {
            case,
            tally: Tally::default(),
            network,
            label,
            tables: builder.build(),
            builder,
            steering: Steering::new(workers, 16, SEED).into(),
            pipelines: vec![],
            now: Duration::ZERO,
            received: 0,
            sent: vec![],
            recording: None,
        };
        rig.resize(20_000);
        rig.recording = (workers == 1).then(Vec::new);
        rig.set_backends(&FOUR_BACKENDS);
        rig
    }

    /// Starts each worker afresh, with tables rated for this many entries.
    pub(crate) fn resize(&mut self, entries: usize) {
        let (ipv4, ipv6) = if self.case.is_v4() { (entries, 0) } else { (0, entries) };
        let pipeline =
            |worker| Pipeline::new(worker, self.steering.clone(), Capacity { ipv4, ipv6 }, SEED);
        self.pipelines = (0..self.steering.workers()).map(pipeline).collect();
        self.recording = None;
    }

    pub(crate) fn set_backends(&mut self, backends: &[(u8, u32)]) {
        self.set_listeners(self.case.listeners(backends, &json!({})));
    }

    pub(crate) fn set_options(&mut self, options: &Value) {
        self.set_listeners(self.case.listeners(&FOUR_BACKENDS, options));
    }

    pub(crate) fn set_listeners(&mut self, listeners: impl IntoIterator<Item = Value>) {
        self.set_slice(&tenbin_lab::slice(listeners));
    }

    pub(crate) fn set_slice(&mut self, slice: &Value) {
        self.label.slice = Slice::parse(&slice.to_string()).unwrap().into();
        self.recording.take_if(|recording| !recording.is_empty());
        self.swap();
    }

    /// Publishes changes to `network` and `label` that `tenbin replay` has no way to be told of.
    pub(crate) fn publish(&mut self) -> Vec<Seen> {
        self.recording = None;
        self.swap();
        self.wait(0)
    }

    fn swap(&mut self) {
        self.builder.set_network(self.network.clone());
        self.builder.set_labels(std::slice::from_ref(&self.label)).unwrap();
        self.tables = self.builder.build();
        self.builder.release_retired();
    }

    pub(crate) fn set_mtu(&mut self, mtu: u16) {
        self.network.ports[0].mtu = mtu;
        self.recording.take_if(|recording| !recording.is_empty());
        self.swap();
    }

    pub(crate) fn tables(&self) -> &Tables {
        &self.tables
    }

    /// Winds the clock, and returns what that sent.
    pub(crate) fn wait(&mut self, milliseconds: u64) -> Vec<Seen> {
        self.now += Duration::from_millis(milliseconds);
        for pipeline in &mut self.pipelines {
            pipeline.maintain(&self.tables, self.now.into(), &mut self.tally);
        }
        self.settle().iter().map(|frame| Seen::new(frame)).collect()
    }

    /// Delivers the frames as one burst, and returns whatever is sent, unchecked.
    pub(crate) fn send_raw(&mut self, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let queue = self.received % self.pipelines.len();
        self.received += frames.len();
        if let Some(recording) = &mut self.recording {
            recording.extend(frames.iter().map(|frame| (self.now, frame.clone())));
        }
        self.recording.take_if(|recording| recording.len() > MOST_FRAMES_KEPT);
        let burst = frames.iter().map(|frame| HeapBuffer::new(frame));
        self.pipelines[queue].process(&self.tables, self.now.into(), 0, burst, &mut self.tally);
        self.settle()
    }

    fn settle(&mut self) -> Vec<Vec<u8>> {
        while let Some((worker, handoff)) = self.tally.handoffs.pop_front() {
            self.pipelines[worker].accept(&self.tables, self.now.into(), handoff, &mut self.tally);
        }
        let frames = std::mem::take(&mut self.tally.frames);
        if self.recording.is_some() || self.sent.len() < MOST_FRAMES_KEPT {
            self.sent.extend(frames.clone());
        }
        frames
    }

    pub(crate) fn send(&mut self, frame: &[u8]) -> Vec<Seen> {
        self.send_raw(&[frame.into()]).iter().map(|frame| Seen::new(frame)).collect()
    }

    /// The one packet that this frame becomes.
    #[track_caller]
    pub(crate) fn forward_frame(&mut self, frame: &[u8]) -> Seen {
        let before = self.tally.forwarded;
        let mut sent = self.send(frame);
        assert_eq!((sent.len(), self.tally.forwarded - before), (1, 1), "{:?}", self.tally.dropped);
        sent.remove(0)
    }

    #[track_caller]
    pub(crate) fn forward(&mut self, packet: &Packet) -> Seen {
        self.forward_frame(&packet.frame())
    }

    #[track_caller]
    pub(crate) fn backend_for(&mut self, packet: &Packet) -> u8 {
        self.case.backend_of(&self.forward(packet))
    }

    /// Checks that the frame is dropped for this reason, and returns the answer if there is one.
    #[track_caller]
    pub(crate) fn refuse(&mut self, frame: &[u8], reason: DropReason) -> Option<Seen> {
        let before = self.dropped(reason);
        let mut sent = self.send(frame);
        assert_eq!(self.dropped(reason), before + 1, "{:?}, sent {sent:?}", self.tally.dropped);
        assert!(sent.len() <= 1 && sent.iter().all(|answer| answer.next_hop() == ROUTER_MAC));
        sent.pop()
    }

    pub(crate) fn dropped(&self, reason: DropReason) -> usize {
        self.tally.dropped.get(&reason).copied().unwrap_or(0)
    }

    /// Shakes hands. In direct return, the flow is proven only by [`prove`](Self::prove).
    #[track_caller]
    pub(crate) fn connect(&mut self, client: u32) -> Connection {
        let syn = self.forward(&self.case.tcp(client, SYN).numbers(CLIENT_ISN, 0));
        let reply = (syn.ip.destination(), syn.ip.source());
        let connection = Connection { client, backend: self.case.backend_of(&syn), reply };
        if self.case.is_nat() {
            self.forward(
                &connection.backend_packet(SYN | ACK).numbers(BACKEND_ISN, CLIENT_ISN + 1),
            );
        }
        self.assert_alive(&connection);
        connection
    }

    pub(crate) fn prove(&mut self, connections: &[Connection]) {
        self.wait(1000);
        connections.iter().for_each(|connection| self.assert_alive(connection));
    }

    #[track_caller]
    pub(crate) fn assert_alive(&mut self, connection: &Connection) {
        let there = self.forward(&connection.client_packet(self.case, ACK));
        assert_eq!(self.case.backend_of(&there), connection.backend);
        assert_eq!((there.ip.destination(), there.ip.source()), connection.reply);
        if self.case.is_nat() {
            let back = self.forward(&connection.backend_packet(ACK)).ip;
            assert_eq!(
                (back.source(), back.destination()),
                (self.case.vip(), self.case.client(connection.client))
            );
        }
    }

    pub(crate) fn entries(&self) -> usize {
        self.pipelines
            .iter()
            .map(Pipeline::usage)
            .map(|usage| usage.ipv4.entries + usage.ipv6.entries)
            .sum()
    }

    /// Flows by the entries in the tables, which must agree with the listeners' counters.
    #[track_caller]
    pub(crate) fn flows(&self) -> usize {
        let flows = usize::try_from(self.traffic().flows).unwrap();
        assert_eq!(self.entries(), flows * if self.case.is_nat() { 2 } else { 1 });
        flows
    }

    pub(crate) fn held(&self) -> usize {
        self.pipelines.iter().map(|pipeline| pipeline.usage().held).sum()
    }

    pub(crate) fn workers(&self) -> usize {
        self.pipelines.len()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.builder.traffic().fold(Traffic::default(), |sum, listener| sum + listener.total)
    }

    /// Checks that every packet is accounted for, and returns what was sent.
    pub(crate) fn finish(mut self) -> Vec<Vec<u8>> {
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.flush(&mut self.tally));
        let Tally { forwarded, to_host, dropped, .. } = &self.tally;
        assert_eq!(self.received, forwarded + to_host.len() + dropped.values().sum::<usize>());
        if let Some(recording) = &self.recording {
            self.compare_with_replay(recording);
        }
        self.sent
    }

    /// For frames that are broken on purpose, or that `tenbin replay` would treat differently.
    pub(crate) fn forget_output(&mut self) {
        (self.sent, self.recording) = (vec![], None);
    }

    /// `tenbin replay` must turn the same capture into the same packets and the same counts.
    fn compare_with_replay(&self, recording: &[(Duration, Vec<u8>)]) {
        let folder = tempfile::tempdir().unwrap();
        let [slice, input, output] = ["slice", "in", "out"].map(|name| folder.path().join(name));
        std::fs::write(&slice, json!(self.label.slice).to_string()).unwrap();
        pcap::write(&input, recording.iter().map(|(time, frame)| (*time, &frame[..])));

        let Port { mtu, addresses, .. } = &self.network.ports[0];
        let flags = |flag: &'static str, all: &[IpAddr]| {
            all.iter().map(|a| format!("--{flag}={a}")).collect::<Vec<_>>()
        };
        let mut replay = Command::new(binary("tenbin"));
        replay.args(["replay", "--json", &format!("--mtu={mtu}")]);
        replay
            .args(flags("source", addresses))
            .args(flags("nat-address", &self.label.nat_addresses));
        let report: Value = serde_json::from_str(&output_of(
            replay.arg("--slice").args([slice, input]).arg(&output),
        ))
        .unwrap();

        let Tally { forwarded, generated, to_host, dropped, .. } = &self.tally;
        let dropped: BTreeMap<_, _> =
            dropped.iter().map(|(reason, count)| (reason.name(), count)).collect();
        let expected = json!({
            "received": self.received, "forwarded": forwarded, "toHost": to_host.len(),
            "generated": generated, "dropped": dropped,
        });
        assert_eq!(report, expected);
        // Its neighbours' MAC addresses end in the same byte as ours.
        let bodies =
            |frames: &[Vec<u8>]| frames.iter().map(|frame| frame[5..].to_vec()).collect::<Vec<_>>();
        assert!(
            bodies(&pcap::read(&output)) == bodies(&self.sent),
            "tenbin replay sent other bytes"
        );
    }
}

pub(crate) fn route(prefix: &str, next_hops: &[(PortId, Option<IpAddr>)]) -> Route {
    let next_hops = next_hops.iter().map(|&(port, gateway)| NextHop { port, gateway, weight: 1 });
    Route {
        prefix: prefix.parse().unwrap(),
        metric: 100,
        mtu: None,
        next_hops: next_hops.collect(),
    }
}
