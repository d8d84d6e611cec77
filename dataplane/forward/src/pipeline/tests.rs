//! A NAT flow whose entries are on different workers, as one from another chassis would be.

use std::{collections::VecDeque, net::SocketAddr};

use tenbin_packets::{ACK, FIN, Packet, SYN, Seen};
use tenbin_slice::Slice;

use super::*;
use crate::{
    Builder, DropReason, HeapBuffer, HostKind, Label, Network, Port, Request, Route, flow::Side,
};

#[derive(Default)]
struct Wires {
    sent: Vec<Vec<u8>>,
    handoffs: VecDeque<(usize, Handoff<HeapBuffer>)>,
}

impl PacketSink for Wires {
    type Buffer = HeapBuffer;

    fn allocate(&mut self) -> Option<HeapBuffer> {
        None
    }

    fn transmit(&mut self, _: PortId, packet: HeapBuffer, _: Origin) {
        self.sent.push(packet.data().into());
    }

    fn hand_off(&mut self, worker: usize, handoff: Handoff<HeapBuffer>) {
        self.handoffs.push_back((worker, handoff));
    }

    fn pass_to_host(&mut self, _: PortId, _: HeapBuffer, _: HostKind) {}
    fn discard(&mut self, _: HeapBuffer, _: DropReason) {}
    fn request(&mut self, _: Request) {}
}

struct Chassis {
    tables: Arc<Tables>,
    workers: Vec<Pipeline<HeapBuffer>>,
    now: Millis,
    lose_updates: bool,
}

impl Chassis {
    fn new() -> Self {
        let slice = "{label: a, instances: [{name: a, addresses: [192.0.2.1], listeners: \
            [{protocol: TCP, port: 80, backends: [{address: 198.51.100.1}]}]}]}";
        let gateway = [198, 51, 100, 254].into();

        let mut builder = Builder::new(2);
        builder.set_network(Network {
            ports: vec![Port {
                mac: tenbin_packets::PORT_MAC,
                mtu: 1500,
                addresses: vec![],
                up: true,
            }],
            routes: vec![Route::via(Default::default(), Some(gateway))],
            neighbours: [((0, gateway), [4; 6])].into(),
            ..Network::default()
        });
        let label = Label::new(Slice::parse(slice).unwrap(), vec![[192, 0, 2, 65].into()]);
        builder.set_labels(&[label]).unwrap();
        Self {
            tables: builder.build(),
            workers: Self::workers(0),
            now: Millis(0),
            lose_updates: false,
        }
    }

    fn workers(seed: u8) -> Vec<Pipeline<HeapBuffer>> {
        let steering = Arc::new(Steering::new(2, 2, [seed; 32]));
        (0..2)
            .map(|index| {
                Pipeline::new(index, steering.clone(), Capacity { ipv4: 1, ipv6: 1 }, [seed; 32])
            })
            .collect()
    }

    /// Moves the flow to new workers, under keys that put its entries apart.
    fn split(&mut self) {
        let mut flow = None;
        for worker in &mut self.workers {
            worker.scan(&mut FlowScan::new(Wanted::All), &self.tables, usize::MAX, |record| {
                flow = self.tables.describe(&record).map(|described| described.flow);
            });
        }
        for seed in 1.. {
            self.workers = Self::workers(seed);
            let placed = self.tables.place("a", &flow.unwrap(), &self.workers[0].steering);
            let ((owner, record), mut wires) = (placed.unwrap(), Wires::default());
            self.workers[owner].adopt(&self.tables, self.now, &[record], &mut wires);
            if let Some((other, handoff)) = wires.handoffs.pop_front() {
                return self.workers[other].accept(&self.tables, self.now, handoff, &mut wires);
            }
        }
    }

    fn entries(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.usage().ipv4.entries).collect()
    }

    fn wait(&mut self, seconds: u32) {
        self.now = self.now + seconds * 1000;
        self.workers
            .iter_mut()
            .for_each(|worker| worker.maintain(&self.tables, self.now, &mut Wires::default()));
    }

    fn send(&mut self, packet: &Packet) -> Option<Seen> {
        let mut wires = Wires::default();
        self.workers[0].process(
            &self.tables,
            self.now,
            0,
            [HeapBuffer::new(&packet.frame())],
            &mut wires,
        );
        while let Some((worker, handoff)) = wires.handoffs.pop_front() {
            if !self.lose_updates || matches!(handoff.0, Message::Packet(..)) {
                self.workers[worker].accept(&self.tables, self.now, handoff, &mut wires);
            }
        }
        wires.sent.pop().map(|frame| Seen::new(&frame))
    }

    /// Opens a connection, and returns the maker of each side's packets.
    fn connect_split(&mut self) -> impl Fn(Side, u8) -> Packet + use<> {
        let (client, vip): (SocketAddr, _) =
            (([203, 0, 113, 1], 4000).into(), ([192, 0, 2, 1], 80).into());
        let syn = self.send(&Packet::tcp(client, vip, SYN)).unwrap().ip;
        self.split();
        let packet = move |side, flags| match side {
            Side::Client => Packet::tcp(client, vip, flags).numbers(1, 1),
            Side::Backend => Packet::tcp(syn.destination(), syn.source(), flags).numbers(0, 1),
        };
        assert_eq!(self.send(&packet(Side::Backend, SYN | ACK)).unwrap().ip.destination(), client);
        self.send(&packet(Side::Client, ACK)).unwrap();
        packet
    }
}

#[test]
fn split_entries_open_live_and_close_together() {
    let mut chassis = Chassis::new();
    let packet = chassis.connect_split();
    for side in [Side::Client, Side::Backend].into_iter().flat_map(|side| [side; 3]) {
        chassis.wait(890);
        assert_eq!(chassis.entries(), [1, 1]);
        chassis.send(&packet(side, ACK)).unwrap();
    }
    for side in [Side::Client, Side::Backend] {
        chassis.send(&packet(side, FIN | ACK)).unwrap();
    }
    chassis.wait(62);
    assert_eq!(chassis.entries(), [0, 0]);
}

#[test]
fn the_next_packet_makes_up_for_a_lost_update() {
    let mut chassis = Chassis::new();
    let packet = chassis.connect_split();
    for lose_updates in [true, false, true, false] {
        chassis.wait(440);
        chassis.lose_updates = lose_updates;
        chassis.send(&packet(Side::Client, ACK)).unwrap();
    }
    assert_eq!(chassis.entries(), [1, 1]);

    // If updates stay lost until one entry has expired, the other is removed when it next speaks.
    chassis.lose_updates = true;
    for _ in 0..2 {
        chassis.wait(600);
        chassis.send(&packet(Side::Backend, ACK)).unwrap();
    }
    assert_eq!(chassis.entries().iter().sum::<usize>(), 1);
    chassis.lose_updates = false;
    chassis.send(&packet(Side::Backend, FIN | ACK));
    assert_eq!(chassis.entries(), [0, 0]);
}
