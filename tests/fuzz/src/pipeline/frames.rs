//! Sound frames of every kind, then damaged. Random bytes alone would reach few listeners or flows.

use std::net::SocketAddr;

use arbitrary::Arbitrary;
use tenbin_packets::{
    ETHERNET_LEN, PORT_MAC, Packet, arp_request, fragments, icmp, neighbour_solicitation, ping,
    tagged,
};

use super::setup::{CLIENTS, Family, LAN, PORT, VIPS};

#[derive(Arbitrary, Clone, Copy, Debug)]
pub(super) struct Ends {
    pub(super) is_v6: bool,
    pub(super) is_udp: bool,
    pub(super) is_second_label: bool,
    pub(super) client: u8,
}

impl Ends {
    pub(super) fn family(self) -> Family {
        Family { is_v6: self.is_v6 }
    }

    pub(super) fn client(self) -> SocketAddr {
        (self.family().host(CLIENTS, self.client % 4), 1000 + u16::from(self.client)).into()
    }

    pub(super) fn vip(self) -> SocketAddr {
        (
            self.family().host(VIPS, self.is_second_label.into()),
            PORT + u16::from(self.client >= 240),
        )
            .into()
    }

    pub(super) fn packet(self, flags: u8) -> Packet {
        let (from, to) = (self.client(), self.vip());
        if self.is_udp { Packet::udp(from, to) } else { Packet::tcp(from, to, flags) }
    }
}

#[derive(Arbitrary, Debug)]
pub(super) struct Frame {
    kind: Kind,
    edits: Option<Vec<(u8, u8)>>,
    cut: Option<u8>,
    has_priority_tag: bool,
}

#[derive(Arbitrary, Debug)]
enum Kind {
    Client {
        ends: Ends,
        flags: u8,
        numbers: (u8, u8),
        options: Option<[u8; 8]>,
        shape: Shape,
    },
    /// Ranges in units of 8 bytes.
    Fragments {
        ends: Ends,
        id: bool,
        ranges: Vec<(u8, u8)>,
    },
    /// A packet that was sent, turned round, as a backend would answer it.
    Reply {
        age: u8,
        flags: u8,
        numbers: (u8, u8),
    },
    /// About a packet that was sent.
    Error {
        age: u8,
        kind: [u8; 2],
        mtu: u16,
        quoted: u8,
    },
    Ping(Ends, u8),
    Arp,
    Solicitation,
    Bytes(Vec<u8>),
}

#[derive(Arbitrary, Debug)]
struct Shape {
    extras: u8,
    payload_len: u16,
    dont_fragment: bool,
    hop_limit: Option<bool>,
}

/// An IP packet's family, where its source address is and how long, and where its payload is.
fn layout(frame: &[u8]) -> Option<(Family, usize, usize, usize)> {
    match frame.get(ETHERNET_LEN)? >> 4 {
        4 => Some((Family { is_v6: false }, ETHERNET_LEN + 12, 4, ETHERNET_LEN + 20)),
        6 => Some((Family { is_v6: true }, ETHERNET_LEN + 8, 16, ETHERNET_LEN + 40)),
        _ => None,
    }
}

/// It starts at what `sent` acknowledges, and acknowledges this much past the start of `sent`.
pub(super) fn reply(sent: &[u8], flags: u8, (skipped, acknowledged): (u8, u8)) -> Option<Vec<u8>> {
    let (mut frame, (_, source, len, payload)) = (sent.to_vec(), layout(sent)?);
    frame[..6].copy_from_slice(&PORT_MAC);
    frame.get_mut(source..source + 2 * len)?.rotate_left(len);
    frame.get_mut(payload..payload + 4)?.rotate_left(2);
    if let Some(tcp) = frame.get_mut(payload..payload + 20) {
        tcp[4..12].rotate_left(4);
        for (at, more) in [(4, skipped), (8, acknowledged)] {
            let number = tcp[at..].first_chunk_mut()?;
            *number = u32::from_be_bytes(*number).wrapping_add(more.into()).to_be_bytes();
        }
        tcp[13] = flags;
    }
    Some(frame)
}

fn error(sent: &[u8], kind: [u8; 2], mtu: u16, quoted: u8) -> Option<Vec<u8>> {
    let (family, source, len, _) = layout(sent)?;
    let sender = sent.get(source..source + len)?;
    let sender = match family.is_v6 {
        true => <[u8; 16]>::try_from(sender).ok()?.into(),
        false => <[u8; 4]>::try_from(sender).ok()?.into(),
    };
    let quote = &sent[ETHERNET_LEN..sent.len().min(ETHERNET_LEN + usize::from(quoted))];
    Some(icmp(family.host(LAN, 1), sender, kind, mtu.into(), quote))
}

impl Frame {
    pub(super) fn bytes(&self, sent: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let earlier = |age: u8| sent.iter().nth_back(usize::from(age % 8));
        let mut frames = match self.kind {
            Kind::Client { ends, flags, numbers, options, ref shape } => {
                let packet = Packet {
                    tcp_options: options.map(Vec::from).unwrap_or_default(),
                    payload: vec![0; usize::from(shape.payload_len % 3200)],
                    extras: shape.extras % 11,
                    dont_fragment: shape.dont_fragment,
                    hop_limit: shape.hop_limit.map_or(64, |survives| 1 + u8::from(survives)),
                    ..ends.packet(flags)
                };
                vec![packet.numbers(numbers.0.into(), numbers.1.into()).frame()]
            }
            Kind::Fragments { ends, id, ref ranges } => {
                let range =
                    |&(a, b): &(u8, u8)| 8 * usize::from(a.min(b))..8 * usize::from(a.max(b));
                let whole = Packet { payload: vec![0; 2020], ..ends.packet(tenbin_packets::SYN) };
                let ranges = ranges.iter().map(range).filter(|range| range.start < 2020);
                fragments(&whole.frame(), id.into(), &Vec::from_iter(ranges))
            }
            Kind::Reply { age, flags, numbers } => {
                Vec::from_iter(earlier(age).and_then(|sent| reply(sent, flags, numbers)))
            }
            Kind::Error { age, kind, mtu, quoted } => {
                Vec::from_iter(earlier(age).and_then(|sent| error(sent, kind, mtu, quoted)))
            }
            Kind::Ping(ends, len) => {
                vec![ping(ends.client().ip(), ends.vip().ip(), &vec![0; 8 * usize::from(len)])]
            }
            Kind::Arp => vec![arp_request(LAN.0, VIPS.0)],
            Kind::Solicitation => vec![neighbour_solicitation(LAN.1, VIPS.1)],
            Kind::Bytes(ref bytes) => vec![bytes.clone()],
        };
        if let Some(frame) = frames.first_mut() {
            for &(at, byte) in self.edits.iter().flatten() {
                frame.get_mut(usize::from(at)).into_iter().for_each(|old| *old = byte);
            }
            if self.has_priority_tag && frame.len() >= ETHERNET_LEN {
                *frame = tagged(frame, 7, 0);
            }
            frame.truncate(self.cut.map_or(usize::MAX, usize::from));
        }
        frames
    }
}
