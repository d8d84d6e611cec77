//! Adds many flows of one listener and one class, and tells the shares once, at the end.
//!
//! In a full table each takes the place of the listener's oldest. That changes no count, which is
//! what makes a flood cheap.

use super::{
    Class, Entry, FlowFamily, FlowTable, Flows, Hash, Mode, Owner, SeenBy, Slot, list::List,
};
use crate::{InstructionSet, Millis};

/// Each flow has `ENTRIES` entries. It must be [finished](Self::finish).
pub(crate) struct Batch<'f, A: FlowFamily, const ENTRIES: u32> {
    flows: &'f mut Flows<A>,
    account: u32,
    class: Class,
    list: List,
    len_before: usize,
    turns: u32,
    turns_left: u32,
}

impl<'f, A: FlowFamily, const ENTRIES: u32> Batch<'f, A, ENTRIES> {
    #[inline(always)]
    pub(crate) fn begin(flows: &'f mut Flows<A>, owner: Owner, class: Class) -> Option<Self> {
        let account = flows.shares.open(owner)?;
        let (list, len_before) = (flows.shares.list(account, class)?, flows.table.len());
        let turns = flows.shares.own_turns(account, class, ENTRIES);
        Some(Self { flows, account, class, list, len_before, turns, turns_left: turns })
    }

    #[inline(always)]
    pub(crate) fn table(&self) -> &FlowTable<A> {
        &self.flows.table
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.flows.has_room_for(ENTRIES as usize)
    }

    /// It will evict nothing.
    #[inline(always)]
    pub(crate) fn forgo_turns(&mut self) {
        (self.turns, self.turns_left) = (0, 0);
    }

    /// Evicts the listener's oldest flow if that is the one to go, and no host, worker or peer need
    /// be told. It is never one of this batch's. Returns its entry for the client's packets.
    #[inline(always)]
    pub(crate) fn evict_oldest(&mut self) -> Option<Entry<A>> {
        let turns_left = self.turns_left.checked_sub(1)?;
        let (table, first) = (&self.flows.table, Slot(self.list.first()?));
        let routine = |slot, mode| {
            (table.hot(slot)?.mode_number() == mode as u8).then_some(())?;
            table.entry_of_flow(slot)
        };
        let entry = if ENTRIES == 1 {
            routine(first, Mode::DirectReturn).filter(|entry| entry.state.seen_by == SeenBy::Us)?
        } else {
            // The two were listed one after the other, and mostly still are.
            let reverse = routine(first, Mode::NatReverse)?;
            let forward = routine(Slot(table.cold(first)?.links.next()?), Mode::NatForward)?;
            let are_opposites = forward.member == reverse.member
                && forward.mapped == reverse.key.tuple().destination
                && reverse.mapped == forward.key.tuple().source;
            (are_opposites && reverse.state.seen_by == SeenBy::Us).then_some(forward)?
        };
        self.turns_left = turns_left;
        for _ in 0..ENTRIES {
            self.remove_first();
        }
        Some(entry)
    }

    /// The first entry, if it is routine and has this mode, with any foreign address.
    #[inline(always)]
    fn oldest_translated(&self, mode: Mode) -> Option<Entry<A>> {
        let (table, first) = (&self.flows.table, Slot(self.list.first()?));
        table.prefetch_foreign(table.cold(first)?.follower);
        (table.hot(first)?.mode_number() == mode as u8).then_some(())?;
        table.entry(first)
    }

    #[inline(always)]
    fn remove_first(&mut self) -> Option<()> {
        let (Flows { table, prefetcher, .. }, slot) = (&mut *self.flows, Slot(self.list.first()?));
        let cold = table.cold(slot)?;
        self.list.remove_first(cold.links);
        prefetcher.want(cold.follower, table);
        table.clear(slot)
    }

    /// There must be room.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        set: InstructionSet,
        hash: Hash,
        entry: &Entry<A>,
    ) -> Option<Slot> {
        let Flows { table, prefetcher, .. } = self.flows;
        let (slot, cold) = table.insert(set, hash, entry)?;
        cold.set_account(self.account, self.class);
        cold.links = self.list.links_of_next();
        self.list.append(slot.0, table);
        prefetcher.note_listed(slot, table);
        Some(slot)
    }

    /// Returns how many flows it has evicted.
    #[inline(always)]
    pub(crate) fn finish(self, now: Millis) -> u32 {
        let (Flows { table, shares, evictions, .. }, account) = (self.flows, self.account);
        let added = table.len().checked_signed_diff(self.len_before).unwrap_or(0);
        if let Some(list) = shares.count(account, self.class, added.try_into().unwrap_or(0)) {
            *list = self.list;
        }
        shares.close_if_empty(account);
        let evicted = self.turns - self.turns_left;
        shares.spend_own_turns(evicted);
        *evictions += u64::from(evicted);
        if evicted > 0 {
            shares.note_eviction(account, self.class, now);
        }
        evicted
    }
}

/// The same for flows with one entry in each family's table. Pairs have the clients' family first.
pub(crate) struct TranslatedBatch<'f, A: FlowFamily> {
    forward: Batch<'f, A, 1>,
    reverse: Batch<'f, A::Other, 1>,
}

impl<'f, A: FlowFamily> TranslatedBatch<'f, A> {
    #[inline(always)]
    pub(crate) fn begin(
        flows: &'f mut Flows<A>,
        other: &'f mut Flows<A::Other>,
        [owner, across]: [Owner; 2],
        class: Class,
    ) -> Option<Self> {
        let forward = Batch::begin(flows, owner, class)?;
        let Some(reverse) = Batch::begin(other, across, class) else {
            forward.flows.shares.close_if_empty(forward.account);
            return None;
        };
        Some(Self { forward, reverse })
    }

    /// Whether either key may have an entry.
    #[inline(always)]
    pub(crate) fn may_have(&self, set: InstructionSet, [forward, reverse]: [Hash; 2]) -> bool {
        self.forward.table().tagged(set, forward).is_some()
            || self.reverse.table().tagged(set, reverse).is_some()
    }

    #[inline(always)]
    pub(crate) fn has_room(&self) -> bool {
        self.forward.has_room() && self.reverse.has_room()
    }

    /// It takes a turn in the first table that is full.
    #[inline(always)]
    pub(crate) fn evict_oldest(&mut self) -> Option<Entry<A>> {
        let forward = self.forward.oldest_translated(Mode::NatForward)?;
        let reverse = self.reverse.oldest_translated(Mode::NatReverse)?;
        let are_opposites = forward.member == reverse.member
            && forward.foreign_endpoint() == Some(reverse.key.tuple().destination)
            && reverse.foreign_endpoint() == Some(forward.key.tuple().source);
        (are_opposites && reverse.state.seen_by == SeenBy::Us).then_some(())?;
        let turns_left = match self.forward.has_room() {
            false => &mut self.forward.turns_left,
            true => &mut self.reverse.turns_left,
        };
        *turns_left = turns_left.checked_sub(1)?;
        self.forward.remove_first();
        self.reverse.remove_first();
        Some(forward)
    }

    /// Returns the slot of the forward entry.
    #[inline(always)]
    pub(crate) fn insert(
        &mut self,
        set: InstructionSet,
        [hash, reverse_hash]: [Hash; 2],
        forward: &Entry<A>,
        reverse: &Entry<A::Other>,
    ) -> Option<Slot> {
        self.reverse.insert(set, reverse_hash, reverse)?;
        self.forward.insert(set, hash, forward)
    }

    #[inline(always)]
    pub(crate) fn finish(self, now: Millis) -> u32 {
        self.forward.finish(now) + self.reverse.finish(now)
    }
}
