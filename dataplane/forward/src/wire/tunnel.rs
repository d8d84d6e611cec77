//! The tunnel formats. A new tunnel mode is one arm of [`Encapsulation::new`].

use tenbin_slice::{Forwarding, Listener, Tunnel};

use super::{
    ETHERNET_LEN, Family, IPV6_MIN_MTU, Ip, IpHeader, UDP, UDP_LEN,
    checksum::{self, Sum},
    family::{DONT_FRAGMENT, HOP_LIMIT},
    read, read_u16,
    rewrite::UDP_CHECKSUM_AT,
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
/// Every length that [`Encapsulation::new`] puts between the outer IP header and the inner.
pub(crate) const HEADER_LENS: [usize; 4] = [0, 4, 12, 30];

/// What goes between the outer IP header and the client's packet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encapsulation {
    /// Aligned to its end, so that one copy of a fixed size serves every mode.
    template: [u8; TEMPLATE_LEN],
    len: u8,
    protocol: u8,
}

/// The outer header's share of what differs from packet to packet.
pub(crate) struct Outer<O> {
    pub(crate) source: O,
    pub(crate) destination: O,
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

    /// Whether the outer packet has a UDP checksum to finish. Over IPv4 it may be left at 0.
    #[inline(always)]
    pub(crate) fn needs_checksum<O: Family>(&self) -> bool {
        O::IS_V6 && self.protocol == UDP
    }

    /// Wraps the `len` bytes of IP in the frame, leaving the Ethernet header to be written. A UDP
    /// checksum is left holding the pseudo-header's sum, as a NIC expects.
    #[inline(always)]
    pub(crate) fn wrap<A: Family, O: Family>(
        &self,
        frame: &mut impl Buffer,
        len: usize,
        Outer { source, destination, entropy, id }: Outer<O>,
    ) -> Option<()> {
        let overhead = self.overhead::<O>();
        let payload_len = u16::try_from(len + usize::from(self.len)).ok()?;
        let frame = frame.reframe(-overhead.cast_signed(), ETHERNET_LEN + overhead + len)?;
        let inner: [u8; 8] = read(frame, ETHERNET_LEN + overhead)?;
        let class = A::class(&inner)?;
        // An IPv6 sender never goes below its minimum, so routers must be free to split those.
        let dont_fragment =
            if A::IS_V6 { len > IPV6_MIN_MTU } else { read_u16(&inner, 6)? & DONT_FRAGMENT != 0 };

        write(frame, ETHERNET_LEN + overhead - TEMPLATE_LEN, self.template)?;
        let (packet, protocol) = (frame.get_mut(ETHERNET_LEN..)?, self.protocol);
        let header = IpHeader {
            source,
            destination,
            protocol,
            payload_len,
            class,
            hop_limit: HOP_LIMIT,
            // 0 would mean "no label".
            flow_label: (entropy & 0xf_ffff).max(1),
            id,
            dont_fragment,
        };
        O::write_header(packet, &header)?;
        if protocol == UDP {
            let udp = packet.get_mut(O::HEADER_LEN..)?.first_chunk_mut::<UDP_LEN>()?;
            write_u16(udp, 0, DYNAMIC_PORTS | (entropy & 0xffff) as u16)?;
            write_u16(udp, 4, payload_len)?;
            if self.needs_checksum::<O>() {
                let pseudo_header = Sum::pseudo_header(source, destination, UDP, payload_len);
                write_u16(udp, UDP_CHECKSUM_AT, pseudo_header.fold())?;
            }
        }
        Some(())
    }

    /// Whether a quoted packet with these outer headers could be of this tunnel.
    pub(crate) fn could_have_sent<O: Family>(&self, outer: &Ip<O>, header_len: usize) -> bool {
        outer.protocol == self.protocol && usize::from(self.len) == header_len
    }
}

pub(crate) fn is_tunnel_protocol(protocol: u8) -> bool {
    [IPV4_IN_IP, IPV6_IN_IP, GRE, UDP].contains(&protocol)
}

/// Does in software what a NIC would do to a packet fresh from [`Encapsulation::wrap`].
pub(crate) fn finish_udp_checksum<O: Family>(frame: &mut [u8]) -> Option<()> {
    let udp = frame.get_mut(ETHERNET_LEN + O::HEADER_LEN..)?;
    write_u16(udp, UDP_CHECKSUM_AT, checksum::for_udp(Sum::of(&*udp).checksum()))
}
