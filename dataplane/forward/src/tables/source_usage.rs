//! What each source has used of its `perSource` limits. All workers share it, since a source's flows
//! are spread over them.
//!
//! It has a fixed size and is never full: a new source takes the place of the one in its bucket that
//! has used least, which is then forgotten. So a flood of forged sources mostly displaces its own,
//! and can at worst let someone past a limit. No count is ever higher than the truth.

use std::{
    hash::BuildHasher,
    net::IpAddr,
    num::NonZeroU32,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use foldhash::quality::RandomState;
use tenbin_slice::PerSource;

use crate::{DropReason, Millis, cpu};

/// 16 MiB, for a million sources.
const BUCKETS: usize = 1 << 18;
/// Times are [`Millis`] in the high half of a word, so they wrap together.
const SECOND: u64 = 1000 << 32;
/// A debt that seems longer was paid long ago. Workers' clocks never differ by so much.
const LONGEST_DEBT: u64 = 60 * SECOND;
const FLOWS: u64 = u32::MAX as u64;
const SLOTS: usize = 4;
/// Leaves debts exact to a microsecond, and room for any count of flows.
const USAGE_SHIFT: u32 = 22;

/// One source of one listener.
#[derive(Clone, Copy)]
pub(crate) struct SourceKey(u64);

impl SourceKey {
    pub(crate) const BLANK: Self = Self(0);

    #[inline(always)]
    fn has(self, word: u64) -> bool {
        (self.0 ^ word) & !FLOWS == 0
    }
}

#[derive(Default)]
struct Slot {
    /// The high half of the key, and how many flows are open.
    flows: AtomicU64,
    /// When the flows so far will have been earned. A race may lose one, which costs nobody.
    paid_at: AtomicU64,
}

impl Slot {
    #[inline(always)]
    fn debt(&self, now: u64) -> u64 {
        Some(self.paid_at.load(Relaxed).wrapping_sub(now))
            .filter(|&debt| debt < LONGEST_DEBT)
            .unwrap_or(0)
    }

    /// Fails if the slot has become another's, or `change` gives `None` for its count.
    #[inline(always)]
    fn update(&self, key: SourceKey, change: impl Fn(u64) -> Option<u64>) -> Result<u64, u64> {
        let changed = |word| Some(word & !FLOWS | change(word & FLOWS)?).filter(|_| key.has(word));
        self.flows.try_update(Relaxed, Relaxed, changed)
    }
}

#[derive(Default)]
#[repr(align(64))]
struct Bucket([Slot; SLOTS]);

/// A listener's limits, as they are applied.
#[derive(Clone, Copy)]
pub(crate) struct SourceLimits {
    max_flows: Option<NonZeroU32>,
    /// The time that earns one new flow; 0 without a limit.
    interval: u64,
}

impl SourceLimits {
    pub(super) fn new(PerSource { max_flows, new_flows_per_second }: PerSource) -> Self {
        let interval = new_flows_per_second.and_then(|rate| SECOND.checked_div(rate.into()));
        Self { max_flows: max_flows.and_then(NonZeroU32::new), interval: interval.unwrap_or(0) }
    }

    #[inline(always)]
    pub(crate) fn without_rate(self) -> Self {
        Self { interval: 0, ..self }
    }

    /// Whether a flow that is admitted must be [released](SourceUsage::release).
    #[inline(always)]
    pub(crate) fn counts_flows(self) -> bool {
        self.max_flows.is_some()
    }
}

pub(crate) struct SourceUsage {
    hasher: RandomState,
    buckets: Box<[Bucket]>,
}

impl SourceUsage {
    pub(super) fn new() -> Self {
        Self::with_buckets(BUCKETS)
    }

    fn with_buckets(count: usize) -> Self {
        let mut buckets = cpu::huge_vec(count);
        buckets.resize_with(count, Bucket::default);
        Self { hasher: RandomState::default(), buckets: buckets.into() }
    }

    /// Also starts loading its bucket. `listener` is a [serial number](crate::flow::Owner::listener).
    #[inline(always)]
    pub(crate) fn key(&self, listener: NonZeroU32, client: IpAddr) -> SourceKey {
        let source = match client {
            IpAddr::V4(address) => address.to_bits().into(),
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        let key = SourceKey(self.hasher.hash_one(source << 32 | u128::from(listener.get())));
        cpu::prefetch(self.buckets.as_ptr().wrapping_add(self.index_of(key)));
        key
    }

    #[inline(always)]
    fn index_of(&self, key: SourceKey) -> usize {
        (((key.0 & FLOWS) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn slots(&self, key: SourceKey) -> &[Slot] {
        self.buckets.get(self.index_of(key)).map_or(&[], |bucket| &bucket.0)
    }

    /// Which slot has the key can't be predicted, so there is no branch for each.
    #[inline(always)]
    fn slot_of(&self, key: SourceKey) -> Option<&Slot> {
        let Bucket(slots) = self.buckets.get(self.index_of(key))?;
        let has_key = |slot: &Slot| u32::from(key.has(slot.flows.load(Relaxed)));
        let having = slots.iter().rev().fold(0, |bits, slot| bits << 1 | has_key(slot));
        slots.get(having.trailing_zeros() as usize)
    }

    /// Counts a new flow, unless that would pass a limit.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        key: SourceKey,
        limits: SourceLimits,
        now: Millis,
    ) -> Result<(), DropReason> {
        let (now, flows) = (u64::from(now.0) << 32, u64::from(limits.counts_flows()));
        let Some(slot) = self.slot_of(key) else {
            self.insert(key, flows, (now, limits.interval));
            return Ok(());
        };
        let debt = slot.debt(now) + limits.interval;
        if limits.interval > 0 && debt > SECOND {
            return Err(DropReason::SourceRate);
        }
        if let Some(limit) = limits.max_flows.map(|limit| u64::from(limit.get()))
            && slot
                .update(key, |flows| (flows < limit).then_some(flows + 1))
                .is_err_and(|word| key.has(word))
        {
            return Err(DropReason::SourceMaxFlows);
        }
        slot.paid_at.store(now.wrapping_add(debt), Relaxed);
        Ok(())
    }

    /// The same, and counts nothing.
    pub(super) fn refusal(
        &self,
        key: SourceKey,
        limits: SourceLimits,
        now: Millis,
    ) -> Option<DropReason> {
        let slot = self.slot_of(key)?;
        if limits.interval > 0 && slot.debt(u64::from(now.0) << 32) + limits.interval > SECOND {
            return Some(DropReason::SourceRate);
        }
        let flows = slot.flows.load(Relaxed) & FLOWS;
        (flows >= limits.max_flows?.get().into()).then_some(DropReason::SourceMaxFlows)
    }

    /// Whatever another worker does to the slot meanwhile is lost with it, and so lowers a count.
    #[inline(always)]
    fn insert(&self, key: SourceKey, flows: u64, (now, debt): (u64, u64)) {
        // An open flow weighs as much as a second of debt. Which is least can't be predicted, so
        // the slot's number goes along in the low bits, and there is no branch.
        let Some(Bucket(slots)) = self.buckets.get(self.index_of(key)) else { return };
        let mut least = u64::MAX;
        for (number, slot) in (0..).zip(slots) {
            let flows = (slot.flows.load(Relaxed) & FLOWS) * (SECOND >> USAGE_SHIFT);
            least = least.min((flows + (slot.debt(now) >> USAGE_SHIFT)) * SLOTS as u64 + number);
        }
        if let Some(slot) = slots.get(usize::from(least.to_le_bytes()[0]) % SLOTS) {
            slot.flows.store(key.0 & !FLOWS | flows, Relaxed);
            slot.paid_at.store(now.wrapping_add(debt), Relaxed);
        }
    }

    /// Undoes [`admit`](Self::admit), for a flow that was not opened after all.
    #[cold]
    pub(crate) fn refund(&self, key: SourceKey, limits: SourceLimits) {
        if let Some(slot) = self.slot_of(key) {
            slot.paid_at.store(slot.paid_at.load(Relaxed).wrapping_sub(limits.interval), Relaxed);
        }
        if limits.counts_flows() {
            self.release(key);
        }
    }

    /// Counts a flow that is open already, whatever the limit.
    pub(crate) fn add(&self, key: SourceKey, now: Millis) {
        let more = |flows| (flows < FLOWS).then_some(flows + 1);
        if self.slot_of(key).is_none_or(|slot| slot.update(key, more).is_err()) {
            self.insert(key, 1, (u64::from(now.0) << 32, 0));
        }
    }

    #[inline(always)]
    pub(crate) fn release(&self, key: SourceKey) {
        let fewer = |slot: &Slot| slot.update(key, |flows| flows.checked_sub(1)).is_ok();
        // Workers that raced may have given the source two slots.
        if self.slot_of(key).is_some_and(|slot| !fewer(slot)) {
            std::hint::cold_path();
            self.slots(key).iter().any(fewer);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    fn limits(max_flows: Option<u32>, new_flows_per_second: Option<u32>) -> SourceLimits {
        SourceLimits::new(PerSource { max_flows, new_flows_per_second })
    }

    fn key(usage: &SourceUsage, number: u32) -> SourceKey {
        usage.key(NonZeroU32::MIN, Ipv4Addr::from_bits(number).into())
    }

    #[test]
    fn forged_sources_lock_nobody_out_and_leave_an_abuser_at_its_limit() {
        let (usage, limits, now) =
            (SourceUsage::with_buckets(16), limits(Some(3), Some(5)), Millis(7));
        let admitted = |number| {
            (0..10).filter(|_| usage.admit(key(&usage, number), limits, now).is_ok()).count()
        };
        assert_eq!(admitted(0), 3);
        for forged in 1000..101_000 {
            assert_eq!(usage.admit(key(&usage, forged), limits, now), Ok(()));
        }
        assert_eq!([admitted(0), admitted(1)], [0, 3]);
    }

    #[test]
    fn a_seconds_worth_may_come_at_once_and_then_the_rate_across_the_clocks_wrap() {
        let (usage, start) = (SourceUsage::with_buckets(1), Millis(u32::MAX - 1500));
        for rate in [1, 3, 100, 7000] {
            let (key, limits) = (key(&usage, rate), limits(None, Some(rate)));
            let admitted =
                |now| (0..).take_while(|_| usage.admit(key, limits, now).is_ok()).count();
            assert_eq!(admitted(start), rate as usize);
            let later: usize = (1..=2000).map(|millis| admitted(start + millis)).sum();
            assert_eq!(later, 2 * rate as usize);
        }
    }

    #[test]
    fn workers_that_race_leave_no_count_behind() {
        let (usage, limits) = (SourceUsage::with_buckets(1), limits(Some(2), None));
        let churn = || {
            for key in (0..6).cycle().take(300_000).map(|number| key(&usage, number)) {
                if usage.admit(key, limits, Millis(0)).is_ok() {
                    usage.release(key);
                }
            }
        };
        std::thread::scope(|scope| [(); 3].map(|()| drop(scope.spawn(churn))));
        assert!(usage.buckets[0].0.iter().all(|slot| slot.flows.load(Relaxed) & FLOWS == 0));
    }
}
