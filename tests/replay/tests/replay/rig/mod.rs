//! A simulated chassis on the lab's addresses, with checks on all that it sends.

mod connection;
mod control;
mod flood;
mod labels;
mod replay;

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use serde_json::{Value, json};
use tenbin_forward::{
    Capacity, DropReason, Label, Millis, Network, NextHop, Port, PortId, Route, Steering,
    TableUsage, Tables, Traffic,
};
use tenbin_lab::plan::{CHASSIS, GATEWAY, LAN, NAT, VIPS};
use tenbin_packets::{PORT_MAC, Packet, ROUTER_MAC, Seen};
use tenbin_replay::{SEED, Sent, Simulator, Tally};
use tenbin_slice::Slice;

pub(crate) use self::{
    connection::{BACKEND_ISN, CLIENT_ISN, Connection},
    flood::Flood,
};
use crate::case::{Case, FOUR_BACKENDS};

/// tshark is slow, and a flood's packets are all alike.
const MOST_FRAMES_KEPT: usize = 500;

const STEP_MILLIS: u32 = 10;

pub(crate) struct Rig {
    case: Case,
    chassis: Simulator,
    pub(crate) network: Network,
    pub(crate) label: Label,
    /// By [`Case::label`].
    other_labels: BTreeMap<u8, Label>,
    elapsed: Duration,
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
        let vip_ranges = VIPS.prefixed(0).map(|range| range.parse().unwrap()).into();
        let label = Label { vip_ranges, ..Label::new(Slice::empty("lab"), NAT.hosts(1).into()) };
        let steering = Steering::new(workers, 16, SEED).into();
        let chassis = Simulator::new(steering, capacity(case, 20_000), Millis(0));
        let recording = (workers == 1).then(Vec::new);
        let mut rig = Self {
            case,
            chassis,
            network,
            label,
            other_labels: BTreeMap::new(),
            elapsed: Duration::ZERO,
            sent: vec![],
            recording,
        };
        rig.set_backends(&FOUR_BACKENDS);
        rig
    }

    /// Starts each worker afresh, with tables rated for this many entries.
    pub(crate) fn resize(&mut self, entries: usize) {
        self.chassis.restart(capacity(self.case, entries));
        self.recording = None;
    }

    /// The same for both families.
    pub(crate) fn resize_both(&mut self, entries: usize) {
        self.chassis.restart(Capacity { ipv4: entries, ipv6: entries });
        self.recording = None;
    }

    /// For a test that delivers frames in its own way.
    pub(crate) fn chassis(&mut self) -> &mut Simulator {
        self.recording = None;
        &mut self.chassis
    }

    /// The same as [`resize`](Self::resize) with this many entries over all workers.
    pub(crate) fn resize_in_all(&mut self, entries: usize) {
        self.resize(entries / self.workers());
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
        self.chassis.builder.set_network(self.network.clone());
        let labels = [&self.label].into_iter().chain(self.other_labels.values());
        self.chassis.builder.set_labels(&Vec::from_iter(labels.cloned())).unwrap();
        self.chassis.swap();
    }

    pub(crate) fn set_mtu(&mut self, mtu: u16) {
        self.network.ports[0].mtu = mtu;
        self.recording.take_if(|recording| !recording.is_empty());
        self.swap();
    }

    pub(crate) fn tables(&self) -> &Tables {
        self.chassis.tables()
    }

    pub(crate) fn tally(&mut self) -> &mut Tally {
        &mut self.chassis.tally
    }

    /// Winds the clock, and returns what that sent.
    pub(crate) fn wait(&mut self, millis: u32) -> Vec<Seen> {
        self.elapsed += Duration::from_millis(millis.into());
        let sent = self.chassis.wait(millis);
        // Only a packet winds the clock of `tenbin replay`.
        self.recording.take_if(|_| !sent.is_empty());
        self.keep(sent).iter().map(|frame| Seen::new(frame)).collect()
    }

    /// The same in small steps, as a worker's clock runs.
    pub(crate) fn run_for(&mut self, millis: u32) -> Vec<Seen> {
        (0..millis / STEP_MILLIS).flat_map(|_| self.wait(STEP_MILLIS)).collect()
    }

    /// Delivers the frames as one burst, and returns whatever is sent, unchecked.
    pub(crate) fn send_raw(&mut self, frames: &[Vec<u8>]) -> Vec<Vec<u8>> {
        if let Some(recording) = &mut self.recording {
            recording.extend(frames.iter().map(|frame| (self.elapsed, frame.clone())));
        }
        self.recording.take_if(|recording| recording.len() > MOST_FRAMES_KEPT);
        let sent = self.chassis.receive(self.chassis.received(), frames);
        self.keep(sent)
    }

    fn keep(&mut self, sent: Sent) -> Vec<Vec<u8>> {
        let frames: Vec<_> = sent.into_iter().map(|(_, frame)| frame).collect();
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
        let before = self.chassis.tally.forwarded;
        let mut sent = self.send(frame);
        assert_eq!(
            (sent.len(), self.chassis.tally.forwarded - before),
            (1, 1),
            "{:?}",
            self.chassis.tally.dropped
        );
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
        assert_eq!(
            self.dropped(reason),
            before + 1,
            "{:?}, sent {sent:?}",
            self.chassis.tally.dropped
        );
        assert!(sent.len() <= 1 && sent.iter().all(|answer| answer.next_hop() == ROUTER_MAC));
        sent.pop()
    }

    pub(crate) fn dropped(&self, reason: DropReason) -> usize {
        self.chassis.tally.dropped.get(&reason).copied().unwrap_or(0)
    }

    pub(crate) fn entries(&self) -> usize {
        self.chassis.entries()
    }

    /// Flows by the entries in the tables, which must agree with the listeners' counters and the events.
    #[track_caller]
    pub(crate) fn flows(&self) -> usize {
        let flows = usize::try_from(self.traffic().flows).unwrap();
        assert_eq!(
            [self.entries(), self.chassis.tally.flows],
            [flows * self.case.entries(), flows]
        );
        flows
    }

    pub(crate) fn flows_of(&self, case: Case) -> usize {
        let own = self.chassis.builder.traffic().filter(|listener| {
            SocketAddr::new(listener.service.address, listener.service.port) == case.vip()
        });
        own.map(|listener| usize::try_from(listener.total.flows).unwrap()).sum()
    }

    fn tables_in_use(&self) -> impl Iterator<Item = TableUsage> {
        self.chassis.usages().flat_map(|usage| {
            let both = [(true, usage.ipv4), (false, usage.ipv6)].into_iter();
            both.filter(|&(v4, _)| v4 == self.case.is_v4() || self.case.translates())
                .map(|(_, table)| table)
        })
    }

    /// Over all workers.
    pub(crate) fn capacity(&self) -> usize {
        self.tables_in_use().map(|table| table.capacity).sum()
    }

    pub(crate) fn entries_by_worker(&self) -> Vec<usize> {
        self.tables_in_use().map(|table| table.entries).collect()
    }

    pub(crate) fn unpinned(&self) -> u64 {
        self.tables_in_use().map(|table| table.unpinned).sum()
    }

    pub(crate) fn held(&self) -> usize {
        self.chassis.held()
    }

    pub(crate) fn workers(&self) -> usize {
        self.chassis.usages().len()
    }

    pub(crate) fn traffic(&self) -> Traffic {
        self.chassis
            .builder
            .traffic()
            .fold(Traffic::default(), |sum, listener| sum + listener.total)
    }

    /// Returns what was sent.
    pub(crate) fn finish(mut self) -> Vec<Vec<u8>> {
        self.chassis.flush();
        if let Some(recording) = &self.recording {
            self.compare_with_replay(recording);
        }
        self.sent
    }

    /// For frames that are broken on purpose, or that `tenbin replay` would treat differently.
    pub(crate) fn forget_output(&mut self) {
        (self.sent, self.recording) = (vec![], None);
    }
}

fn capacity(case: Case, entries: usize) -> Capacity {
    let [ipv4, ipv6] =
        [true, false].map(|v4| if v4 == case.is_v4() || case.translates() { entries } else { 0 });
    Capacity { ipv4, ipv6 }
}

/// A priority tag keeps a frame off the fast path, and changes nothing else.
pub(crate) fn for_the_slow_path(frame: &[u8]) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, 0], &frame[12..]].concat()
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
