//! Indexes into a burst, and sets of them. They index without a check and yet without `unsafe`,
//! since the compiler can see that they are in range.

use std::ops::{Index, IndexMut};

use super::BURST;
use crate::cpu;

const _: () = assert!(BURST == u64::BITS as usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PacketIndex(usize);

impl PacketIndex {
    #[inline(always)]
    pub(super) fn new(index: usize) -> Self {
        Self(index)
    }

    #[inline(always)]
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..BURST).map(Self)
    }

    #[inline(always)]
    pub(super) fn get(self) -> usize {
        self.0 % BURST
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "it is below the length of a burst")]
    pub(super) fn number(self) -> u32 {
        self.get() as u32
    }
}

pub(super) struct PerPacket<T>(pub(super) [T; BURST]);

#[expect(clippy::indexing_slicing, reason = "the index is a remainder of the length")]
impl<T> Index<PacketIndex> for PerPacket<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: PacketIndex) -> &T {
        &self.0[index.get()]
    }
}

#[expect(clippy::indexing_slicing, reason = "the index is a remainder of the length")]
impl<T> IndexMut<PacketIndex> for PerPacket<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: PacketIndex) -> &mut T {
        &mut self.0[index.get()]
    }
}

impl PerPacket<u8> {
    #[inline(always)]
    pub(super) fn fill(&mut self, which: PacketSet, value: u8) {
        which.without(self.having(value)).for_each(|index| self[index] = value);
    }

    #[inline(always)]
    pub(super) fn having(&self, value: u8) -> PacketSet {
        PacketSet(cpu::matching_bytes(&self.0, u8::MAX, value))
    }

    #[inline(always)]
    pub(super) fn lacking_bits(&self, bits: u8) -> PacketSet {
        PacketSet(cpu::matching_bytes(&self.0, bits, 0))
    }
}

/// Iterates from the first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PacketSet(u64);

impl PacketSet {
    pub(super) const NONE: Self = Self(0);

    #[inline(always)]
    pub(super) fn first(count: usize) -> Self {
        Self(if count < BURST { (1 << count) - 1 } else { u64::MAX })
    }

    #[inline(always)]
    pub(super) fn contains(self, index: PacketIndex) -> bool {
        self.0 >> index.get() & 1 != 0
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, index: PacketIndex) {
        self.0 |= 1 << index.get();
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, index: PacketIndex) {
        self.0 &= !(1 << index.get());
    }

    #[inline(always)]
    pub(super) fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// Those that come before all of `others`.
    #[inline(always)]
    pub(super) fn before(self, others: Self) -> Self {
        Self(self.0 & others.0.wrapping_sub(1) & !others.0)
    }

    #[inline(always)]
    pub(super) fn peek(mut self) -> Option<PacketIndex> {
        self.next()
    }

    #[inline(always)]
    pub(super) fn within(self, others: Self) -> Self {
        Self(self.0 & others.0)
    }

    #[inline(always)]
    pub(super) fn with(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    #[inline(always)]
    pub(super) fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }
}

impl DoubleEndedIterator for PacketSet {
    #[inline(always)]
    fn next_back(&mut self) -> Option<PacketIndex> {
        let index = PacketIndex(self.0.checked_ilog2()? as usize);
        self.remove(index);
        Some(index)
    }
}

impl Iterator for PacketSet {
    type Item = PacketIndex;

    #[inline(always)]
    fn next(&mut self) -> Option<PacketIndex> {
        let index = (self.0 != 0).then(|| PacketIndex(self.0.trailing_zeros() as usize))?;
        self.0 &= self.0 - 1;
        Some(index)
    }
}
