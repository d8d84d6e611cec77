//! With `preserveSource`, gives a backend the client's own address, and its port if that is free.
//!
//! No port can then be picked to bring the replies to this worker. So where another would get them, a
//! flow's first packet goes there to reserve the reverse entry, and comes back to open the flow. A
//! reply can't overtake either entry.

use super::{
    Tracker,
    choice::SourcePort,
    room::{self, Newcomer},
    tracker::Notify,
};
use crate::{
    DropReason, EndCause, PacketSink,
    flow::{Entry, FlowFamily, FlowState, Key, Mode},
    tables::Target,
    wire::Tuple,
};

/// For a client's tuple, with its own port.
#[inline(always)]
pub(super) fn reverse_entry<A: FlowFamily>(
    client: &Tuple<A>,
    Target { member, template, .. }: Target,
    state: FlowState,
) -> Entry<A> {
    let replies = template.nat_translation().of(client, Mode::NatForward, client.source).reversed();
    Entry::new(Key::new(&replies), Mode::NatReverse, member.handle, client.source, state)
}

/// Stores a reverse entry that this worker owns, unless an open flow has its tuple.
#[inline(never)]
pub(super) fn reserve<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    reverse: &Entry<A>,
    target: Target,
) -> Result<SourcePort, DropReason> {
    let hash = tracker.flows.table.hash(&reverse.key);
    if let Some(mut found) = tracker.find(&reverse.key, hash) {
        let held = found.entry.state;
        if found.entry.is_same_flow(reverse) {
            // Otherwise an earlier packet of this very flow has been here.
            if held.phase.is_over() || held.client_initial != reverse.state.client_initial {
                tracker.set_state(&mut found, reverse.state);
            }
            return Ok(SourcePort::Reserved);
        }
        if !held.phase.is_over() {
            return Ok(SourcePort::Taken);
        }
        tracker.end(found.slot, &found.entry, EndCause::Replaced, Notify::Opposite);
    }
    // The client has chosen to use the port again, as it would with no chassis in between.
    if let Some(resting) = tracker.flows.table.find(&reverse.key, hash) {
        tracker.flows.remove(resting);
    }
    let owner = target.member.listener.owner::<A>(tracker.cx().worker);
    let is_open = !reverse.state.phase.is_half_open();
    let owner = owner.filter(|&owner| {
        (!reverse.key.is_tcp() || tracker.flows.admits_proven(owner, 1))
            && room::in_table(tracker, Newcomer { owner, is_open }, 1)
    });
    let slot = owner.and_then(|owner| tracker.flows.insert(hash, reverse, owner));
    slot.map(|_| SourcePort::Reserved).ok_or(DropReason::FlowTableFull)
}
