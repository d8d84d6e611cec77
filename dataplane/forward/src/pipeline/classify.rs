//! Sorts the packets that the fast parser passes over, and those that are the kernel's.

use etherparse::EtherType;
use tenbin_slice::Protocol;

use super::{Arrival, Outcome, Pass, Stack, Verdict, reassembly::Head};
use crate::{
    Buffer, DropReason, HostKind, Outlet, PortId,
    tables::Role,
    wire::{ETHER_TYPE_AT, Family, Ip, Segment, Tuple, ip_of, protocol_of, read_u16},
};

const BGP_PORT: u16 = 179;
/// Single-hop control, echo and multihop (RFC 5881 and RFC 5883).
const BFD_PORTS: [u16; 3] = [3784, 3785, 4784];

pub(super) enum Class<A> {
    Flow(Segment<A>),
    Settled(Verdict),
}

impl<O: Outlet> Pass<'_, O> {
    /// For frames that are not IP.
    pub(super) fn classify_link(&mut self, packet: &O::Buffer, port: PortId) -> Outcome {
        match read_u16(packet.data(), ETHER_TYPE_AT).map(EtherType) {
            None => Err(DropReason::Truncated),
            Some(EtherType::ARP) => self.take_arp(packet, port),
            // Traffic for a VIP on a VLAN that the port lacks is still not the kernel's.
            Some(EtherType::VLAN_TAGGED_FRAME | EtherType::PROVIDER_BRIDGING) => {
                Err(DropReason::WrongVlan)
            }
            Some(_) => Ok(Verdict::Host(HostKind::Other)),
        }
    }

    pub(super) fn classify<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        Arrival { port, datagram }: Arrival,
    ) -> Result<Class<A>, DropReason> {
        let bytes = ip_of(packet.data());
        let ip = Ip::<A>::parse(bytes)?;
        let role = self.tables.directory.role(ip.destination.into());
        let flow = |segment: Option<_>| segment.map(Class::Flow).ok_or(DropReason::Malformed);

        let outcome = match datagram {
            None if ip.fragment.is_some() && role.is_none() => {
                Ok(Verdict::Host(self.host_kind(ip.destination)))
            }
            None if ip.fragment.is_some() => Ok(self.gather(&ip)),
            Some(Head::Flow(protocol, ports)) if !ip.starts_datagram() => {
                let tuple = Tuple::new(ip.source, ip.destination, protocol, ports);
                return flow(Segment::of_tuple(tuple, &ip));
            }
            Some(Head::Ping) if role == Some(Role::Vip) => self.answer_ping(packet, &ip, port),
            Some(Head::Ping | Head::Other) => Err(DropReason::NoListener),
            _ if protocol_of(ip.protocol).is_some() => return flow(Segment::after(&ip, bytes)),
            _ if ip.protocol == A::ICMP => self.take_icmp(packet, &ip, role, port),
            _ if role.is_some() => Err(DropReason::NoListener),
            _ => Ok(Verdict::Host(self.host_kind(ip.destination))),
        };
        outcome.map(Class::Settled)
    }

    pub(super) fn host_kind(&self, destination: impl Family) -> HostKind {
        if self.tables.router.is_own(destination.into()) {
            HostKind::Local
        } else {
            HostKind::Other
        }
    }

    pub(super) fn host_kind_of<A: Family>(&self, tuple: &Tuple<A>) -> HostKind {
        let (from, to) = (tuple.source.port, tuple.destination.port);
        match tuple.protocol {
            Protocol::Tcp if from == BGP_PORT || to == BGP_PORT => HostKind::Bgp,
            Protocol::Udp if BFD_PORTS.contains(&to) => HostKind::Bfd,
            _ => self.host_kind(tuple.destination.address),
        }
    }
}
