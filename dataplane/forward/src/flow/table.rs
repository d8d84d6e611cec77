//! One worker's flows of one family, in a table of fixed size.
//!
//! A bucket is one cache line of 16-bit tags, followed by its entries. So a lookup touches two
//! lines, nearly always on one page, and each can be prefetched; a miss needs only the tags. A full
//! bucket spills into its neighbour.

use super::Entry;
use crate::{
    cpu,
    wire::{Family, Tuple},
};

const LANES: usize = 28;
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

/// A tuple's keyed hash.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash(u64);

impl Hash {
    #[inline(always)]
    fn tag(self) -> u16 {
        ((self.0 & 0xffff) as u16).max(1)
    }

    /// The same for all of a flow's packets.
    #[inline(always)]
    pub(crate) fn entropy(self) -> u32 {
        (self.0 & 0xffff_ffff) as u32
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
    bucket_count: u32,
    keys: [u64; 6],
    len: usize,
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "each half is taken in turn")]
fn halves(bits: u128) -> (u64, u64) {
    ((bits >> 64) as u64, bits as u64)
}

#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let (high, low) = halves(u128::from(a) * u128::from(b));
    high ^ low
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
            bucket_count: count.try_into().unwrap_or(0),
            keys,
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
        self.bucket_count
    }

    #[inline(always)]
    pub(crate) fn hash(&self, Tuple { source, destination, protocol }: &Tuple<A>) -> Hash {
        let [k0, k1, k2, k3, k4, k5] = self.keys;
        let (from, to) = (halves(source.address.to_u128()), halves(destination.address.to_u128()));
        let addresses = if A::IS_V6 {
            mix(from.0 ^ k2, from.1 ^ k3) ^ mix(to.0 ^ k4, to.1 ^ k5)
        } else {
            // Back in the order of the wire, which saves the CPU from swapping them at all.
            (from.1 << 32 | to.1).swap_bytes()
        };
        let rest =
            u64::from(source.port) << 32 | u64::from(destination.port) << 16 | *protocol as u64;
        // The second round evens out tuples that differ in only a few bits.
        Hash(mix(mix(addresses ^ k0, rest ^ k1), 0x9e37_79b9_7f4a_7c15))
    }

    #[inline(always)]
    fn home(&self, hash: Hash) -> u32 {
        (((hash.0 >> 32) * u64::from(self.bucket_count)) >> 32) as u32
    }

    #[inline(always)]
    fn lanes(&self, bucket: u32, tag: u16) -> u32 {
        self.buckets.get(bucket as usize).map_or(0, |bucket| cpu::matching_lanes(&bucket.tags, tag))
    }

    #[inline(always)]
    pub(crate) fn prefetch_bucket(&self, hash: Hash) {
        self.prefetch_tags(self.home(hash));
    }

    /// For a flow that is likely new, since a miss reads the neighbour's tags too.
    pub(crate) fn prefetch_both_buckets(&self, hash: Hash) {
        self.prefetch_bucket(hash);
        self.prefetch_tags(self.home(hash) ^ 1);
    }

    #[inline(always)]
    pub(crate) fn prefetch_tags(&self, bucket: u32) {
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(bucket as usize));
    }

    /// The slot that most likely holds the flow, with its entry on the way into the cache.
    #[inline(always)]
    pub(crate) fn guess(&self, hash: Hash) -> Slot {
        let home = self.home(hash);
        let lanes = self.lanes(home, hash.tag());
        if lanes == 0 {
            cpu::prefetch(self.buckets.as_ptr().wrapping_add(home as usize ^ 1));
            return Slot::NONE;
        }
        let slot = Slot::new(home, lanes.trailing_zeros());
        if let Some(entry) = self.get(slot) {
            cpu::prefetch(entry);
        }
        slot
    }

    /// Every slot that may hold the flow.
    #[inline]
    pub(crate) fn candidates(&self, hash: Hash) -> impl Iterator<Item = Slot> {
        let home = self.home(hash);
        [home, home ^ 1].into_iter().flat_map(move |b| slots(b, self.lanes(b, hash.tag())))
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
        let home = self.home(hash);
        [home, home ^ 1].into_iter().find_map(|b| slots(b, self.lanes(b, FREE)).next())
    }

    /// The unprotected slot whose turn it is to give way.
    pub(crate) fn victim(&mut self, hash: Hash) -> Option<Slot> {
        let home = self.home(hash);
        [home, home ^ 1].into_iter().find_map(|number| {
            let bucket = self.buckets.get_mut(number as usize)?;
            let exposed = !bucket.protected & ALL_LANES;
            let ahead = exposed & u32::MAX << (bucket.hand & 31);
            // A new flow may have filled a gap just ahead of the hand, so the oldest of a few goes.
            let began =
                |slot: Slot| bucket.entries.get(slot.lane()).map(|entry| entry.state.renew_at);
            let next_few =
                slots(number, ahead).chain(slots(number, exposed & !ahead)).take(VICTIM_CHOICES);
            let slot = next_few.reduce(|oldest, slot| {
                let is_older = began(slot).zip(began(oldest)).is_some_and(|(a, b)| a.is_before(b));
                if is_older { slot } else { oldest }
            })?;
            bucket.hand = (slot.0 & 31) + 1;
            Some(slot)
        })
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
        *self.get_mut(slot)? = entry;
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
