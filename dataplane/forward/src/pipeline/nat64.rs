//! Sends a packet or an ICMP error on in the other family, on the slow path.

use std::iter;

use super::{
    Egress, Outcome,
    deliver::{self, Ingress},
    oversize,
    tracking::proxy,
};
use crate::{
    Buffer,
    DropReason::{Malformed, NoBuffer, TooBig, Untranslatable},
    PacketSink,
    flow::{Entry, FlowFamily, Side},
    tables::Target,
    wire::{
        Endpoint, Family, ICMP_LEN, IPV6_MIN_MTU, Ip, Segment, compose, ip_of,
        nat64::{self, Headers, LONGEST_HEADERS},
        proxy_header,
    },
};

/// `mapped` is the entry's.
#[inline(never)]
pub(super) fn send<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    segment: &Segment<A>,
    (entry, target, mapped): (&Entry<A>, Target, Endpoint<A::Other>),
    Ingress { port, entropy }: Ingress,
) -> Outcome {
    let (tuple, mut exit) =
        deliver::onward(egress, (entry, target, mapped), segment.len(), entropy)?;
    let read = |packet: &S::Buffer| {
        let ip = Ip::<A>::parse(ip_of(packet.data()))?;
        Headers::of(ip_of(packet.data()), &ip).map(|headers| (ip, headers)).ok_or(Untranslatable)
    };
    let (ip, mut headers) = read(packet)?;
    let has_proxy_header =
        entry.side() == Side::Client && deliver::has_proxy_headers(entry, target);
    let added = if has_proxy_header { proxy_header::packet_growth(&ip) } else { 0 };
    let len = headers.packet_len::<A::Other>() + added;

    let may_split = if A::IS_V6 { !headers.dont_fragment } else { ip.may_fragment };
    if len > exit.mtu && !may_split {
        let room = (exit.mtu + ip.len).saturating_sub(len);
        oversize::permit_splitting::<A, S>(egress, packet, room, port)?;
    }
    // No router will split it now, and its sender expects no error.
    if may_split && !A::IS_V6 {
        exit.mtu = exit.mtu.min(IPV6_MIN_MTU);
    }
    if !A::IS_V6 && !entry.key.is_tcp() && ip.fragment.is_none() {
        nat64::add_udp_checksum::<A>(packet.data_mut(), iter::empty());
    }
    if has_proxy_header {
        proxy_header::add_to_datagram(packet, &ip, &segment.tuple).ok_or(TooBig)?;
        headers = read(packet)?.1;
        headers.dont_fragment = !may_split;
    }
    headers.replace(packet, &tuple, egress.state.take_ids(1)).ok_or(NoBuffer)?;
    deliver::as_a_hop(egress, packet, len, &exit)
}

/// For an error about a packet that this entry's opposite has sent.
#[inline(never)]
pub(super) fn send_error<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    ip: &Ip<A>,
    (entry, target, mapped): (&Entry<A>, Target, Endpoint<A::Other>),
    entropy: u32,
) -> Outcome {
    let (onward, exit) = deliver::onward(egress, (entry, target, mapped), ip.len, entropy)?;
    let (sent, message) = (onward.reversed(), ip.payload(ip_of(packet.data())));
    let body = message.get(ICMP_LEN..).ok_or(Malformed)?;
    let quote =
        nat64::stated_quote_len::<A>(message).and_then(|len| body.get(..len)).unwrap_or(body);
    let quoted = Ip::<A>::parse_headers(quote)?;
    let headers = Headers::of(quote, &quoted).ok_or(Untranslatable)?;

    // The new error is written over the old.
    let (mut new_headers, mut copy) = ([0; LONGEST_HEADERS], [0; IPV6_MIN_MTU]);
    let headers_len = headers.write(&mut new_headers, &sent, 0).ok_or(Untranslatable)?;
    let room = compose::longest_quote::<A::Other>() - headers_len;
    let len = iter::zip(&mut copy, quoted.payload(quote))
        .take(room)
        .map(|(to, from)| *to = *from)
        .count();
    let transport = copy.get_mut(..len).ok_or(Malformed)?;
    headers.set_ports(transport, &sent).ok_or(Malformed)?;
    let removed = proxy::restore_quote(transport, entry, target);
    let has_header = entry.side() == Side::Backend && deliver::has_proxy_headers(entry, target);
    let added = if has_header { proxy_header::len::<A::Other>() } else { 0 };
    let header = nat64::error_header::<A>(message, &headers, added).ok_or(Untranslatable)?;

    let hop_limit = ip_of(packet.data()).get(A::HOP_LIMIT_AT).copied().unwrap_or(0);
    let parts = [Some(&header[..]), new_headers.get(..headers_len), transport.get(..len - removed)];
    let ends = (onward.source.address, onward.destination.address);
    compose::packet(
        packet,
        ends,
        (A::Other::ICMP, hop_limit),
        &parts.map(Option::unwrap_or_default),
    )
    .ok_or(NoBuffer)?;
    let len = ip_of(packet.data()).len();
    if len > exit.mtu { Err(TooBig) } else { deliver::as_a_hop(egress, packet, len, &exit) }
}
