//! One worker's pipeline.
//!
//! | Module | Job |
//! |---|---|
//! | `burst` | takes every packet, in stages |
//! | `parse` | reads and hashes plain packets |
//! | `lookup` | finds their entries |
//! | `fast_path` | rewrites the routine packets of known flows |
//! | `screening` | holds back those that a change or a server ID sends elsewhere |
//! | `upcoming` | loads the next burst's headers meanwhile |
//! | `slow_path` | takes any other packet to the step for its kind |
//! | `tracking` | opens, changes and ends flows |
//! | `icmp`, `path_mtu`, `fragments`, `neighbour`, `host` | the other kinds |
//! | `deliver`, `tunnel`, `nat64`, `oversize`, `answer`, `probe` | make a packet ready to leave |
//! | `egress`, `parking`, `budgets` | send it |
//! | `scan` | lists flows for the control side |

mod answer;
mod budgets;
mod burst;
mod context;
mod deliver;
mod egress;
mod families;
mod fast_path;
mod fragments;
mod host;
mod icmp;
mod indexes;
mod lookup;
mod metadata;
mod nat64;
mod neighbour;
mod oversize;
mod parking;
mod parse;
mod path_mtu;
mod probe;
mod reassembly;
mod scan;
mod screening;
mod slow_path;
mod tracking;
mod tunnel;
mod upcoming;
mod verdict;

use std::{
    net::{Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use arrayvec::ArrayVec;
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

pub use self::{
    burst::Burst,
    scan::{FlowScan, Wanted},
};
use self::{
    context::Context,
    egress::{Egress, EgressState},
    families::{Families, PerFamily},
    metadata::Metadata,
    reassembly::Reassembly,
    slow_path::SlowPath,
    tracking::{FamilyState, adoption, transitions},
    verdict::{Outcome, Verdict},
};
pub(crate) use self::{tracking::transitions::Update, verdict::Arrival};
use crate::{
    Buffer, FlowRecord, Handoff, InstructionSet, Millis, Origin, PacketSink, PortId, Steering,
    Tables,
    flow::EitherEntry,
    prefetch_for_writing,
    sink::Message,
    wire::{
        ETHER_TYPE_AT, Family, read_u16,
        vlan::{self, Trunk},
    },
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
    /// Flows that gave way to new ones.
    pub evictions: u64,
    /// Direct-return packets that went by hash alone, for want of an entry.
    pub unpinned: u64,
}

pub struct Pipeline<B> {
    worker: usize,
    steering: Arc<Steering>,
    families: Families,
    reassembly: Reassembly<B>,
    egress: EgressState<B>,
    /// For [`process_burst`](Self::process_burst).
    metadata: Option<Box<Metadata>>,
}

impl<B: Buffer> Pipeline<B> {
    /// Allocates all that the pipeline will ever need. `seed` keys the flow table and chooses NAT
    /// ports, so it must be secret wherever packets are real.
    pub fn new(worker: usize, steering: Arc<Steering>, capacity: Capacity, seed: [u8; 32]) -> Self {
        let mut random = ChaCha8Rng::from_seed(seed);
        random.set_stream(worker as u64);
        let families = Families {
            v4: FamilyState::new(capacity.ipv4, &mut random),
            v6: FamilyState::new(capacity.ipv6, &mut random),
        };
        let (reassembly, egress) = (Reassembly::new(), EgressState::new(random));
        Self { worker, steering, families, reassembly, egress, metadata: Some(Metadata::new()) }
    }

    /// It starts with the [best](InstructionSet::best), and may be changed at any time.
    pub fn set_instruction_set(&mut self, set: InstructionSet) {
        self.families.v4.flows.table.hasher.instruction_set = set;
        self.families.v6.flows.table.hasher.instruction_set = set;
    }

    #[inline(always)]
    fn enter<'a, S: PacketSink<Buffer = B>>(
        &'a mut self,
        tables: &'a Tables,
        now: Millis,
        sink: &'a mut S,
    ) -> SlowPath<'a, S> {
        let Self { worker, steering, families, reassembly, egress, .. } = self;
        let cx = Context { tables, now, worker: *worker, steering };
        SlowPath { families, reassembly, egress: Egress { cx, sink, state: egress } }
    }

    /// The most packets that a pipeline keeps between calls.
    pub const MAX_HELD: usize = reassembly::MAX_HELD + parking::MAX_HELD;

    /// Takes Ethernet frames that arrived on `port`, without its VLAN's tag, and leaves `burst` empty.
    pub fn process_burst<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        burst: &mut ArrayVec<B, BURST>,
        sink: &mut S,
    ) {
        let Some(mut metadata) = self.metadata.take() else { return };
        let mac = tables.router.mac_of(port).unwrap_or_default();
        parse::parse::<false>(burst, mac, &self.families, &mut metadata);
        metadata.arrivals.0.fill(port);
        burst::complete(&mut self.enter(tables, now, sink), burst, &mut metadata);
        self.metadata = Some(metadata);
    }

    /// The first half of that: reads the frames' headers, and starts loading their flows' entries.
    /// Other work that comes before [`complete`](Self::complete) hides the wait for memory.
    #[inline]
    pub fn prepare(&self, tables: &Tables, port: PortId, burst: &mut Burst<B>) {
        let mac = tables.router.mac_of(port).unwrap_or_default();
        parse::parse::<false>(&burst.packets, mac, &self.families, &mut burst.metadata);
        burst.metadata.arrivals.0.fill(port);
        (burst.is_prepared, burst.has_tags) = (true, false);
    }

    /// The same for frames of the trunk that has `port`, with their tags on. Drops those of other
    /// VLANs, and returns how many.
    #[inline(never)]
    pub fn prepare_on_trunk(
        &self,
        tables: &Tables,
        port: PortId,
        trunk: &Trunk,
        burst: &mut Burst<B>,
    ) -> usize {
        let (Burst { packets, metadata, .. }, mac) =
            (&mut *burst, tables.router.mac_of(port).unwrap_or_default());
        if packets.first().and_then(|frame| read_u16(frame.data(), ETHER_TYPE_AT))
            == Some(vlan::TAGGED)
        {
            parse::parse::<true>(packets, mac, &self.families, metadata);
            if burst::place_tagged(trunk, packets.len(), metadata).is_some() {
                (burst.is_prepared, burst.has_tags) = (true, true);
                return 0;
            }
        }
        let foreign = trunk.untag(packets, &mut metadata.arrivals.0);
        parse::parse::<false>(packets, mac, &self.families, metadata);
        (burst.is_prepared, burst.has_tags) = (true, false);
        foreign
    }

    /// The second half, which leaves `burst` empty, and starts loading the headers of the
    /// `upcoming` frames. It does only that if `burst` is not prepared. The tables may have changed
    /// since it was, but not the pipeline, since each has its own hash.
    pub fn complete<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        Burst { packets, metadata, is_prepared, has_tags }: &mut Burst<B>,
        upcoming: &[B],
        sink: &mut S,
    ) {
        if !std::mem::take(is_prepared) {
            return upcoming.iter().for_each(|frame| prefetch_for_writing(frame.data().as_ptr()));
        }
        metadata.upcoming.set(upcoming);
        let slow_path = &mut self.enter(tables, now, sink);
        if *has_tags {
            return burst::complete_tagged(slow_path, packets, metadata);
        }
        burst::complete(slow_path, packets, metadata);
    }

    /// As [`process_burst`](Self::process_burst), for any number of frames.
    pub fn process<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        port: PortId,
        frames: impl IntoIterator<Item = B>,
        sink: &mut S,
    ) {
        let mut frames = frames.into_iter().peekable();
        while frames.peek().is_some() {
            self.process_burst(tables, now, port, &mut frames.by_ref().take(BURST).collect(), sink);
        }
    }

    /// Takes what another worker handed off.
    pub fn accept<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        handoff: Handoff<B>,
        sink: &mut S,
    ) {
        let mut slow_path = self.enter(tables, now, sink);
        let SlowPath { families, egress, .. } = &mut slow_path;
        match handoff.0 {
            Message::Packet(packet, arrival) => slow_path.take(packet, arrival),
            Message::Update(EitherEntry::V4(entry), update) => {
                transitions::apply(
                    &mut Ipv4Addr::tracking(families).tracker(egress),
                    &entry,
                    update,
                );
            }
            Message::Update(EitherEntry::V6(entry), update) => {
                transitions::apply(
                    &mut Ipv6Addr::tracking(families).tracker(egress),
                    &entry,
                    update,
                );
            }
        }
    }

    /// Takes flows of peers, which the same tables have [placed](Tables::place) on this worker.
    pub fn adopt<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        records: &[FlowRecord],
        sink: &mut S,
    ) {
        let SlowPath { families, mut egress, .. } = self.enter(tables, now, sink);
        adoption::adopt_all(&mut Ipv4Addr::tracking(families).tracker(&mut egress), records);
        adoption::adopt_all(&mut Ipv6Addr::tracking(families).tracker(&mut egress), records);
    }

    /// Takes a frame that the kernel sent to [`PROBE_MAC`](crate::PROBE_MAC). It was never
    /// received, so it is no drop if it has nowhere to go: its probe times out.
    pub fn send_probe<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        mut packet: B,
        sink: &mut S,
    ) {
        let SlowPath { families: Families { v4, v6 }, mut egress, .. } =
            self.enter(tables, now, sink);
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT) {
            Some(Ipv4Addr::ETHER_TYPE) => probe::route(&mut egress, &v4.flows.table, &mut packet),
            _ => probe::route(&mut egress, &v6.flows.table, &mut packet),
        };
        if let Ok(verdict) = outcome {
            egress.send(packet, verdict, Origin::Generated);
        }
    }

    /// Expires flows and fragments, repeats PROXY headers, and sends what waited for a neighbour.
    /// The work is in proportion to the time since the last call, so call it every millisecond or so.
    pub fn maintain<S: PacketSink<Buffer = B>>(
        &mut self,
        tables: &Tables,
        now: Millis,
        sink: &mut S,
    ) {
        let SlowPath { families, mut egress, .. } = self.enter(tables, now, sink);
        Ipv4Addr::tracking(families).maintain(&mut egress);
        Ipv6Addr::tracking(families).maintain(&mut egress);
        self.reassembly.expire(Some(now), sink);
        self.egress.parking.retry(tables, now, sink);
    }

    /// Drops every packet that is still held, as if its time had run out.
    pub fn flush<S: PacketSink<Buffer = B>>(&mut self, sink: &mut S) {
        self.reassembly.expire(None, sink);
        self.egress.parking.flush(sink);
    }

    /// Open flows of peers that found no room in the flow table, or were evicted from it.
    pub fn refused_adoptions(&self) -> u64 {
        self.families.v4.flows.refused_adoptions + self.families.v6.flows.refused_adoptions
    }

    pub fn usage(&self) -> Usage {
        let held = self.reassembly.held() + self.egress.parking.held();
        Usage { ipv4: self.families.v4.flows.usage(), ipv6: self.families.v6.flows.usage(), held }
    }
}

#[cfg(test)]
mod tests;
