//! A flow table and its shares, kept in step.

use std::num::NonZeroU32;

use rand_chacha::rand_core::Rng;

use super::{
    Class, Entry, FlowFamily, FlowTable, Hash, Owner, Slot, prefetch::VictimPrefetcher,
    shares::Shares,
};
use crate::{InstructionSet, Millis, TableUsage, Tables, tables::LabelId};

/// For how long after an eviction its listener counts as overrun.
const OVERRUN_MILLIS: u32 = 1000;

pub(crate) struct Flows<A: FlowFamily> {
    pub(crate) table: FlowTable<A>,
    pub(super) shares: Shares,
    /// Entries that have outlived their flows.
    ended: usize,
    pub(super) prefetcher: VictimPrefetcher,
    pub(super) evictions: u64,
    pub(crate) unpinned: u64,
    pub(crate) refused_adoptions: u64,
}

impl<A: FlowFamily> Flows<A> {
    pub(crate) fn new(entries: usize, random: &mut impl Rng) -> Self {
        let table = FlowTable::new(entries, random);
        let shares = Shares::new(table.capacity());
        Self {
            table,
            shares,
            ended: 0,
            prefetcher: VictimPrefetcher::new(),
            evictions: 0,
            unpinned: 0,
            refused_adoptions: 0,
        }
    }

    pub(crate) fn usage(&self) -> TableUsage {
        let Self { ref table, evictions, unpinned, .. } = *self;
        let entries = table.len() - self.ended;
        TableUsage { entries, capacity: table.capacity(), evictions, unpinned }
    }

    /// Call it before anything that depends on the shares.
    #[inline(always)]
    pub(crate) fn follow(&mut self, tables: &Tables) {
        self.shares.follow(tables);
    }

    /// A label's entries, and its share.
    pub(crate) fn usage_of(&self, label: LabelId) -> (u32, u32) {
        self.shares.usage_of(label)
    }

    #[inline(always)]
    pub(crate) fn has_room_for(&self, entries: usize) -> bool {
        self.table.len() + entries <= self.table.capacity()
    }

    #[inline(always)]
    pub(crate) fn admits_proven(&self, owner: Owner, entries: u32) -> bool {
        self.shares.admits_proven(owner, entries)
    }

    /// For a flow that has not ended. Returns `None` if there is no room.
    #[inline(always)]
    pub(crate) fn insert(&mut self, hash: Hash, entry: &Entry<A>, owner: Owner) -> Option<Slot> {
        let account = self.has_room_for(1).then(|| self.shares.open(owner))??;
        let class = Class::of(entry, || self.admits_proven(owner, 1));
        let (slot, _) = self.table.insert(InstructionSet::PORTABLE, hash, entry)?;
        self.enlist(slot, account, class).map(|()| slot)
    }

    /// Stores a new state. `owner` is needed only for an entry that may become proven.
    #[inline]
    pub(crate) fn update(
        &mut self,
        slot: Slot,
        new: &Entry<A>,
        owner: Option<Owner>,
    ) -> Option<()> {
        let (cold, renew_at) = (self.table.cold(slot)?, self.table.hot(slot)?.renew_at);
        let (account, old_class) = (cold.account(), cold.class());
        self.ended = self.ended + usize::from(new.has_ended()) - usize::from(cold.has_ended());
        let class = Class::of(new, || {
            old_class == Class::Proven || owner.is_some_and(|owner| self.admits_proven(owner, 1))
        });
        if class != old_class || (class != Class::Proven && renew_at != new.state.renew_at) {
            self.delist(slot, account, old_class);
            self.enlist(slot, account, class);
        }
        self.table.write(slot, new)
    }

    /// For a slot that is not free.
    #[inline(always)]
    pub(crate) fn remove(&mut self, slot: Slot) -> Option<()> {
        let cold = self.table.cold(slot)?;
        let (account, class) = (cold.account(), cold.class());
        self.ended -= usize::from(cold.has_ended());
        self.prefetcher.want(cold.follower, &self.table);
        self.delist(slot, account, class);
        self.shares.close_if_empty(account);
        self.table.clear(slot)
    }

    #[inline(always)]
    fn enlist(&mut self, slot: Slot, account: u32, class: Class) -> Option<()> {
        let cold = self.table.cold_mut(slot)?;
        cold.set_account(account, class);
        self.shares.add(account, class, slot, &mut self.table);
        self.prefetcher.note_listed(slot, &mut self.table);
        Some(())
    }

    #[inline(always)]
    fn delist(&mut self, slot: Slot, account: u32, class: Class) {
        self.shares.remove(account, class, slot, &mut self.table);
    }

    #[inline(always)]
    pub(crate) fn class(&self, slot: Slot) -> Option<Class> {
        Some(self.table.cold(slot)?.class())
    }

    /// Known even once the entry's listener has gone.
    #[inline(always)]
    pub(crate) fn label(&self, slot: Slot) -> Option<LabelId> {
        self.shares.label_of(self.table.cold(slot)?.account())
    }

    /// The same for its listener's [serial number](Owner::listener).
    pub(crate) fn listener(&self, slot: Slot) -> Option<NonZeroU32> {
        self.shares.listener_of(self.table.cold(slot)?.account())
    }

    /// Whether the entry is an open flow of this listener's.
    #[inline(always)]
    pub(crate) fn is_open_flow_of(&self, slot: Slot, owner: Owner) -> bool {
        self.table.cold(slot).is_some_and(|cold| {
            !cold.class().is_transient() && self.shares.is_account_of(cold.account(), owner)
        })
    }

    /// The entry that must give way to a new one of this listener's, if any must.
    #[inline(always)]
    pub(crate) fn victim_for(&mut self, newcomer: Owner) -> Option<Slot> {
        self.shares.victim_for(newcomer)
    }

    /// The same among the listener's own flows.
    pub(crate) fn own_victim_for(&self, newcomer: Owner) -> Option<Slot> {
        self.shares.own_victim_for(newcomer)
    }

    /// A listener's entries of one class.
    pub(crate) fn oldest_first(&self, owner: Owner, class: Class) -> impl Iterator<Item = Slot> {
        let next = |&slot: &Slot| self.table.cold(slot)?.links.next().map(Slot);
        std::iter::successors(self.shares.oldest(owner, class), next)
    }

    /// Sets [`Entry::is_counted`] on the flows that a batch has just added, with so many entries
    /// each. The client's is the last of them.
    #[inline(never)]
    pub(crate) fn mark_counted(
        &mut self,
        owner: Owner,
        class: Class,
        (flows, entries): (u32, u8),
    ) -> Option<()> {
        let mut slot = self.shares.newest(owner, class)?;
        for _ in 0..flows {
            self.table.cold_mut(slot)?.mark_counted();
            for _ in 0..entries {
                slot = Slot(self.table.cold(slot)?.links.previous());
            }
        }
        Some(())
    }

    /// For an entry that is about to be evicted.
    #[inline(always)]
    pub(crate) fn note_eviction(&mut self, slot: Slot, now: Millis) {
        self.evictions += 1;
        if let Some(cold) = self.table.cold(slot) {
            self.shares.note_eviction(cold.account(), cold.class(), now);
        }
    }

    /// Whether the listener's open flows are being evicted.
    pub(crate) fn is_overrun(&self, owner: Owner, now: Millis) -> bool {
        self.shares.lost_flow_at(owner).is_some_and(|at| now.since(at) < OVERRUN_MILLIS)
    }

    /// The same for its open or half-open flows.
    pub(crate) fn is_losing_flows(&self, owner: Owner, now: Millis) -> bool {
        self.is_overrun(owner, now)
            || self.shares.lost_handshake_at(owner).is_some_and(|at| now.since(at) < OVERRUN_MILLIS)
    }
}
