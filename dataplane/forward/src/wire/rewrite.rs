//! Changing a packet in place: address translation, the hop limit and TCP's header.

use tenbin_slice::Protocol;

use super::{
    Family, Segment, Tuple,
    checksum::{self, Change, Sum},
    ports_on_wire, read, read_u16, read_u32, write, write_u16,
};

pub(crate) const IPV4_CHECKSUM_AT: usize = 10;
pub(super) const TCP_CHECKSUM_AT: usize = 16;
pub(crate) const UDP_CHECKSUM_AT: usize = 6;
/// In the word of IPv4's header that has the TTL.
const ONE_HOP: u16 = 0x0100;

/// Sets both addresses, and returns the sums of the old pair and of the new.
#[inline(always)]
pub(crate) fn set_addresses<A: Family>(packet: &mut [u8], from: A, to: A) -> Option<(Sum, Sum)> {
    let (old, new) = replace_addresses(packet, from, to)?;
    if !A::IS_V6 {
        checksum::update_at(packet, IPV4_CHECKSUM_AT, old, new)?;
    }
    Some((old, new))
}

#[inline(always)]
fn replace_addresses<A: Family>(packet: &mut [u8], from: A, to: A) -> Option<(Sum, Sum)> {
    let addresses = packet.get_mut(A::SOURCE_AT..A::HEADER_LEN)?;
    let old = Sum::of(&*addresses);
    write(addresses, 0, from.bytes())?;
    write(addresses, A::LEN, to.bytes())?;
    Some((old, Sum::of(from.bytes()) + Sum::of(to.bytes())))
}

/// Gives the packet a new tuple. It may be a later fragment, or a quote that ends after the ports.
#[inline(always)]
pub(crate) fn translate<A: Family>(
    packet: &mut [u8],
    segment: &Segment<A>,
    tuple: Tuple<A>,
) -> Option<()> {
    let (old, new) = set_addresses(packet, tuple.source.address, tuple.destination.address)?;
    let Some(at) = segment.transport_at() else { return Some(()) };
    let ports = ports_on_wire(tuple.source.port, tuple.destination.port);
    set_ports(
        packet.get_mut(at..)?,
        tuple.protocol == Protocol::Tcp,
        ports,
        Change::NONE.and(old, new),
    )
}

/// [`set_addresses`] and [`lower_hop_limit`] in one, for a packet that [has hops left](has_hops_left).
#[inline(always)]
pub(crate) fn readdress_as_a_hop<A: Family>(
    packet: &mut [u8],
    (from, to): (A, A),
) -> Option<Change> {
    *packet.get_mut(A::HOP_LIMIT_AT)? -= 1;
    let (old, new) = replace_addresses(packet, from, to)?;
    let change = Change::NONE.and(old, new);
    if !A::IS_V6 {
        change.and(Sum::default() + ONE_HOP, Sum::default()).apply_at(packet, IPV4_CHECKSUM_AT)?;
    }
    Some(change)
}

/// `change` is that of the addresses.
#[inline(always)]
pub(crate) fn set_ports(
    transport: &mut [u8],
    is_tcp: bool,
    ports: [u8; 4],
    change: Change,
) -> Option<()> {
    let old = std::mem::replace(transport.first_chunk_mut()?, ports);
    let change = change.and(Sum::of(old), Sum::of(ports));
    if is_tcp {
        change.apply_at(transport, TCP_CHECKSUM_AT);
    } else if let Some(sum @ 1..) = read_u16(transport, UDP_CHECKSUM_AT) {
        write_u16(transport, UDP_CHECKSUM_AT, change.apply_to_udp(sum));
    }
    Some(())
}

/// Whether the packet may cross one more hop.
#[inline(always)]
pub(crate) fn has_hops_left<A: Family>(packet: &[u8]) -> bool {
    packet.get(A::HOP_LIMIT_AT).is_some_and(|&left| left > 1)
}

/// Returns `None`, with nothing changed, unless it [has hops left](has_hops_left).
#[inline(always)]
pub(crate) fn lower_hop_limit<A: Family>(packet: &mut [u8]) -> Option<()> {
    let header = packet.get_mut(..A::HEADER_LEN).filter(|header| has_hops_left::<A>(header))?;
    *header.get_mut(A::HOP_LIMIT_AT)? -= 1;
    if A::IS_V6 {
        return Some(());
    }
    // RFC 1624's update.
    let (sum, carry) = (!read_u16(header, IPV4_CHECKSUM_AT)?).overflowing_add(!ONE_HOP);
    write_u16(header, IPV4_CHECKSUM_AT, !(sum + u16::from(carry)))
}

/// Makes the header say that the packet has `len` bytes.
pub(crate) fn set_len<A: Family>(packet: &mut [u8], len: usize) -> Option<()> {
    if A::IS_V6 {
        return write_u16(packet, 4, len.checked_sub(A::HEADER_LEN)?.try_into().ok()?);
    }
    set_ipv4_word(packet, 2, len.try_into().ok()?)
}

pub(super) fn set_ipv4_word(packet: &mut [u8], at: usize, new: u16) -> Option<()> {
    let old = read_u16(packet, at)?;
    write_u16(packet, at, new)?;
    checksum::update_at(packet, IPV4_CHECKSUM_AT, Sum::default() + old, Sum::default() + new)
}

/// Where a number is in TCP's header.
#[derive(Clone, Copy)]
pub(crate) enum TcpNumber {
    Sequence = 4,
    Acknowledgement = 8,
}

/// `tcp` may be a quote that ends before the checksum.
pub(crate) fn set_tcp_number(tcp: &mut [u8], which: TcpNumber, new: u32) -> Option<()> {
    let old = read_u32(tcp, which as usize)?;
    write(tcp, which as usize, new.to_be_bytes())?;
    let [old, new] = [old, new].map(|number| Sum::of(number.to_be_bytes()));
    checksum::update_at(tcp, TCP_CHECKSUM_AT, old, new).or(Some(()))
}

/// Leaves a TCP packet only its headers, and returns its new length.
pub(crate) fn cut_tcp_payload<A: Family>(packet: &mut [u8], segment: &Segment<A>) -> Option<usize> {
    let (tcp_at, payload_len) = (segment.tcp_at()?, segment.tcp_payload_len(packet)? as usize);
    let len = segment.len() - payload_len;
    let length = |len: usize| Some(Sum::default() + u16::try_from(len - tcp_at).ok()?);
    let old = Sum::of(packet.get(len..segment.len())?) + length(segment.len())?;
    checksum::update_at(packet, tcp_at + TCP_CHECKSUM_AT, old, length(len)?)?;
    set_len::<A>(packet, len).map(|()| len)
}

/// Lowers a SYN's maximum segment size to `limit`. Returns `None` if it has no such option.
pub(crate) fn clamp_segment_size(tcp: &mut [u8], limit: u16) -> Option<()> {
    const END: u8 = 0;
    const NOP: u8 = 1;
    const MSS: u8 = 2;
    let header = tcp.get_mut(..usize::from(tcp.get(12)? >> 4) * 4)?;
    let mut at = 20;
    loop {
        match read(header, at)? {
            [END, _] => return None,
            [NOP, _] => at += 1,
            [MSS, 4] => break,
            [_, len] => at += usize::from(len).max(2),
        }
    }
    // The value may straddle two of the checksum's words, so the whole header is summed.
    let (old, size) = (Sum::of(&*header), read_u16(header, at + 2)?);
    if size > limit {
        write_u16(header, at + 2, limit)?;
        checksum::update_at(header, TCP_CHECKSUM_AT, old, Sum::of(&*header))?;
    }
    Some(())
}
