//! Reading and writing headers. Nothing here knows about flows or tables.
//!
//! Every access is checked and gives `None` when the packet is too short.

pub(crate) mod checksum;
pub(crate) mod compose;
mod family;
pub(crate) mod fragment;
mod ip;
pub mod link;
pub(crate) mod nat64;
pub mod proxy_header;
pub(crate) mod quic;
pub(crate) mod rewrite;
mod segment;
pub(crate) mod tunnel;
pub mod vlan;

pub(crate) use family::{DONT_FRAGMENT, Family, IpHeader};
pub(crate) use ip::{Fragment, Ip};
pub(crate) use segment::{Endpoint, Plain, Segment, Tuple, ports_on_wire, protocol_of, tcp_flags};

pub(crate) const ETHERNET_LEN: usize = 14;
pub(crate) const ETHER_TYPE_AT: usize = 12;
pub(crate) const UDP_LEN: usize = 8;
pub(crate) const ICMP_LEN: usize = 8;
pub(crate) const UDP: u8 = 17;
/// Every IPv6 link carries this much, so no sender goes lower.
pub(crate) const IPV6_MIN_MTU: usize = 1280;

#[inline(always)]
pub(crate) fn read<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

#[inline(always)]
pub(crate) fn read_u16(bytes: &[u8], at: usize) -> Option<u16> {
    read(bytes, at).map(u16::from_be_bytes)
}

#[inline(always)]
pub(crate) fn read_u32(bytes: &[u8], at: usize) -> Option<u32> {
    read(bytes, at).map(u32::from_be_bytes)
}

#[inline(always)]
pub(crate) fn write(bytes: &mut [u8], at: usize, value: impl AsRef<[u8]>) -> Option<()> {
    let value = value.as_ref();
    bytes.get_mut(at..)?.get_mut(..value.len())?.copy_from_slice(value);
    Some(())
}

#[inline(always)]
pub(crate) fn write_u16(bytes: &mut [u8], at: usize, value: u16) -> Option<()> {
    write(bytes, at, value.to_be_bytes())
}

/// In two words that overlap, which takes fewer moves than its three parts.
#[inline(always)]
pub(crate) fn set_ethernet(frame: &mut [u8], header: &[u8; ETHERNET_LEN]) -> Option<()> {
    write(frame, ETHERNET_LEN - 8, read::<8>(header, ETHERNET_LEN - 8)?)?;
    write(frame, 0, read::<8>(header, 0)?)
}

/// What follows a frame's Ethernet header.
#[inline(always)]
pub(crate) fn ip_of(frame: &[u8]) -> &[u8] {
    frame.get(ETHERNET_LEN..).unwrap_or_default()
}

#[inline(always)]
pub(crate) fn ip_of_mut(frame: &mut [u8]) -> &mut [u8] {
    frame.get_mut(ETHERNET_LEN..).unwrap_or_default()
}
