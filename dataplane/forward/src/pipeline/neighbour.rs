//! ARP and NDP for VIPs and NAT addresses. All the rest is the kernel's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use etherparse::{ArpHardwareId, ArpOperation, ArpPacketSlice, EtherType};

use super::{Egress, Outcome, Verdict, answer, icmp};
use crate::{
    Buffer, DropReason, HostKind, Mac, PacketSink, PortId,
    wire::{
        Family, ICMP_LEN, Ip,
        compose::{self, LINK_HOP_LIMIT},
        ip_of, read,
    },
};

pub(super) fn take_arp<S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    port: PortId,
) -> Outcome {
    take(egress, packet, port, arp_request(ip_of(packet.data())), compose::arp_reply)
}

pub(super) fn take_ndp<S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    port: PortId,
) -> Outcome {
    let question = neighbour_solicitation(ip_of(packet.data()));
    take(egress, packet, port, question, compose::neighbour_advertisement)
}

fn take<S: PacketSink, Asker, A: Copy + Into<IpAddr>>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    port: PortId,
    question: Option<(Asker, A)>,
    compose: impl FnOnce(&mut S::Buffer, (Mac, A), Asker) -> Option<()>,
) -> Outcome {
    let (tables, now) = (egress.cx.tables, egress.cx.now);
    let Some((asker, target)) = question.filter(|&(_, target)| tables.answers_for(target.into()))
    else {
        return Ok(Verdict::Host(HostKind::Neighbour));
    };
    let compose = |reply: &mut _, mac| compose(reply, (mac, target), asker);
    answer::send_back(egress, packet, port, |budgets| budgets.neighbour.spend(now), compose)?;
    Err(DropReason::NeighbourAnswered)
}

/// Who asks, and for which address.
fn arp_request(bytes: &[u8]) -> Option<((Mac, Ipv4Addr), Ipv4Addr)> {
    let arp = ArpPacketSlice::from_slice(bytes).ok()?;
    let kind = (arp.hw_addr_type(), arp.proto_addr_type(), arp.operation());
    let address = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(Ipv4Addr::from);
    let asker = (arp.sender_hw_addr().try_into().ok()?, address(arp.sender_protocol_addr())?);
    (kind == (ArpHardwareId::ETHERNET, EtherType::IPV4, ArpOperation::REQUEST))
        .then_some((asker, address(arp.target_protocol_addr())?))
}

/// Who asks, and for which address, if the solicitation is valid (RFC 4861, 7.1.1).
fn neighbour_solicitation(bytes: &[u8]) -> Option<(Ipv6Addr, Ipv6Addr)> {
    const SOLICITATION: [u8; 2] = [135, 0];
    let ip = Ip::<Ipv6Addr>::parse(bytes).ok()?;
    let message = ip.payload(bytes);
    let valid = read(message, 0) == Some(SOLICITATION)
        && bytes.get(7) == Some(&LINK_HOP_LIMIT)
        && icmp::checksum_holds(&ip, message);
    valid.then_some((ip.source, Ipv6Addr::read(message, ICMP_LEN)?))
}
