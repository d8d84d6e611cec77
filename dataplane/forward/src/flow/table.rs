//! One worker's flows of one family, in a table of fixed size.
//!
//! A bucket is one cache line of 16-bit tags, followed by its entries. A full bucket spills into its
//! neighbour. Each hash has two favourite lanes, side by side, and takes one if it can. So most
//! lookups touch only the line with those two entries. The rest read the tags and then the entry,
//! and a miss needs only the tags.

use std::{mem::offset_of, num::NonZeroU32};

use super::{Entry, Hash, hash::Hasher};
use crate::{
    cpu,
    wire::{Family, Tuple, read},
};

pub(super) const LANES: usize = 28;
const ALL_LANES: u32 = (1 << LANES) - 1;
/// At this load a pair of buckets overflows about once in 100,000, and an IPv4 entry costs 64
/// bytes with its share of the slack.
const ENTRIES_PER_BUCKET: usize = 15;
const FREE: u16 = 0;
const VICTIM_CHOICES: usize = 3;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket<A> {
    tags: [u16; LANES],
    /// A bit for each lane that must not be evicted.
    protected: u32,
    /// Eviction goes round the lanes, so that the newest flow has the longest to prove itself.
    hand: u32,
    entries: [Entry<A>; LANES],
}

impl<A> Bucket<A> {
    #[inline(always)]
    fn favourite(&self, hash: Hash) -> Option<usize> {
        let has_tag = |lane: usize| Some(self.entries.get(lane)?.tag == hash.tag());
        // Arithmetic, since a branch on which of the two it is would often be mispredicted.
        let lane = hash.favourite() + usize::from(has_tag(hash.favourite() + 1)?);
        has_tag(lane)?.then_some(lane)
    }

    /// Past the last lane if none has the tag.
    #[inline(always)]
    fn tagged(&self, hash: Hash) -> usize {
        cpu::matching_lanes(&self.tags, hash.tag()).trailing_zeros() as usize
    }

    /// The next few unprotected lanes, going round from the hand. The last may repeat.
    #[inline(always)]
    fn next_to_go(&self) -> Option<[u32; VICTIM_CHOICES]> {
        let mut turned = NonZeroU32::new((!self.protected & ALL_LANES).rotate_right(self.hand))?;
        Some(std::array::from_fn(|_| {
            let lane = self.hand.wrapping_add(turned.trailing_zeros()) % u32::BITS;
            turned = NonZeroU32::new(turned.get() & (turned.get() - 1)).unwrap_or(turned);
            lane
        }))
    }
}

/// A bucket's number, then five bits of lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(crate) u32);

impl Slot {
    /// Holds no entry.
    pub(crate) const NONE: Self = Self(u32::MAX);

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
}

pub(crate) struct FlowTable<A> {
    buckets: Box<[Bucket<A>]>,
    hasher: Hasher,
    len: usize,
}

fn slots(bucket: u32, mut lanes: u32) -> impl Iterator<Item = Slot> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
        lanes &= lanes - 1;
        Some(Slot::new(bucket, lane))
    })
}

impl<A: Family> FlowTable<A> {
    pub(crate) fn new(entries: usize, keys: [u64; 6]) -> Self {
        let count = entries.div_ceil(ENTRIES_PER_BUCKET).next_multiple_of(2).clamp(2, 1 << 26);
        let empty =
            Bucket { tags: [FREE; LANES], protected: 0, hand: 0, entries: [Entry::VACANT; LANES] };
        Self {
            buckets: cpu::huge_table(count, empty),
            hasher: Hasher { keys, buckets: count.try_into().unwrap_or(0) },
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// How many entries the table is rated for. Past that, ever more insertions must evict.
    pub(crate) fn capacity(&self) -> usize {
        self.buckets.len() * ENTRIES_PER_BUCKET
    }

    pub(crate) fn bucket_count(&self) -> u32 {
        self.hasher.buckets
    }

    #[inline(always)]
    pub(crate) fn hash(&self, Tuple { source, destination, protocol }: &Tuple<A>) -> Hash {
        let ([a, b], [c, d]) = (source.port.to_be_bytes(), destination.port.to_be_bytes());
        self.hasher.hash(source.address, destination.address, [a, b, c, d], *protocol as u8)
    }

    /// For a frame of this family: its tuple's hash if it is plain TCP or UDP, or else any.
    #[inline(always)]
    pub(crate) fn hash_as_plain(&self, frame: &[u8]) -> Option<Hash> {
        let head = A::packet_in(frame)?;
        let (from, to) = (A::read(head, A::SOURCE_AT)?, A::read(head, A::SOURCE_AT + A::LEN)?);
        Some(self.hasher.hash(from, to, read(head, A::HEADER_LEN)?, *head.get(A::PROTOCOL_AT)?))
    }

    #[inline(always)]
    fn lanes(&self, bucket: u32, tag: u16) -> u32 {
        self.buckets.get(bucket as usize).map_or(0, |bucket| cpu::matching_lanes(&bucket.tags, tag))
    }

    #[inline(always)]
    pub(crate) fn prefetch_favourites(&self, hash: Hash) {
        let bucket = self.buckets.as_ptr().wrapping_add(hash.home as usize);
        let entries = bucket.wrapping_byte_add(offset_of!(Bucket<A>, entries)).cast::<Entry<A>>();
        cpu::prefetch(entries.wrapping_add(hash.favourite()));
        if A::IS_V6 {
            cpu::prefetch(entries.wrapping_add(hash.favourite() + 1));
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_both_buckets(&self, hash: Hash) {
        self.prefetch_tags(hash.home);
        self.prefetch_tags(hash.home ^ 1);
    }

    #[inline(always)]
    pub(crate) fn prefetch_tags(&self, bucket: u32) {
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(bucket as usize));
    }

    /// The entry in the hash's favourite lanes that has its tag.
    #[inline(always)]
    pub(crate) fn favourite(&self, hash: Hash) -> Option<&Entry<A>> {
        let bucket = self.buckets.get(hash.home as usize)?;
        bucket.entries.get(bucket.favourite(hash)?)
    }

    /// The first entry in the hash's own bucket that has its tag.
    #[inline(always)]
    pub(crate) fn tagged(&self, hash: Hash) -> Option<&Entry<A>> {
        let bucket = self.buckets.get(hash.home as usize)?;
        bucket.entries.get(bucket.tagged(hash))
    }

    /// Whichever of those two there is.
    #[inline(always)]
    pub(crate) fn guess_mut(&mut self, hash: Hash) -> Option<&mut Entry<A>> {
        let bucket = self.buckets.get_mut(hash.home as usize)?;
        let lane = bucket.favourite(hash).unwrap_or_else(|| bucket.tagged(hash));
        bucket.entries.get_mut(lane)
    }

    /// Starts loading the entries that adding this flow will touch.
    #[inline]
    pub(crate) fn prefetch_room(&self, hash: Hash) {
        if let Some(entry) = self.free_slot(hash).and_then(|slot| self.get(slot)) {
            cpu::prefetch(entry);
        } else if let Some(bucket) = self.buckets.get(hash.home as usize) {
            for lane in bucket.next_to_go().unwrap_or_default() {
                cpu::prefetch(bucket.entries.as_ptr().wrapping_add(lane as usize));
            }
        }
    }

    /// Tries every slot that may hold the flow.
    #[inline(always)]
    pub(crate) fn find(&self, hash: Hash, is_it: impl Fn(&Entry<A>) -> bool) -> Option<Slot> {
        let lanes = |bucket| u64::from(self.lanes(bucket, hash.tag()));
        let mut both = lanes(hash.home) | lanes(hash.home ^ 1) << 32;
        while both != 0 {
            let lane = both.trailing_zeros();
            let slot = Slot::new(hash.home ^ (lane / 32), lane % 32);
            if self.get(slot).is_some_and(&is_it) {
                return Some(slot);
            }
            both &= both - 1;
        }
        None
    }

    pub(crate) fn occupied(&self, bucket: u32) -> impl Iterator<Item = Slot> + use<A> {
        self.occupied_unless_protected(bucket, false)
    }

    pub(crate) fn occupied_unless_protected(
        &self,
        bucket: u32,
        skip_protected: bool,
    ) -> impl Iterator<Item = Slot> + use<A> {
        let skipped = |bucket: &Bucket<A>| if skip_protected { bucket.protected } else { 0 };
        let skipped = self.buckets.get(bucket as usize).map_or(ALL_LANES, skipped);
        slots(bucket, !self.lanes(bucket, FREE) & !skipped & ALL_LANES)
    }

    /// A free slot holds [`Entry::VACANT`].
    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot) -> Option<&Entry<A>> {
        self.buckets.get(slot.bucket())?.entries.get(slot.lane())
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, slot: Slot) -> Option<&mut Entry<A>> {
        self.buckets.get_mut(slot.bucket())?.entries.get_mut(slot.lane())
    }

    #[inline]
    pub(crate) fn free_slot(&self, hash: Hash) -> Option<Slot> {
        let free = self.lanes(hash.home, FREE);
        let favourites = free & 0b11 << hash.favourite();
        let in_neighbour = || slots(hash.home ^ 1, self.lanes(hash.home ^ 1, FREE)).next();
        slots(hash.home, if favourites == 0 { free } else { favourites })
            .next()
            .or_else(in_neighbour)
    }

    /// The unprotected slot whose turn it is to give way.
    #[inline]
    pub(crate) fn victim(&mut self, hash: Hash) -> Option<Slot> {
        let mut in_bucket = |number: u32| {
            let bucket = self.buckets.get_mut(number as usize)?;
            let began = |lane: u32| Some(bucket.entries.get(lane as usize)?.state.renew_at);
            // A new flow may have filled a gap just ahead of the hand, so the oldest of a few goes.
            let [mut oldest, others @ ..] = bucket.next_to_go()?;
            for lane in others {
                if began(lane)?.is_before(began(oldest)?) {
                    oldest = lane;
                }
            }
            bucket.hand = oldest + 1;
            Some(Slot::new(number, oldest))
        };
        in_bucket(hash.home).or_else(|| in_bucket(hash.home ^ 1))
    }

    /// Fills a free slot, unprotected.
    #[inline]
    pub(crate) fn put(&mut self, slot: Slot, hash: Hash, entry: Entry<A>) {
        self.fill(slot, hash.tag(), entry);
    }

    pub(crate) fn clear(&mut self, slot: Slot) {
        self.fill(slot, FREE, Entry::VACANT);
        self.protect(slot, false);
    }

    #[inline]
    fn fill(&mut self, slot: Slot, tag: u16, entry: Entry<A>) -> Option<()> {
        *self.get_mut(slot)? = Entry { tag, ..entry };
        let old =
            std::mem::replace(self.buckets.get_mut(slot.bucket())?.tags.get_mut(slot.lane())?, tag);
        self.len = self.len + usize::from(tag != FREE) - usize::from(old != FREE);
        Some(())
    }

    #[inline]
    pub(crate) fn protect(&mut self, slot: Slot, protected: bool) {
        if let Some(bucket) = self.buckets.get_mut(slot.bucket()) {
            bucket.protected &= !(1 << slot.lane());
            bucket.protected |= u32::from(protected) << slot.lane();
        }
    }
}
