//! Routers' word that a packet was too big.

use std::net::{Ipv4Addr, Ipv6Addr};

use tenbin_slice::Protocol;

use super::{Egress, budgets::Output, icmp};
use crate::{
    PacketSink, Request, Service,
    tables::{Delivery, Routed},
    wire::{
        Family, ICMP_LEN, IPV6_MIN_MTU, Ip,
        compose::{self, IPV4_MIN_REASSEMBLY, IcmpError},
        read, read_u32, tunnel, write,
    },
};

const MTU_AT: usize = 4;

/// The MTU in a too-big error.
fn reported<A: Family>(message: &[u8]) -> Option<usize> {
    let word = read_u32(message, MTU_AT)? as usize;
    match (A::IS_V6, read(message, 0)?) {
        (false, [3, 4]) => Some(word & 0xffff),
        (true, [2, _]) => Some(word),
        _ => None,
    }
}

/// For an error about a packet that had been made `bytes` longer. It leaves the checksum wrong.
pub(super) fn lower_reported<A: Family>(message: &mut [u8], bytes: usize) -> Option<()> {
    let least = if A::IS_V6 { IPV6_MIN_MTU } else { 0 };
    let mtu = reported::<A>(message)?.checked_sub(bytes)?.max(least);
    write(message, MTU_AT, u32::try_from(mtu).ok()?.to_be_bytes())
}

/// Acts on an error about one of our tunnelled packets.
pub(super) fn learn<T: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    ip: &Ip<T>,
    message: &[u8],
) -> Option<()> {
    let least = if T::IS_V6 { IPV6_MIN_MTU } else { IPV4_MIN_REASSEMBLY };
    let mtu = reported::<T>(message)?.max(least);
    let quote = message.get(ICMP_LEN..)?;
    let outer = Ip::<T>::parse_headers(quote).ok()?;
    let is_the_kernels = [Protocol::Tcp as u8, T::ICMP].contains(&outer.protocol);
    let credible = outer.source == ip.destination
        && egress.cx.tables.router.is_own(outer.source.into())
        && !is_the_kernels
        && outer.len > mtu
        && icmp::checksum_holds(ip, message);
    let mtu16 = u16::try_from(mtu).ok().filter(|_| credible)?;
    egress.sink.request(Request::LowerPathMtu { backend: outer.destination.into(), mtu: mtu16 });

    // Where the quote reaches the client's packet, the client needn't wait for a retransmission.
    tunnel::header_lens().find_map(|header_len| {
        let inner = outer.payload(quote).get(header_len..)?;
        relay::<Ipv4Addr, T, S>(egress, &outer, header_len, inner, mtu)
            .or_else(|| relay::<Ipv6Addr, T, S>(egress, &outer, header_len, inner, mtu))
    })
}

fn relay<A: Routed, T: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    outer: &Ip<T>,
    header_len: usize,
    inner: &[u8],
    mtu: usize,
) -> Option<()> {
    let (ip, segment) = icmp::quoted::<A>(inner)?;
    let listener = egress.cx.tables.directory.listener(&Service::of(&segment.tuple))?;
    let Delivery::Tunnel(encapsulation) = &listener.delivery else { return None };
    let sender_can_help = !ip.may_fragment && (!A::IS_V6 || ip.len > IPV6_MIN_MTU);
    if !(encapsulation.could_have_sent(outer, header_len)
        && sender_can_help
        && icmp::may_provoke_error(&ip, inner)
        && egress.state.budgets.spend(listener.label_id, Output::TooBig, egress.cx.now))
    {
        return None;
    }
    let error = IcmpError::TooBig { mtu: mtu.checked_sub(encapsulation.overhead::<T>())? };
    egress.originate(ip.source, |packet| compose::icmp_error(packet, &ip, inner, error))
}
