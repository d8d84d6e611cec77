//! One worker's entries of one family, in a hash table of fixed size.
//!
//! A bucket is one cache line of 16-bit tags, and the halves of its entries are in two parallel
//! arrays. Each hash has two favourite slots, side by side, and takes one if it can, so most lookups
//! touch only the line with those two. The rest read the tags and then the entry, and a miss needs
//! only the tags. A full bucket overflows into the next, and counts how many did, so an insertion
//! never fails and moves no other entry.

use rand_chacha::rand_core::Rng;

use super::{
    Entry, FlowFamily, Hash, Hasher, Hot, HotHalves, Key, Pairs, Slot,
    bucket::{Bucket, LANES, Tag},
    halves::Cold,
    list::{Links, Nodes},
};
use crate::{
    InstructionSet,
    cpu::{self, Pair},
    wire::Family,
};

/// With its part of the slack, an IPv4 entry then costs 93 bytes.
const ENTRIES_PER_BUCKET: usize = 20;

#[inline(always)]
fn home(hash: Hash) -> u32 {
    Slot::favourite(hash).bucket()
}

pub(crate) struct FlowTable<A: FlowFamily> {
    buckets: Box<[Bucket]>,
    hot: Box<[Pair<Hot<A>>]>,
    cold: Box<[Cold]>,
    /// Empty where the hot half has room for them.
    acknowledged: Box<[u32]>,
    /// Likewise the mapped addresses of the other family.
    foreign: Box<[u128]>,
    pub(crate) hasher: Hasher,
    len: usize,
    capacity: usize,
}

impl<A: FlowFamily> FlowTable<A> {
    pub(super) fn new(entries: usize, random: &mut impl Rng) -> Self {
        let buckets = entries.div_ceil(ENTRIES_PER_BUCKET).clamp(2, 1 << 26);
        let slots = buckets * LANES as usize;
        Self {
            buckets: cpu::huge_table(buckets, Bucket::EMPTY),
            hot: cpu::huge_table(slots / 2, Pair([Hot::vacant(); 2])),
            cold: cpu::huge_table(slots, Cold::VACANT),
            acknowledged: cpu::huge_table(
                if Hot::<A>::ACKNOWLEDGED_IS_APART { slots } else { 0 },
                0,
            ),
            foreign: cpu::lazy_table(if A::IS_V6 { 0 } else { slots }),
            hasher: Hasher::new((slots / 2).try_into().unwrap_or(0), random),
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

    #[inline(always)]
    pub(crate) fn pairs(&self) -> Pairs<'_, A> {
        Pairs(&self.hot)
    }

    #[inline(always)]
    pub(crate) fn hot_halves(&mut self) -> HotHalves<'_, A> {
        HotHalves {
            pairs: &mut self.hot,
            acknowledged: &mut self.acknowledged,
            foreign: &self.foreign,
        }
    }

    /// The first slot with the hash's tag. Without one, no entry has the key.
    #[inline(always)]
    pub(crate) fn tagged(&self, set: InstructionSet, hash: Hash) -> Option<Slot> {
        self.probe(set, hash, |_| true)
    }

    #[inline(always)]
    pub(crate) fn find(&self, key: &Key<A>, hash: Hash) -> Option<Slot> {
        let set = InstructionSet::PORTABLE;
        self.probe(set, hash, |slot| self.hot(slot).is_some_and(|hot| hot.key.equals(key, set)))
    }

    /// Looks everywhere that an entry with this hash may be.
    #[inline(always)]
    fn probe(&self, set: InstructionSet, hash: Hash, is_it: impl Fn(Slot) -> bool) -> Option<Slot> {
        let (mut number, mut tag) = (home(hash), Tag::at_home(hash));
        loop {
            let bucket = self.buckets.get(number as usize)?;
            for slot in Slot::each(number, bucket.lanes(set, tag)) {
                if is_it(slot) {
                    return Some(slot);
                }
            }
            if !bucket.has_overflowed() {
                return None;
            }
            std::hint::cold_path();
            number = Some(self.after(number)).filter(|&next| next != home(hash))?;
            tag = tag.overflowed();
        }
    }

    #[inline]
    pub(crate) fn occupied(
        &self,
        number: u32,
        skip_established: bool,
    ) -> impl Iterator<Item = Slot> + use<A> {
        let bucket = self.buckets.get(number as usize);
        Slot::each(number, bucket.map_or(0, |bucket| bucket.occupied(skip_established)))
    }

    #[inline(always)]
    pub(crate) fn hot(&self, slot: Slot) -> Option<&Hot<A>> {
        Pair::flatten(&self.hot).get(slot.index())
    }

    #[inline(always)]
    fn hot_mut(&mut self, slot: Slot) -> Option<&mut Hot<A>> {
        Pair::flatten_mut(&mut self.hot).get_mut(slot.index())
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
        let mut entry = self.entry_of_flow(slot)?;
        if self.cold(slot)?.is_foreign() {
            entry.map_to(hot.foreign(self.foreign.get(slot.index()))?.socket());
        }
        Some(entry)
    }

    /// For a slot that is not free, and whose flow is all of one family.
    #[inline(always)]
    pub(super) fn entry_of_flow(&self, slot: Slot) -> Option<Entry<A>> {
        let hot = self.hot(slot)?;
        let apart = || self.acknowledged.get(slot.index());
        Some(self.cold(slot)?.join(hot, *hot.acknowledged.as_ref().first().or_else(apart)?))
    }

    #[inline(always)]
    pub(crate) fn note_acknowledged(&mut self, slot: Slot, number: u32) -> Option<()> {
        let hot = Pair::flatten_mut(&mut self.hot).get_mut(slot.index())?;
        hot.note_acknowledged(self.acknowledged.get_mut(slot.index()), number);
        Some(())
    }

    /// The table must be under its capacity.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        set: InstructionSet,
        hash: Hash,
        entry: &Entry<A>,
    ) -> Option<(Slot, &mut Cold)> {
        let (mut number, mut tag) = (home(hash), Tag::at_home(hash));
        let favourite = Slot::favourite(hash).lane();
        let slot = loop {
            let bucket = self.buckets.get_mut(number as usize)?;
            if let Some(lane) = bucket.free_lane(set, favourite) {
                bucket.occupy(lane, tag)?;
                bucket.set_established(lane, entry.state.phase.is_established());
                break Slot::new(number, lane);
            }
            std::hint::cold_path();
            bucket.count_overflow(1);
            (number, tag) = (self.after(number), tag.overflowed());
        };
        self.len += 1;
        Some((slot, self.write_halves(slot, entry)?))
    }

    #[inline(always)]
    pub(super) fn write(&mut self, slot: Slot, entry: &Entry<A>) -> Option<()> {
        let bucket = self.buckets.get_mut(slot.bucket() as usize)?;
        bucket.set_established(slot.lane(), entry.state.phase.is_established());
        self.write_halves(slot, entry).map(drop)
    }

    #[inline(always)]
    fn write_halves(&mut self, slot: Slot, entry: &Entry<A>) -> Option<&mut Cold> {
        let hot = Pair::flatten_mut(&mut self.hot).get_mut(slot.index())?;
        let apart = self.acknowledged.get_mut(slot.index());
        hot.set(entry);
        hot.note_acknowledged(apart, entry.state.acknowledged);
        if let Some(address) = entry.foreign.filter(|_| !A::IS_V6) {
            *self.foreign.get_mut(slot.index())? = address.to_u128();
        }
        let cold = self.cold.get_mut(slot.index())?;
        cold.set(entry);
        Some(cold)
    }

    #[inline(always)]
    pub(super) fn clear(&mut self, slot: Slot) -> Option<()> {
        if self.buckets.get_mut(slot.bucket() as usize)?.free(slot.lane())?.has_overflowed() {
            self.uncount_overflow(slot);
        }
        self.hot_mut(slot)?.key = Key::NONE;
        self.len -= 1;
        Some(())
    }

    #[cold]
    fn uncount_overflow(&mut self, slot: Slot) -> Option<()> {
        let mut number = home(self.hash(&self.hot(slot)?.key));
        while number != slot.bucket() {
            self.buckets.get_mut(number as usize)?.count_overflow(-1);
            number = self.after(number);
        }
        Some(())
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
        if Hot::<A>::ACKNOWLEDGED_IS_APART {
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
    pub(crate) fn prefetch_room(&self, set: InstructionSet, hash: Hash) {
        let Some(bucket) = self.buckets.get(home(hash) as usize) else { return };
        let lane = bucket.free_lane(set, Slot::favourite(hash).lane());
        match lane {
            Some(lane) => self.prefetch_entry(Slot::new(home(hash), lane)),
            None => self.prefetch_tags(home(hash) + 1),
        }
    }

    /// The same for its mapped address, if that is of the other family.
    #[inline(always)]
    pub(crate) fn prefetch_foreign_room(&self, set: InstructionSet, hash: Hash) {
        let bucket = self.buckets.get(home(hash) as usize).filter(|_| !A::IS_V6);
        if let Some(lane) = bucket.and_then(|it| it.free_lane(set, Slot::favourite(hash).lane())) {
            self.prefetch_foreign(Slot::new(home(hash), lane));
        }
    }

    #[inline(always)]
    pub(super) fn prefetch_foreign(&self, slot: Slot) {
        if !A::IS_V6 {
            cpu::prefetch(self.foreign.as_ptr().wrapping_add(slot.index()));
        }
    }
}

impl<A: FlowFamily> Nodes for FlowTable<A> {
    #[inline(always)]
    fn links(&mut self, node: u32) -> Option<&mut Links> {
        Some(&mut self.cold_mut(Slot(node))?.links)
    }
}
