//! Pipelines with tiny tables, joined by a queue, and the checks on what they send.

use std::{
    collections::VecDeque,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::{Arc, LazyLock},
};

use arbitrary::Arbitrary;
use serde_json::json;
use tenbin_forward::{
    Buffer, Builder, Capacity, DropReason, Flow, Handoff, HeapBuffer, HostKind, Label, Millis,
    Network, NextHop, Origin, Outlet, Pipeline, Port, PortId, Request, Route, Sharing, Steering,
    Tables,
};
use tenbin_packets::{ETHERNET_LEN, PORT_MAC, ROUTER_MAC};

/// Its first host in each family.
type Net = (Ipv4Addr, Ipv6Addr);

const fn net(v4: [u8; 4], v6: u16) -> Net {
    (Ipv4Addr::from_octets(v4), Ipv6Addr::new(0x2001, 0xdb8, v6, 0, 0, 0, 0, 1))
}

pub(super) const VIPS: Net = net([192, 0, 2, 1], 0);
pub(super) const NAT: Net = net([192, 0, 2, 65], 1);
pub(super) const CLIENTS: Net = net([203, 0, 113, 1], 2);
/// The chassis, then its router.
pub(super) const LAN: Net = net([198, 51, 100, 1], 3);
pub(super) const BACKENDS: Net = net([198, 51, 100, 129], 4);
pub(super) const PORT: u16 = 443;
const MODES: [&str; 6] = ["nat", "l2", "ipip", "gre", "gue", "vxlan"];
const FAMILIES: [Family; 2] = [Family { is_v6: false }, Family { is_v6: true }];
/// Longer than any flow lives, also after the loss of a peer.
const LIFETIME_MILLIS: u32 = 200_000;

/// Each takes milliseconds to make.
static STEERINGS: LazyLock<[Arc<Steering>; 2]> =
    LazyLock::new(|| [1, 2].map(|workers| Steering::new(workers, 16, [0; 32]).into()));

#[derive(Clone, Copy)]
pub(super) struct Family {
    pub(super) is_v6: bool,
}

impl Family {
    pub(super) fn host(self, (v4, v6): Net, number: u8) -> IpAddr {
        match self.is_v6 {
            true => Ipv6Addr::from_bits(v6.to_bits() + u128::from(number)).into(),
            false => Ipv4Addr::from_bits(v4.to_bits() + u32::from(number)).into(),
        }
    }
}

#[derive(Arbitrary, Debug)]
pub(super) struct Setup {
    mode: u8,
    /// `None` leaves the backend out.
    weights: [Option<bool>; 3],
    refuses_some: bool,
    has_limits: bool,
    has_small_mtu: bool,
    backends_are_near: bool,
    lacks_neighbours: bool,
}

impl Setup {
    fn label(&self) -> Label {
        let backends =
            (0..).zip(self.weights).filter_map(|(number, weight)| Some((number, weight?)));
        let backends = backends.flat_map(|(number, weight)| {
            FAMILIES
                .map(|f| json!({"address": f.host(BACKENDS, number), "weight": u8::from(weight)}))
        });
        let listeners = ["TCP", "UDP"].map(|protocol| {
            json!({
                "protocol": protocol, "port": PORT, "tableSize": 7, "idleTimeoutSeconds": 30,
                "forwarding": MODES[usize::from(self.mode) % MODES.len()],
                "backends": Vec::from_iter(backends.clone()),
                "rejectWeight": u8::from(self.refuses_some),
                "maxFlows": self.has_limits.then_some(4),
                "maxSegmentSize": (self.has_limits && protocol == "TCP").then_some(1000),
            })
        });
        let vips = FAMILIES.map(|family| family.host(VIPS, 0));
        let instance = json!({"name": "fuzz", "addresses": vips, "listeners": listeners});
        let slice = json!({"label": "fuzz", "instances": [instance]});
        Label {
            slice: serde_json::from_value(slice).expect("a slice"),
            vip_ranges: vec![],
            nat_addresses: FAMILIES.map(|family| family.host(NAT, 0)).into(),
            answers_neighbours: true,
        }
    }

    fn network(&self) -> Network {
        let (mtu, addresses) =
            (if self.has_small_mtu { 1280 } else { 1500 }, FAMILIES.map(|f| f.host(LAN, 0)).into());
        let ports = vec![Port { mac: PORT_MAC, mtu, addresses, up: true }];
        let mut network = Network { ports, ..Network::default() };
        for (family, everywhere) in FAMILIES.into_iter().zip(["0.0.0.0/0", "::/0"]) {
            let (router, backends) =
                (family.host(LAN, 1), [0, 1, 2].map(|n| family.host(BACKENDS, n)));
            let near =
                backends.iter().filter(|_| self.backends_are_near).map(|&b| (b.into(), None));
            for (prefix, gateway) in
                near.chain([(everywhere.parse().expect("a prefix"), Some(router))])
            {
                let next_hops = vec![NextHop { port: 0, gateway, weight: 1 }];
                network.routes.push(Route { prefix, metric: 0, mtu: None, next_hops });
            }
            let known = backends.into_iter().chain([router]).filter(|_| !self.lacks_neighbours);
            network.neighbours.extend(known.map(|address| ((0, address), ROUTER_MAC)));
        }
        network
    }
}

#[derive(Default)]
struct Tally {
    forwarded: usize,
    otherwise_settled: usize,
    /// The largest that the port has had, since a packet may wait through a change.
    mtu: usize,
    sent: Vec<Vec<u8>>,
    handoffs: VecDeque<(usize, Handoff<HeapBuffer>)>,
}

fn is_icmp(frame: &[u8]) -> bool {
    let ip = &frame[ETHERNET_LEN..];
    matches!((ip[0] >> 4, ip[9], ip[6], ip[40]), (4, 1, ..) | (6, _, 58, _) | (6, _, 44, 58))
}

impl Outlet for Tally {
    type Buffer = HeapBuffer;

    fn allocate(&mut self) -> Option<HeapBuffer> {
        Some(HeapBuffer::new(&[0xee; 2048]))
    }

    fn transmit(&mut self, _: PortId, packet: HeapBuffer, origin: Origin) {
        // A ping's reply goes back over the link that has just carried as much.
        let (frame, len) = (packet.data(), packet.data().len());
        let is_ping = || origin == Origin::Generated && is_icmp(frame);
        assert!(len <= ETHERNET_LEN + self.mtu || is_ping(), "{len} bytes");
        self.forwarded += usize::from(origin == Origin::Forwarded);
        self.sent.push(packet.data().into());
    }

    fn pass_to_host(&mut self, _: PortId, _: HeapBuffer, _: HostKind) {
        self.otherwise_settled += 1;
    }

    fn discard(&mut self, _: HeapBuffer, _: DropReason) {
        self.otherwise_settled += 1;
    }

    fn hand_off(&mut self, worker: usize, handoff: Handoff<HeapBuffer>) {
        self.handoffs.push_back((worker, handoff));
    }

    fn request(&mut self, _: Request) {}
}

pub(super) struct Chassis {
    pub(super) now: Millis,
    builder: Builder,
    tables: Arc<Tables>,
    steering: Arc<Steering>,
    pipelines: Vec<Pipeline<HeapBuffer>>,
    received: usize,
    tally: Tally,
}

impl Chassis {
    pub(super) fn new(has_two_workers: bool, now: Millis, setup: &Setup) -> Self {
        let steering = STEERINGS[usize::from(has_two_workers)].clone();
        let pipeline =
            |n| Pipeline::new(n, steering.clone(), Capacity { ipv4: 1, ipv6: 1 }, [0; 32]);
        let pipelines = (0..steering.workers()).map(pipeline).collect();
        let (mut builder, tally) = (Builder::new(steering.workers()), Tally::default());
        let mut chassis =
            Self { now, tables: builder.build(), builder, steering, pipelines, received: 0, tally };
        chassis.set_up(setup);
        chassis
    }

    pub(super) fn sent(&self) -> &[Vec<u8>] {
        &self.tally.sent
    }

    pub(super) fn set_up(&mut self, setup: &Setup) {
        let network = setup.network();
        self.tally.mtu = self.tally.mtu.max(network.ports[0].mtu.into());
        self.builder.set_network(network);
        self.builder.set_labels(&[setup.label()]).expect("a small slice");
        self.share(self.builder.sharing);
    }

    pub(super) fn share(&mut self, sharing: Sharing) {
        self.builder.sharing = sharing;
        self.tables = self.builder.build();
        self.builder.release_retired();
        self.wait(0);
    }

    pub(super) fn receive(&mut self, queue: usize, frames: Vec<Vec<u8>>) {
        self.received += frames.len();
        let (queue, burst) =
            (queue % self.pipelines.len(), frames.iter().map(|f| HeapBuffer::new(f)));
        self.pipelines[queue].process(&self.tables, self.now, 0, burst, &mut self.tally);
        self.settle();
    }

    pub(super) fn adopt(&mut self, flow: &Flow) {
        if let Some((worker, pin)) = self.tables.place("fuzz", flow, &self.steering) {
            self.pipelines[worker].adopt(&self.tables, self.now, &[pin], &mut self.tally);
            self.settle();
        }
    }

    pub(super) fn wait(&mut self, millis: u32) {
        self.now = self.now + millis;
        self.pipelines.iter_mut().for_each(|p| p.maintain(&self.tables, self.now, &mut self.tally));
        self.settle();
    }

    fn settle(&mut self) {
        while let Some((worker, handoff)) = self.tally.handoffs.pop_front() {
            self.pipelines[worker].accept(&self.tables, self.now, handoff, &mut self.tally);
        }
        let held: usize = self.pipelines.iter().map(|pipeline| pipeline.usage().held).sum();
        // Some of those that are held may be the pipeline's own.
        let settled = self.tally.forwarded + self.tally.otherwise_settled;
        assert!((settled..=settled + held).contains(&self.received));
    }

    /// Lets everything expire, and returns how many packets were forwarded.
    pub(super) fn finish(mut self) -> usize {
        self.wait(LIFETIME_MILLIS);
        for usage in self.pipelines.iter().map(Pipeline::usage) {
            assert_eq!((usage.ipv4.entries, usage.ipv6.entries, usage.held), (0, 0, 0));
        }
        assert!(self.builder.traffic().all(|listener| listener.total.flows == 0));
        self.tally.forwarded
    }
}
