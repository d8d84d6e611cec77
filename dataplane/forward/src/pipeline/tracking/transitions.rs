//! Moves a flow to its next state. In `nat` the reverse entry decides, and the forward entry,
//! which may be on another worker, follows it by [`Update`]s.

use super::{Found, Tracker, adoption, events, tracker::Notify};
use crate::{
    EndCause, Handoff, PacketSink,
    flow::{Entry, FlowFamily, Observation},
    sink::Message,
    tables::Target,
};

/// Word for one entry of a NAT flow from the other. It comes with the entry that the recipient
/// should be. One that is lost is made good by the next packet's.
#[derive(Clone, Copy)]
pub(crate) enum Update {
    ClientSent(Observation),
    Changed,
    /// The state is a peer's, and the recipient may not exist yet.
    Adopted,
    Ended(EndCause),
}

/// For a packet that may change its flow's state.
#[inline]
pub(super) fn observe<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    found: &Found<A>,
    packet: &Observation,
) {
    if found.entry.leads() {
        return advance(tracker, *found, packet);
    }
    if let Some(number) = packet.acknowledged {
        tracker.flows.table.note_acknowledged(found.slot, number);
    }
    tell_opposite(tracker, &found.entry, found.target, Update::ClientSent(*packet));
}

/// For the entry that decides its flow's state.
fn advance<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    mut found: Found<A>,
    packet: &Observation,
) {
    let (old, now) = (found.entry.state, tracker.cx().now);
    let idle_millis = found.target.member.listener.idle_millis;
    let state = if found.entry.is_nat_tcp() {
        old.after_nat_tcp(packet, now, idle_millis)
    } else {
        old.after_unverified(packet, now, idle_millis)
    };
    tracker.set_state(&mut found, state);
    if state.is_news_after(&old, idle_millis) {
        events::changed(tracker, &found, &old);
    }
    tell_opposite(tracker, &found.entry, found.target, Update::Changed);
}

/// Does nothing with direct return.
#[inline(always)]
pub(super) fn tell_opposite<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    from: &Entry<A>,
    target: Target,
    update: Update,
) {
    let Some(translation) = target.template.translation() else { return };
    match from.foreign_endpoint() {
        None => tell(tracker, &from.opposite(translation, from.mapped), update),
        Some(mapped) => {
            std::hint::cold_path();
            tell(&mut tracker.across(), &from.opposite(translation, mapped), update);
        }
    }
}

#[inline(always)]
pub(super) fn tell<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    recipient: &Entry<A>,
    update: Update,
) {
    match tracker.cx().other_owner(&recipient.key.tuple()) {
        // Its own sweep will find the same, and a great many flows may be ending at once.
        Some(worker)
            if matches!(
                update,
                Update::Ended(
                    EndCause::Expired | EndCause::NatAddressRemoved | EndCause::PortRemoved
                )
            ) && tracker.egress.sink.is_backed_up(worker.into()) => {}
        Some(worker) => {
            let message = Message::Update(A::wrap(*recipient), update);
            tracker.egress.sink.hand_off(worker.into(), Handoff(message));
        }
        None => apply(tracker, recipient, update),
    }
}

#[inline(never)]
pub(in crate::pipeline) fn apply<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    recipient: &Entry<A>,
    update: Update,
) {
    if let Update::Adopted = update {
        return adoption::adopt(tracker, recipient);
    }
    let mut found = tracker.peek(&recipient.key);
    // A flow that has lost its backend is not found, and may still have a successor.
    let may_have_second = |entry: &Entry<A>| entry.has_successor || !entry.key.is_tcp();
    if found
        .is_none_or(|Found { entry, .. }| may_have_second(&entry) && !entry.is_same_flow(recipient))
    {
        std::hint::cold_path();
        found = tracker.peek(&recipient.second_key());
    }
    match (found.filter(|found| found.entry.is_same_flow(recipient)), update) {
        (Some(found), Update::ClientSent(packet)) => advance(tracker, found, &packet),
        (Some(mut found), Update::Changed) => {
            let state = found.entry.state.following(recipient.state);
            tracker.set_state(&mut found, state);
        }
        (Some(Found { slot, entry, .. }), Update::Ended(cause)) => {
            tracker.end_inline(slot, &entry, cause, Notify::Host);
        }
        (None, Update::Ended(_)) | (_, Update::Adopted) => {}
        // Half a flow can't carry traffic, and its port may be another's by now.
        (None, _) => {
            if let Some(target) = tracker.cx().target(recipient.member) {
                tell_opposite(tracker, recipient, target, Update::Ended(EndCause::HalfLost));
            }
        }
    }
}
