//! A new SYN on the tuple of an open flow.
//!
//! Either the client has lost the old connection, or the SYN is forged. Where it can't simply go to
//! the old backend, it opens a second flow under the [successor](Key::successor) key, and the
//! packets that follow show which of the two is real.

use super::{
    Found, Tracker,
    admission::{self, FirstPacket},
    choice::{self, SourcePort},
    events,
    nat_ports::NatPorts,
    tracker::Notify,
};
use crate::{
    DropReason, EndCause, PacketSink, Phase, ProxyHeader,
    flow::{Entry, FlowFamily, Key, Observation},
    wire::{Segment, tcp_flags::RST},
};

/// The flow that takes a SYN which `old` does not yield to.
#[inline(never)]
pub(super) fn for_syn<'a, A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<'_, 'a, A, S>,
    nat_ports: &mut NatPorts,
    mut old: Found<'a, A>,
    segment: &Segment<A>,
    seen: Observation,
) -> Result<Found<'a, A>, DropReason> {
    let (state, listener) = (&old.entry.state, &old.target.member.listener);
    // A backend that still has the connection challenges the SYN, and one that has lost it accepts.
    // But then the client could write its own PROXY header, and a half-closed flow would close early.
    let needs_header = listener.sends_proxy_header || state.proxy_header != ProxyHeader::None;
    let old_can_take_it = old.target.member.takes_new_flows
        && !needs_header
        && !(old.entry.is_nat() && state.phase != Phase::Established);
    let is_repeat = seen.sequence == Some(state.client_initial)
        && (!needs_header || state.phase.is_half_open() || state.is_header_pending());
    if is_repeat || (old_can_take_it && !old.entry.has_successor) {
        return Ok(old);
    }

    let key = old.entry.key.successor();
    let hash = tracker.flows.table.hash(&key);
    match tracker.find(&key, hash) {
        Some(Found { slot, entry, .. }) if entry.state.yields_to(&seen) => {
            tracker.end(slot, &entry, EndCause::Replaced, Notify::Opposite);
        }
        Some(successor) => return Ok(successor),
        None => {}
    }
    // With `preserveSource` the first flow may have the client's port.
    let (cx, first) =
        (*tracker.cx(), FirstPacket { key, hash, segment, seen, source_port: SourcePort::Taken });
    let admitted = cx.tables.admits(listener, segment.tuple.source.address.into());
    let target = admitted
        .and_then(|()| choice::backend_for(&cx, (listener, tracker.flows), (segment, &[]), None));
    let admitted = target.and_then(|target| admission::open(tracker, nat_ports, target, &first));
    // A SYN evicts none of its listener's open flows, so the old one is still in its slot.
    let successor = admitted.and_then(|_| tracker.peek(&key).ok_or(DropReason::FlowTableFull));
    old.entry.has_successor = successor.is_ok();
    tracker.save(&old);
    if needs_header { successor } else { successor.or(Ok(old)) }
}

/// The flow that any other packet of the client's belongs to.
#[inline(never)]
pub(super) fn for_packet<'a, A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<'_, 'a, A, S>,
    mut old: Found<'a, A>,
    seen: &Observation,
) -> Option<Found<'a, A>> {
    let key = old.entry.key.successor();
    if let Some(successor) = tracker.find(&key, tracker.flows.table.hash(&key)) {
        let state = &successor.entry.state;
        if old.entry.is_nat() && state.is_answered_by(seen) {
            tracker.end(old.slot, &old.entry, EndCause::Replaced, Notify::Opposite);
            return tracker.peek(&old.entry.key);
        }
        let is_claimed = if old.entry.is_nat() {
            state.is_aborted_by(seen)
        } else {
            state.claims_from(&old.entry.state, seen)
        };
        if is_claimed {
            return Some(successor);
        }
        // A client that has lost a connection resets what still comes of it.
        if seen.has(RST) || seen.sequence.is_none() {
            return Some(old);
        }
        tracker.end(successor.slot, &successor.entry, EndCause::Replaced, Notify::Opposite);
    }
    old.entry.has_successor = false;
    if old.entry.is_nat() {
        tracker.save(&old);
    } else {
        // Peers may have taken the successor for the tuple's flow, and believe only a newer record.
        let (state, idle_millis) = (old.entry.state, old.target.member.listener.idle_millis);
        tracker.set_state(&mut old, state.enter(state.phase, tracker.cx().now, idle_millis));
        events::changed(tracker, &old, &state);
    }
    Some(old)
}

/// Gives the key, whose entry has just been removed, to its successor.
#[cold]
pub(super) fn promote<A: FlowFamily, S: PacketSink>(tracker: &mut Tracker<A, S>, key: Key<A>) {
    if let Some(Found { slot, entry, target }) = tracker.peek(&key.successor())
        && let Some(owner) = target.member.listener.owner::<A>(tracker.cx().worker)
    {
        tracker.flows.remove(slot);
        let entry = Entry { key, ..entry };
        let slot = tracker.flows.insert(tracker.flows.table.hash(&key), &entry, owner);
        // A scan that is under way may miss it in its new slot.
        if let Some(slot) = slot.filter(|_| entry.leads()) {
            events::changed(tracker, &Found { slot, entry, target }, &entry.state);
        }
    }
}
