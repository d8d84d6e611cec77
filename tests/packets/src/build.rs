//! Ethernet frames with correct lengths and checksums.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::{
    ETHERNET_LEN, PORT_MAC, ROUTER_MAC, TCP, UDP, be16, checksum, octets, transport_checksum,
};

/// A TCP or UDP packet.
#[derive(Clone, Debug)]
pub struct Packet {
    pub from: SocketAddr,
    pub to: SocketAddr,
    pub protocol: u8,
    pub flags: u8,
    pub sequence: u32,
    pub acknowledged: u32,
    pub tcp_options: Vec<u8>,
    pub payload: Vec<u8>,
    /// DSCP and ECN.
    pub class: u8,
    /// Or the TTL.
    pub hop_limit: u8,
    pub dont_fragment: bool,
    /// Words of IPv4 options, or the number of IPv6 extension headers.
    pub extras: u8,
}

impl Packet {
    pub fn tcp(from: SocketAddr, to: SocketAddr, flags: u8) -> Self {
        Self { protocol: TCP, flags, ..Self::udp(from, to) }
    }

    pub fn udp(from: SocketAddr, to: SocketAddr) -> Self {
        Self {
            from,
            to,
            protocol: UDP,
            flags: 0,
            sequence: 0,
            acknowledged: 0,
            tcp_options: vec![],
            payload: vec![],
            class: 0,
            hop_limit: 64,
            dont_fragment: true,
            extras: 0,
        }
    }

    pub fn numbers(self, sequence: u32, acknowledged: u32) -> Self {
        Self { sequence, acknowledged, ..self }
    }

    /// Fills the payload with a pattern, so that the IP packet has `len` bytes.
    pub fn sized(mut self, len: usize) -> Self {
        self.payload.clear();
        let room = len + ETHERNET_LEN - self.frame().len();
        Self { payload: (1..=251).cycle().take(room).collect(), ..self }
    }

    pub fn frame(&self) -> Vec<u8> {
        let ports = [self.from.port().to_be_bytes(), self.to.port().to_be_bytes()].concat();
        let (rest, checksum_at) = if self.protocol == TCP {
            let words = u8::try_from(5 + self.tcp_options.len() / 4).expect("short options");
            let numbers = [self.sequence.to_be_bytes(), self.acknowledged.to_be_bytes()].concat();
            let fixed = [words << 4, self.flags, 0xff, 0xff, 0, 0, 0, 0];
            ([&numbers, &fixed[..], &self.tcp_options].concat(), 16)
        } else {
            ([be16(8 + self.payload.len()), [0, 0]].concat(), 6)
        };
        let mut message = [&ports[..], &rest, &self.payload].concat();
        let sum = transport_checksum(self.from.ip(), self.to.ip(), self.protocol, &message);
        let sum = if self.protocol == UDP && sum == [0, 0] { [0xff; 2] } else { sum };
        message[checksum_at..][..2].copy_from_slice(&sum);
        self.wrap(&message)
    }

    fn wrap(&self, message: &[u8]) -> Vec<u8> {
        let Self { class, extras, protocol, hop_limit, .. } = *self;
        let addresses = [octets(self.from.ip()), octets(self.to.ip())].concat();
        if self.from.is_ipv4() {
            let options = vec![1; 4 * usize::from(extras)];
            let (len, flags) =
                (be16(20 + options.len() + message.len()), u8::from(self.dont_fragment) << 6);
            let fixed = [
                0x45 + extras,
                class,
                len[0],
                len[1],
                0x12,
                0x34,
                flags,
                0,
                hop_limit,
                protocol,
                0,
                0,
            ];
            let mut header = [&fixed[..], &addresses, &options].concat();
            let sum = checksum(&header);
            header[10..12].copy_from_slice(&sum);
            return ethernet(0x0800, &[&header, message]);
        }
        // Hop-by-hop options, then destination options, each holding only padding.
        let mut chain: Vec<u8> = (0..extras).map(|index| if index == 0 { 0 } else { 60 }).collect();
        chain.push(protocol);
        let headers: Vec<u8> =
            chain[1..].iter().flat_map(|&next| [next, 0, 1, 4, 0, 0, 0, 0]).collect();
        let len = be16(headers.len() + message.len());
        let fixed = [0x60 | class >> 4, class << 4, 0, 0, len[0], len[1], chain[0], hop_limit];
        ethernet(0x86dd, &[&fixed, &addresses, &headers, message])
    }
}

fn ethernet(ether_type: u16, parts: &[&[u8]]) -> Vec<u8> {
    [&PORT_MAC, &ROUTER_MAC, &ether_type.to_be_bytes()[..], &parts.concat()].concat()
}

/// With an 802.1Q tag.
pub fn tagged(frame: &[u8], priority: u8, vlan: u16) -> Vec<u8> {
    let control = u16::from(priority) << 13 | vlan;
    [&frame[..12], &[0x81, 0], &control.to_be_bytes(), &frame[12..]].concat()
}

/// Or the TTL, in a frame without IPv4 options.
pub fn set_hop_limit(frame: &mut [u8], hop_limit: u8) {
    let ip = &mut frame[ETHERNET_LEN..];
    if ip[0] >> 4 == 6 {
        ip[7] = hop_limit;
        return;
    }
    (ip[8], ip[10], ip[11]) = (hop_limit, 0, 0);
    let sum = checksum(&ip[..20]);
    ip[10..12].copy_from_slice(&sum);
}

pub fn ip_frame(from: IpAddr, to: IpAddr, protocol: u8, message: &[u8]) -> Vec<u8> {
    Packet { protocol, ..Packet::udp((from, 0).into(), (to, 0).into()) }.wrap(message)
}

/// `kind` is the type and the code.
pub fn icmp(from: IpAddr, to: IpAddr, kind: [u8; 2], word: u32, body: &[u8]) -> Vec<u8> {
    let protocol = if from.is_ipv4() { 1 } else { 58 };
    let mut message = [&kind[..], &[0, 0], &word.to_be_bytes(), body].concat();
    let sum = transport_checksum(from, to, protocol, &message);
    message[2..4].copy_from_slice(&sum);
    ip_frame(from, to, protocol, &message)
}

pub fn ping(from: IpAddr, to: IpAddr, body: &[u8]) -> Vec<u8> {
    icmp(from, to, [if from.is_ipv4() { 8 } else { 128 }, 0], 0x0007_0001, body)
}

/// A router's error about the frame `offender`, quoting at most `quoted` bytes of its packet.
pub fn too_big(router: IpAddr, offender: &[u8], mtu: u32, quoted: usize) -> Vec<u8> {
    let packet = &offender[ETHERNET_LEN..];
    let sender = crate::Ip::parse(packet).from;
    let kind = if router.is_ipv4() { [3, 4] } else { [2, 0] };
    icmp(router, sender, kind, mtu, &packet[..packet.len().min(quoted)])
}

pub fn arp_request(from: Ipv4Addr, wanted: Ipv4Addr) -> Vec<u8> {
    let request = [0, 1, 8, 0, 6, 4, 0, 1];
    let mut frame =
        ethernet(0x0806, &[&request, &ROUTER_MAC, &from.octets(), &[0; 6], &wanted.octets()]);
    frame[..6].fill(0xff);
    frame
}

pub fn neighbour_solicitation(from: Ipv6Addr, wanted: Ipv6Addr) -> Vec<u8> {
    let group =
        Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0).to_bits() | wanted.to_bits() & 0xff_ffff;
    let mut frame = icmp(from.into(), Ipv6Addr::from(group).into(), [135, 0], 0, &wanted.octets());
    frame[ETHERNET_LEN + 7] = 255;
    frame
}
