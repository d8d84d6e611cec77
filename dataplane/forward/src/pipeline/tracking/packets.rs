//! Takes a TCP or UDP packet to its flow, which it may have to open, and sends it on.

use super::{
    Found, Tracker,
    admission::{self, FirstPacket},
    choice::{self, Chosen, SourcePort},
    nat_ports::NatPorts,
    preserve,
    proxy::{self, HeaderTimers},
    successor,
    tracker::Notify,
    transitions::{self, Update},
};
use crate::{
    Buffer, DropReason, EndCause, PacketSink, ProxyHeader, Service,
    flow::{Entry, FlowFamily, Hash, Key, Observation, Side},
    pipeline::{
        Outcome, Verdict, answer,
        deliver::{self, Ingress},
        host,
    },
    tables::{Listener, Role, Target},
    wire::{
        Segment, ip_of, ip_of_mut, rewrite,
        tcp_flags::{ACK, RST, SYN},
    },
};

/// For one packet.
pub(super) struct FlowPath<'t, 'a, A: FlowFamily, S: PacketSink> {
    pub(super) tracker: Tracker<'t, 'a, A, S>,
    pub(super) nat_ports: &'t mut NatPorts,
    pub(super) header_timers: &'t mut HeaderTimers<A>,
    pub(super) ingress: Ingress,
    /// It stays with a packet that is handed off.
    pub(super) chosen: &'t mut Option<Chosen>,
}

impl<'a, A: FlowFamily, S: PacketSink> FlowPath<'_, 'a, A, S> {
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        key: Key<A>,
        hash: Hash,
    ) -> Outcome {
        if let Some(Chosen { member: Ok(member), source_port: SourcePort::Asking }) = *self.chosen {
            let target = self.tracker.cx().target(member).ok_or(DropReason::NoBackend)?;
            return self.answer_for_port(packet, segment, target);
        }
        let acknowledged = |packet: &S::Buffer| {
            segment
                .acknowledgement(ip_of(packet.data()))
                .filter(|_| segment.flags & (SYN | RST) == 0)
        };
        while let Some(mut found) =
            self.tracker.find_for_sender(&key, hash, || acknowledged(packet))?
        {
            // A QUIC packet's server ID beats the flow's backend.
            if let Some(named) =
                choice::named(&found.target.member.listener, segment, ip_of(packet.data()))
                && named != found.entry.member
                && found.entry.side() == Side::Client
                && let Some(target) = self.tracker.cx().target(named)
            {
                if found.entry.is_nat() {
                    return self.take_toward(packet, segment, target);
                }
                found.target = target;
            }
            if let Some(outcome) = self.take_known(packet, *segment, found).transpose() {
                return outcome;
            }
        }
        self.take_unknown(packet, segment, key, hash)
    }

    /// Returns `None` if the packet has ended the flow, to open another.
    #[inline(never)]
    fn take_known(
        &mut self,
        packet: &mut S::Buffer,
        mut segment: Segment<A>,
        mut found: Found<'a, A>,
    ) -> Result<Option<Verdict>, DropReason> {
        let (tracker, Found { slot, entry, target }) = (&mut self.tracker, found);
        if target.member.listener.lowers_hop_limit() {
            answer::require_hops_left::<A, S>(tracker.egress, packet, self.ingress.port)?;
        }
        let seen = Observation::new(entry.side(), &segment, ip_of(packet.data()));
        if entry.is_routine() && segment.is_routine() && !entry.state.is_due(tracker.cx().now) {
            // Only what the fast path would have done.
            if let Some(number) = seen.acknowledged.filter(|_| entry.is_nat()) {
                tracker.flows.table.note_acknowledged(slot, number);
            }
        } else {
            if entry.side() == Side::Client && segment.opens_connection() {
                if entry.state.yields_to(&seen) {
                    tracker.end(slot, &entry, EndCause::Replaced, Notify::Opposite);
                    return Ok(None);
                }
                found = successor::for_syn(tracker, self.nat_ports, found, &segment, seen)?;
            } else if entry.has_successor {
                found = successor::for_packet(tracker, found, &seen).ok_or(DropReason::NoFlow)?;
            }
            if found.entry.state.proxy_header != ProxyHeader::None {
                let timers = &mut *self.header_timers;
                segment = proxy::adjust(tracker, timers, packet, &segment, &mut found, &seen)?;
            }
            transitions::observe(tracker, &found, &seen);
        }
        self.forward(packet, &segment, &found.entry, found.target).map(Some)
    }

    /// New flows, strays, and the kernel's own packets.
    #[inline(always)]
    fn take_unknown(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        key: Key<A>,
        hash: Hash,
    ) -> Outcome {
        let (cx, tuple, port) = (*self.tracker.cx(), &segment.tuple, self.ingress.port);
        let Some(listener) = cx.tables.directory.listener(&Service::of(tuple)) else {
            return self.take_stray(packet, segment);
        };
        // Only an owner holds entries, so a packet that found one never needed this check.
        let is_stateless = listener.is_per_packet() && !listener.is_nat();
        if !is_stateless && let Some(owner) = cx.other_owner(tuple) {
            return Ok(Verdict::HandOff(owner));
        }
        cx.tables.admits(listener, tuple.source.address.into())?;
        if listener.lowers_hop_limit() {
            answer::require_hops_left::<A, S>(self.tracker.egress, packet, port)?;
        }
        // A later UDP fragment may be of a flow that its datagram's first is about to open.
        let may_choose =
            if key.is_tcp() { admission::may_open(&cx, listener, segment) } else { Ok(()) };
        let (of, data) = ((listener, &*self.tracker.flows), ip_of(packet.data()));
        let choose = |()| choice::backend_for(&cx, of, (segment, data), *self.chosen);
        let target = may_choose.and_then(choose).inspect_err(|&reason| {
            answer::refuse(self.tracker.egress, packet, *segment, reason, port)
        })?;
        if is_stateless {
            self.send_directly(packet, segment, target)
        } else if listener.is_per_packet()
            || choice::has_flow_toward(self.tracker.flows, listener, (&key, target.member.handle))
        {
            self.take_toward(packet, segment, target)
        } else {
            self.open(packet, segment, (key, hash), target)
        }
    }

    /// For a packet that is for no listener.
    #[inline(never)]
    fn take_stray(&mut self, packet: &mut S::Buffer, segment: &Segment<A>) -> Outcome {
        let (cx, tuple) = (*self.tracker.cx(), &segment.tuple);
        let (directory, address) = (&cx.tables.directory, tuple.destination.address.into());
        let label = match directory.role(address) {
            Some(Role::Nat) => directory.label_of(address),
            Some(Role::Vip | Role::UnusedVip) => {
                // It may be of a removed listener's flow, whose owner has yet to reset it.
                let owner = (segment.flags & ACK != 0).then(|| cx.other_owner(tuple));
                return owner.flatten().map(Verdict::HandOff).ok_or(DropReason::NoListener);
            }
            None => {
                match host::reply_label(cx.tables, tuple.source.address, tuple.destination.address)
                {
                    Some(label) if host::routing_kind(tuple).is_none() => Some(label),
                    _ => return Ok(host::by_tuple(cx.tables, *tuple)),
                }
            }
        };
        if let Some(owner) = cx.other_owner(tuple) {
            return Ok(Verdict::HandOff(owner));
        }
        if label.is_some_and(|label| cx.tables.awaits_flows_of(label)) {
            return Err(DropReason::AwaitingSync);
        }
        answer::refuse(
            self.tracker.egress,
            packet,
            *segment,
            DropReason::NoFlow,
            self.ingress.port,
        );
        Err(DropReason::NoFlow)
    }

    /// For a UDP tuple that may have a `nat` flow with each backend.
    #[inline(never)]
    fn take_toward(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        target: Target<'a>,
    ) -> Outcome {
        let key = Key::new(&segment.tuple).toward(target.member.handle);
        let hash = self.tracker.flows.table.hash(&key);
        if target.member.listener.is_per_packet() {
            self.ingress.entropy = hash.entropy();
        }
        if let Some(found) = self.tracker.find(&key, hash)
            && let Some(outcome) = self.take_known(packet, *segment, found).transpose()
        {
            return outcome;
        }
        self.tracker
            .cx()
            .tables
            .admits(&target.member.listener, segment.tuple.source.address.into())?;
        answer::require_hops_left::<A, S>(self.tracker.egress, packet, self.ingress.port)?;
        self.open(packet, segment, (key, hash), target)
    }

    #[inline(never)]
    fn open(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        (key, hash): (Key<A>, Hash),
        target: Target<'a>,
    ) -> Outcome {
        let (cx, listener) = (*self.tracker.cx(), &*target.member.listener);
        let source_port = self.chosen.map_or(SourcePort::Unasked, |chosen| chosen.source_port);
        if listener.preserves_source
            && source_port == SourcePort::Unasked
            && let Some(owner) =
                cx.other_owner(&self.reverse_entry(packet, segment, target).key.tuple())
        {
            *self.chosen =
                Some(Chosen { member: Ok(target.member.handle), source_port: SourcePort::Asking });
            return Ok(Verdict::HandOff(owner));
        }
        admission::may_open(&cx, listener, segment)?;
        let seen = Observation::new(Side::Client, segment, ip_of(packet.data()));
        let first = FirstPacket { key, hash, segment, seen, source_port };
        let opened = admission::open(&mut self.tracker, self.nat_ports, target, &first);
        if opened.is_err() && source_port == SourcePort::Reserved {
            let reverse = self.reverse_entry(packet, segment, target);
            transitions::tell(&mut self.tracker, &reverse, Update::Ended(EndCause::HalfLost));
        }
        let ((entry, target), mut segment) = (opened?, *segment);
        if entry.state.proxy_header != ProxyHeader::None {
            segment = proxy::make_gap(packet, segment)?;
        }
        self.forward(packet, &segment, &entry, target)
    }

    /// With `preserveSource`, for a flow that this packet would open.
    fn reverse_entry(&self, packet: &S::Buffer, segment: &Segment<A>, target: Target) -> Entry<A> {
        let seen = Observation::new(Side::Client, segment, ip_of(packet.data()));
        let listener: &Listener = &target.member.listener;
        let state = admission::first_state(self.tracker.cx(), listener, segment.flags, &seen);
        preserve::reverse_entry(&segment.tuple, target, state)
    }

    /// On the worker that would get the replies. A later fragment only keeps its place in line.
    #[cold]
    fn answer_for_port(
        &mut self,
        packet: &S::Buffer,
        segment: &Segment<A>,
        target: Target,
    ) -> Outcome {
        let reverse = self.reverse_entry(packet, segment, target);
        let source_port = match segment.transport_at() {
            Some(_) => preserve::reserve(&mut self.tracker, &reverse, target)?,
            None => SourcePort::Taken,
        };
        *self.chosen = Some(Chosen { member: Ok(target.member.handle), source_port });
        Ok(Verdict::HandOff(self.tracker.cx().steering.owner(&segment.tuple)))
    }

    #[inline(always)]
    fn forward(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        entry: &Entry<A>,
        target: Target,
    ) -> Outcome {
        if let Some(limit) =
            target.member.listener.max_segment_size.filter(|_| segment.flags & SYN != 0)
        {
            let tcp = segment.tcp_at().and_then(|at| ip_of_mut(packet.data_mut()).get_mut(at..));
            tcp.and_then(|tcp| rewrite::clamp_segment_size(tcp, limit));
        }
        if entry.is_nat() {
            return deliver::through_nat(
                self.tracker.egress,
                packet,
                segment,
                (entry, target),
                self.ingress,
            );
        }
        self.send_directly(packet, segment, target)
    }

    #[inline(always)]
    fn send_directly(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        Target { member, template, counters }: Target,
    ) -> Outcome {
        counters.inbound.count(segment.len());
        let backend = (&member.address, template);
        deliver::directly::<A, S>(self.tracker.egress, packet, segment.len(), backend, self.ingress)
    }
}
