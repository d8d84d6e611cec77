//! A burst goes through the stages together, each a short loop, so that its cache misses overlap:
//!
//! 1. hash;
//! 2. prefetch each flow's favourite line of the table, in a loop tight enough for page walks to
//!    overlap too;
//! 3. rewrite on the [fast path](fast_path) the packets whose entries are there;
//! 4. for the rest, match their buckets' tags, prefetch, and try the fast path again;
//! 5. in order of arrival, send what is ready, and give the others to the slow path.
//!
//! The loops are functions of their own. With what each reads as its arguments, the compiler knows
//! that writing a packet changes none of it, and keeps it in registers.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use super::{
    Arrival, BURST, Context, SlowPath,
    fast_path::{FastPath, Progress},
    indexes::{PacketIndex, PacketSet, PerPacket},
    tracking::FamilyState,
};
use crate::{
    Buffer, Mac, Origin, PacketSink, PortId,
    buffer::frame_in,
    flow::{FlowFamily, FlowTable, Hash, Key},
    wire::read,
};

/// Leaves `packets` empty.
#[inline(always)]
pub(super) fn process<S: PacketSink>(
    slow_path: &mut SlowPath<S>,
    port: PortId,
    packets: &mut ArrayVec<S::Buffer, BURST>,
) {
    let SlowPath { families, egress, .. } = slow_path;
    let all = PacketSet::first(packets.len());
    let progress = &mut Progress {
        hashes: PerPacket([Hash::BLANK; BURST]),
        exits: PerPacket([port; BURST]),
        ready: PacketSet::NONE,
        lack_checksums: PacketSet::NONE,
        first_id: egress.state.take_ids(packets.len().try_into().unwrap_or(0)),
    };
    let mac = egress.cx.tables.router.mac_of(port).unwrap_or_default();
    let mut hashed = speed_up::<Ipv4Addr>(&egress.cx, &mut families.v4, mac, packets, progress);
    if hashed != all {
        let ipv6 = speed_up::<Ipv6Addr>(&egress.cx, &mut families.v6, mac, packets, progress);
        hashed = hashed.with(ipv6);
    }
    for index in progress.lack_checksums {
        if let Some(packet) = packets.get_mut(index.get()) {
            egress.finish_udp6_checksum(progress.exits[index], packet);
        }
    }

    if progress.ready == all && progress.exits == PerPacket([port; BURST]) {
        return egress.sink.transmit_burst(port, packets);
    }
    let arrival = Arrival { port, datagram: None };
    for (index, packet) in packets.drain(..).enumerate() {
        let index = PacketIndex::new(index);
        if progress.ready.contains(index) {
            slow_path.egress.sink.transmit(progress.exits[index], packet, Origin::Forwarded);
        } else if hashed.contains(index) {
            slow_path.take_hashed(packet, index, progress.hashes[index], port);
        } else {
            slow_path.take_frame(packet, arrival);
        }
    }
}

/// Stages 1 to 4, for one family. Returns the packets that it has hashed.
#[inline(always)]
fn speed_up<A: FlowFamily>(
    cx: &Context,
    state: &mut FamilyState<A>,
    mac: Mac,
    packets: &mut [impl Buffer],
    progress: &mut Progress,
) -> PacketSet {
    let checks_nat_addresses = state.may_have_removed_nat_addresses(cx.tables);
    let (table, keys) = (&mut state.flows.table, &mut state.keys);
    let hashed = hash_all(packets, mac, table, keys, &mut progress.hashes);
    if hashed == PacketSet::NONE {
        return hashed;
    }
    hashed.for_each(|index| table.prefetch_favourites(progress.hashes[index]));

    let fast_path = FastPath { cx, keys, checks_nat_addresses };
    let missed = fast_path.rewrite(hashed, packets, table, FlowTable::in_favourite, progress);
    if missed != PacketSet::NONE {
        let tagged = search(missed, table, &progress.hashes);
        fast_path.rewrite(tagged, packets, table, FlowTable::in_tagged, progress);
    }
    hashed
}

#[inline(always)]
fn is_for(frame: &[u8], [a, b, c, d, e, f]: Mac) -> bool {
    read(frame, 0) == Some([a, b, c, d]) && read(frame, 4) == Some([e, f])
}

/// Returns the frames of this family for `mac`. Their keys are right if they are plain TCP or UDP.
#[inline(never)]
fn hash_all<A: FlowFamily>(
    packets: &mut [impl Buffer],
    mac: Mac,
    table: &FlowTable<A>,
    keys: &mut PerPacket<Key<A>>,
    hashes: &mut PerPacket<Hash>,
) -> PacketSet {
    let mut found = PacketSet::first(packets.len());
    let results = keys.0.iter_mut().zip(&mut hashes.0);
    for (index, (packet, (key, hash))) in packets.iter_mut().zip(results).enumerate() {
        let frame = packet.window().map(|window| frame_in(window));
        match frame.filter(|frame| is_for(frame, mac)).and_then(Key::of_plain) {
            Some(read) => (*key, *hash) = (read, table.hash(&read)),
            None => found.remove(PacketIndex::new(index)),
        }
    }
    found
}

/// Starts loading each packet's entry, or else the room for one. Returns those that have one.
#[inline(never)]
fn search<A: FlowFamily>(
    packets: PacketSet,
    table: &FlowTable<A>,
    hashes: &PerPacket<Hash>,
) -> PacketSet {
    let mut found = packets;
    for index in packets {
        if let Some(slot) = table.tagged(hashes[index]) {
            table.prefetch_hot(slot);
        } else {
            table.prefetch_room(hashes[index]);
            found.remove(index);
        }
    }
    found
}
