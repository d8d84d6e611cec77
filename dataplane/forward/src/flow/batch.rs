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
        if evicted > 0 && !self.class.is_transient() {
            shares.note_lost_flow(account, now);
        }
        evicted
    }
}
