//! The tunnel formats. A new tunnel mode is one arm of [`Encapsulation::new`].

use tenbin_slice::{Forwarding, Listener, Tunnel};

use super::{
    ETHERNET_LEN, Family, IPV6_MIN_MTU, Ip, UDP, UDP_LEN,
    checksum::{self, Sum},
    family::{DONT_FRAGMENT, HOP_LIMIT},
    read, read_u16,
    rewrite::{IPV4_CHECKSUM_AT, UDP_CHECKSUM_AT},
    write, write_u16,
};
use crate::Buffer;

const GRE: u8 = 47;
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const VXLAN_HAS_VNI: u8 = 0x08;
const VXLAN_SOURCE_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0];
/// Tunnels over UDP take their source ports from the dynamic range, as RFC 7348 advises.
const DYNAMIC_PORTS: u16 = 0xc000;

/// Fits the longest tunnel header, and is shorter than the outer headers that go in front of it.
const TEMPLATE_LEN: usize = 32;

/// What goes between the outer IP header and the client's packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encapsulation {
    /// Aligned to its end, so that one copy of a fixed size serves every mode.
    template: [u8; TEMPLATE_LEN],
    len: u8,
    protocol: u8,
}

/// What the outer headers need beyond the client's packet.
#[derive(Clone, Copy)]
pub(crate) struct Outer {
    /// The same for all of a flow, so that routers and backends can spread flows by it.
    pub(crate) entropy: u32,
    pub(crate) id: u16,
}

impl Encapsulation {
    /// `None` for a mode that is no tunnel.
    pub(crate) fn new(listener: &Listener, inner_is_v6: bool) -> Option<Self> {
        let (in_ip, ether_type) =
            if inner_is_v6 { (IPV6_IN_IP, [0x86, 0xdd]) } else { (IPV4_IN_IP, [0x08, 0x00]) };
        let udp = [[0; 2], listener.tunnel_port().unwrap_or(0).to_be_bytes(), [0; 2], [0; 2]];
        let udp = udp.as_flattened();
        let (protocol, header) = match listener.forwarding {
            Forwarding::Nat | Forwarding::L2 => return None,
            Forwarding::Ipip => (in_ip, vec![]),
            Forwarding::Gre => (GRE, [[0, 0], ether_type].concat()),
            Forwarding::Gue => (UDP, [udp, &[0, in_ip, 0, 0]].concat()),
            Forwarding::Vxlan => {
                let vni = (listener.tunnel.vni.unwrap_or(Tunnel::DEFAULT_VNI) << 8).to_be_bytes();
                let mac = listener.tunnel.mac.unwrap_or(Tunnel::DEFAULT_MAC);
                let flags = [VXLAN_HAS_VNI, 0, 0, 0];
                (UDP, [udp, &flags, &vni, mac.as_bytes(), &VXLAN_SOURCE_MAC, &ether_type].concat())
            }
        };
        let mut template = [0; TEMPLATE_LEN];
        write(&mut template, TEMPLATE_LEN.checked_sub(header.len())?, &header)?;
        Some(Self { template, len: header.len().try_into().ok()?, protocol })
    }

    #[inline(always)]
    pub(crate) fn overhead<O: Family>(&self) -> usize {
        O::HEADER_LEN + usize::from(self.len)
    }

    #[inline(always)]
    pub(crate) fn is_udp(&self) -> bool {
        self.protocol == UDP
    }

    /// Wraps the `len` bytes of IP in the frame, leaving the Ethernet header to be written.
    #[inline(always)]
    pub(crate) fn wrap<A: Family, O: Family>(
        &self,
        buffer: &mut impl Buffer,
        len: usize,
        (source, destination): (O, O),
        outer: Outer,
    ) -> Option<()> {
        let overhead = self.overhead::<O>();
        u16::try_from(len + overhead).ok()?;
        let frame = buffer.reframe(-overhead.cast_signed(), ETHERNET_LEN + overhead + len)?;
        let inner = read(frame, ETHERNET_LEN + overhead)?;
        let constants = self.write_constants(frame, source, destination)?;
        let packet = frame.get_mut(ETHERNET_LEN..)?;
        fill_in::<A, O>(packet, (inner, len), (overhead, self.is_udp(), constants), outer)
    }

    /// Writes what is the same in every packet, over the Ethernet header's place too. Returns what
    /// that adds to the checksum of the IPv4 header, or of UDP's pseudo-header over IPv6.
    #[inline(always)]
    pub(crate) fn write_constants<O: Family>(
        &self,
        frame: &mut [u8],
        from: O,
        to: O,
    ) -> Option<Sum> {
        write(frame, ETHERNET_LEN + self.overhead::<O>() - TEMPLATE_LEN, self.template)?;
        let packet = frame.get_mut(ETHERNET_LEN..)?.get_mut(..O::HEADER_LEN)?;
        write(packet, O::SOURCE_AT, from.bytes())?;
        write(packet, O::SOURCE_AT + O::LEN, to.bytes())?;
        let addresses = Sum::of(from.bytes()) + Sum::of(to.bytes());
        if O::IS_V6 {
            write(packet, O::PROTOCOL_AT, [self.protocol, HOP_LIMIT])?;
            Some(addresses + u16::from(UDP))
        } else {
            write(packet, O::PROTOCOL_AT - 1, [HOP_LIMIT, self.protocol])?;
            Some(addresses + u16::from_be_bytes([HOP_LIMIT, self.protocol]))
        }
    }

    /// Whether a quoted packet with these outer headers could be of this tunnel.
    pub(crate) fn could_have_sent<O: Family>(&self, outer: &Ip<O>, header_len: usize) -> bool {
        outer.protocol == self.protocol && usize::from(self.len) == header_len
    }
}

/// Completes an outer packet that has its [constants](Encapsulation::write_constants), given the
/// inner one's first bytes and length. A UDP checksum over IPv6 is left holding the pseudo-header's
/// sum, as a NIC expects; over IPv4 it may stay 0.
#[inline(always)]
pub(crate) fn fill_in<A: Family, O: Family>(
    packet: &mut [u8],
    (inner, inner_len): ([u8; 8], usize),
    (overhead, is_udp, constants): (usize, bool, Sum),
    Outer { entropy, id }: Outer,
) -> Option<()> {
    let (class, len) = (A::class(&inner)?, overhead + inner_len);
    #[expect(clippy::cast_possible_truncation, reason = "callers have checked the length")]
    let (len, payload_len) = (len as u16, len.wrapping_sub(O::HEADER_LEN) as u16);
    if O::IS_V6 {
        // 0 would mean "no label".
        let first = 6 << 28 | u32::from(class) << 20 | (entropy & 0xf_ffff).max(1);
        write(packet, 0, first.to_be_bytes())?;
        write_u16(packet, 4, payload_len)?;
    } else {
        let flags = match A::IS_V6 {
            // An IPv6 sender never goes below its minimum, so routers must be free to split those.
            true => DONT_FRAGMENT * u16::from(inner_len > IPV6_MIN_MTU),
            false => DONT_FRAGMENT & read_u16(&inner, 6)?,
        };
        // As a little-endian CPU would load them. An ID need only differ, so it isn't swapped.
        let first = 0x45 | u32::from(class) << 8 | u32::from(len.swap_bytes()) << 16;
        let second = u32::from(id) | u32::from(flags.swap_bytes()) << 16;
        write(packet, 0, first.to_le_bytes())?;
        write(packet, 4, second.to_le_bytes())?;
        write_u16(
            packet,
            IPV4_CHECKSUM_AT,
            (constants + Sum::of_words(&[first, second])).checksum(),
        )?;
    }
    if is_udp {
        let udp = packet.get_mut(O::HEADER_LEN..)?.first_chunk_mut::<UDP_LEN>()?;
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
    (0..=TEMPLATE_LEN).step_by(2)
}

/// Does in software what a NIC would do to a packet fresh from [`Encapsulation::wrap`].
pub(crate) fn finish_udp_checksum<O: Family>(frame: &mut [u8]) -> Option<()> {
    let udp = frame.get_mut(ETHERNET_LEN + O::HEADER_LEN..)?;
    write_u16(udp, UDP_CHECKSUM_AT, checksum::for_udp(Sum::of(&*udp).checksum()))
}
