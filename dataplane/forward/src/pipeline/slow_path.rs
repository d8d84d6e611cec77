//! Takes one packet of any kind: finds out what it is, passes it to the step for that kind, and
//! lets go of it.

use std::net::{Ipv4Addr, Ipv6Addr};

use etherparse::EtherType;

use super::{
    Arrival, Egress, Outcome, Verdict, answer,
    families::{Families, PerFamily},
    fragments, host, icmp,
    indexes::PacketIndex,
    metadata::Metadata,
    neighbour,
    reassembly::{Head, Piece, Reassembly},
    tracking::Chosen,
};
use crate::{
    Buffer, DropReason, Handoff, HostKind, Mac, Origin, PacketSink, PortId,
    flow::Key,
    sink::Message,
    tables::Role,
    wire::{ETHER_TYPE_AT, Family, Ip, Segment, Tuple, ip_of, protocol_of, read, read_u16, vlan},
};

pub(super) struct SlowPath<'a, S: PacketSink> {
    pub(super) families: &'a mut Families,
    pub(super) reassembly: &'a mut Reassembly<S::Buffer>,
    pub(super) egress: Egress<'a, S>,
}

impl<S: PacketSink> SlowPath<'_, S> {
    /// For a packet that has been parsed.
    #[inline(never)]
    pub(super) fn take_plain<A: PerFamily>(
        &mut self,
        mut packet: S::Buffer,
        (burst, index): (&Metadata, PacketIndex),
        port: PortId,
    ) {
        let (tracking, chosen) =
            (A::tracking(self.families), burst.turn(index).map(Chosen::member));
        let lookup = (*burst.key(index), tracking.state.flows.table.hash(burst.key(index)));
        let (segment, mut arrival) =
            (&burst.segment(index), Arrival { chosen, ..Arrival::on(port) });
        let outcome = tracking.take(&mut self.egress, &mut packet, segment, lookup, &mut arrival);
        self.dispose(packet, arrival, outcome);
    }

    /// For any frame from a port.
    #[inline(never)]
    pub(super) fn take_frame(&mut self, mut packet: S::Buffer, arrival: Arrival) {
        let is_for_other = |to: Mac| {
            let own = self.egress.cx.tables.router.mac_of(arrival.port);
            to[0] & 1 == 0 && own.is_some_and(|own| own != to)
        };
        if read(packet.data(), 0).is_some_and(is_for_other) {
            return self.egress.sink.discard(packet, DropReason::OtherMac);
        }
        // A tag for VLAN 0 carries only a priority.
        vlan::strip(&mut packet, 0);
        self.take(packet, arrival);
    }

    /// For a frame whose Ethernet header has been checked.
    #[inline(never)]
    pub(super) fn take(&mut self, mut packet: S::Buffer, mut arrival: Arrival) {
        let outcome = match read_u16(packet.data(), ETHER_TYPE_AT).map(EtherType) {
            None => Err(DropReason::Truncated),
            Some(EtherType::IPV4) => self.take_ip::<Ipv4Addr>(&mut packet, &mut arrival),
            Some(EtherType::IPV6) => self.take_ip::<Ipv6Addr>(&mut packet, &mut arrival),
            Some(EtherType::ARP) => neighbour::take_arp(&mut self.egress, &packet, arrival.port),
            // Traffic for a VIP on a VLAN that the port lacks is still not the kernel's.
            Some(EtherType::VLAN_TAGGED_FRAME | EtherType::PROVIDER_BRIDGING) => {
                Err(DropReason::WrongVlan)
            }
            Some(_) => Ok(Verdict::Host(HostKind::Other)),
        };
        self.dispose(packet, arrival, outcome);
    }

    fn take_ip<A: PerFamily>(&mut self, packet: &mut S::Buffer, arrival: &mut Arrival) -> Outcome {
        let (tracking, egress, port) = (A::tracking(self.families), &mut self.egress, arrival.port);
        let (tables, bytes) = (egress.cx.tables, ip_of(packet.data()));
        let ip = Ip::<A>::parse(bytes)?;
        let role = tables.directory.role(ip.destination.into());
        let is_reply = || host::reply_label(tables, ip.source, ip.destination).is_some();
        let segment = match arrival.datagram {
            None if ip.fragment.is_some() && role.is_none() && !is_reply() => {
                return Ok(host::by_address(tables, ip.destination));
            }
            None if ip.fragment.is_some() => return Ok(fragments::gather(&egress.cx, &ip)),
            Some(Head::Flow(protocol, ports)) if !ip.starts_datagram() => {
                Segment::of_tuple(Tuple::new(ip.source, ip.destination, protocol, ports), &ip)
            }
            Some(Head::Ping) if role == Some(Role::Vip) => {
                return answer::ping(egress, packet, &ip, port);
            }
            Some(Head::Ping | Head::Other) => return Err(DropReason::NoListener),
            _ if protocol_of(ip.protocol).is_some() => Segment::after(&ip, bytes),
            _ if ip.protocol == A::ICMP => {
                return icmp::take(&mut tracking.tracker(egress), packet, &ip, role, port);
            }
            _ if role.is_some() => return Err(DropReason::NoListener),
            _ => return Ok(host::by_address(tables, ip.destination)),
        };
        let segment = segment.ok_or(DropReason::Malformed)?;
        let key = Key::new(&segment.tuple);
        let hash = tracking.state.flows.table.hash(&key);
        tracking.take(egress, packet, &segment, (key, hash), arrival)
    }

    /// The one place that lets go of a received packet.
    #[inline(always)]
    fn dispose(&mut self, packet: S::Buffer, arrival: Arrival, outcome: Outcome) {
        match outcome {
            Ok(Verdict::Transmit(port)) => {
                self.egress.sink.transmit(port, packet, Origin::Forwarded)
            }
            _ => self.divert(packet, arrival, outcome),
        }
    }

    #[inline(never)]
    fn divert(&mut self, packet: S::Buffer, arrival: Arrival, outcome: Outcome) {
        let sink = &mut self.egress.sink;
        match outcome {
            Ok(verdict @ (Verdict::Transmit(_) | Verdict::Park(..))) => {
                self.egress.send(packet, verdict, Origin::Forwarded);
            }
            Ok(Verdict::Host(kind)) => sink.pass_to_host(arrival.port, packet, kind),
            Ok(Verdict::HandOff(worker)) => {
                sink.hand_off(worker.into(), Handoff(Message::Packet(packet, arrival)));
            }
            Ok(Verdict::Reassemble) => match read_u16(packet.data(), ETHER_TYPE_AT) {
                Some(Ipv6Addr::ETHER_TYPE) => self.reassemble::<Ipv6Addr>(packet, arrival.port),
                _ => self.reassemble::<Ipv4Addr>(packet, arrival.port),
            },
            Err(reason) => sink.discard(packet, reason),
        }
    }

    fn reassemble<A: Family>(&mut self, packet: S::Buffer, port: PortId) {
        let held = fragments::hold::<A, S>(&mut self.egress, self.reassembly, packet, port);
        let Some(mut complete) = held else { return };
        let datagram = complete.head();
        for Piece { packet, port, .. } in complete.pieces.drain(..) {
            self.take(packet, Arrival { datagram, ..Arrival::on(port) });
        }
        self.reassembly.recycle(complete);
    }
}
