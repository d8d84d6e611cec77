//! A burst goes through the stages together, each a short loop, so that its cache misses overlap:
//!
//! 1. [parse](super::parse) and hash, and prefetch each flow's favourite line of the table;
//! 2. [look up](super::lookup) each entry there, and the rest by their buckets' tags;
//! 3. rewrite on the [fast path](super::fast_path) the routine packets of known flows;
//! 4. open flows for the packets that have none, and rewrite those on the fast path too;
//! 5. in order of arrival, send what is ready and give the others to the slow path.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;

use super::{
    Arrival, BURST, Egress, SlowPath,
    families::PerFamily,
    fast_path::FastPath,
    indexes::{PacketIndex, PacketSet},
    lookup,
    metadata::Metadata,
    tracking::Tracking,
};
use crate::{
    Buffer, Origin, PacketSink,
    flow::Mode,
    vlan::{self, PastGap, Trunk},
};

/// Frames from one link, on their way through [`prepare`](super::Pipeline::prepare) and
/// [`complete`](super::Pipeline::complete). It is made once, and filled again and again.
pub struct Burst<B> {
    pub(super) packets: ArrayVec<B, BURST>,
    pub(super) metadata: Box<Metadata>,
    /// Whether `metadata` is theirs.
    pub(super) is_prepared: bool,
    /// Whether they were prepared with their tags on.
    pub(super) has_tags: bool,
}

impl<B> Default for Burst<B> {
    fn default() -> Self {
        Self {
            packets: ArrayVec::new(),
            metadata: Metadata::new(),
            is_prepared: false,
            has_tags: false,
        }
    }
}

impl<B> Burst<B> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.packets.is_empty()
    }

    #[inline(always)]
    pub fn packets(&self) -> &[B] {
        &self.packets
    }

    /// It undoes any preparation.
    #[inline(always)]
    pub fn packets_mut(&mut self) -> &mut ArrayVec<B, BURST> {
        self.is_prepared = false;
        &mut self.packets
    }
}

/// Stages 2 to 5. Leaves `packets` empty.
#[inline(always)]
pub(super) fn complete<S: PacketSink>(
    slow_path: &mut SlowPath<S>,
    packets: &mut ArrayVec<S::Buffer, BURST>,
    burst: &mut Metadata,
) {
    rewrite(slow_path, packets, burst);
    send(slow_path, packets, burst);
}

/// Notes the port of each of `count` tagged frames. Fails unless all are plain, and of the trunk.
#[inline(always)]
pub(super) fn place_tagged(trunk: &Trunk, count: usize, burst: &mut Metadata) -> Option<()> {
    (burst.plain[0].with(burst.plain[1]) == PacketSet::first(count)).then_some(())?;
    let (tags, port_of) =
        (burst.tags.0.get(..count)?, |tag: u16| trunk.port_of_tag(tag.to_ne_bytes()));
    let first = *tags.first()?;
    if tags.iter().fold(0, |differences, tag| differences | (tag ^ first)) == 0 {
        burst.arrivals.0.fill(port_of(first)?);
        return Some(());
    }
    (burst.arrivals.0.iter_mut().zip(tags))
        .try_for_each(|(port, &tag)| port_of(tag).map(|own| *port = own))
}

/// The same for plain frames that have their tags. If all are routine, no tag is ever taken off.
#[inline(never)]
pub(super) fn complete_tagged<S: PacketSink>(
    slow_path: &mut SlowPath<S>,
    packets: &mut ArrayVec<S::Buffer, BURST>,
    burst: &mut Metadata,
) {
    rewrite(slow_path, PastGap::wrap_slice_mut(packets), burst);
    if burst.ready.without(burst.lack_checksums) == PacketSet::first(packets.len()) {
        return slow_path.egress.sink.transmit_with_gaps(&burst.exits.0, packets);
    }
    for (index, packet) in PacketIndex::all().zip(&mut *packets) {
        match burst.ready.contains(index) {
            true => packet.move_start(vlan::TAG_LEN.into()).map(drop),
            false => vlan::pop(packet),
        };
    }
    send(slow_path, packets, burst);
}

/// Stages 2 to 4.
#[inline(always)]
fn rewrite<S: PacketSink>(
    SlowPath { families, egress, .. }: &mut SlowPath<S>,
    packets: &mut [impl Buffer],
    burst: &mut Metadata,
) {
    let first_id = egress.state.take_ids(packets.len().try_into().unwrap_or(0));
    [burst.ready, burst.lack_checksums, burst.had_turns] = [PacketSet::NONE; 3];
    speed_up(egress, Ipv4Addr::tracking(families), first_id, packets, burst);
    speed_up(egress, Ipv6Addr::tracking(families), first_id, packets, burst);
    burst.upcoming.prefetch_all_but(burst.ready);
}

/// Stage 5, which for most bursts is one call.
#[inline(always)]
fn send<S: PacketSink>(
    slow_path: &mut SlowPath<S>,
    packets: &mut ArrayVec<S::Buffer, BURST>,
    burst: &Metadata,
) {
    let egress = &mut slow_path.egress;
    for index in burst.lack_checksums {
        if let Some(packet) = packets.get_mut(index.get()) {
            egress.finish_udp6_checksum(burst.exits[index], packet);
        }
    }
    let [exit, ..] = burst.exits.0;
    if burst.ready.within(burst.exits.having(exit)) == PacketSet::first(packets.len()) {
        return egress.sink.transmit_burst(exit, packets);
    }
    finish_in_order(slow_path, packets, burst);
}

/// Stages 2 to 4, for one family.
#[inline(always)]
fn speed_up<A: PerFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    Tracking { state, other }: Tracking<A>,
    first_id: u16,
    packets: &mut [impl Buffer],
    burst: &mut Metadata,
) {
    let cx = &egress.cx;
    let Some(templates) = cx.templates().filter(|_| burst.plain::<A>() != PacketSet::NONE) else {
        return;
    };
    let table = &state.flows.table;
    let (found, instruction_set) =
        (lookup::look_up(cx, table, burst), table.hasher.instruction_set);
    let (tables, swept_epoch) = (cx.tables, state.swept_epoch());
    let entries = &mut state.flows.table.hot_halves();
    let mut fast_path =
        FastPath { tables, templates, swept_epoch, instruction_set, first_id, packets, burst };
    fast_path.rewrite(found.direct, Mode::DirectReturn, entries);
    fast_path.rewrite(found.to_backends, Mode::NatForward, entries);
    fast_path.rewrite(found.to_clients, Mode::NatReverse, entries);
    if found.unknown != PacketSet::NONE {
        // Any other frame may be an earlier packet of the same flow.
        let plain = fast_path.burst.plain[0].with(fast_path.burst.plain[1]);
        let others = PacketSet::first(fast_path.packets.len()).without(plain);
        Tracking { state, other }.open_flows(egress, found.unknown.before(others), &mut fast_path);
    }
}

#[inline(never)]
fn finish_in_order<S: PacketSink>(
    slow_path: &mut SlowPath<S>,
    packets: &mut ArrayVec<S::Buffer, BURST>,
    burst: &Metadata,
) {
    for (index, packet) in packets.drain(..).enumerate() {
        let index = PacketIndex::new(index);
        let port = burst.arrivals[index];
        if burst.ready.contains(index) {
            slow_path.egress.sink.transmit(burst.exits[index], packet, Origin::Forwarded);
        } else if burst.plain::<Ipv4Addr>().contains(index) {
            slow_path.take_plain::<Ipv4Addr>(packet, (burst, index), port);
        } else if burst.plain::<Ipv6Addr>().contains(index) {
            slow_path.take_plain::<Ipv6Addr>(packet, (burst, index), port);
        } else {
            slow_path.take_frame(packet, Arrival::on(port));
        }
    }
}
