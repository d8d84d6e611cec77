//! The tunnel formats. A new tunnel mode is two [`Format`]s and one arm of [`Encapsulation::new`].

use std::net::{Ipv4Addr, Ipv6Addr};

use tenbin_slice::{Forwarding, Listener, Tunnel};

use super::{
    ETHERNET_LEN, Family, IPV6_MIN_MTU, Ip, UDP, UDP_LEN,
    checksum::{self, Sum},
    family::{DONT_FRAGMENT, HOP_LIMIT},
    ip_of, ip_of_mut, read,
    rewrite::{IPV4_CHECKSUM_AT, UDP_CHECKSUM_AT},
    write, write_u16,
};
use crate::Buffer;

const IPV4_WITHOUT_OPTIONS: u32 = 0x45 << 24;
const GRE: u8 = 47;
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const VXLAN_HAS_VNI: u8 = 0x08;
const VXLAN_SOURCE_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0];
/// Tunnels over UDP take their source ports from the dynamic range, as RFC 7348 advises.
const DYNAMIC_PORTS: u16 = 0xc000;

/// Fits the longest tunnel header.
const MAX_HEADER_LEN: usize = 32;
/// Ethernet, IPv4 and GUE fit in this, and Ethernet, IPv6 and VXLAN in twice as much.
const SHORT_LEN: usize = 48;
const IPV6_LEN_AT: usize = 4;

/// A tunnel mode over one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Format {
    IpipOverIpv4,
    GreOverIpv4,
    GueOverIpv4,
    VxlanOverIpv4,
    IpipOverIpv6,
    GreOverIpv6,
    GueOverIpv6,
    VxlanOverIpv6,
}

impl Format {
    /// Whether it is over IPv6, whether over UDP, and the length of its own headers.
    #[inline(always)]
    fn layout(self) -> (bool, bool, usize) {
        const GRE_LEN: usize = 4;
        const GUE_LEN: usize = UDP_LEN + 4;
        const VXLAN_LEN: usize = UDP_LEN + 8 + ETHERNET_LEN;
        match self {
            Self::IpipOverIpv4 => (false, false, 0),
            Self::GreOverIpv4 => (false, false, GRE_LEN),
            Self::GueOverIpv4 => (false, true, GUE_LEN),
            Self::VxlanOverIpv4 => (false, true, VXLAN_LEN),
            Self::IpipOverIpv6 => (true, false, 0),
            Self::GreOverIpv6 => (true, false, GRE_LEN),
            Self::GueOverIpv6 => (true, true, GUE_LEN),
            Self::VxlanOverIpv6 => (true, true, VXLAN_LEN),
        }
    }

    #[inline(always)]
    pub(crate) fn is_over_ipv6(self) -> bool {
        self.layout().0
    }

    #[inline(always)]
    fn is_udp(self) -> bool {
        self.layout().1
    }

    #[inline(always)]
    fn header_len(self) -> usize {
        self.layout().2
    }

    /// What its headers and the outer IP header add to a packet.
    #[inline(always)]
    pub(crate) fn growth(self) -> usize {
        let ip_len = if self.is_over_ipv6() { Ipv6Addr::HEADER_LEN } else { Ipv4Addr::HEADER_LEN };
        ip_len + self.header_len()
    }

    /// Whether [wrapping](OuterHeaders::wrap) leaves a checksum of the whole packet to be finished.
    #[inline(always)]
    pub(crate) fn lacks_checksum(self) -> bool {
        self.is_udp() && self.is_over_ipv6()
    }
}

/// What goes between the outer IP header and the client's packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encapsulation {
    header: [u8; MAX_HEADER_LEN],
    protocol: u8,
    /// Over IPv4 and over IPv6.
    formats: [Format; 2],
}

/// What the outer headers need beyond the client's packet.
#[derive(Clone, Copy)]
pub(crate) struct Outer {
    /// The same for all of a flow, so that routers and backends can spread flows by it.
    pub(crate) entropy: u32,
    /// Of 16 bits.
    pub(crate) id: u32,
}

impl Encapsulation {
    /// `None` for a mode that is no tunnel.
    pub(crate) fn new(listener: &Listener, inner_is_v6: bool) -> Option<Self> {
        use Format::*;
        let (in_ip, ether_type) =
            if inner_is_v6 { (IPV6_IN_IP, [0x86, 0xdd]) } else { (IPV4_IN_IP, [0x08, 0x00]) };
        let udp = [[0; 2], listener.tunnel_port().unwrap_or(0).to_be_bytes(), [0; 2], [0; 2]];
        let udp = udp.as_flattened();
        let (protocol, header, formats) = match listener.forwarding {
            Forwarding::Nat | Forwarding::L2 => return None,
            Forwarding::Ipip => (in_ip, vec![], [IpipOverIpv4, IpipOverIpv6]),
            Forwarding::Gre => (GRE, [[0, 0], ether_type].concat(), [GreOverIpv4, GreOverIpv6]),
            Forwarding::Gue => (UDP, [udp, &[0, in_ip, 0, 0]].concat(), [GueOverIpv4, GueOverIpv6]),
            Forwarding::Vxlan => {
                let vni = (listener.tunnel.vni.unwrap_or(Tunnel::DEFAULT_VNI) << 8).to_be_bytes();
                let mac = listener.tunnel.mac.unwrap_or(Tunnel::DEFAULT_MAC);
                let flags = [VXLAN_HAS_VNI, 0, 0, 0];
                let parts = [udp, &flags, &vni, mac.as_bytes(), &VXLAN_SOURCE_MAC, &ether_type];
                (UDP, parts.concat(), [VxlanOverIpv4, VxlanOverIpv6])
            }
        };
        let mut padded = [0; MAX_HEADER_LEN];
        write(&mut padded, 0, &header)?;
        Some(Self { header: padded, protocol, formats })
    }

    #[inline(always)]
    pub(crate) fn overhead<O: Family>(&self) -> usize {
        self.format::<O>().growth()
    }

    #[inline(always)]
    pub(crate) fn format<O: Family>(&self) -> Format {
        if O::IS_V6 { self.formats[1] } else { self.formats[0] }
    }

    /// Their Ethernet header is blank. An unspecified source is left for each packet to [set](OuterHeaders::wrap).
    pub(crate) fn outer_headers<O: Family>(&self, from: O, to: O) -> OuterHeaders {
        let mut bytes = [0; _];
        let packet = ip_of_mut(&mut bytes);
        write(packet, O::SOURCE_AT, from.bytes());
        write(packet, O::SOURCE_AT + O::LEN, to.bytes());
        write(packet, O::PROTOCOL_AT, [self.protocol]);
        write(packet, O::HOP_LIMIT_AT, [HOP_LIMIT]);
        write(packet, O::HEADER_LEN, self.header);
        let addresses = Sum::of(from.bytes()) + Sum::of(to.bytes());
        if !O::IS_V6 {
            let sum = addresses + Sum::of([HOP_LIMIT, self.protocol]);
            write_u16(packet, IPV4_CHECKSUM_AT, sum.fold());
        }
        if O::IS_V6 && self.protocol == UDP {
            write_u16(packet, O::HEADER_LEN + UDP_CHECKSUM_AT, (addresses + u16::from(UDP)).fold());
        }
        OuterHeaders(bytes)
    }

    /// Whether a quoted packet with these outer headers could be of this tunnel.
    pub(crate) fn could_have_sent<O: Family>(&self, outer: &Ip<O>, header_len: usize) -> bool {
        outer.protocol == self.protocol && self.format::<O>().header_len() == header_len
    }
}

/// A tunnel's frame with nothing in it, from its Ethernet header on. The checksum of its IPv4 header,
/// or of its UDP header over IPv6, holds the sum of what is the same in every packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct OuterHeaders([u8; 2 * SHORT_LEN]);

/// What follows the Ethernet header where there is no tunnel.
pub(crate) type Spare = [u8; 2 * SHORT_LEN - ETHERNET_LEN];

impl OuterHeaders {
    pub(crate) const BLANK: Self = Self([0; _]);

    #[inline(always)]
    pub(crate) fn ethernet(&self) -> &[u8; ETHERNET_LEN] {
        self.0.first_chunk().unwrap_or(&[0; _])
    }

    #[inline(always)]
    pub(crate) fn spare(&self) -> &Spare {
        self.0.last_chunk().unwrap_or(&[0; _])
    }

    pub(crate) fn set_ethernet(&mut self, ethernet: [u8; ETHERNET_LEN]) {
        write(&mut self.0, 0, ethernet);
    }

    pub(crate) fn set_spare(&mut self, spare: Spare) {
        write(&mut self.0, ETHERNET_LEN, spare);
    }

    /// Puts the headers in front of an IP packet of `len` bytes, and returns them. `source` is for headers
    /// that were made without one. After `None` the packet is unchanged: it had no room.
    #[inline(always)]
    pub(crate) fn wrap<'a, A: Family, O: Family>(
        &self,
        format: Format,
        packet: &'a mut impl Buffer,
        len: usize,
        source: Option<O>,
        outer: Outer,
    ) -> Option<&'a mut [u8]> {
        let (growth, is_udp) = (format.growth(), format.is_udp());
        let sum_at = if O::IS_V6 { O::HEADER_LEN + UDP_CHECKSUM_AT } else { IPV4_CHECKSUM_AT };
        let mut constants = Sum::of(read::<2>(ip_of(&self.0), sum_at)?);
        let frame = packet.reframe(-growth.cast_signed(), ETHERNET_LEN + growth + len)?;
        let (headers, inner) = frame.split_at_mut_checked(ETHERNET_LEN + growth)?;
        let inner = (inner.first_chunk()?, len);
        // Two copies of a fixed size, which overlap, serve every length.
        if (ETHERNET_LEN + O::HEADER_LEN..=SHORT_LEN).contains(&headers.len()) {
            self.copy_ends::<32, 16>(headers)?;
        } else {
            self.copy_ends::<SHORT_LEN, SHORT_LEN>(headers)?;
        }
        if let Some(source) = source {
            write(headers, ETHERNET_LEN + O::SOURCE_AT, source.bytes())?;
            constants = constants + Sum::of(source.bytes());
        }
        fill_in::<A, O>(ip_of_mut(headers), inner, (is_udp, constants), outer)?;
        Some(headers)
    }

    #[inline(always)]
    fn copy_ends<const FRONT: usize, const BACK: usize>(&self, to: &mut [u8]) -> Option<()> {
        let from = self.0.get(..to.len())?;
        *to.last_chunk_mut::<BACK>()? = *from.last_chunk()?;
        *to.first_chunk_mut::<FRONT>()? = *from.first_chunk()?;
        Some(())
    }
}

/// Writes what differs from packet to packet. A UDP checksum over IPv6 is left holding the
/// pseudo-header's sum, as a NIC expects; over IPv4 it may stay 0.
#[inline(always)]
fn fill_in<A: Family, O: Family>(
    headers: &mut [u8],
    (inner, inner_len): (&[u8; 8], usize),
    (is_udp, constants): (bool, Sum),
    Outer { entropy, id }: Outer,
) -> Option<()> {
    let len = headers.len() + inner_len;
    #[expect(clippy::cast_possible_truncation, reason = "callers have checked the length")]
    let (len, payload_len) = (len as u32, len.wrapping_sub(O::HEADER_LEN) as u16);
    if O::IS_V6 {
        // 0 would mean "no label".
        let first = 6 << 28 | u32::from(A::class(inner)?) << 20 | (entropy & 0xf_ffff).max(1);
        write(headers, 0, first.to_be_bytes())?;
        write_u16(headers, IPV6_LEN_AT, payload_len)?;
    } else {
        // Two words, as a little-endian CPU would load them.
        const NO_SPLITTING: u32 = (DONT_FRAGMENT as u32).swap_bytes();
        let (class, flags) = if A::IS_V6 {
            // An IPv6 sender never goes below its minimum, so routers must be free to split those.
            (u32::from(A::class(inner)?) << 8, NO_SPLITTING * u32::from(inner_len > IPV6_MIN_MTU))
        } else {
            let word = |at| read(inner, at).map(u32::from_le_bytes);
            (word(0)? & 0xff00, word(4)? & NO_SPLITTING)
        };
        // An ID need only differ, so it isn't swapped.
        let words = [(IPV4_WITHOUT_OPTIONS + len).swap_bytes() + class, id + flags];
        write(headers, 0, words[0].to_le_bytes())?;
        write(headers, 4, words[1].to_le_bytes())?;
        write_u16(
            headers,
            IPV4_CHECKSUM_AT,
            (constants + Sum::of_words(&words)).checksum_of_nonzero(),
        )?;
    }
    if is_udp {
        let udp = headers.get_mut(O::HEADER_LEN..)?.first_chunk_mut::<UDP_LEN>()?;
        write_u16(udp, 0, DYNAMIC_PORTS | (entropy & 0xffff) as u16)?;
        write_u16(udp, 4, payload_len)?;
        if O::IS_V6 {
            write_u16(udp, UDP_CHECKSUM_AT, (constants + payload_len).fold())?;
        }
    }
    Some(())
}

/// Every length that a mode could put between the outer IP header and the inner.
pub(crate) fn header_lens() -> impl Iterator<Item = usize> {
    (0..=MAX_HEADER_LEN).step_by(2)
}

/// Does in software what a NIC would do to a packet fresh from [`OuterHeaders::wrap`].
pub(crate) fn finish_udp_checksum<O: Family>(frame: &mut [u8]) -> Option<()> {
    let udp = frame.get_mut(ETHERNET_LEN + O::HEADER_LEN..)?;
    write_u16(udp, UDP_CHECKSUM_AT, checksum::for_udp(Sum::of(&*udp).checksum()))
}
