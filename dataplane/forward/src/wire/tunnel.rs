//! The tunnel formats. A new tunnel mode is one arm of [`Encapsulation::new`].

use tenbin_slice::{Forwarding, Listener, Tunnel};

use super::{
    ETHERNET_LEN, Family, IPV6_MIN_MTU, Ip, UDP, UDP_LEN,
    checksum::{self, Sum},
    family::{DONT_FRAGMENT, HOP_LIMIT},
    ip_of_mut, read, read_u16,
    rewrite::{IPV4_CHECKSUM_AT, UDP_CHECKSUM_AT},
    write, write_u16,
};
use crate::buffer::{WINDOW_FRONT, Window};

const GRE: u8 = 47;
const IPV4_IN_IP: u8 = 4;
const IPV6_IN_IP: u8 = 41;
const VXLAN_HAS_VNI: u8 = 0x08;
const VXLAN_SOURCE_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0];
/// Tunnels over UDP take their source ports from the dynamic range, as RFC 7348 advises.
const DYNAMIC_PORTS: u16 = 0xc000;

/// Fits the longest tunnel header.
const MAX_HEADER_LEN: usize = 32;
/// IPv4 and GUE.
const SHORT_LEN: usize = 32;
/// IPv6 and VXLAN, rounded up.
const LONG_LEN: usize = 72;
/// In a window: where the client's packet starts.
const INNER_AT: usize = WINDOW_FRONT + ETHERNET_LEN;

/// What goes between the outer IP header and the client's packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encapsulation {
    header: [u8; MAX_HEADER_LEN],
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
        let mut padded = [0; MAX_HEADER_LEN];
        write(&mut padded, 0, &header)?;
        Some(Self { header: padded, len: header.len().try_into().ok()?, protocol })
    }

    #[inline(always)]
    pub(crate) fn overhead<O: Family>(&self) -> usize {
        O::HEADER_LEN + usize::from(self.len)
    }

    /// An unspecified source is left for each packet to [set](OuterHeaders::wrap).
    pub(crate) fn outer_headers<O: Family>(&self, from: O, to: O) -> OuterHeaders {
        let mut bytes = [0; LONG_LEN];
        let packet = bytes.get_mut(LONG_LEN - self.overhead::<O>()..).unwrap_or_default();
        write(packet, O::SOURCE_AT, from.bytes());
        write(packet, O::SOURCE_AT + O::LEN, to.bytes());
        write(packet, O::PROTOCOL_AT, [self.protocol]);
        write(packet, O::HOP_LIMIT_AT, [HOP_LIMIT]);
        write(packet, O::HEADER_LEN, self.header.get(..self.len.into()).unwrap_or_default());
        let rest = if O::IS_V6 { [0, UDP] } else { [HOP_LIMIT, self.protocol] };
        OuterHeaders {
            len: self.overhead::<O>().try_into().unwrap_or(0),
            is_udp: self.protocol == UDP,
            constants: (Sum::of(from.bytes()) + Sum::of(to.bytes()) + Sum::of(rest))
                .fold()
                .to_be_bytes(),
            back: read(&bytes, LONG_LEN - SHORT_LEN).unwrap_or_default(),
            front: read(&bytes, 0).unwrap_or([0; LONG_LEN - SHORT_LEN]),
        }
    }

    /// Whether a quoted packet with these outer headers could be of this tunnel.
    pub(crate) fn could_have_sent<O: Family>(&self, outer: &Ip<O>, header_len: usize) -> bool {
        outer.protocol == self.protocol && usize::from(self.len) == header_len
    }
}

/// What is the same in all of a tunnel's packets, aligned to its end so that copies of a fixed size
/// serve every mode.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct OuterHeaders {
    len: u8,
    pub(crate) is_udp: bool,
    /// What they add to the checksum of the IPv4 header, or of UDP's pseudo-header over IPv6.
    constants: [u8; 2],
    back: [u8; SHORT_LEN],
    front: [u8; LONG_LEN - SHORT_LEN],
}

impl OuterHeaders {
    /// The limit only shows the compiler a bound.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.len).min(LONG_LEN)
    }

    /// Puts the headers in front of `inner_len` bytes of IP, and returns the new frame, which
    /// lacks its Ethernet header. `source` is for headers that were made without one.
    #[inline(always)]
    pub(crate) fn wrap<'a, A: Family, O: Family>(
        &self,
        window: &'a mut Window,
        inner_len: usize,
        source: Option<O>,
        outer: Outer,
    ) -> Option<&'a mut [u8]> {
        if self.len() > SHORT_LEN {
            write(window, INNER_AT - LONG_LEN, self.front)?;
        }
        write(window, INNER_AT - SHORT_LEN, self.back)?;
        let inner = read(window, INNER_AT)?;
        let frame = window.get_mut(WINDOW_FRONT - self.len()..)?;
        let mut constants = Sum::of(self.constants);
        if let Some(source) = source {
            write(frame, ETHERNET_LEN + O::SOURCE_AT, source.bytes())?;
            constants = constants + Sum::of(source.bytes());
        }
        let headers = (self.len(), self.is_udp, constants);
        fill_in::<A, O>(ip_of_mut(frame), (inner, inner_len), headers, outer)?;
        Some(frame)
    }
}

/// Writes what differs from packet to packet, given the inner one's first bytes and length. A UDP
/// checksum over IPv6 is left holding the pseudo-header's sum, as a NIC expects; over IPv4 it may
/// stay 0.
#[inline(always)]
fn fill_in<A: Family, O: Family>(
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
    (0..=MAX_HEADER_LEN).step_by(2)
}

/// Does in software what a NIC would do to a packet fresh from [`OuterHeaders::wrap`].
pub(crate) fn finish_udp_checksum<O: Family>(frame: &mut [u8]) -> Option<()> {
    let udp = frame.get_mut(ETHERNET_LEN + O::HEADER_LEN..)?;
    write_u16(udp, UDP_CHECKSUM_AT, checksum::for_udp(Sum::of(&*udp).checksum()))
}
