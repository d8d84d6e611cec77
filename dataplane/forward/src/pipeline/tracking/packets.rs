//! Takes a TCP or UDP packet to its flow, which it may have to open, and sends it on.

use super::{
    Found, Tracker,
    admission::{self, FirstPacket},
    nat_ports::NatPorts,
    proxy::{self, HeaderTimers},
    successor,
    tracker::Notify,
    transitions,
};
use crate::{
    Buffer, DropReason, EndCause, PacketSink, ProxyHeader, Service,
    flow::{Entry, FlowFamily, Hash, Key, Observation, Side},
    pipeline::{
        Outcome, Verdict, answer,
        deliver::{self, Ingress},
        host,
    },
    tables::{Role, Target},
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
        let acknowledged = |packet: &S::Buffer| {
            segment
                .acknowledgement(ip_of(packet.data()))
                .filter(|_| segment.flags & (SYN | RST) == 0)
        };
        while let Some(found) = self.tracker.find_for_sender(&key, hash, || acknowledged(packet))? {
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
        let (tracker, tuple, port) = (&mut self.tracker, &segment.tuple, self.ingress.port);
        let (tables, address) = (tracker.cx().tables, tuple.destination.address.into());
        let listener = tables.directory.listener(&Service::of(tuple));
        if listener.is_none() {
            match tables.directory.role(address) {
                Some(Role::Nat) => {}
                Some(Role::Vip | Role::UnusedVip) => {
                    // It may be of a removed listener's flow, whose owner has yet to reset it.
                    let owner = (segment.flags & ACK != 0).then(|| tracker.cx().other_owner(tuple));
                    return owner.flatten().map(Verdict::HandOff).ok_or(DropReason::NoListener);
                }
                None => return Ok(host::by_tuple(tables, *tuple)),
            }
        }
        // Only an owner holds entries, so a packet that found one never needed this check.
        if let Some(owner) = tracker.cx().other_owner(tuple) {
            return Ok(Verdict::HandOff(owner));
        }

        let awaits_flows = |label| tables.awaits_flows_of(label);
        let opened = match listener {
            Some(listener) => {
                listener.admits(tuple.source.address.into())?;
                if listener.lowers_hop_limit() {
                    answer::require_hops_left::<A, S>(tracker.egress, packet, port)?;
                }
                let seen = Observation::new(Side::Client, segment, ip_of(packet.data()));
                let first = FirstPacket { key, hash, segment, seen };
                admission::open(tracker, self.nat_ports, listener, &first)
            }
            None if tables.directory.label_of(address).is_some_and(awaits_flows) => {
                Err(DropReason::AwaitingSync)
            }
            None => Err(DropReason::NoFlow),
        };
        let (entry, target) = opened.inspect_err(|&reason| {
            answer::refuse(self.tracker.egress, packet, *segment, reason, self.ingress.port)
        })?;
        let mut segment = *segment;
        if entry.state.proxy_header != ProxyHeader::None {
            segment = proxy::make_gap(packet, segment)?;
        }
        self.forward(packet, &segment, &entry, target)
    }

    #[inline(always)]
    fn forward(
        &mut self,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        entry: &Entry<A>,
        target: Target,
    ) -> Outcome {
        let (Target { member, template, counters }, egress) = (target, &mut *self.tracker.egress);
        if let Some(limit) = member.listener.max_segment_size.filter(|_| segment.flags & SYN != 0) {
            let tcp = segment.tcp_at().and_then(|at| ip_of_mut(packet.data_mut()).get_mut(at..));
            tcp.and_then(|tcp| rewrite::clamp_segment_size(tcp, limit));
        }
        if entry.is_nat() {
            return deliver::through_nat(egress, packet, segment, (entry, target), self.ingress);
        }
        counters.inbound.count(segment.len());
        let backend = (&member.address, template);
        deliver::directly::<A, S>(egress, packet, segment.len(), backend, self.ingress)
    }
}
