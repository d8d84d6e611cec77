//! Finding, storing and ending entries.

use super::{
    events, handshakes, notices, open_flows, successor,
    transitions::{self, Update},
};
use crate::{
    DropReason, EndCause, FlowChange, PacketSink, Shortage,
    flow::{Entry, FlowFamily, FlowState, Flows, Hash, Key, Mode, Role, Side, Slot},
    pipeline::{Context, Egress},
    tables::Target,
};

#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Found<'a, A: FlowFamily> {
    pub(in crate::pipeline) slot: Slot,
    pub(in crate::pipeline) entry: Entry<A>,
    pub(in crate::pipeline) target: Target<'a>,
}

/// Who is told that an entry of a NAT flow has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Notify {
    /// The host whose packets it matches. The other entry knows.
    Host,
    /// The other entry. This side has just spoken, and needs no telling.
    Opposite,
    Both,
}

pub(in crate::pipeline) struct Tracker<'t, 'a, A: FlowFamily, S: PacketSink> {
    pub(in crate::pipeline) flows: &'t mut Flows<A>,
    other: &'t mut Flows<A::Other>,
    pub(in crate::pipeline) egress: &'t mut Egress<'a, S>,
}

impl<'t, 'a, A: FlowFamily, S: PacketSink> Tracker<'t, 'a, A, S> {
    #[inline(always)]
    pub(super) fn new(
        flows: &'t mut Flows<A>,
        other: &'t mut Flows<A::Other>,
        egress: &'t mut Egress<'a, S>,
    ) -> Self {
        flows.follow(egress.cx.tables);
        Self { flows, other, egress }
    }

    /// For the other family.
    #[inline(always)]
    pub(super) fn across(&mut self) -> Tracker<'_, 'a, A::Other, S> {
        Tracker::new(self.other, self.flows, self.egress)
    }

    /// Its flows, the other family's, and its egress.
    #[inline(always)]
    pub(super) fn parts(&mut self) -> (&mut Flows<A>, &mut Flows<A::Other>, &mut Egress<'a, S>) {
        (self.flows, self.other, self.egress)
    }

    #[inline(always)]
    pub(in crate::pipeline) fn cx(&self) -> &Context<'a> {
        &self.egress.cx
    }

    /// The key's flow, whether or not its time has run out.
    #[inline(always)]
    pub(super) fn peek(&self, key: &Key<A>) -> Option<Found<'a, A>> {
        let slot = self.flows.table.find(key, self.flows.table.hash(key))?;
        let entry = self.flows.table.entry(slot).filter(|entry| !entry.has_ended())?;
        Some(Found { slot, entry, target: self.cx().target(entry.member)? })
    }

    /// The key's flow. One that the sweep just hasn't reached yet is ended instead, and after
    /// `None` only a resting port can have the key.
    #[inline(always)]
    pub(super) fn find(&mut self, key: &Key<A>, hash: Hash) -> Option<Found<'a, A>> {
        self.find_for_sender(key, hash, || None).unwrap_or_default()
    }

    /// The same for a packet. Fails if its flow has ended, and its sender is being reset for that.
    #[inline(always)]
    pub(super) fn find_for_sender(
        &mut self,
        key: &Key<A>,
        hash: Hash,
        acknowledged: impl FnOnce() -> Option<u32>,
    ) -> Result<Option<Found<'a, A>>, DropReason> {
        match self.flows.table.find(key, hash) {
            Some(slot) => self.found_in(slot, (*key, hash), acknowledged()),
            None => Ok(None),
        }
    }

    #[inline(never)]
    fn found_in(
        &mut self,
        slot: Slot,
        (key, hash): (Key<A>, Hash),
        acknowledged: Option<u32>,
    ) -> Result<Option<Found<'a, A>>, DropReason> {
        let entry = self.flows.table.entry(slot).filter(|entry| entry.role != Role::RestingPort);
        let Some(entry) = entry else { return Ok(None) };
        let cause = match (!entry.has_ended()).then(|| self.review(slot, entry)) {
            Some(Ok(found)) => return Ok(Some(found)),
            Some(Err(cause)) => Some(cause),
            None => None,
        };
        // A source that is denied gets no answer.
        let owed = acknowledged
            .filter(|_| cause != Some(EndCause::Denied) || entry.side() == Side::Backend);
        let to_reset = owed.zip(self.flows.label(slot)).and_then(|(number, label)| {
            notices::after_acknowledgement(self.cx(), &entry, label, number)
        });
        match (cause, &to_reset) {
            (Some(cause), Some(entry)) => self.end(slot, entry, cause, Notify::Both),
            (Some(cause), None) => self.end(slot, &entry, cause, Notify::Opposite),
            (None, Some(entry)) => self.go_on_resetting(slot, entry),
            (None, None) => _ = self.flows.remove(slot),
        }
        if to_reset.is_some() {
            return Err(DropReason::NoFlow);
        }
        // Its successor may have the key now.
        self.find_for_sender(&key, hash, || acknowledged)
    }

    /// For an entry with a pending reset, which is removed once that is done.
    pub(super) fn go_on_resetting(&mut self, slot: Slot, entry: &Entry<A>) {
        let label = self.flows.label(slot);
        match label.and_then(|label| notices::flow_ended(self.egress, entry, label)) {
            Some(entry) => self.flows.update(slot, &entry, None),
            None => self.flows.remove(slot),
        };
    }

    /// The flow that an ICMP error is about. Of two direct-return connections on a tuple, that is
    /// the newer, since any packet of the older would have ended it.
    pub(in crate::pipeline) fn flow_of_quote(&mut self, key: &Key<A>) -> Option<Found<'a, A>> {
        let found = self.peek(key)?;
        let is_succeeded = found.entry.has_successor && !found.entry.is_nat();
        let Found { slot, entry, .. } =
            is_succeeded.then(|| self.peek(&key.successor())).flatten().unwrap_or(found);
        self.review(slot, entry).ok()
    }

    /// Says why the flow must end, if it must.
    #[inline(always)]
    pub(super) fn review(&mut self, slot: Slot, entry: Entry<A>) -> Result<Found<'a, A>, EndCause> {
        let target = self.cx().target(entry.member).ok_or(EndCause::BackendRemoved)?;
        let mut found = Found { slot, entry, target };
        let Some(cause) = self.cause_to_end(&entry, target) else { return Ok(found) };
        let lost_at = self.cx().tables.sharing.peer_lost_at;
        let state = lost_at.and_then(|at| entry.state.after_losing_peer(at)).ok_or(cause)?;
        self.set_state(&mut found, state);
        self.cause_to_end(&found.entry, target).map_or(Ok(found), Err)
    }

    #[inline(always)]
    pub(super) fn cause_to_end(&self, entry: &Entry<A>, target: Target) -> Option<EndCause> {
        let listener = &target.member.listener;
        if !self.cx().now.is_before(entry.state.expires_at(listener.idle_millis)) {
            return Some(EndCause::Expired);
        }
        let offset = entry.port_offset(listener.service.port, target.member.port);
        listener.refuses(entry.client().ip(), offset, entry.nat().map(|nat| nat.ip()))
    }

    /// Stores what has been changed in `found`.
    #[inline]
    pub(super) fn save(&mut self, Found { slot, entry, target }: &Found<A>) {
        self.flows.update(*slot, entry, target.member.listener.owner::<A>(self.cx().worker));
    }

    #[inline(always)]
    pub(super) fn set_state(&mut self, found: &mut Found<A>, state: FlowState) {
        let Found { entry, target, .. } = found;
        let was_closed = open_flows::is_closed(entry);
        entry.state = state;
        if entry.side() == Side::Client {
            open_flows::count_closed(target.counters, was_closed, open_flows::is_closed(entry));
            open_flows::follow(self.cx(), &target.member.listener, entry);
        }
        self.save(found);
    }

    /// The entry may stay on, to rest its port or to wait for the budget of its reset.
    #[inline(never)]
    pub(super) fn end(&mut self, slot: Slot, entry: &Entry<A>, cause: EndCause, notify: Notify) {
        self.end_inline(slot, entry, cause, notify);
    }

    /// The same for eviction, which a flood makes as common as packets.
    #[inline(always)]
    pub(super) fn end_inline(
        &mut self,
        slot: Slot,
        entry: &Entry<A>,
        cause: EndCause,
        notify: Notify,
    ) {
        let target = self.cx().target(entry.member);
        if entry.side() == Side::Client {
            let counts = target.and_then(|target| events::FlowCounts::of(target, self.cx().worker));
            events::publish(self.egress, FlowChange::Ended(cause), entry, counts, false);
            if let Some(target) = target {
                open_flows::count_closed(target.counters, open_flows::is_closed(entry), false);
            }
            if entry.is_counted
                && let Some(listener) = self.flows.listener(slot)
            {
                open_flows::release(self.cx(), listener, entry);
            }
        }
        let may_linger = entry.is_nat_tcp() && !entry.state.phase.is_half_open();
        if entry.is_nat_tcp() && !may_linger && entry.side() == Side::Client {
            handshakes::ended(self.cx(), entry);
        }
        if !(may_linger && self.lingers(slot, *entry, cause, notify)) {
            self.flows.remove(slot);
        }
        if entry.has_successor {
            successor::promote(self, entry.key);
        }
        if let Some(target) = target.filter(|_| entry.is_nat() && notify != Notify::Host) {
            transitions::tell_opposite(self, entry, target, Update::Ended(cause));
        }
    }

    /// Tells the host if it should be told. Returns whether the entry has been kept.
    #[inline(never)]
    fn lingers(&mut self, slot: Slot, entry: Entry<A>, cause: EndCause, notify: Notify) -> bool {
        let needs_slot = matches!(cause, EndCause::Evicted(Shortage::Table | Shortage::NatPorts));
        let is_reverse = entry.mode() == Mode::NatReverse;
        // The client of a replaced flow is on its next connection, and one that is denied gets no answer.
        let is_client_told = !matches!(cause, EndCause::Replaced | EndCause::Denied);
        let is_told = notify != Notify::Opposite && (is_reverse || is_client_told);
        let label = self.flows.label(slot).filter(|_| is_told);
        let rests = is_reverse && entry.state.holds_port(self.cx().now);
        let rest = label.and_then(|label| notices::flow_ended(self.egress, &entry, label));
        let Some(rest) = rest.or(rests.then_some(Entry { role: Role::RestingPort, ..entry }))
        else {
            return false;
        };
        !needs_slot && !entry.has_successor && self.flows.update(slot, &rest, None).is_some()
    }
}
