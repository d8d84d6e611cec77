//! Changing a packet in place: address translation and the MSS clamp.

use tenbin_slice::Protocol;

use super::{
    Family, Segment, Tuple,
    checksum::{self, Sum},
    read, read_u16, write, write_u16,
};

pub(crate) const IPV4_CHECKSUM_AT: usize = 10;
const TCP_CHECKSUM_AT: usize = 16;
pub(crate) const UDP_CHECKSUM_AT: usize = 6;

/// Sets both addresses, and returns the sums of the old pair and of the new.
#[inline(always)]
pub(crate) fn set_addresses<A: Family>(packet: &mut [u8], from: A, to: A) -> Option<(Sum, Sum)> {
    let header = packet.get_mut(..A::HEADER_LEN)?;
    let old = Sum::of(header.get(A::SOURCE_AT..A::SOURCE_AT + 2 * A::LEN)?);
    let new = Sum::of(from.bytes()) + Sum::of(to.bytes());
    write(header, A::SOURCE_AT, from.bytes())?;
    write(header, A::SOURCE_AT + A::LEN, to.bytes())?;
    if !A::IS_V6 {
        checksum::update_at(header, IPV4_CHECKSUM_AT, old, new)?;
    }
    Some((old, new))
}

/// Gives the packet a new tuple. It may be a later fragment, or a quote that ends after the ports.
#[inline(always)]
pub(crate) fn translate<A: Family>(
    packet: &mut [u8],
    segment: &Segment<A>,
    Tuple { source, destination, protocol }: Tuple<A>,
) -> Option<()> {
    let (old, new) = set_addresses(packet, source.address, destination.address)?;
    let Some(at) = segment.transport_at() else { return Some(()) };
    let transport = packet.get_mut(at..)?;
    let old = old + segment.tuple.source.port + segment.tuple.destination.port;
    let new = new + source.port + destination.port;
    write(
        transport,
        0,
        (u32::from(source.port) << 16 | u32::from(destination.port)).to_be_bytes(),
    )?;

    let at = if protocol == Protocol::Tcp { TCP_CHECKSUM_AT } else { UDP_CHECKSUM_AT };
    match (protocol, read_u16(transport, at)) {
        (_, None) | (Protocol::Udp, Some(0)) => Some(()),
        (Protocol::Tcp, Some(sum)) => write_u16(transport, at, checksum::updated(sum, old, new)),
        (Protocol::Udp, Some(sum)) => {
            write_u16(transport, at, checksum::for_udp(checksum::updated(sum, old, new)))
        }
    }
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
