//! Splitting packets into fragments, and renumbering fragments.

use std::net::Ipv6Addr;

use etherparse::{IpFragOffset, IpNumber, Ipv6FragmentHeader};

use super::{
    ETHERNET_LEN, Family, Fragment, Ip,
    checksum::{self, Sum},
    ip_of, ip_of_mut, read,
    rewrite::{self, IPV4_CHECKSUM_AT},
    write, write_u16,
};
use crate::Buffer;

const IPV4_OPTIONS_AT: usize = 20;
const NOP: u8 = 1;

/// Gives an IPv6 packet with no extension headers a fragment header, ready for [`cut_front`].
pub(crate) fn add_ipv6_header(frame: &mut impl Buffer, id: u32) -> Option<()> {
    const ADDED: usize = Ipv6FragmentHeader::LEN;
    const FRONT: usize = ETHERNET_LEN + Ipv6Addr::HEADER_LEN;
    let (front, len) = (read::<FRONT>(frame.data(), 0)?, frame.data().len());
    let frame = frame.reframe(-ADDED.cast_signed(), len + ADDED)?;
    write(frame, 0, front)?;
    let packet = ip_of_mut(frame);
    let next = std::mem::replace(packet.get_mut(6)?, IpNumber::IPV6_FRAGMENTATION_HEADER.0);
    let header = Ipv6FragmentHeader::new(IpNumber(next), IpFragOffset::ZERO, false, id);
    write(packet, Ipv6Addr::HEADER_LEN, header.to_bytes())?;
    write_u16(packet, 4, (packet.len() - Ipv6Addr::HEADER_LEN).try_into().ok()?)
}

/// Moves as much of the packet as fits in `room` bytes into `piece`. Both are then fragments.
pub(crate) fn cut_front<A: Family, B: Buffer>(
    rest: &mut B,
    piece: &mut B,
    room: usize,
) -> Option<()> {
    let ip = Ip::<A>::parse(ip_of(rest.data())).ok()?;
    let (offset, more) = ip.fragment.map_or((0, false), |f| (f.offset, f.more));
    let headers_len = ip.fragment.map_or(ip.payload_at, |fragment| fragment.data_at);
    let cut = room.checked_sub(headers_len).map(|fits| fits & !7).filter(|&cut| cut > 0)?;
    let front_len = ETHERNET_LEN + headers_len;

    let front = piece.reframe(0, front_len + cut)?;
    write(front, 0, rest.data().get(..front_len + cut)?)?;
    describe::<A>(ip_of_mut(front), headers_len, offset, true)?;

    let back = rest.reframe(cut.cast_signed(), (ETHERNET_LEN + ip.len).checked_sub(cut)?)?;
    write(back, 0, front.get(..front_len)?)?;
    let back = ip_of_mut(back);
    if !A::IS_V6 {
        blank_uncopied_options(back.get_mut(IPV4_OPTIONS_AT..headers_len)?);
    }
    describe::<A>(back, headers_len, offset + cut, more)
}

/// Sets a fragment's length and its place in the datagram.
fn describe<A: Family>(packet: &mut [u8], headers_len: usize, at: usize, more: bool) -> Option<()> {
    let (len, at) = (packet.len(), u16::try_from(at).ok()?);
    let headers = packet.get_mut(..headers_len)?;
    if A::IS_V6 {
        write_u16(headers, 4, (len - A::HEADER_LEN).try_into().ok()?)?;
        return write_u16(headers, headers_len - 6, at | u16::from(more));
    }
    write_u16(headers, 2, len.try_into().ok()?)?;
    write_u16(headers, 6, u16::from(more) << 13 | (at / 8))?;
    checksum::refresh(headers, IPV4_CHECKSUM_AT, Sum::default())
}

/// Only options with the "copied" bit belong in later fragments (RFC 791).
fn blank_uncopied_options(mut options: &mut [u8]) {
    while let Some([kind @ 1..=255, len]) = read(options, 0) {
        let len = if kind == NOP { 1 } else { usize::from(len).max(2) };
        let Some((option, rest)) = options.split_at_mut_checked(len) else { return };
        if kind & 0x80 == 0 {
            option.fill(NOP);
        }
        options = rest;
    }
}

pub(crate) fn set_id<A: Family>(packet: &mut [u8], fragment: &Fragment, id: u32) -> Option<()> {
    if A::IS_V6 {
        return write(packet, fragment.data_at.checked_sub(4)?, id.to_be_bytes());
    }
    rewrite::set_ipv4_word(packet, 4, (id & 0xffff) as u16)
}

/// Moves a fragment on in its datagram by `bytes`, a multiple of 8.
pub(crate) fn shift<A: Family>(packet: &mut [u8], ip: &Ip<A>, bytes: usize) -> Option<()> {
    let Fragment { offset, more, data_at, .. } = ip.fragment?;
    // The datagram's length must still fit its field, which in IPv4 covers the header too.
    u16::try_from(offset + bytes + ip.len - if A::IS_V6 { data_at } else { 0 }).ok()?;
    describe::<A>(packet.get_mut(..ip.len)?, data_at, offset + bytes, more)
}
