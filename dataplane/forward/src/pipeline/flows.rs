//! Finding, adding and removing flows, with their counts and their twins kept in step.

use super::{Pass, Stack};
use crate::{
    Handoff, Outlet,
    flow::{Entry, Event, Hash, Note, Side, Slot, State},
    tables::{Listener, Target},
    wire::Tuple,
};

pub(super) struct Found<'a, A> {
    pub(super) slot: Slot,
    pub(super) entry: Entry<A>,
    pub(super) target: Target<'a>,
}

impl<'a, O: Outlet> Pass<'a, O> {
    /// The flow in a slot, unless the slot is free or the flow's backend is gone.
    #[inline(always)]
    pub(super) fn flow_at<A: Stack>(&mut self, slot: Slot) -> Option<Found<'a, A>> {
        let entry = *self.flows::<A>().table.get(slot)?;
        Some(Found {
            slot,
            entry,
            target: self.tables.members.target(entry.member, self.pipeline.worker)?,
        })
    }

    /// Removes the flow instead if the sweep just hasn't reached it yet.
    #[inline(always)]
    pub(super) fn find<A: Stack>(&mut self, tuple: &Tuple<A>, hash: Hash) -> Option<Found<'a, A>> {
        let members = &self.tables.members;
        let table = &self.flows::<A>().table;
        let is_it =
            |entry: &Entry<A>| members.get(entry.member).is_some_and(|m| entry.matches(m, tuple));
        let slot = table.find(hash, is_it)?;
        let found = self.live_flow_at(slot);
        if found.is_none() {
            self.remove::<A>(slot);
        }
        found
    }

    #[inline]
    pub(super) fn live_flow_at<A: Stack>(&mut self, slot: Slot) -> Option<Found<'a, A>> {
        let mut found = self.flow_at(slot)?;
        if self.has_ended(&found) {
            let state = found.entry.state.after_losing_peer(self.tables.sharing.peer_lost_at?)?;
            self.set_state(&found, state);
            found.entry.state = state;
            return Some(found).filter(|found| !self.has_ended(found));
        }
        Some(found)
    }

    pub(super) fn look_up<A: Stack>(&mut self, tuple: &Tuple<A>) -> Option<Found<'a, A>> {
        let hash = self.flows::<A>().table.hash(tuple);
        self.find(tuple, hash)
    }

    #[inline]
    pub(super) fn has_ended<A: Stack>(&self, Found { entry, target, .. }: &Found<A>) -> bool {
        let listener = &target.member.listener;
        !self.now.is_before(entry.state.expires_at(listener.idle_millis))
            || (listener.is_nat() && !listener.nat_addresses.contains(&entry.nat.address.into()))
    }

    /// Evicts an unproven flow if it must. Returns `None` if only proven ones are in the way.
    #[inline(always)]
    pub(super) fn insert<A: Stack>(
        &mut self,
        hash: Hash,
        entry: Entry<A>,
        target: Target,
    ) -> Option<Slot> {
        let table = &mut self.flows::<A>().table;
        let slot = match table.free_slot(hash) {
            Some(slot) => slot,
            None => table.victim(hash).inspect(|&slot| self.evict::<A>(slot))?,
        };
        self.flows().table.put(slot, hash, entry);
        if entry.side == Side::Client {
            target.counters.flows.add(1);
            if let Some(share) = target.member.listener.census.share(self.pipeline.worker) {
                share.flows.add(1);
                share.push_candidate(slot.0);
            }
        }
        Some(slot)
    }

    /// Makes sure that the listener may have one more flow, at the cost of an unproven one.
    #[inline(always)]
    pub(super) fn make_room_in<A: Stack>(&mut self, listener: &Listener) -> Option<()> {
        if listener.max_flows.is_none_or(|limit| listener.census.flows() < limit.into()) {
            return Some(());
        }
        let share = listener.census.share(self.pipeline.worker)?;
        let slot = std::iter::from_fn(|| share.pop_candidate()).map(Slot).find(|&slot| {
            self.flow_at::<A>(slot).is_some_and(|Found { entry, target, .. }| {
                target.member.listener.service == listener.service
                    && entry.side == Side::Client
                    && !entry.state.is_proven()
            })
        })?;
        self.evict::<A>(slot);
        Some(())
    }

    pub(super) fn evict<A: Stack>(&mut self, slot: Slot) {
        self.flows::<A>().evictions += 1;
        self.remove::<A>(slot);
    }

    /// Removes a flow, with its twin.
    pub(super) fn remove<A: Stack>(&mut self, slot: Slot) {
        if let Some(Found { entry, target, .. }) = self.remove_entry::<A>(slot)
            && target.member.listener.is_nat()
        {
            self.tell_twin(entry, Event::Removed);
        }
    }

    #[inline(always)]
    pub(super) fn remove_entry<A: Stack>(&mut self, slot: Slot) -> Option<Found<'a, A>> {
        let found = self.flow_at::<A>(slot);
        self.flows::<A>().table.clear(slot);
        let Found { entry, target, .. } = found.as_ref()?;
        if entry.side == Side::Client {
            target.counters.flows.decrement();
            target.member.listener.census.share(self.pipeline.worker)?.flows.decrement();
        }
        found
    }

    pub(super) fn set_state<A: Stack>(&mut self, found: &Found<A>, state: State) {
        let Found { slot, entry, target } = *found;
        let table = &mut self.flows::<A>().table;
        table.protect(slot, state.is_proven());
        if let Some(stored) = table.get_mut(slot) {
            stored.state = state;
        }
        if entry.side == Side::Client
            && entry.state.is_proven()
            && !state.is_proven()
            && let Some(share) = target.member.listener.census.share(self.pipeline.worker)
        {
            share.push_candidate(slot.0);
        }
    }

    pub(super) fn tell_twin<A: Stack>(&mut self, from: Entry<A>, event: Event) {
        let member = self.tables.members.get(from.member);
        let Some(tuple) = member.and_then(|member| from.twin().tuple(member)) else { return };
        let note = Note { from, event };
        match self.other_owner(&tuple) {
            Some(worker) => self.outlet.hand_off(worker.into(), Handoff(A::parcel(note))),
            None => self.read_note(&note),
        }
    }
}
