//! What the stages know of each packet of a burst, in parallel arrays.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{
    families::PerFamily,
    indexes::{PacketIndex, PacketSet, PerPacket},
    upcoming::Upcoming,
};
use crate::{
    DropReason, HeapBuffer, PortId,
    flow::{Hash, Key},
    tables::Handle,
    wire::{Plain, Segment},
};

/// It is large, so it is kept from burst to burst. An array means something only for the packets
/// that have got as far as the stage that writes it.
#[repr(C, align(64))]
pub(super) struct Metadata {
    /// The port that each came by.
    pub(super) arrivals: PerPacket<PortId>,

    // From parsing, for plain packets.
    pub(super) keys_v4: PerPacket<Key<Ipv4Addr>>,
    pub(super) keys_v6: PerPacket<Key<Ipv6Addr>>,
    /// Lookup [points](Hash::toward) one elsewhere if its tag is not in a favourite slot.
    pub(super) hashes: PerPacket<Hash>,
    /// Lengths past the [shortest](Plain::shortest), so that the compiler knows that headers fit.
    pub(super) excesses: PerPacket<u16>,
    pub(super) tcp_flags: PerPacket<u8>,
    /// Where all have one: the bytes after its EtherType.
    pub(super) tags: PerPacket<u16>,
    /// From lookup, for packets that match an entry.
    pub(super) members: PerPacket<Handle>,

    /// From the fast path, for those that are `ready`.
    pub(super) exits: PerPacket<PortId>,

    pub(super) upcoming: Upcoming,

    /// Of IPv4 and of IPv6.
    pub(super) plain: [PacketSet; 2],
    /// With SYN, FIN or RST.
    pub(super) control: PacketSet,
    /// Rewritten.
    pub(super) ready: PacketSet,
    /// Those that the latest loop of the fast path has left to another.
    pub(super) of_other_shapes: PacketSet,
    /// In UDP tunnels over IPv6, whose checksums cover whole packets.
    pub(super) lack_checksums: PacketSet,
    /// With `perPacket`: their `members` are those whose turn it was, or else `refusals` say why not.
    pub(super) had_turns: PacketSet,
    refusals: PerPacket<Option<DropReason>>,
}

impl Metadata {
    pub(super) fn new() -> Box<Self> {
        let mut metadata = Box::new(Self {
            arrivals: PerPacket([0; _]),
            keys_v4: PerPacket([Key::NONE; _]),
            keys_v6: PerPacket([Key::NONE; _]),
            hashes: PerPacket([Hash::BLANK; _]),
            excesses: PerPacket([0; _]),
            tcp_flags: PerPacket([0; _]),
            tags: PerPacket([0; _]),
            members: PerPacket([Handle::NONE; _]),
            exits: PerPacket([0; _]),
            upcoming: Upcoming::UNSET,
            plain: [PacketSet::NONE; 2],
            control: PacketSet::NONE,
            ready: PacketSet::NONE,
            of_other_shapes: PacketSet::NONE,
            lack_checksums: PacketSet::NONE,
            had_turns: PacketSet::NONE,
            refusals: PerPacket([None; _]),
        });
        metadata.upcoming.set(&[] as &[HeapBuffer]);
        metadata
    }

    #[inline(always)]
    pub(super) fn plain<A: PerFamily>(&self) -> PacketSet {
        if A::IS_V6 { self.plain[1] } else { self.plain[0] }
    }

    #[inline(always)]
    pub(super) fn key<A: PerFamily>(&self, index: PacketIndex) -> &Key<A> {
        &A::keys(self)[index]
    }

    #[inline(always)]
    pub(super) fn note_turn(&mut self, index: PacketIndex, turn: Result<Handle, DropReason>) {
        self.had_turns.insert(index);
        (self.members[index], self.refusals[index]) = (turn.unwrap_or(Handle::NONE), turn.err());
    }

    #[inline(always)]
    pub(super) fn turn(&self, index: PacketIndex) -> Option<Result<Handle, DropReason>> {
        self.had_turns
            .contains(index)
            .then(|| self.refusals[index].map_or(Ok(self.members[index]), Err))
    }

    /// Of the IP packet.
    #[inline(always)]
    pub(super) fn len<A: PerFamily>(&self, index: PacketIndex) -> usize {
        Plain::shortest::<A>() + usize::from(self.excesses[index])
    }

    #[inline(always)]
    pub(super) fn segment<A: PerFamily>(&self, index: PacketIndex) -> Segment<A> {
        Segment::of_plain(self.key(index).tuple(), self.tcp_flags[index], self.len::<A>(index))
    }
}
