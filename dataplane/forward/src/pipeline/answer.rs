//! The pipeline's own replies: resets, too-big errors, pings, ARP and NDP. Each is rate-limited.
//!
//! A reply goes back to the MAC address that the packet came from, so it needs no route.

use std::net::{Ipv4Addr, Ipv6Addr};

use etherparse::{ArpHardwareId, ArpOperation, ArpPacketSlice, EtherType};

use super::{Outcome, Pass, Stack, Verdict, icmp};
use crate::{
    Budget, Buffer, DropReason, HostKind, Mac, Origin, Outlet, PortId,
    wire::{
        Family, ICMP_LEN, Ip, Segment,
        compose::{self, LINK_HOP_LIMIT},
        ip_of, read,
        tcp_flags::RST,
        write,
    },
};

/// Each worker has its own.
pub(super) struct Budgets {
    pub(super) too_big: Budget,
    /// Apart from refusals, so that a flood of strays doesn't leave refused clients waiting.
    stray: Budget,
    refusal: Budget,
    ping: Budget,
    neighbour: Budget,
}

impl Budgets {
    pub(super) fn new() -> Self {
        Self {
            too_big: Budget::per_second(1000),
            stray: Budget::per_second(1000),
            refusal: Budget::per_second(10_000),
            ping: Budget::per_second(1000),
            neighbour: Budget::per_second(1000),
        }
    }
}

impl<O: Outlet> Pass<'_, O> {
    fn answer(
        &mut self,
        asker: &O::Buffer,
        port: PortId,
        budget: fn(&mut Budgets) -> &mut Budget,
        compose: impl FnOnce(&mut O::Buffer, Mac) -> Option<()>,
    ) -> Result<(), DropReason> {
        let to: Mac = read(asker.data(), 6).ok_or(DropReason::Truncated)?;
        let from = self.tables.router.mac_of(port).ok_or(DropReason::NoRoute)?;
        if to[0] & 1 != 0 {
            return Err(DropReason::BadSource);
        }
        if !budget(&mut self.pipeline.budgets).spend(self.now) {
            return Err(DropReason::AnswerLimit);
        }
        let mut reply = self.outlet.allocate().ok_or(DropReason::NoBuffer)?;
        compose(&mut reply, from)
            .and_then(|()| write(reply.data_mut(), 0, [to, from].as_flattened()))
            .ok_or(DropReason::NoBuffer)?;
        self.outlet.transmit(port, reply, Origin::Generated);
        Ok(())
    }

    /// Resets a TCP packet that is dropped for `reason`, where trying again would not help.
    #[cold]
    pub(super) fn reset<A: Stack>(
        &mut self,
        packet: &O::Buffer,
        segment: &Segment<A>,
        reason: DropReason,
        port: PortId,
    ) {
        let budget: fn(&mut Budgets) -> &mut Budget = match reason {
            DropReason::NoFlow => |budgets| &mut budgets.stray,
            DropReason::Rejected | DropReason::NoBackend => |budgets| &mut budgets.refusal,
            _ => return,
        };
        let answerable = segment.tcp_at().is_some() && segment.flags & RST == 0;
        if answerable && segment.tuple.source.address.is_one_host() {
            let offender = ip_of(packet.data());
            let _ = self
                .answer(packet, port, budget, |reply, _| compose::reset(reply, segment, offender));
        }
    }

    pub(super) fn answer_too_big<A: Stack>(
        &mut self,
        packet: &O::Buffer,
        ip: &Ip<A>,
        mtu: usize,
        port: PortId,
    ) {
        let offender = ip_of(packet.data());
        if icmp::may_provoke_error(ip, offender) {
            let compose = |reply: &mut _, _| compose::too_big(reply, ip, offender, mtu);
            let _ = self.answer(packet, port, |budgets| &mut budgets.too_big, compose);
        }
    }

    pub(super) fn answer_ping<A: Stack>(
        &mut self,
        packet: &O::Buffer,
        ip: &Ip<A>,
        port: PortId,
    ) -> Outcome {
        if !ip.source.is_one_host() {
            return Err(DropReason::BadSource);
        }
        let compose = |reply: &mut _, _| compose::echo_reply(reply, ip, ip_of(packet.data()));
        self.answer(packet, port, |budgets| &mut budgets.ping, compose)?;
        Err(DropReason::PingAnswered)
    }

    pub(super) fn take_arp(&mut self, packet: &O::Buffer, port: PortId) -> Outcome {
        let question = arp_request(ip_of(packet.data()));
        let Some((asker, target)) = question.filter(|&(_, target)| self.answers_for(target)) else {
            return Ok(Verdict::Host(HostKind::Neighbour));
        };
        self.answer_neighbour(packet, port, |reply, mac| {
            compose::arp_reply(reply, (mac, target), asker)
        })
    }

    pub(super) fn take_ndp(&mut self, packet: &O::Buffer, port: PortId) -> Outcome {
        let question = neighbour_solicitation(ip_of(packet.data()));
        let Some((asker, target)) = question.filter(|&(_, target)| self.answers_for(target)) else {
            return Ok(Verdict::Host(HostKind::Neighbour));
        };
        self.answer_neighbour(packet, port, |reply, mac| {
            compose::neighbour_advertisement(reply, (mac, target), asker)
        })
    }

    fn answers_for(&self, address: impl Family) -> bool {
        self.tables.directory.answers_for(address.into())
    }

    fn answer_neighbour(
        &mut self,
        packet: &O::Buffer,
        port: PortId,
        compose: impl FnOnce(&mut O::Buffer, Mac) -> Option<()>,
    ) -> Outcome {
        self.answer(packet, port, |budgets| &mut budgets.neighbour, compose)?;
        Err(DropReason::NeighbourAnswered)
    }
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
