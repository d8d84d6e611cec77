//! Makes room for a new flow, by evicting the entries that the shares choose.

use super::{Tracker, tracker::Notify};
use crate::{
    EndCause, PacketSink, SeenBy, Shortage,
    flow::{Class, FlowFamily, Owner, Slot},
    pipeline::Context,
    tables::{LabelId, Listener},
};

#[derive(Clone, Copy)]
pub(super) struct Newcomer<'a> {
    pub(super) owner: Owner<'a>,
    /// One that is only a SYN, or is closed, takes nothing from its own listener's open flows.
    pub(super) is_open: bool,
}

impl Newcomer<'_> {
    #[inline(always)]
    pub(super) fn class(self) -> Class {
        if self.is_open { Class::Young } else { Class::HalfOpen }
    }

    #[inline(always)]
    fn may_evict<A: FlowFamily, S: PacketSink>(self, tracker: &Tracker<A, S>, slot: Slot) -> bool {
        self.is_open || !tracker.flows.is_open_flow_of(slot, self.owner)
    }
}

/// Returns whether the table has room for this many entries now.
#[inline(always)]
pub(super) fn in_table<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    newcomer: Newcomer,
    entries: usize,
) -> bool {
    while !tracker.flows.has_room_for(entries) {
        let victim = tracker.flows.victim_for(newcomer.owner);
        let Some(slot) = victim.filter(|&slot| newcomer.may_evict(tracker, slot)) else {
            return false;
        };
        if evict(tracker, slot, Shortage::Table).is_none() {
            return false;
        }
    }
    true
}

/// Returns whether the listener may have one more flow now.
#[inline(always)]
pub(super) fn under_max_flows<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    listener: &Listener,
    newcomer: Newcomer,
) -> bool {
    listener.max_flows.is_none_or(|limit| listener.flow_count.total() < limit.into())
        || evict_own_flow(tracker, listener, newcomer.is_open).is_some()
}

#[inline(never)]
fn evict_own_flow<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    listener: &Listener,
    is_open: bool,
) -> Option<()> {
    let newcomer = Newcomer { owner: listener.owner::<A>(tracker.cx().worker)?, is_open };
    loop {
        let victim = tracker.flows.own_victim_for(newcomer.owner);
        let slot = victim.filter(|&slot| newcomer.may_evict(tracker, slot))?;
        if evict(tracker, slot, Shortage::MaxFlows)? {
            return Some(());
        }
    }
}

/// Returns whether the entry was of a flow that still counted.
#[inline(never)]
pub(super) fn evict<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    slot: Slot,
    shortage: Shortage,
) -> Option<bool> {
    let entry = &tracker.flows.table.entry(slot)?;
    let label = tracker.flows.label(slot)?;
    if entry.has_ended() {
        return tracker.flows.remove(slot).map(|()| false);
    }
    tracker.flows.note_eviction(slot, tracker.cx().now);
    count_evictions(tracker.cx(), label, shortage, 1);
    let state = &entry.state;
    let is_open = !state.phase.is_over() && !state.phase.is_half_open();
    if shortage == Shortage::Table && state.seen_by != SeenBy::Us && is_open {
        count_lost_copy(tracker, label);
    }
    tracker.end_inline(slot, entry, EndCause::Evicted(shortage), Notify::Both);
    Some(true)
}

#[inline(always)]
pub(super) fn count_evictions(cx: &Context, label: LabelId, shortage: Shortage, flows: u32) {
    let counters = cx.counters_of(label);
    if let Some(evictions) = counters.and_then(|all| all.evictions.get(shortage as usize)) {
        evictions.add(flows.into());
    }
}

pub(super) fn count_lost_copy<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    label: LabelId,
) {
    tracker.flows.refused_adoptions += 1;
    if let Some(counters) = tracker.cx().counters_of(label) {
        counters.lost_copies.add(1);
    }
}
