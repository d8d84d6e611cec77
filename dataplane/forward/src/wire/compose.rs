//! The packets that the pipeline makes itself. Each leaves the two MAC addresses to the caller.

use std::net::{Ipv4Addr, Ipv6Addr};

use etherparse::{
    ArpEthIpv4Packet, ArpOperation, EtherType, Icmpv4Header, Icmpv4Type, Icmpv6Header, Icmpv6Type,
    IpNumber, TcpHeader,
    icmpv4::{self, DestUnreachableHeader},
    icmpv6::{self, NeighborAdvertisementHeader},
};

use super::{
    ETHER_TYPE_AT, ETHERNET_LEN, Family, ICMP_LEN, IPV6_MIN_MTU, Ip, IpHeader, Segment, Tuple,
    checksum::{self, Sum},
    family::HOP_LIMIT,
    ip_of_mut, read_u16,
    rewrite::{self, IPV4_CHECKSUM_AT, TCP_CHECKSUM_AT},
    tcp_flags::{FIN, SYN},
    write, write_u16,
};
use crate::{Buffer, Mac};

pub(crate) const ICMP_CHECKSUM_AT: usize = 2;
/// What every IPv4 host accepts, and so the most that an ICMP error may take (RFC 1812).
pub(crate) const IPV4_MIN_REASSEMBLY: usize = 576;
/// NDP's proof that a packet crossed no router.
pub(crate) const LINK_HOP_LIMIT: u8 = 255;

pub(crate) fn icmp_pseudo_header<A: Family>(from: A, to: A, len: usize) -> Option<Sum> {
    let len = len.try_into().ok()?;
    Some(if A::IS_V6 { Sum::pseudo_header(from, to, A::ICMP, len) } else { Sum::default() })
}

/// Writes an ICMP or TCP packet made of `parts`, with its checksums.
pub(crate) fn packet<A: Family>(
    frame: &mut impl Buffer,
    (source, destination): (A, A),
    (protocol, hop_limit): (u8, u8),
    parts: &[&[u8]],
) -> Option<()> {
    let len = parts.iter().map(|part| part.len()).sum();
    let payload_len = u16::try_from(len).ok()?;
    let frame = frame.reframe(0, ETHERNET_LEN + A::HEADER_LEN + len)?;
    write_u16(frame, ETHER_TYPE_AT, A::ETHER_TYPE)?;
    let header = IpHeader {
        source,
        destination,
        protocol,
        payload_len,
        class: 0,
        hop_limit,
        flow_label: 0,
        id: 0,
        dont_fragment: true,
    };
    A::write_header(ip_of_mut(frame), &header)?;
    let payload = frame.get_mut(ETHERNET_LEN + A::HEADER_LEN..)?;
    parts.iter().try_fold(0, |at, part| write(payload, at, part).map(|()| at + part.len()))?;
    if protocol == A::ICMP {
        checksum::refresh(payload, ICMP_CHECKSUM_AT, icmp_pseudo_header(source, destination, len)?)
    } else {
        checksum::refresh(
            payload,
            TCP_CHECKSUM_AT,
            Sum::pseudo_header(source, destination, protocol, payload_len),
        )
    }
}

/// Why a packet went no further.
#[derive(Clone, Copy)]
pub(crate) enum IcmpError {
    TooBig { mtu: usize },
    PortUnreachable,
    TimeExceeded,
}

impl IcmpError {
    fn for_ipv4(self) -> Option<Icmpv4Type> {
        Some(match self {
            Self::TooBig { mtu } => {
                Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::FragmentationNeeded {
                    next_hop_mtu: mtu.try_into().ok()?,
                })
            }
            Self::PortUnreachable => {
                Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::Port)
            }
            Self::TimeExceeded => {
                Icmpv4Type::TimeExceeded(icmpv4::TimeExceededCode::TtlExceededInTransit)
            }
        })
    }

    fn for_ipv6(self) -> Option<Icmpv6Type> {
        Some(match self {
            Self::TooBig { mtu } => {
                Icmpv6Type::PacketTooBig { mtu: mtu.max(IPV6_MIN_MTU).try_into().ok()? }
            }
            Self::PortUnreachable => {
                Icmpv6Type::DestinationUnreachable(icmpv6::DestUnreachableCode::Port)
            }
            Self::TimeExceeded => {
                Icmpv6Type::TimeExceeded(icmpv6::TimeExceededCode::HopLimitExceeded)
            }
        })
    }
}

pub(crate) const fn longest_quote<A: Family>() -> usize {
    (if A::IS_V6 { IPV6_MIN_MTU } else { IPV4_MIN_REASSEMBLY }) - A::HEADER_LEN - ICMP_LEN
}

/// For the sender of `offender`, from the address that it sent to.
pub(crate) fn icmp_error<A: Family>(
    frame: &mut impl Buffer,
    ip: &Ip<A>,
    offender: &[u8],
    error: IcmpError,
) -> Option<()> {
    let quote = offender.get(..ip.len.min(offender.len()).min(longest_quote::<A>()))?;
    let (ends, kind) = ((ip.destination, ip.source), (A::ICMP, HOP_LIMIT));
    if A::IS_V6 {
        packet(frame, ends, kind, &[&Icmpv6Header::new(error.for_ipv6()?).to_bytes(), quote])
    } else {
        packet(frame, ends, kind, &[&Icmpv4Header::new(error.for_ipv4()?).to_bytes(), quote])
    }
}

/// Gives `header` the tuple's ports.
pub(crate) fn tcp<A: Family>(
    frame: &mut impl Buffer,
    Tuple { source, destination, .. }: &Tuple<A>,
    header: TcpHeader,
    payload: &[u8],
) -> Option<()> {
    let header =
        TcpHeader { source_port: source.port, destination_port: destination.port, ..header };
    let ends = (source.address, destination.address);
    packet(frame, ends, (IpNumber::TCP.0, HOP_LIMIT), &[&header.to_bytes(), payload])
}

/// The reset that a closed port would send (RFC 9293, 3.10.7.1).
pub(crate) fn reset<A: Family>(
    frame: &mut impl Buffer,
    segment: &Segment<A>,
    offender: &[u8],
) -> Option<()> {
    let mut header = TcpHeader { rst: true, ..TcpHeader::default() };
    if let Some(acknowledged) = segment.acknowledgement(offender) {
        header.sequence_number = acknowledged;
    } else {
        let taken = segment.tcp_payload_len(offender)? + (segment.flags & (SYN | FIN)).count_ones();
        header.ack = true;
        header.acknowledgment_number = segment.sequence(offender)?.wrapping_add(taken);
    }
    tcp(frame, &segment.tuple.reversed(), header, &[])
}

/// Mirrors an echo request, or one fragment of it.
pub(crate) fn echo_reply<A: Family>(
    frame: &mut impl Buffer,
    ip: &Ip<A>,
    request: &[u8],
) -> Option<()> {
    const NOP: u8 = 1;
    let frame = frame.reframe(0, ETHERNET_LEN + ip.len)?;
    write_u16(frame, ETHER_TYPE_AT, A::ETHER_TYPE)?;
    let packet = ip_of_mut(frame);
    write(packet, 0, request.get(..ip.len)?)?;
    rewrite::set_addresses(packet, ip.destination, ip.source)?;
    write(packet, A::HOP_LIMIT_AT, [HOP_LIMIT])?;
    if !A::IS_V6 {
        // A source route must not send the reply elsewhere.
        packet.get_mut(A::HEADER_LEN..ip.payload_at)?.fill(NOP);
        checksum::refresh(packet.get_mut(..ip.payload_at)?, IPV4_CHECKSUM_AT, Sum::default())?;
    }
    if ip.starts_datagram() {
        let icmp = packet.get_mut(ip.payload_at..)?;
        let (old, new) = (read_u16(icmp, 0)?, if A::IS_V6 { 129 << 8 } else { 0 });
        write_u16(icmp, 0, new)?;
        let sum = read_u16(icmp, ICMP_CHECKSUM_AT)?;
        let sum = checksum::updated(sum, Sum::default() + old, Sum::default() + new);
        // Only this form of zero verifies when the whole message is zeros.
        write_u16(icmp, ICMP_CHECKSUM_AT, if sum == 0 && !A::IS_V6 { u16::MAX } else { sum })?;
    }
    Some(())
}

pub(crate) fn arp_reply(
    frame: &mut impl Buffer,
    sender: (Mac, Ipv4Addr),
    target: (Mac, Ipv4Addr),
) -> Option<()> {
    arp(frame, ArpOperation::REPLY, sender, target)
}

pub(super) fn arp(
    frame: &mut impl Buffer,
    operation: ArpOperation,
    (sender_mac, sender): (Mac, Ipv4Addr),
    (target_mac, target): (Mac, Ipv4Addr),
) -> Option<()> {
    let packet = ArpEthIpv4Packet {
        operation,
        sender_mac,
        sender_ipv4: sender.octets(),
        target_mac,
        target_ipv4: target.octets(),
    };
    let frame = frame.reframe(0, ETHERNET_LEN + ArpEthIpv4Packet::LEN)?;
    write_u16(frame, ETHER_TYPE_AT, EtherType::ARP.0)?;
    write(frame, ETHERNET_LEN, packet.to_bytes())
}

/// Answers a solicitation from `asker`, which is unspecified when it checks for duplicates.
pub(crate) fn neighbour_advertisement(
    frame: &mut impl Buffer,
    (mac, target): (Mac, Ipv6Addr),
    asker: Ipv6Addr,
) -> Option<()> {
    const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
    const TARGET_LINK_ADDRESS: [u8; 2] = [2, 1];
    let solicited = !asker.is_unspecified();
    let flags = NeighborAdvertisementHeader { router: false, solicited, r#override: true };
    let header = Icmpv6Header::new(Icmpv6Type::NeighborAdvertisement(flags));
    packet(
        frame,
        (target, if solicited { asker } else { ALL_NODES }),
        (Ipv6Addr::ICMP, LINK_HOP_LIMIT),
        &[&header.to_bytes(), &target.octets(), &TARGET_LINK_ADDRESS, &mac],
    )
}
