//! Takes apart a frame that was sent, and panics if a length or a checksum in it is wrong.

use std::net::{IpAddr, SocketAddr};

use etherparse::{Ipv4HeaderSlice, Ipv6HeaderSlice};

use crate::{ETHERNET_LEN, TCP, UDP, checksum, transport_checksum};

const GUE_PORT: u16 = 6080;
const VXLAN_PORT: u16 = 4789;

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from(u16_at(bytes, at)) << 16 | u32::from(u16_at(bytes, at + 2))
}

/// An IP packet, or as much of one as an ICMP error quotes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ip {
    pub from: IpAddr,
    pub to: IpAddr,
    pub protocol: u8,
    pub class: u8,
    pub hop_limit: u8,
    pub flow_label: u32,
    pub dont_fragment: bool,
    /// The ID, the offset in bytes, and whether more follow.
    pub fragment: Option<(u32, usize, bool)>,
    /// As the header states it.
    pub len: usize,
    pub payload: Vec<u8>,
    pub bytes: Vec<u8>,
}

impl Ip {
    pub fn parse(bytes: &[u8]) -> Self {
        if bytes[0] >> 4 == 4 { Self::parse_v4(bytes) } else { Self::parse_v6(bytes) }
    }

    fn parse_v4(bytes: &[u8]) -> Self {
        let header = Ipv4HeaderSlice::from_slice(bytes).expect("an IPv4 header");
        assert_eq!(checksum(header.slice()), [0, 0], "IPv4 header checksum");
        let offset = usize::from(header.fragments_offset().value()) * 8;
        let fragment = (header.identification().into(), offset, header.more_fragments());
        Self {
            from: header.source_addr().into(),
            to: header.destination_addr().into(),
            protocol: header.protocol().0,
            class: bytes[1],
            hop_limit: header.ttl(),
            flow_label: 0,
            dont_fragment: header.dont_fragment(),
            fragment: header.is_fragmenting_payload().then_some(fragment),
            len: header.total_len().into(),
            payload: bytes[header.slice().len()..].into(),
            bytes: bytes.into(),
        }
    }

    fn parse_v6(bytes: &[u8]) -> Self {
        let header = Ipv6HeaderSlice::from_slice(bytes).expect("an IPv6 header");
        let (mut protocol, mut rest, mut fragment) = (header.next_header().0, &bytes[40..], None);
        while matches!(protocol, 0 | 43 | 44 | 60) && fragment.is_none() {
            if protocol == 44 {
                let place = u16_at(rest, 2);
                fragment = Some((u32_at(rest, 4), usize::from(place & !7), place & 1 == 1));
            }
            (protocol, rest) = (rest[0], &rest[8 + 8 * usize::from(rest[1])..]);
        }
        Self {
            from: header.source_addr().into(),
            to: header.destination_addr().into(),
            protocol,
            class: header.traffic_class(),
            hop_limit: header.hop_limit(),
            flow_label: header.flow_label().value(),
            dont_fragment: true,
            fragment,
            len: 40 + usize::from(header.payload_length()),
            payload: rest.into(),
            bytes: bytes.into(),
        }
    }

    pub fn checked(bytes: &[u8]) -> Self {
        let ip = Self::parse(bytes);
        assert_eq!(ip.len, bytes.len(), "IP length");
        if ip.fragment.is_none() && matches!(ip.protocol, 1 | 58 | TCP | UDP) {
            let optional = ip.protocol == UDP && ip.from.is_ipv4();
            let absent = ip.protocol == UDP && ip.udp_checksum() == 0;
            let sum = transport_checksum(ip.from, ip.to, ip.protocol, &ip.payload);
            assert!(if absent { optional } else { sum == [0, 0] }, "checksum of {ip:02x?}");
            assert!(ip.protocol != UDP || usize::from(u16_at(&ip.payload, 4)) == ip.payload.len());
        }
        ip
    }

    pub fn source(&self) -> SocketAddr {
        SocketAddr::new(self.from, u16_at(&self.payload, 0))
    }

    pub fn destination(&self) -> SocketAddr {
        SocketAddr::new(self.to, u16_at(&self.payload, 2))
    }

    pub fn udp_checksum(&self) -> u16 {
        u16_at(&self.payload, 6)
    }

    /// A TCP packet's flags, sequence number and acknowledgement.
    pub fn tcp(&self) -> (u8, u32, u32) {
        assert_eq!(self.protocol, TCP);
        (self.payload[13], u32_at(&self.payload, 4), u32_at(&self.payload, 8))
    }

    pub fn tcp_options(&self) -> &[u8] {
        &self.payload[20..self.transport_len()]
    }

    /// What follows the TCP or UDP header.
    pub fn data(&self) -> &[u8] {
        &self.payload[self.transport_len()..]
    }

    fn transport_len(&self) -> usize {
        if self.protocol == TCP { 4 * usize::from(self.payload[12] >> 4) } else { 8 }
    }

    /// An ICMP message's type and code, its second word, and what follows.
    pub fn icmp(&self) -> ([u8; 2], u32, &[u8]) {
        assert!(matches!(self.protocol, 1 | 58), "not ICMP: {self:?}");
        ([self.payload[0], self.payload[1]], u32_at(&self.payload, 4), &self.payload[8..])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tunnel {
    /// As a slice names it.
    pub mode: &'static str,
    pub outer: Ip,
    /// What lies between the outer IP or UDP header and the inner packet.
    pub header: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub frame: Vec<u8>,
    pub tunnel: Option<Tunnel>,
    /// The innermost packet.
    pub ip: Ip,
}

impl Seen {
    pub fn new(frame: &[u8]) -> Self {
        let ether_type =
            |packet: &[u8]| if packet[0] >> 4 == 4 { [0x08, 0x00] } else { [0x86, 0xdd] };
        let in_ip = |packet: &[u8]| if packet[0] >> 4 == 4 { 4 } else { 41 };
        let outer = Ip::checked(&frame[ETHERNET_LEN..]);
        assert_eq!(frame[12..14], ether_type(&outer.bytes));

        let port = || outer.destination().port();
        let (mode, start, end) = match outer.protocol {
            _ if outer.fragment.is_some() => ("", 0, 0),
            4 | 41 => ("ipip", 0, 0),
            47 => ("gre", 0, 4),
            UDP if port() == GUE_PORT => ("gue", 8, 12),
            UDP if port() == VXLAN_PORT => ("vxlan", 8, 30),
            _ => ("", 0, 0),
        };
        let (header, inner) = (outer.payload[start..end].to_vec(), &outer.payload[end..]);
        match mode {
            "ipip" => assert_eq!(outer.protocol, in_ip(inner)),
            "gre" => assert_eq!(header, [[0, 0], ether_type(inner)].concat()),
            "gue" => assert_eq!(header, [0, in_ip(inner), 0, 0]),
            "vxlan" => assert_eq!(
                (&header[..4], &header[20..]),
                (&[8, 0, 0, 0][..], &ether_type(inner)[..])
            ),
            _ => return Self { frame: frame.into(), tunnel: None, ip: outer },
        }
        Self {
            frame: frame.into(),
            ip: Ip::checked(inner),
            tunnel: Some(Tunnel { mode, outer, header }),
        }
    }

    pub fn next_hop(&self) -> [u8; 6] {
        *self.frame.first_chunk().expect("an Ethernet header")
    }

    /// The outermost destination.
    pub fn addressee(&self) -> IpAddr {
        self.tunnel.as_ref().map_or(self.ip.to, |tunnel| tunnel.outer.to)
    }
}
