//! ICMP. An error goes where the flow that it quotes goes.

use std::net::{Ipv4Addr, Ipv6Addr};

use tenbin_slice::Protocol;

use super::{Outcome, Pass, Stack, Verdict, flows::Found};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoFlow},
    Origin, Outlet, PortId, Request, Service,
    tables::{Delivery, Role},
    wire::{
        Family, ICMP_LEN, IPV6_MIN_MTU, Ip, Segment, Tuple,
        checksum::{self, Sum},
        compose::{self, ICMP_CHECKSUM_AT, IPV4_MIN_REASSEMBLY, icmp_pseudo_header},
        ip_of, ip_of_mut, protocol_of, read, read_u16, read_u32, rewrite, tunnel,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ping,
    Error,
    Discovery,
    Other,
}

impl Kind {
    pub(super) fn of<A: Family>(message: &[u8]) -> Option<Self> {
        Some(match (A::IS_V6, read::<ICMP_LEN>(message, 0)?[0]) {
            (false, 8) | (true, 128) => Self::Ping,
            // Unreachable, time exceeded and parameter problem; and for IPv6, too big.
            (false, 3 | 11 | 12) | (true, 1..=4) => Self::Error,
            (true, 133..=137) => Self::Discovery,
            _ => Self::Other,
        })
    }
}

pub(super) fn checksum_holds<A: Family>(ip: &Ip<A>, message: &[u8]) -> bool {
    icmp_pseudo_header(ip.source, ip.destination, message.len())
        .is_some_and(|pseudo_header| (pseudo_header + Sum::of(message)).checksum() == 0)
}

/// No error is sent about another error, a later fragment, or to a group (RFC 1122, 3.2.2).
pub(super) fn may_provoke_error<A: Family>(ip: &Ip<A>, packet: &[u8]) -> bool {
    let is_error = ip.protocol == A::ICMP && Kind::of::<A>(ip.payload(packet)) != Some(Kind::Ping);
    ip.starts_datagram() && ip.source.is_one_host() && !is_error
}

/// The MTU that a too-big error reports.
fn reported_mtu<A: Family>(message: &[u8]) -> Option<usize> {
    match (A::IS_V6, read(message, 0)?) {
        (false, [3, 4]) => read_u16(message, 6).map(usize::from),
        (true, [2, _]) => read_u32(message, 4).map(|mtu| mtu as usize),
        _ => None,
    }
}

/// The TCP or UDP packet that starts `quote`.
fn quoted<A: Family>(quote: &[u8]) -> Option<(Ip<A>, Segment<A>)> {
    let ip = Ip::parse_headers(quote).ok().filter(Ip::starts_datagram)?;
    let ports = read(ip.payload(quote), 0)?;
    let tuple = Tuple::new(ip.source, ip.destination, protocol_of(ip.protocol)?, ports);
    Some((ip, Segment::of_tuple(tuple, &ip)?))
}

impl<O: Outlet> Pass<'_, O> {
    pub(super) fn take_icmp<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        ip: &Ip<A>,
        role: Option<Role>,
        port: PortId,
    ) -> Outcome {
        let message = ip.payload(ip_of(packet.data()));
        match (Kind::of::<A>(message).ok_or(Malformed)?, role) {
            (Kind::Discovery, _) => match self.take_ndp(packet, port) {
                Ok(_) if role.is_some() => Err(DropReason::NoListener),
                outcome => outcome,
            },
            (Kind::Ping, Some(Role::Vip)) => self.answer_ping(packet, ip, port),
            (Kind::Error, Some(_)) => self.steer_error(packet, ip, port),
            (_, Some(_)) => Err(DropReason::NoListener),
            (_, None) => {
                self.learn_tunnel_mtu(ip, message);
                Ok(Verdict::Host(self.host_kind(ip.destination)))
            }
        }
    }

    /// For an error about a packet that came from a VIP or a NAT address.
    fn steer_error<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        ip: &Ip<A>,
        port: PortId,
    ) -> Outcome {
        let message = ip.payload(ip_of(packet.data()));
        if !checksum_holds(ip, message) {
            return Err(Malformed);
        }
        let (_, sent) = message.get(ICMP_LEN..).and_then(quoted::<A>).ok_or(NoFlow)?;
        let tuple = sent.tuple.reversed();
        if tuple.destination.address != ip.destination {
            return Err(Malformed);
        }
        if let Some(owner) = self.other_owner(&tuple) {
            return Ok(Verdict::HandOff(owner));
        }

        let hash = self.flows::<A>().table.hash(&tuple);
        let target = match self.find(&tuple, hash) {
            Some(found) if found.target.member.listener.is_nat() => {
                return self.translate_error(packet, ip, &sent, &found, hash.entropy());
            }
            Some(found) => found.target,
            None => {
                let listener = self.tables.directory.listener(&Service::of(&tuple));
                let listener = listener.filter(|listener| !listener.is_nat()).ok_or(NoFlow)?;
                listener.admits(tuple.source.address.into())?;
                self.choose(listener, tuple.source)?
            }
        };
        self.deliver_directly::<A>(packet, ip.len, target, hash.entropy(), port)
    }

    /// The error leaves from the address that its receiver knows, whichever router made it.
    fn translate_error<A: Stack>(
        &mut self,
        packet: &mut O::Buffer,
        ip: &Ip<A>,
        sent: &Segment<A>,
        Found { entry, target, .. }: &Found<A>,
        entropy: u32,
    ) -> Outcome {
        let onward = entry.translated(target.member).ok_or(Malformed)?;
        let (from, to) = (onward.source.address, onward.destination.address);
        let way = self.way_through_nat(entry.side, to, *target, entropy, ip.len)?;
        if ip.len > way.mtu {
            return Err(DropReason::TooBig);
        }
        let translate = |bytes: &mut [u8]| {
            rewrite::set_addresses(bytes, from, to)?;
            let message = bytes.get_mut(ip.payload_at..ip.len)?;
            rewrite::translate(message.get_mut(ICMP_LEN..)?, sent, onward.reversed())?;
            checksum::refresh(
                message,
                ICMP_CHECKSUM_AT,
                icmp_pseudo_header(from, to, message.len())?,
            )
        };
        translate(ip_of_mut(packet.data_mut())).ok_or(Malformed)?;
        self.send_whole(packet, ip.len, &way)
    }

    /// Acts on a router's word that one of our tunnelled packets was too big.
    fn learn_tunnel_mtu<T: Stack>(&mut self, ip: &Ip<T>, message: &[u8]) -> Option<()> {
        let least = if T::IS_V6 { IPV6_MIN_MTU } else { IPV4_MIN_REASSEMBLY };
        let mtu = reported_mtu::<T>(message)?.max(least);
        let quote = message.get(ICMP_LEN..)?;
        let outer = Ip::<T>::parse_headers(quote).ok()?;
        let credible = outer.source == ip.destination
            && self.tables.router.is_own(outer.source.into())
            // Those are the kernel's own.
&& ![Protocol::Tcp as u8, T::ICMP].contains(&outer.protocol)
            && outer.len > mtu
            && checksum_holds(ip, message);
        let mtu16 = u16::try_from(mtu).ok().filter(|_| credible)?;
        self.outlet
            .request(Request::LowerPathMtu { backend: outer.destination.into(), mtu: mtu16 });

        // Where the quote reaches the client's packet, the client needn't wait for a retransmission.
        tunnel::header_lens().find_map(|header_len| {
            let inner = outer.payload(quote).get(header_len..)?;
            self.relay_too_big::<Ipv4Addr, T>(&outer, header_len, inner, mtu)
                .or_else(|| self.relay_too_big::<Ipv6Addr, T>(&outer, header_len, inner, mtu))
        })
    }

    fn relay_too_big<A: Stack, T: Stack>(
        &mut self,
        outer: &Ip<T>,
        header_len: usize,
        inner: &[u8],
        mtu: usize,
    ) -> Option<()> {
        let (ip, segment) = quoted::<A>(inner)?;
        let listener = self.tables.directory.listener(&Service::of(&segment.tuple))?;
        let Delivery::Tunnel(encapsulation) = &listener.delivery else { return None };
        let sender_can_help = !ip.may_fragment && (!A::IS_V6 || ip.len > IPV6_MIN_MTU);
        if !(encapsulation.could_have_sent(outer, header_len)
            && sender_can_help
            && may_provoke_error(&ip, inner)
            && self.pipeline.budgets.too_big.spend(self.now))
        {
            return None;
        }
        let way = self.way(ip.source, A::routes(&self.tables.router).path_to(ip.source), 0).ok()?;
        let mut error = self.outlet.allocate()?;
        compose::too_big(&mut error, &ip, inner, mtu.checked_sub(encapsulation.overhead::<T>())?)?;
        let verdict = self.address(error.data_mut(), &way).ok()?;
        self.send(error, verdict, Origin::Generated);
        Some(())
    }
}
