//! One worker's entries of one family, in a hash table of fixed size.
//!
//! A bucket is one cache line of 16-bit tags, followed by the hot halves of its entries. The cold
//! halves are in a parallel array. Each hash has two favourite lanes, side by side, and takes one if
//! it can, so most lookups touch only the line with those two. The rest read the tags and then the
//! entry, and a miss needs only the tags. A full bucket overflows into the next, and counts how many
//! did, so an insertion never fails and an entry never moves.

use std::mem::offset_of;

use super::{
    Entry, FlowFamily, Hash, Hot, Key,
    entry::Cold,
    key::Hasher,
    list::{Links, Nodes},
};
use crate::cpu;

pub(super) const LANES: usize = 28;
const ALL_LANES: u32 = (1 << LANES) - 1;
/// With its part of the slack, an IPv4 entry then costs 88 bytes.
const ENTRIES_PER_BUCKET: usize = 21;
const FREE: u16 = 0;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket<A: FlowFamily> {
    tags: [u16; LANES],
    /// A bit for each lane, so that a scan for the other flows needn't read them all.
    established: u32,
    /// The entries that are further on because this bucket was full.
    overflowed: u32,
    hot: [Hot<A>; LANES],
}

impl<A: FlowFamily> Bucket<A> {
    #[inline(always)]
    fn lanes(&self, tag: u16) -> u32 {
        cpu::matching_lanes(&self.tags, tag)
    }

    #[inline(always)]
    fn free_lane(&self, hash: Hash) -> Option<u32> {
        let free = self.lanes(FREE);
        let favourites = free & 0b11 << hash.favourite();
        (free != 0).then(|| if favourites == 0 { free } else { favourites }.trailing_zeros())
    }
}

/// A bucket's number, then five bits of lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(super) u32);

impl Slot {
    #[inline(always)]
    fn new(bucket: u32, lane: u32) -> Self {
        Self(bucket << 5 | lane)
    }

    #[inline(always)]
    fn bucket(self) -> usize {
        (self.0 >> 5) as usize
    }

    #[inline(always)]
    fn lane(self) -> usize {
        (self.0 & 31) as usize
    }

    /// In the parallel arrays.
    #[inline(always)]
    fn index(self) -> usize {
        self.bucket() * LANES + self.lane()
    }
}

fn slots(bucket: u32, mut lanes: u32) -> impl Iterator<Item = Slot> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
        lanes &= lanes - 1;
        Some(Slot::new(bucket, lane))
    })
}

pub(crate) struct FlowTable<A: FlowFamily> {
    buckets: Box<[Bucket<A>]>,
    cold: Box<[Cold]>,
    /// Empty where the hot half has room for them.
    acknowledged: Box<[u32]>,
    hasher: Hasher,
    len: usize,
}

impl<A: FlowFamily> FlowTable<A> {
    pub(super) fn new(entries: usize, secrets: [u64; 6]) -> Self {
        let count = entries.div_ceil(ENTRIES_PER_BUCKET).clamp(2, 1 << 26);
        let hot = [Hot::vacant(); LANES];
        let empty = Bucket { tags: [FREE; LANES], established: 0, overflowed: 0, hot };
        let lacks_room = size_of::<A::SpareWord>() == 0;
        Self {
            buckets: cpu::huge_table(count, empty),
            cold: cpu::huge_table(count * LANES, Cold::VACANT),
            acknowledged: cpu::huge_table(if lacks_room { count * LANES } else { 0 }, 0),
            hasher: Hasher { secrets, buckets: count.try_into().unwrap_or(0) },
            len: 0,
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The most entries that it may be given.
    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.buckets.len() * ENTRIES_PER_BUCKET
    }

    pub(crate) fn bucket_count(&self) -> u32 {
        self.hasher.buckets
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &Key<A>) -> Hash {
        self.hasher.hash(key)
    }

    #[inline(always)]
    fn after(&self, bucket: u32) -> u32 {
        if bucket + 1 == self.hasher.buckets { 0 } else { bucket + 1 }
    }

    /// The key's entry, if it is in one of its favourite lanes.
    #[inline(always)]
    pub(crate) fn in_favourite(&self, key: &Key<A>, hash: Hash) -> Option<(Slot, &Hot<A>)> {
        let bucket = self.buckets.get(hash.home as usize)?;
        let lane = hash.favourite();
        let lane = lane + usize::from(bucket.hot.get(lane + 1)?.has_ends_of(key));
        let hot = bucket.hot.get(lane).filter(|hot| hot.matches(key))?;
        Some((Slot::new(hash.home, lane.try_into().ok()?), hot))
    }

    /// The first slot in the hash's own bucket that has its tag.
    #[inline(always)]
    pub(crate) fn tagged(&self, hash: Hash) -> Option<Slot> {
        slots(hash.home, self.buckets.get(hash.home as usize)?.lanes(hash.tag())).next()
    }

    /// The key's entry, if it is in [that slot](Self::tagged).
    #[inline(always)]
    pub(crate) fn in_tagged(&self, key: &Key<A>, hash: Hash) -> Option<(Slot, &Hot<A>)> {
        let slot = self.tagged(hash)?;
        Some((slot, self.hot(slot).filter(|hot| hot.matches(key))?))
    }

    /// Looks everywhere that the entry may be.
    #[inline(always)]
    pub(crate) fn find(&self, key: &Key<A>, hash: Hash) -> Option<Slot> {
        let mut number = hash.home;
        loop {
            let bucket = self.buckets.get(number as usize)?;
            let is_it = |slot: &Slot| bucket.hot.get(slot.lane()).is_some_and(|h| h.matches(key));
            let found = slots(number, bucket.lanes(hash.tag())).find(is_it);
            number = self.after(number);
            if found.is_some() || bucket.overflowed == 0 || number == hash.home {
                return found;
            }
        }
    }

    pub(crate) fn occupied(
        &self,
        number: u32,
        skip_established: bool,
    ) -> impl Iterator<Item = Slot> + use<A> {
        let lanes = self.buckets.get(number as usize).map_or(0, |bucket| {
            !(bucket.lanes(FREE) | if skip_established { bucket.established } else { 0 })
        });
        slots(number, lanes & ALL_LANES)
    }

    #[inline(always)]
    pub(crate) fn hot(&self, slot: Slot) -> Option<&Hot<A>> {
        self.buckets.get(slot.bucket())?.hot.get(slot.lane())
    }

    #[inline(always)]
    pub(super) fn cold(&self, slot: Slot) -> Option<&Cold> {
        self.cold.get(slot.index())
    }

    #[inline(always)]
    pub(super) fn cold_mut(&mut self, slot: Slot) -> Option<&mut Cold> {
        self.cold.get_mut(slot.index())
    }

    /// `None` for a free slot.
    #[inline(always)]
    pub(crate) fn entry(&self, slot: Slot) -> Option<Entry<A>> {
        let hot = self.hot(slot).filter(|hot| hot.key().protocol != 0)?;
        let apart = || self.acknowledged.get(slot.index());
        Some(self.cold(slot)?.join(hot, *hot.acknowledged.as_ref().first().or_else(apart)?))
    }

    #[inline(always)]
    pub(crate) fn note_acknowledged(&mut self, slot: Slot, number: u32) -> Option<()> {
        let hot = self.buckets.get_mut(slot.bucket())?.hot.get_mut(slot.lane())?;
        match hot.acknowledged.as_mut().first_mut() {
            Some(word) => *word = number,
            None => *self.acknowledged.get_mut(slot.index())? = number,
        }
        Some(())
    }

    /// Takes a slot for [`write`](Self::write). Returns `None` at the table's capacity.
    #[inline(always)]
    pub(super) fn reserve(&mut self, hash: Hash) -> Option<Slot> {
        let mut number = Some(hash.home).filter(|_| self.len < self.capacity())?;
        loop {
            let bucket = self.buckets.get_mut(number as usize)?;
            if let Some(lane) = bucket.free_lane(hash) {
                *bucket.tags.get_mut(lane as usize)? = hash.tag();
                self.len += 1;
                return Some(Slot::new(number, lane));
            }
            bucket.overflowed += 1;
            number = self.after(number);
        }
    }

    #[inline(always)]
    pub(super) fn write(&mut self, slot: Slot, entry: &Entry<A>) -> Option<()> {
        let bucket = self.buckets.get_mut(slot.bucket())?;
        *bucket.hot.get_mut(slot.lane())? = Hot::new(entry);
        bucket.established &= !(1 << slot.lane());
        bucket.established |= u32::from(entry.state.phase.is_established()) << slot.lane();
        self.cold_mut(slot)?.set(entry);
        self.note_acknowledged(slot, entry.state.acknowledged)
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, slot: Slot) -> Option<()> {
        let bucket = self.buckets.get_mut(slot.bucket())?;
        let key = std::mem::replace(bucket.hot.get_mut(slot.lane())?, Hot::vacant()).key();
        *bucket.tags.get_mut(slot.lane())? = FREE;
        self.len -= 1;
        let mut number = self.hash(&key).home;
        while number as usize != slot.bucket() {
            self.buckets.get_mut(number as usize)?.overflowed -= 1;
            number = self.after(number);
        }
        Some(())
    }

    #[inline(always)]
    fn hot_address(&self, bucket: usize, lane: usize) -> *const Hot<A> {
        let bucket = self.buckets.as_ptr().wrapping_add(bucket);
        bucket.wrapping_byte_add(offset_of!(Bucket<A>, hot)).cast::<Hot<A>>().wrapping_add(lane)
    }

    #[inline(always)]
    pub(crate) fn prefetch_favourites(&self, hash: Hash) {
        let first = self.hot_address(hash.home as usize, hash.favourite());
        cpu::prefetch(first);
        if A::IS_V6 {
            cpu::prefetch(first.wrapping_add(1));
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_tags(&self, bucket: u32) {
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(bucket as usize));
    }

    #[inline(always)]
    pub(crate) fn prefetch_home(&self, hash: Hash) {
        self.prefetch_tags(hash.home);
    }

    #[inline(always)]
    pub(crate) fn prefetch_hot(&self, slot: Slot) {
        cpu::prefetch(self.hot_address(slot.bucket(), slot.lane()));
    }

    #[inline(always)]
    pub(crate) fn prefetch_entry(&self, slot: Slot) {
        self.prefetch_hot(slot);
        cpu::prefetch(self.cold.as_ptr().wrapping_add(slot.index()));
        if !self.acknowledged.is_empty() {
            cpu::prefetch(self.acknowledged.as_ptr().wrapping_add(slot.index()));
        }
    }

    /// Starts loading all that removing an entry touches.
    #[inline(always)]
    pub(super) fn prefetch_for_removal(&self, slot: Slot) {
        self.prefetch_tags(slot.0 >> 5);
        self.prefetch_entry(slot);
    }

    /// Starts loading the slot that a new entry would get, once its bucket's tags are here.
    #[inline(always)]
    pub(crate) fn prefetch_room(&self, hash: Hash) {
        match self.buckets.get(hash.home as usize).and_then(|bucket| bucket.free_lane(hash)) {
            Some(lane) => self.prefetch_entry(Slot::new(hash.home, lane)),
            None => self.prefetch_tags(hash.home + 1),
        }
    }
}

impl<A: FlowFamily> Nodes for FlowTable<A> {
    #[inline(always)]
    fn links(&mut self, node: u32) -> Option<&mut Links> {
        Some(&mut self.cold_mut(Slot(node))?.links)
    }
}
