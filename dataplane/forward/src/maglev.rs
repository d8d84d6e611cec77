//! Weighted Maglev hashing.
//!
//! Every chassis and every release must compute the same tables and flow hashes, so that a fleet
//! agrees on each flow's backend while it is upgraded. Golden vectors pin both.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, binary_heap::PeekMut},
    net::{IpAddr, SocketAddr},
};

use tenbin_slice::{Affinity, Protocol};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

/// A backend's claim on a table: it prefers the slots `offset`, `offset + skip`, and so on.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    pub offset: u32,
    pub skip: u32,
    pub weight: u32,
}

impl Contender {
    /// `None` stands for the share that is refused.
    #[expect(clippy::cast_possible_truncation, reason = "halves of a hash, then remainders")]
    pub fn new(backend: Option<SocketAddr>, weight: u32, size: u32) -> Self {
        let name = backend.map_or(vec![], |backend| {
            let port = backend.port().to_be_bytes();
            match backend.ip() {
                IpAddr::V4(address) => [&address.octets()[..], &port].concat(),
                IpAddr::V6(address) => [&address.octets()[..], &port].concat(),
            }
        });
        let (hash, size) = (xxh3_128(&name), u64::from(size.max(2)));
        let (offset, skip) = (hash as u64 % size, (hash >> 64) as u64 % (size - 1) + 1);
        Self { offset: offset as u32, skip: skip as u32, weight }
    }
}

/// For each slot, the index of the contender that won it.
#[derive(Debug, PartialEq, Eq)]
pub enum Table {
    Narrow(Box<[u8]>),
    Wide(Box<[u16]>),
}

impl Table {
    const NARROW_CONTENDERS: usize = 256;

    /// Fills `size` slots, a prime number of them.
    ///
    /// Contenders take turns in order of (turns taken + 1) / weight; ties go to the heavier, then
    /// to the earlier. That order alone never leaves a share a whole slot short, but it lets a
    /// heavy contender collect what many light ones round away. So each also stops at its exact
    /// share, rounded up.
    pub fn new(size: u32, contenders: &[Contender]) -> Self {
        Self::of(populate(size, contenders, false), contenders.len())
    }

    /// The same shares, with the slots in the order of the turns.
    pub(crate) fn in_turn(size: u32, contenders: &[Contender]) -> Self {
        Self::of(populate(size, contenders, true), contenders.len())
    }

    fn of(slots: Vec<u16>, contenders: usize) -> Self {
        if contenders > Self::NARROW_CONTENDERS {
            return Self::Wide(slots.into());
        }
        Self::Narrow(slots.iter().map(|slot| slot.to_le_bytes()[0]).collect())
    }

    pub fn bytes(size: u32, contenders: usize) -> usize {
        size as usize * contenders.div_ceil(Self::NARROW_CONTENDERS).min(2)
    }

    /// The winner of a slot; `None` past the end, and in a table with no contenders.
    #[inline]
    pub fn winner(&self, slot: usize) -> Option<usize> {
        self.slots().winner(slot)
    }

    #[inline]
    pub fn slot_of(&self, hash: u64) -> usize {
        self.slots().of(hash)
    }

    #[inline(always)]
    pub(crate) fn slots(&self) -> Slots<'_> {
        match self {
            Self::Narrow(slots) => Slots::Narrow(slots),
            Self::Wide(slots) => Slots::Wide(slots),
        }
    }
}

/// A borrowed [`Table`].
#[derive(Clone, Copy)]
pub(crate) enum Slots<'a> {
    Narrow(&'a [u8]),
    Wide(&'a [u16]),
}

impl Slots<'_> {
    #[inline(always)]
    pub(crate) fn winner(self, slot: usize) -> Option<usize> {
        match self {
            Self::Narrow(slots) => slots.get(slot).map(|&index| index.into()),
            Self::Wide(slots) => slots.get(slot).map(|&index| index.into()),
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, slot: usize) {
        match self {
            Self::Narrow(slots) => crate::cpu::prefetch(slots.as_ptr().wrapping_add(slot)),
            Self::Wide(slots) => crate::cpu::prefetch(slots.as_ptr().wrapping_add(slot)),
        }
    }

    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Narrow(slots) => slots.len(),
            Self::Wide(slots) => slots.len(),
        }
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the result is below the length")]
    pub(crate) fn of(self, hash: u64) -> usize {
        ((u128::from(hash) * self.len() as u128) >> 64) as usize
    }
}

/// The contenders of one weight, whose turns always come together.
#[derive(PartialEq, Eq)]
struct Class {
    weight: u64,
    next_turn: u64,
    last_turn: u64,
    /// Each one's index, next slot and skip.
    members: Vec<(u16, usize, usize)>,
}

impl Ord for Class {
    /// The class whose turn it is compares greatest.
    fn cmp(&self, other: &Self) -> Ordering {
        (other.next_turn * self.weight, self.weight)
            .cmp(&(self.next_turn * other.weight, other.weight))
    }
}

impl PartialOrd for Class {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

fn populate(size: u32, contenders: &[Contender], in_turn: bool) -> Vec<u16> {
    const FREE: u16 = u16::MAX;
    let mut ranked: Vec<_> = (0..FREE).zip(contenders).filter(|(_, c)| c.weight > 0).collect();
    ranked.sort_by_key(|(_, contender)| contender.weight);
    let total: u64 = ranked.iter().map(|(_, contender)| u64::from(contender.weight)).sum();
    let mut classes: BinaryHeap<_> = ranked
        .chunk_by(|a, b| a.1.weight == b.1.weight)
        .filter_map(|class| {
            let weight = u64::from(class.first()?.1.weight);
            let members = class.iter().map(|&(i, c)| (i, c.offset as usize, c.skip as usize));
            let last_turn = (weight * u64::from(size)).div_ceil(total);
            Some(Class { weight, next_turn: 1, last_turn, members: members.collect() })
        })
        .collect();

    let size = if classes.is_empty() { 0 } else { size as usize };
    let (mut slots, mut free) = (vec![FREE; size], size);
    while free > 0
        && let Some(mut class) = classes.peek_mut()
    {
        for (index, position, skip) in class.members.iter_mut().take(free) {
            if in_turn {
                *position = size - free;
            }
            while let Some(slot) = slots.get_mut(*position) {
                *position += *skip;
                *position -= if *position >= size { size } else { 0 };
                if *slot == FREE {
                    *slot = *index;
                    break;
                }
            }
            free -= 1;
        }
        class.next_turn += 1;
        if class.next_turn > class.last_turn {
            PeekMut::pop(class);
        }
    }
    slots
}

/// XXH3 of both addresses, both ports and the protocol, as on the wire; or of the client alone.
#[inline(always)]
pub fn flow_hash(affinity: Affinity, protocol: Protocol, from: SocketAddr, to: SocketAddr) -> u64 {
    let (from_port, to_port) = (from.port(), to.port());
    let ([a, b], [c, d]) = (from_port.to_be_bytes(), to_port.to_be_bytes());
    let rest = [a, b, c, d, protocol as u8];
    // Lengths that are known when compiling let the hash be inlined for each.
    match (affinity, from.ip(), to.ip()) {
        (Affinity::Flow, IpAddr::V4(from), IpAddr::V4(to)) => {
            // Joined in a register: the hash's wide loads would wait for narrow stores.
            let word = |bytes| u128::from(u32::from_le_bytes(bytes));
            let ports = u32::from(from_port) << 16 | u32::from(to_port);
            let ends =
                word(from.octets()) | word(to.octets()) << 32 | word(ports.to_be_bytes()) << 64;
            let bytes = (ends | (protocol as u128) << 96).to_le_bytes();
            xxh3_64(bytes.get(..13).unwrap_or_default())
        }
        (Affinity::Flow, IpAddr::V6(from), IpAddr::V6(to)) => {
            xxh3_64(&joined::<37>([&from.octets(), &to.octets(), &rest]))
        }
        // No packet has addresses of both families, so these are for source affinity.
        (_, from, _) => source_hash(from),
    }
}

#[inline(always)]
pub(crate) fn source_hash(address: IpAddr) -> u64 {
    match address {
        IpAddr::V4(address) => xxh3_64(&address.octets()),
        IpAddr::V6(address) => xxh3_64(&address.octets()),
    }
}

#[inline(always)]
fn joined<const LEN: usize>(parts: [&[u8]; 3]) -> [u8; LEN] {
    let (mut bytes, mut at) = ([0; LEN], 0);
    for part in parts {
        crate::wire::write(&mut bytes, at, part);
        at += part.len();
    }
    bytes
}
