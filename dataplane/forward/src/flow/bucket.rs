//! A cache line of tags, one for each of 28 slots.

use super::Hash;
use crate::{InstructionSet, cpu};

pub(super) const LANES: u32 = 28;
const ALL_LANES: u32 = (1 << LANES) - 1;

/// An index into a table's parallel arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(super) u32);

impl Slot {
    #[inline(always)]
    pub(super) fn new(bucket: u32, lane: u32) -> Self {
        Self(bucket * LANES + lane)
    }

    /// The first of the two.
    #[inline(always)]
    pub(super) fn favourite(hash: Hash) -> Self {
        Self(2 * hash.pair)
    }

    #[inline(always)]
    pub(super) fn bucket(self) -> u32 {
        self.0 / LANES
    }

    #[inline(always)]
    pub(super) fn lane(self) -> u32 {
        self.0 % LANES
    }

    #[inline(always)]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }

    /// `lanes` has a bit for each.
    #[inline(always)]
    pub(super) fn each(bucket: u32, mut lanes: u32) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
            lanes &= lanes - 1;
            Some(Self::new(bucket, lane))
        })
    }
}

/// 14 bits of a hash. The other two say whether its entry is in its own bucket.
#[derive(Clone, Copy)]
pub(super) struct Tag(u16);

impl Tag {
    const FREE: Self = Self(0);
    const AT_HOME: u16 = 1;
    const OVERFLOWED: u16 = 2;

    #[inline(always)]
    pub(super) fn at_home(hash: Hash) -> Self {
        Self((hash.entropy() << 2 & 0xffff) as u16 | Self::AT_HOME)
    }

    #[inline(always)]
    pub(super) fn overflowed(self) -> Self {
        Self(self.0 & !Self::AT_HOME | Self::OVERFLOWED)
    }

    #[inline(always)]
    pub(super) fn has_overflowed(self) -> bool {
        self.0 & Self::OVERFLOWED != 0
    }
}

/// The tags, and after them two things in the same array, so that whole vectors can be loaded.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Bucket([u16; 32]);

impl Bucket {
    pub(super) const EMPTY: Self = Self([0; _]);
    /// A bit for each lane, in two words, so that a scan for the other flows needn't read them all.
    const ESTABLISHED_AT: usize = LANES as usize;
    /// How many entries are further on because this bucket was full.
    const OVERFLOWED_AT: usize = Self::ESTABLISHED_AT + 2;

    #[inline(always)]
    pub(super) fn lanes(&self, set: InstructionSet, tag: Tag) -> u32 {
        cpu::matching_lanes(set, &self.0, tag.0) & ALL_LANES
    }

    #[inline(always)]
    pub(super) fn has_overflowed(&self) -> bool {
        self.0[Self::OVERFLOWED_AT] != 0
    }

    #[inline(always)]
    pub(super) fn count_overflow(&mut self, change: i16) {
        self.0[Self::OVERFLOWED_AT] = self.0[Self::OVERFLOWED_AT].wrapping_add_signed(change);
    }

    #[inline(always)]
    fn established(&self) -> u32 {
        u32::from(self.0[Self::ESTABLISHED_AT]) | u32::from(self.0[Self::ESTABLISHED_AT + 1]) << 16
    }

    /// `favourite` or the one after it, if either is free.
    #[inline(always)]
    pub(super) fn free_lane(&self, set: InstructionSet, favourite: u32) -> Option<u32> {
        let free = self.lanes(set, Tag::FREE);
        let favourites = free & 0b11 << favourite;
        (free != 0).then(|| if favourites == 0 { free } else { favourites }.trailing_zeros())
    }

    #[inline(always)]
    pub(super) fn occupied(&self, skip_established: bool) -> u32 {
        let skipped = if skip_established { self.established() } else { 0 };
        ALL_LANES & !(self.lanes(InstructionSet::PORTABLE, Tag::FREE) | skipped)
    }

    #[inline(always)]
    pub(super) fn occupy(&mut self, lane: u32, tag: Tag) -> Option<()> {
        self.0.get_mut(lane as usize).map(|own| *own = tag.0)
    }

    #[inline(always)]
    pub(super) fn free(&mut self, lane: u32) -> Option<Tag> {
        Some(Tag(std::mem::replace(self.0.get_mut(lane as usize)?, Tag::FREE.0)))
    }

    #[inline(always)]
    pub(super) fn set_established(&mut self, lane: u32, is_established: bool) {
        let bits = self.established() & !(1 << lane) | u32::from(is_established) << lane;
        self.0[Self::ESTABLISHED_AT] = (bits & 0xffff) as u16;
        self.0[Self::ESTABLISHED_AT + 1] = (bits >> 16) as u16;
    }
}
