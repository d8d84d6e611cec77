//! Holds packets for a moment while their next hop is resolved.
//!
//! Gateways and backends are resolved ahead of time. A `nat` client on the chassis's own link
//! can't be, and its first reply should not be lost for that.

use std::net::IpAddr;

use crate::{Buffer, DropReason, Millis, Origin, PacketSink, PortId, Request, Tables, wire::write};

pub(super) const MAX_HELD: usize = 256;
/// So that one dead neighbour leaves room for the others.
const MAX_PER_NEIGHBOUR: usize = 32;
const WAIT_MILLIS: u32 = 1000;

struct Parked<B> {
    packet: B,
    neighbour: (PortId, IpAddr),
    origin: Origin,
    deadline: Millis,
}

impl<B> Parked<B> {
    fn give_up(self, sink: &mut impl PacketSink<Buffer = B>) {
        // A generated packet was never received, so it is no drop.
        if self.origin == Origin::Forwarded {
            sink.discard(self.packet, DropReason::NoNeighbour);
        }
    }
}

pub(super) struct Parking<B> {
    /// Oldest first. It never grows past its first capacity.
    parked: Vec<Parked<B>>,
    tables_tried: u64,
}

impl<B: Buffer> Parking<B> {
    pub(super) fn new() -> Self {
        Self { parked: Vec::with_capacity(MAX_HELD), tables_tried: 0 }
    }

    /// Of those that were received.
    pub(super) fn held(&self) -> usize {
        self.parked.iter().filter(|parked| parked.origin == Origin::Forwarded).count()
    }

    pub(super) fn park(
        &mut self,
        packet: B,
        neighbour @ (port, address): (PortId, IpAddr),
        origin: Origin,
        now: Millis,
        sink: &mut impl PacketSink<Buffer = B>,
    ) {
        let parked = Parked { packet, neighbour, origin, deadline: now + WAIT_MILLIS };
        if self.parked.len() == MAX_HELD {
            return parked.give_up(sink);
        }
        let waiting = self.parked.iter().filter(|other| other.neighbour == neighbour).count();
        if waiting == MAX_PER_NEIGHBOUR {
            return parked.give_up(sink);
        }
        if waiting == 0 {
            sink.request(Request::Resolve { port, address });
        }
        self.parked.push(parked);
    }

    pub(super) fn retry(
        &mut self,
        tables: &Tables,
        now: Millis,
        sink: &mut impl PacketSink<Buffer = B>,
    ) {
        if std::mem::replace(&mut self.tables_tried, tables.version()) != tables.version() {
            let addressed = |Parked { packet, neighbour: (port, address), .. }: &mut Parked<B>| {
                let mac = tables.router.neighbour(*port, *address);
                mac.and_then(|mac| write(packet.data_mut(), 0, mac)).is_some()
            };
            for Parked { packet, neighbour, origin, .. } in self.parked.extract_if(.., addressed) {
                sink.transmit(neighbour.0, packet, origin);
            }
        }
        let overdue = self.parked.partition_point(|parked| !now.is_before(parked.deadline));
        self.parked.drain(..overdue).for_each(|parked| parked.give_up(sink));
    }

    pub(super) fn flush(&mut self, sink: &mut impl PacketSink<Buffer = B>) {
        self.parked.drain(..).for_each(|parked| parked.give_up(sink));
    }
}
