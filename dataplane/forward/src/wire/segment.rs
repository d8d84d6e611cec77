//! TCP and UDP packets as the flow table sees them, and the fast parser for plain ones.

use std::net::SocketAddr;

use tenbin_slice::Protocol;

use super::{Family, Ip, UDP_LEN, read, read_u16, read_u32};

pub(crate) mod tcp_flags {
    pub(crate) const FIN: u8 = 0x01;
    pub(crate) const SYN: u8 = 0x02;
    pub(crate) const RST: u8 = 0x04;
    pub(crate) const ACK: u8 = 0x10;
    /// Those that open or close a connection.
    pub(crate) const CONTROL: u8 = SYN | FIN | RST;

    /// Whether they are those of a client's first packet.
    #[inline(always)]
    pub(crate) fn open_connection(flags: u8) -> bool {
        flags & (CONTROL | ACK) == SYN
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint<A> {
    pub(crate) address: A,
    pub(crate) port: u16,
}

impl<A: Family> Endpoint<A> {
    pub(crate) const UNSPECIFIED: Self = Self { address: A::UNSPECIFIED, port: 0 };

    /// `None` for the other family.
    pub(crate) fn of(socket: SocketAddr) -> Option<Self> {
        Some(Self { address: A::from_ip(socket.ip())?, port: socket.port() })
    }

    #[inline(always)]
    pub(crate) fn socket(self) -> SocketAddr {
        SocketAddr::new(self.address.into(), self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tuple<A> {
    pub(crate) source: Endpoint<A>,
    pub(crate) destination: Endpoint<A>,
    pub(crate) protocol: Protocol,
}

impl<A: Family> Tuple<A> {
    #[inline(always)]
    pub(crate) fn new(source: A, destination: A, protocol: Protocol, ports: [u8; 4]) -> Self {
        let [a, b, c, d] = ports;
        Self {
            source: Endpoint { address: source, port: u16::from_be_bytes([a, b]) },
            destination: Endpoint { address: destination, port: u16::from_be_bytes([c, d]) },
            protocol,
        }
    }

    #[inline(always)]
    pub(crate) fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }
}

#[inline(always)]
pub(crate) fn ports_on_wire(source: u16, destination: u16) -> [u8; 4] {
    (u32::from(source) << 16 | u32::from(destination)).to_be_bytes()
}

#[inline(always)]
pub(crate) fn protocol_of(number: u8) -> Option<Protocol> {
    [Protocol::Tcp, Protocol::Udp].into_iter().find(|&protocol| protocol as u8 == number)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Segment<A> {
    pub(crate) tuple: Tuple<A>,
    /// 0 for UDP.
    pub(crate) flags: u8,
    /// Where the TCP or UDP header starts; 0 in a later fragment, which has none.
    transport_at: u16,
    /// Of the IP packet, without the frame's padding.
    len: u32,
}

/// A sound, whole TCP or UDP packet with no IP options or extension headers.
#[derive(Clone, Copy)]
pub(crate) struct Plain {
    pub(crate) protocol: Protocol,
    pub(crate) flags: u8,
}

#[expect(clippy::cast_possible_truncation, reason = "they are lengths in an IP packet")]
impl Plain {
    pub(crate) const fn shortest<A: Family>() -> usize {
        A::HEADER_LEN + UDP_LEN
    }

    /// By which a whole packet with its family's [first byte](Family::PLAIN_FIRST_BYTE) is longer than
    /// the shortest. Lengths are taken past that, so that one compare checks both bounds.
    #[inline(always)]
    pub(crate) fn excess<A: Family>(packet: &[u8]) -> Option<u16> {
        let len = if A::IS_V6 {
            usize::from(read_u16(packet, 4)?) + A::HEADER_LEN
        } else {
            read_u16(packet, 2)?.into()
        };
        let excess = len.wrapping_sub(Self::shortest::<A>());
        (excess <= packet.len().checked_sub(Self::shortest::<A>())?).then_some(excess as u16)
    }

    /// For a packet with this [`excess`](Self::excess).
    #[inline(always)]
    pub(crate) fn check<A: Family>(packet: &[u8], excess: u16) -> Option<Self> {
        let protocol = if A::IS_V6 {
            u32::from(*packet.get(6)?) << 24
        } else {
            // A fragment has other bits than the protocol's, and so is neither TCP nor UDP.
            const FRAGMENT_AND_PROTOCOL: u32 = u32::from_le_bytes([0x3f, 0xff, 0, 0xff]);
            u32::from_le_bytes(read(packet, 6)?) & FRAGMENT_AND_PROTOCOL
        };
        let is = |wanted: Protocol| protocol == (wanted as u32) << 24;
        if is(Protocol::Udp) {
            // A length under the header's wraps round, past any excess.
            let claimed = read_u16(packet, A::HEADER_LEN + 4)?.wrapping_sub(UDP_LEN as u16);
            return (claimed <= excess).then_some(Self { protocol: Protocol::Udp, flags: 0 });
        }
        let protocol = is(Protocol::Tcp).then_some(Protocol::Tcp)?;
        let (flags, needed) = read_transport(protocol, packet.get(A::HEADER_LEN..)?)?;
        (needed - UDP_LEN <= excess.into()).then_some(Self { protocol, flags })
    }
}

/// TCP's flags, and the length of TCP's header or of UDP's datagram.
#[inline(always)]
fn read_transport(protocol: Protocol, header: &[u8]) -> Option<(u8, usize)> {
    if protocol == Protocol::Tcp {
        let [offset, flags] = read(header, 12)?;
        (offset >= 0x50).then_some((flags, usize::from(offset >> 4) * 4))
    } else {
        let len = read_u16(header, 4)?.into();
        (len >= UDP_LEN).then_some((0, len))
    }
}

impl<A: Family> Segment<A> {
    /// Parses a frame whose packet is [`Plain`].
    #[inline(always)]
    pub(crate) fn plain(frame: &[u8]) -> Option<Self> {
        let (packet, (first_byte, mask)) = (A::packet_in(frame)?, A::PLAIN_FIRST_BYTE);
        (packet.first()? & mask == first_byte).then_some(())?;
        let excess = Plain::excess::<A>(packet)?;
        let Plain { protocol, flags } = Plain::check::<A>(packet, excess)?;
        let len = Plain::shortest::<A>() + usize::from(excess);
        Self::read(packet, A::HEADER_LEN, (len, protocol, flags))
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "they are lengths in an IP packet")]
    pub(crate) fn of_plain(tuple: Tuple<A>, flags: u8, len: usize) -> Self {
        Self { tuple, flags, transport_at: A::HEADER_LEN as u16, len: len as u32 }
    }

    /// Whether a packet that is sound is also [`Plain`].
    #[inline(always)]
    pub(crate) fn is_plain(packet: &[u8]) -> bool {
        let (first_byte, mask) = A::PLAIN_FIRST_BYTE;
        packet.first().is_some_and(|byte| byte & mask == first_byte)
            && Plain::check::<A>(packet, u16::MAX).is_some()
    }

    /// Parses any TCP or UDP packet that starts its datagram.
    pub(crate) fn after(ip: &Ip<A>, packet: &[u8]) -> Option<Self> {
        let transport = packet.get(ip.payload_at..ip.len)?;
        let protocol = protocol_of(ip.protocol)?;
        let (flags, needed) = read_transport(protocol, transport)?;
        let needed =
            if protocol == Protocol::Udp && ip.fragment.is_some() { UDP_LEN } else { needed };
        let facts = (needed <= transport.len()).then_some((ip.len, protocol, flags))?;
        Self::read(packet, ip.payload_at, facts)
    }

    /// A packet known only by its tuple: a later fragment, or the quote in an ICMP error.
    pub(crate) fn of_tuple(tuple: Tuple<A>, ip: &Ip<A>) -> Option<Self> {
        let transport_at = if ip.starts_datagram() { ip.payload_at.try_into().ok()? } else { 0 };
        Some(Self { tuple, flags: 0, transport_at, len: ip.len.try_into().ok()? })
    }

    #[inline(always)]
    fn read(
        packet: &[u8],
        at: usize,
        (len, protocol, flags): (usize, Protocol, u8),
    ) -> Option<Self> {
        let end = |address_at, port_at| {
            Some(Endpoint {
                address: A::read(packet, address_at)?,
                port: read_u16(packet, port_at)?,
            })
        };
        let destination = end(A::SOURCE_AT + A::LEN, at + 2)?;
        Some(Self {
            tuple: Tuple { source: end(A::SOURCE_AT, at)?, destination, protocol },
            flags,
            transport_at: at.try_into().ok()?,
            len: len.try_into().ok()?,
        })
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    pub(crate) fn transport_at(&self) -> Option<usize> {
        (self.transport_at != 0).then_some(self.transport_at.into())
    }

    /// Where the TCP header starts, if this packet has one.
    #[inline(always)]
    pub(crate) fn tcp_at(&self) -> Option<usize> {
        self.transport_at().filter(|_| self.tuple.protocol == Protocol::Tcp)
    }

    /// Whether it is without SYN, FIN and RST.
    #[inline(always)]
    pub(crate) fn is_routine(&self) -> bool {
        self.flags & tcp_flags::CONTROL == 0
    }

    /// The same packet, once it has been given another length.
    pub(crate) fn with_len(self, len: usize) -> Option<Self> {
        Some(Self { len: len.try_into().ok()?, ..self })
    }

    /// Whether this is a client's first packet of a TCP connection.
    #[inline(always)]
    pub(crate) fn opens_connection(&self) -> bool {
        tcp_flags::open_connection(self.flags)
    }

    #[inline(always)]
    pub(crate) fn sequence(&self, packet: &[u8]) -> Option<u32> {
        read_u32(packet, self.tcp_at()? + 4)
    }

    #[inline(always)]
    pub(crate) fn acknowledgement(&self, packet: &[u8]) -> Option<u32> {
        read_u32(packet, self.tcp_at()? + 8).filter(|_| self.flags & tcp_flags::ACK != 0)
    }

    #[inline(always)]
    pub(crate) fn tcp_payload_len(&self, packet: &[u8]) -> Option<u32> {
        let header_len = u32::from(packet.get(self.tcp_at()? + 12)? >> 4) * 4;
        self.len.checked_sub(u32::from(self.transport_at) + header_len)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, Ipv6Addr};

    use etherparse::{NetSlice, SlicedPacket, TransportSlice};
    use proptest::{
        collection::vec,
        prelude::*,
        test_runner::{Config, RngSeed},
    };
    use tenbin_packets::Packet;

    use super::*;
    use crate::wire::ETHERNET_LEN;

    /// The two ends, the TCP flags, where the transport header starts, and the IP length.
    type Reading = (SocketAddr, SocketAddr, u8, usize, usize);

    fn reading<A: Family>(segment: Segment<A>) -> Reading {
        let Tuple { source, destination, .. } = segment.tuple;
        (
            source.socket(),
            destination.socket(),
            segment.flags,
            segment.transport_at.into(),
            segment.len(),
        )
    }

    /// What etherparse makes of a packet that the fast parser is meant to take.
    fn reference(frame: &[u8]) -> Option<Reading> {
        let packet = SlicedPacket::from_ethernet(frame).ok()?;
        let (from, to, at, len): (std::net::IpAddr, std::net::IpAddr, _, _) = match packet.net? {
            NetSlice::Ipv4(ip) if ip.header().ihl() == 5 && ip.extensions().is_empty() => {
                let header = ip.header();
                (header.source().into(), header.destination().into(), 20, header.total_len().into())
            }
            // etherparse reads a zero length as a jumbogram, which no Ethernet frame is.
            NetSlice::Ipv6(ip)
                if ip.extensions().is_empty() && ip.header().payload_length() > 0 =>
            {
                let header = ip.header();
                (
                    header.source().into(),
                    header.destination().into(),
                    40,
                    40 + usize::from(header.payload_length()),
                )
            }
            _ => return None,
        };
        let (ports, flags) = match packet.transport? {
            TransportSlice::Tcp(tcp) => {
                ((tcp.source_port(), tcp.destination_port()), tcp.slice()[13])
            }
            TransportSlice::Udp(udp) if udp.length() > 0 => {
                ((udp.source_port(), udp.destination_port()), 0)
            }
            _ => return None,
        };
        Some(((from, ports.0).into(), (to, ports.1).into(), flags, at, len))
    }

    fn check<A: Family>(frame: &[u8]) {
        let packet = &frame[ETHERNET_LEN..];
        let fast = Segment::<A>::plain(frame);
        assert_eq!(fast.map(reading), reference(frame));
        // The general parser takes more, and reads what the fast one takes the same way.
        let general = Ip::parse(packet).ok().and_then(|ip| Segment::after(&ip, packet));
        assert!(fast.is_none() || fast == general);
    }

    proptest! {
        #![proptest_config(Config {
            cases: 20_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        })]

        #[test]
        fn the_fast_parser_agrees_with_etherparse(
            (v4, tcp, flags) in any::<(bool, bool, u8)>(),
            payload in vec(any::<u8>(), 0..24),
            edits in vec((0_usize..60, any::<u8>()), 0..3),
            resize in prop_oneof![Just(0), -28_isize..8],
        ) {
            let ends = if v4 { ["203.0.113.5:4000", "192.0.2.1:80"] } else { ["[2001:db8::5]:4000", "[2001:db8::1]:80"] };
            let [from, to] = ends.map(|end| end.parse().unwrap());
            let packet = if tcp { Packet::tcp(from, to, flags) } else { Packet::udp(from, to) };
            let mut frame = Packet { payload, ..packet }.frame();
            for (at, byte) in edits {
                frame.get_mut(ETHERNET_LEN + at).into_iter().for_each(|old| *old = byte);
            }
            frame.resize(frame.len().saturating_add_signed(resize), 0xab);
            if v4 { check::<Ipv4Addr>(&frame) } else { check::<Ipv6Addr>(&frame) }
        }
    }

    #[test]
    fn a_udp_length_is_plain_from_that_of_its_header_to_that_of_its_packet() {
        use crate::wire::{UDP, write_u16};

        for len in [8, 9, 1460, u16::MAX] {
            let mut packet = vec![0; Ipv6Addr::HEADER_LEN + usize::from(len)];
            packet[Ipv6Addr::PROTOCOL_AT] = UDP;
            write_u16(&mut packet, 4, len);
            assert_eq!(Plain::excess::<Ipv6Addr>(&packet[..packet.len() - 1]), None);
            let excess = Plain::excess::<Ipv6Addr>(&packet).unwrap();
            for claimed in 0..=u16::MAX {
                write_u16(&mut packet, Ipv6Addr::HEADER_LEN + 4, claimed);
                let is_plain = Plain::check::<Ipv6Addr>(&packet, excess).is_some();
                assert_eq!(is_plain, (8..=len).contains(&claimed), "{claimed} of {len}");
            }
        }
    }
}
