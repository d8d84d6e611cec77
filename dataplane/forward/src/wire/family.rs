//! What differs between IPv4 and IPv6, so that the pipeline is written once.

use std::{
    fmt::Debug,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use super::{ETHER_TYPE_AT, checksum::Sum, ip_of, read, write, write_u16};

pub(crate) const HOP_LIMIT: u8 = 64;
pub(crate) const DONT_FRAGMENT: u16 = 0x4000;

/// A header with no options, to be written in either family.
#[derive(Clone, Copy)]
pub(crate) struct IpHeader<A> {
    pub(crate) source: A,
    pub(crate) destination: A,
    pub(crate) protocol: u8,
    pub(crate) payload_len: u16,
    /// DSCP and ECN.
    pub(crate) class: u8,
    pub(crate) hop_limit: u8,
    /// IPv6 only.
    pub(crate) flow_label: u32,
    /// IPv4 only.
    pub(crate) id: u16,
    /// IPv4 only.
    pub(crate) dont_fragment: bool,
}

pub(crate) trait Family: Copy + Debug + Ord + Into<IpAddr> {
    const IS_V6: bool;
    const LEN: usize;
    const UNSPECIFIED: Self;
    const LAST: Self;
    const ETHER_TYPE: u16;
    const HEADER_LEN: usize;
    /// The destination follows the source.
    const SOURCE_AT: usize;
    const PROTOCOL_AT: usize;
    const HOP_LIMIT_AT: usize;
    const ICMP: u8;
    /// The first byte of a header without options, and the bits of it that are fixed.
    const PLAIN_FIRST_BYTE: (u8, u8);

    fn bytes(self) -> impl AsRef<[u8]> + Copy;
    fn read(bytes: &[u8], at: usize) -> Option<Self>;
    fn from_ip(address: IpAddr) -> Option<Self>;
    fn to_u128(self) -> u128;
    fn from_u128(bits: u128) -> Option<Self>;
    /// Whether one host could have sent from this address.
    fn is_one_host(self) -> bool;
    fn class(packet: &[u8]) -> Option<u8>;
    fn write_header(packet: &mut [u8], header: &IpHeader<Self>) -> Option<()>;

    /// What follows the Ethernet header, if the frame is of this family.
    #[inline(always)]
    fn packet_in(frame: &[u8]) -> Option<&[u8]> {
        (read(frame, ETHER_TYPE_AT)? == Self::ETHER_TYPE.to_be_bytes()).then(|| ip_of(frame))
    }
}

impl Family for Ipv4Addr {
    const IS_V6: bool = false;
    const LEN: usize = 4;
    const UNSPECIFIED: Self = Self::UNSPECIFIED;
    const LAST: Self = Self::BROADCAST;
    const ETHER_TYPE: u16 = 0x0800;
    const HEADER_LEN: usize = 20;
    const SOURCE_AT: usize = 12;
    const PROTOCOL_AT: usize = 9;
    const HOP_LIMIT_AT: usize = 8;
    const ICMP: u8 = 1;
    const PLAIN_FIRST_BYTE: (u8, u8) = (0x45, 0xff);

    #[inline(always)]
    fn bytes(self) -> impl AsRef<[u8]> + Copy {
        Self::octets(&self)
    }

    #[inline(always)]
    fn read(bytes: &[u8], at: usize) -> Option<Self> {
        read::<4>(bytes, at).map(Self::from)
    }

    #[inline(always)]
    fn from_ip(address: IpAddr) -> Option<Self> {
        if let IpAddr::V4(address) = address { Some(address) } else { None }
    }

    #[inline(always)]
    fn to_u128(self) -> u128 {
        self.to_bits().into()
    }

    #[inline(always)]
    fn from_u128(bits: u128) -> Option<Self> {
        bits.try_into().ok().map(Self::from_bits)
    }

    #[inline]
    fn is_one_host(self) -> bool {
        !(self.is_unspecified() || self.is_multicast() || self.is_broadcast())
    }

    #[inline(always)]
    fn class(packet: &[u8]) -> Option<u8> {
        packet.get(1).copied()
    }

    #[inline(always)]
    fn write_header(packet: &mut [u8], header: &IpHeader<Self>) -> Option<()> {
        let packet = packet.first_chunk_mut::<20>()?;
        let len = header.payload_len.checked_add(20)?;
        // As a little-endian CPU would load them, which is how a sum takes them.
        let word = |first: u16, second: u16| {
            u32::from(first.swap_bytes()) | u32::from(second.swap_bytes()) << 16
        };
        let mut words = [
            word(0x4500 | u16::from(header.class), len),
            word(header.id, if header.dont_fragment { DONT_FRAGMENT } else { 0 }),
            u32::from(header.hop_limit) | u32::from(header.protocol) << 8,
            u32::from_le_bytes(header.source.octets()),
            u32::from_le_bytes(header.destination.octets()),
        ];
        words[2] |= u32::from(Sum::of_words(&words).checksum().swap_bytes()) << 16;
        for (bytes, word) in packet.as_chunks_mut().0.iter_mut().zip(words) {
            *bytes = word.to_le_bytes();
        }
        Some(())
    }
}

impl Family for Ipv6Addr {
    const IS_V6: bool = true;
    const LEN: usize = 16;
    const UNSPECIFIED: Self = Self::UNSPECIFIED;
    const LAST: Self = Self::from_bits(u128::MAX);
    const ETHER_TYPE: u16 = 0x86dd;
    const HEADER_LEN: usize = 40;
    const SOURCE_AT: usize = 8;
    const PROTOCOL_AT: usize = 6;
    const HOP_LIMIT_AT: usize = 7;
    const ICMP: u8 = 58;
    const PLAIN_FIRST_BYTE: (u8, u8) = (0x60, 0xf0);

    #[inline(always)]
    fn bytes(self) -> impl AsRef<[u8]> + Copy {
        Self::octets(&self)
    }

    #[inline(always)]
    fn read(bytes: &[u8], at: usize) -> Option<Self> {
        read::<16>(bytes, at).map(Self::from)
    }

    #[inline(always)]
    fn from_ip(address: IpAddr) -> Option<Self> {
        if let IpAddr::V6(address) = address { Some(address) } else { None }
    }

    #[inline(always)]
    fn to_u128(self) -> u128 {
        self.to_bits()
    }

    #[inline(always)]
    fn from_u128(bits: u128) -> Option<Self> {
        Some(Self::from_bits(bits))
    }

    #[inline]
    fn is_one_host(self) -> bool {
        !(self.is_unspecified() || self.is_multicast())
    }

    #[inline(always)]
    fn class(packet: &[u8]) -> Option<u8> {
        read(packet, 0).map(|[high, low]| high << 4 | low >> 4)
    }

    #[inline(always)]
    fn write_header(packet: &mut [u8], header: &IpHeader<Self>) -> Option<()> {
        let packet = packet.first_chunk_mut::<40>()?;
        let first = 6 << 28 | u32::from(header.class) << 20 | header.flow_label & 0xf_ffff;
        write(packet, 0, first.to_be_bytes())?;
        write_u16(packet, 4, header.payload_len)?;
        write(packet, 6, [header.protocol, header.hop_limit])?;
        write(packet, 8, header.source.bytes())?;
        write(packet, 24, header.destination.bytes())
    }
}
