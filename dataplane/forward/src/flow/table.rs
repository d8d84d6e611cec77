//! One worker's entries of one family, in a hash table of fixed size.
//!
//! A bucket is one cache line of 16-bit tags, and the halves of its entries are in two parallel
//! arrays. Each hash has two favourite slots, side by side, and takes one if it can, so most lookups
//! touch only the line with those two. The rest read the tags and then the entry, and a miss needs
//! only the tags. A full bucket overflows into the next, and counts how many did, so an insertion
//! never fails and moves no other entry.

use super::{
    Entry, FlowFamily, Hash, Hot, Key,
    entry::Cold,
    key::Hasher,
    list::{Links, Nodes},
};
use crate::cpu;

const LANES: u32 = 28;
const ALL_LANES: u32 = (1 << LANES) - 1;
/// With its part of the slack, an IPv4 entry then costs 93 bytes.
const ENTRIES_PER_BUCKET: usize = 20;
const FREE: u16 = 0;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket {
    tags: [u16; LANES as usize],
    /// A bit for each lane, so that a scan for the other flows needn't read them all.
    established: u32,
    /// The entries that are further on because this bucket was full.
    overflowed: u32,
}

impl Bucket {
    #[inline(always)]
    fn lanes(&self, tag: u16) -> u32 {
        cpu::matching_lanes(&self.tags, tag)
    }

    #[inline(always)]
    fn free_lane(&self, hash: Hash) -> Option<u32> {
        let free = self.lanes(FREE);
        let favourites = free & 0b11 << Slot::favourite(hash).lane();
        (free != 0).then(|| if favourites == 0 { free } else { favourites }.trailing_zeros())
    }
}

/// In IPv4, one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Pair<A: FlowFamily>([Hot<A>; 2]);

/// An index into the parallel arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub(super) u32);

impl Slot {
    #[inline(always)]
    fn new(bucket: u32, lane: u32) -> Self {
        Self(bucket * LANES + lane)
    }

    /// The first of the two.
    #[inline(always)]
    fn favourite(hash: Hash) -> Self {
        Self(2 * hash.pair)
    }

    #[inline(always)]
    fn bucket(self) -> u32 {
        self.0 / LANES
    }

    #[inline(always)]
    fn lane(self) -> u32 {
        self.0 % LANES
    }

    #[inline(always)]
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[inline(always)]
fn home(hash: Hash) -> u32 {
    Slot::favourite(hash).bucket()
}

#[inline(always)]
fn slots(bucket: u32, mut lanes: u32) -> impl Iterator<Item = Slot> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros())?;
        lanes &= lanes - 1;
        Some(Slot::new(bucket, lane))
    })
}

pub(crate) struct FlowTable<A: FlowFamily> {
    buckets: Box<[Bucket]>,
    hot: Box<[Pair<A>]>,
    cold: Box<[Cold]>,
    /// Empty where the hot half has room for them.
    acknowledged: Box<[u32]>,
    hasher: Hasher,
    len: usize,
    capacity: usize,
}

impl<A: FlowFamily> FlowTable<A> {
    const ACKNOWLEDGED_IS_APART: bool = size_of::<A::SpareWord>() == 0;

    pub(super) fn new(entries: usize, secrets: [u64; 6]) -> Self {
        let buckets = entries.div_ceil(ENTRIES_PER_BUCKET).clamp(2, 1 << 26);
        let slots = buckets * LANES as usize;
        let empty = Bucket { tags: [FREE; _], established: 0, overflowed: 0 };
        Self {
            buckets: cpu::huge_table(buckets, empty),
            hot: cpu::huge_table(slots / 2, Pair([Hot::vacant(); 2])),
            cold: cpu::huge_table(slots, Cold::VACANT),
            acknowledged: cpu::huge_table(if Self::ACKNOWLEDGED_IS_APART { slots } else { 0 }, 0),
            hasher: Hasher { secrets, pairs: (slots / 2).try_into().unwrap_or(0) },
            len: 0,
            capacity: buckets * ENTRIES_PER_BUCKET,
        }
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The most entries that it may be given.
    #[inline(always)]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    #[inline(always)]
    pub(crate) fn bucket_count(&self) -> u32 {
        self.hasher.pairs / (LANES / 2)
    }

    #[inline(always)]
    pub(crate) fn hash(&self, key: &Key<A>) -> Hash {
        self.hasher.hash(key)
    }

    #[inline(always)]
    fn after(&self, bucket: u32) -> u32 {
        if bucket as usize + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// The key's entry, if it is in one of its favourite slots.
    #[inline(always)]
    pub(crate) fn in_favourite(&self, key: &Key<A>, hash: Hash) -> Option<&Hot<A>> {
        let Pair(both @ [_, second]) = self.hot.get(hash.pair as usize)?;
        both.get(usize::from(second.resembles(key))).filter(|hot| hot.matches(key))
    }

    /// The first slot in the hash's own bucket that has its tag.
    #[inline(always)]
    pub(crate) fn tagged(&self, hash: Hash) -> Option<Slot> {
        slots(home(hash), self.buckets.get(home(hash) as usize)?.lanes(hash.tag())).next()
    }

    /// The key's entry, if it is in [that slot](Self::tagged).
    #[inline(always)]
    pub(crate) fn in_tagged(&self, key: &Key<A>, hash: Hash) -> Option<&Hot<A>> {
        self.hot(self.tagged(hash)?).filter(|hot| hot.matches(key))
    }

    /// For a hot half that is in this table.
    #[inline(always)]
    pub(crate) fn slot_of(&self, hot: &Hot<A>) -> Slot {
        let offset = std::ptr::from_ref(hot).addr().wrapping_sub(self.hot.as_ptr().addr());
        Slot((offset / size_of::<Hot<A>>()).try_into().unwrap_or(u32::MAX))
    }

    /// Looks everywhere that the entry may be.
    #[inline(always)]
    pub(crate) fn find(&self, key: &Key<A>, hash: Hash) -> Option<Slot> {
        let mut number = home(hash);
        loop {
            let bucket = self.buckets.get(number as usize)?;
            for slot in slots(number, bucket.lanes(hash.tag())) {
                if self.hot(slot)?.matches(key) {
                    return Some(slot);
                }
            }
            if bucket.overflowed == 0 {
                return None;
            }
            number = Some(self.after(number)).filter(|&next| next != home(hash))?;
        }
    }

    #[inline]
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
        self.hot.get(slot.index() / 2)?.0.get(slot.index() % 2)
    }

    #[inline(always)]
    fn hot_mut(&mut self, slot: Slot) -> Option<&mut Hot<A>> {
        self.hot.get_mut(slot.index() / 2)?.0.get_mut(slot.index() % 2)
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
        let hot = self.hot(slot).filter(|hot| !hot.is_vacant())?;
        let apart = || self.acknowledged.get(slot.index());
        Some(self.cold(slot)?.join(hot, *hot.acknowledged.as_ref().first().or_else(apart)?))
    }

    #[inline(always)]
    pub(crate) fn note_acknowledged(&mut self, slot: Slot, number: u32) -> Option<()> {
        if Self::ACKNOWLEDGED_IS_APART {
            *self.acknowledged.get_mut(slot.index())? = number;
        } else {
            *self.hot_mut(slot)?.acknowledged.as_mut().first_mut()? = number;
        }
        Some(())
    }

    /// Takes a slot for [`write`](Self::write). The table must be under its capacity.
    #[inline(always)]
    pub(super) fn reserve(&mut self, hash: Hash) -> Option<Slot> {
        let mut number = home(hash);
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
        let bucket = self.buckets.get_mut(slot.bucket() as usize)?;
        bucket.established &= !(1 << slot.lane());
        bucket.established |= u32::from(entry.state.phase.is_established()) << slot.lane();
        *self.hot_mut(slot)? = Hot::new(entry);
        self.note_acknowledged(slot, entry.state.acknowledged)?;
        self.cold_mut(slot).map(|cold| cold.set(entry))
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, slot: Slot) -> Option<()> {
        let key = self.hot_mut(slot)?.vacate();
        *self.buckets.get_mut(slot.bucket() as usize)?.tags.get_mut(slot.lane() as usize)? = FREE;
        self.len -= 1;
        let mut number = home(self.hash(&key));
        while number != slot.bucket() {
            self.buckets.get_mut(number as usize)?.overflowed -= 1;
            number = self.after(number);
        }
        Some(())
    }

    #[inline(always)]
    pub(crate) fn prefetch_favourites(&self, hash: Hash) {
        let pair = self.hot.as_ptr().wrapping_add(hash.pair as usize);
        cpu::prefetch(pair);
        if A::IS_V6 {
            cpu::prefetch(pair.cast::<Hot<A>>().wrapping_add(1));
        }
    }

    #[inline(always)]
    pub(crate) fn prefetch_tags(&self, bucket: u32) {
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(bucket as usize));
    }

    #[inline(always)]
    pub(crate) fn prefetch_home(&self, hash: Hash) {
        self.prefetch_tags(home(hash));
    }

    #[inline(always)]
    pub(crate) fn prefetch_hot(&self, slot: Slot) {
        cpu::prefetch(self.hot.as_ptr().cast::<Hot<A>>().wrapping_add(slot.index()));
    }

    #[inline(always)]
    pub(crate) fn prefetch_entry(&self, slot: Slot) {
        self.prefetch_hot(slot);
        cpu::prefetch(self.cold.as_ptr().wrapping_add(slot.index()));
        if Self::ACKNOWLEDGED_IS_APART {
            cpu::prefetch(self.acknowledged.as_ptr().wrapping_add(slot.index()));
        }
    }

    /// Starts loading all that removing an entry touches.
    #[inline(always)]
    pub(super) fn prefetch_for_removal(&self, slot: Slot) {
        self.prefetch_tags(slot.bucket());
        self.prefetch_entry(slot);
    }

    /// Starts loading the slot that a new entry would get, once its bucket's tags are here.
    #[inline(always)]
    pub(crate) fn prefetch_room(&self, hash: Hash) {
        let Some(bucket) = self.buckets.get(home(hash) as usize) else { return };
        let lane = bucket.free_lane(hash);
        if let Some(lane) = lane {
            self.prefetch_entry(Slot::new(home(hash), lane));
        }
        if lane.is_none() || bucket.overflowed > 0 {
            self.prefetch_tags(home(hash) + 1);
        }
    }
}

impl<A: FlowFamily> Nodes for FlowTable<A> {
    #[inline(always)]
    fn links(&mut self, node: u32) -> Option<&mut Links> {
        Some(&mut self.cold_mut(Slot(node))?.links)
    }
}
