//! One worker's pipeline.
//!
//! | Module | Takes |
//! |---|---|
//! | `burst` | every packet, in stages |
//! | `express` | the packets of established flows, all the way |
//! | `classify` | what is not plain TCP or UDP |
//! | `track` | packets that change their flow's state |
//! | `admit`, `nat_ports` | packets that match no flow |
//! | `flows`, `sweep` | the flow tables' upkeep |
//! | `deliver`, `oversize`, `parking` | any other packet, on its way out |
//! | `sync`, `survey` | flows, to and from the control side |
//! | `probe` | the kernel's health probes |
//! | `icmp`, `fragments`, `answer` | the rest |
//!
//! Steps borrow a packet and return an [`Outcome`]; only [`Pass::dispose`] lets go of it.

mod admit;
mod answer;
mod burst;
mod classify;
mod deliver;
mod express;
mod flows;
mod fragments;
mod icmp;
mod nat_ports;
mod oversize;
mod parking;
mod pass;
mod places;
mod probe;
mod reassembly;
mod stack;
mod survey;
mod sweep;
mod sync;
mod track;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use arrayvec::ArrayVec;
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

pub(crate) use self::pass::Arrival;
pub use self::survey::{Survey, Wanted};
use self::{
    answer::Budgets,
    parking::Parking,
    pass::{Outcome, Pass, Verdict},
    reassembly::Reassembly,
    stack::Stack,
    sweep::Cursor,
};
use crate::{
    Buffer, Handoff, Millis, Origin, Outlet, PortId, Steering, Tables,
    flow::{FlowTable, Pin},
    outlet::Parcel,
    wire::{ETHER_TYPE_AT, Family, read_u16},
};

/// The most packets that a worker takes from a queue, or gives to one, at a time.
pub const BURST: usize = 64;

/// Flow-table entries for one worker. A NAT flow takes two.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub ipv4: usize,
    pub ipv6: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub ipv4: TableUsage,
    pub ipv6: TableUsage,
    /// Received packets that wait for other fragments or for a neighbour.
    pub held: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TableUsage {
    pub entries: usize,
    pub capacity: usize,
    /// Unproven flows that gave way to new ones.
    pub evictions: u64,
    /// Direct-return packets that went by hash alone, for want of an entry.
    pub unpinned: u64,
}

pub struct Pipeline<B> {
    worker: usize,
    steering: Arc<Steering>,
    v4: Flows<Ipv4Addr>,
    v6: Flows<Ipv6Addr>,
    reassembly: Reassembly<B>,
    parking: Parking<B>,
    budgets: Budgets,
    random: ChaCha8Rng,
    /// For the outer IPv4 headers of tunnels.
    next_id: u16,
    refused_adoptions: u64,
}

struct Flows<A> {
    table: FlowTable<A>,
    cursor: Cursor,
    evictions: u64,
    unpinned: u64,
}

impl<A: Family> Flows<A> {
    fn new(entries: usize, random: &mut ChaCha8Rng) -> Self {
        let table = FlowTable::new(entries, std::array::from_fn(|_| random.next_u64()));
        Self { table, cursor: Cursor::default(), evictions: 0, unpinned: 0 }
    }

    fn usage(&self) -> TableUsage {
        let Self { ref table, evictions, unpinned, .. } = *self;
        TableUsage { entries: table.len(), capacity: table.capacity(), evictions, unpinned }
    }
}

impl<B: Buffer> Pipeline<B> {
    /// Allocates all that the pipeline will ever need. `seed` keys the flow table and chooses NAT
    /// ports, so it must be secret wherever packets are real.
    pub fn new(worker: usize, steering: Arc<Steering>, capacity: Capacity, seed: [u8; 32]) -> Self {
        let mut random = ChaCha8Rng::from_seed(seed);
        random.set_stream(worker as u64);
        Self {
            worker,
            steering,
            v4: Flows::new(capacity.ipv4, &mut random),
            v6: Flows::new(capacity.ipv6, &mut random),
            reassembly: Reassembly::new(),
            parking: Parking::new(),
            budgets: Budgets::new(),
            next_id: (random.next_u32() & 0xffff) as u16,
            random,
            refused_adoptions: 0,
        }
    }

    /// The most packets that a pipeline keeps between calls.
    pub const MAX_HELD: usize = reassembly::MAX_HELD + parking::MAX_HELD;

    /// Takes untagged Ethernet frames that arrived on `port`, and leaves `burst` empty.
    pub fn process_burst<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        burst: &mut ArrayVec<B, BURST>,
        outlet: &mut O,
    ) {
        Pass::new(self, tables, now, outlet).burst(port, burst);
    }

    /// The same for any number of frames.
    pub fn process<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        frames: impl IntoIterator<Item = B>,
        outlet: &mut O,
    ) {
        let mut frames = frames.into_iter().peekable();
        while frames.peek().is_some() {
            self.process_burst(
                tables,
                now,
                port,
                &mut frames.by_ref().take(BURST).collect(),
                outlet,
            );
        }
    }

    /// Takes what another worker handed off.
    pub fn accept<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        handoff: Handoff<B>,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        match handoff.0 {
            Parcel::Packet(packet, arrival) => pass.single(packet, arrival),
            Parcel::NoteV4(note) => pass.read_note(&note),
            Parcel::NoteV6(note) => pass.read_note(&note),
        }
    }

    /// Takes flows of peers, which the same tables have [placed](Tables::place) on this worker.
    pub fn adopt<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        pins: &[Pin],
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        pass.adopt_all(pins.iter().filter_map(Ipv4Addr::entry_of));
        pass.adopt_all(pins.iter().filter_map(Ipv6Addr::entry_of));
    }

    /// Takes a frame that the kernel sent to [`PROBE_MAC`](crate::PROBE_MAC). It was never
    /// received, so it is no drop if it has nowhere to go: its probe times out.
    pub fn send_probe<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        mut packet: B,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT) {
            Some(Ipv4Addr::ETHER_TYPE) => pass.route_probe::<Ipv4Addr>(&mut packet),
            _ => pass.route_probe::<Ipv6Addr>(&mut packet),
        };
        if let Ok(verdict) = outcome {
            pass.send(packet, verdict, Origin::Generated);
        }
    }

    /// Expires flows and fragments, and sends what waited for a neighbour. The work is in
    /// proportion to the time since the last call, so call it every millisecond or so.
    pub fn maintain<O: Outlet<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        outlet: &mut O,
    ) {
        let mut pass = Pass::new(self, tables, now, outlet);
        pass.sweep::<Ipv4Addr>();
        pass.sweep::<Ipv6Addr>();
        self.reassembly.expire(Some(now), outlet);
        self.parking.retry(tables, now, outlet);
    }

    /// Drops every packet that is still held, as if its time had run out.
    pub fn flush<O: Outlet<Buffer = B>>(&mut self, outlet: &mut O) {
        self.reassembly.expire(None, outlet);
        self.parking.flush(outlet);
    }

    /// Flows of peers that found no room in the flow table, or gave way to another of a peer's.
    pub fn refused_adoptions(&self) -> u64 {
        self.refused_adoptions
    }

    pub fn usage(&self) -> Usage {
        let held = self.reassembly.held() + self.parking.held();
        Usage { ipv4: self.v4.usage(), ipv6: self.v6.usage(), held }
    }
}

#[cfg(test)]
mod tests;
