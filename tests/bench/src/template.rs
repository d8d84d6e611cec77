//! Writes each packet from its ends, with its checksums, in a few nanoseconds.

use tenbin_lab::plan::Family;
use tenbin_packets::{ETHERNET_LEN, Packet};

use crate::{
    fields::{Field, quic_header},
    traffic::{Ends, FRAME_LEN, HEAD_LEN, Head, MIXED_LENS, Pattern, TAG_LEN, Traffic},
};

/// A packet with zeroes where packets differ, whose checksums need only the rest added.
pub(crate) struct Template {
    traffic: Traffic,
    bytes: Head,
}

/// Where a family has the last words of the addresses, its UDP header and the flow's number.
pub(crate) const IPV4: [usize; 4] = [26, 30, 34, 42];
/// A small IPv6 packet has no room in its payload, so the number is in its source.
const IPV6: [usize; 4] = [34, 50, 54, 30];
/// The number follows the server ID.
const QUIC: [usize; 4] = [26, 30, 34, 46];
const IPV4_LEN_AT: usize = 16;
pub(crate) const IPV4_CHECKSUM_AT: usize = 24;

/// The ends of the answer to a frame. It must be IPv4. One that came as IPv6 has lost its flow's
/// number.
pub(crate) fn reply_to(frame: &[u8]) -> Ends {
    let [from, to, ports, flow] =
        IPV4.map(|at| frame[at..].first_chunk().map_or(0, |word| u32::from_be_bytes(*word)));
    Ends { flow, from: (to, (ports & 0xffff) as u16), to: (from, (ports >> 16) as u16) }
}

pub(crate) fn tag(id: u16) -> [u8; TAG_LEN] {
    (0x8100_0000 | u32::from(id)).to_be_bytes()
}

impl Template {
    pub(crate) fn new(mut traffic: Traffic) -> Self {
        if traffic.pattern == Pattern::Replies {
            traffic.family = Family::V4;
        }
        let blank = traffic.socket((0, 0));
        let mut packet =
            Packet::udp(blank, blank).sized(HEAD_LEN - ETHERNET_LEN - traffic.tag_len());
        packet.payload.fill(0);
        let mut frame = packet.frame();
        frame.splice(12..12, traffic.vlans.into_iter().flat_map(|[id, _]| tag(id)));
        Self { traffic, bytes: frame.try_into().expect("a frame of the stated length") }
    }

    /// The number of the flow that a packet is of.
    pub(crate) fn flow_of(&self, ip: &[u8]) -> u32 {
        let [.., at] = match self.traffic.family {
            Family::V4 if self.traffic.has(Field::Quic) => QUIC,
            Family::V4 => IPV4,
            Family::V6 => IPV6,
        };
        u32::from_be_bytes(*ip[at - ETHERNET_LEN..].first_chunk().expect("a whole packet"))
    }

    /// Returns the frame's length.
    #[inline(always)]
    pub(crate) fn write(&self, ends: Ends, head: &mut Head) -> u16 {
        *head = self.bytes;
        let (addresses, len) =
            (u64::from(ends.from.0) + u64::from(ends.to.0), u16::from(FRAME_LEN));
        if self.traffic.family == Family::V6 {
            self.fill(ends, IPV6, head);
            return len;
        }
        if self.traffic.vlans.is_some() {
            self.fill(ends, IPV4.map(|at| at + TAG_LEN), head);
            add_to_checksum(&self.bytes, head, IPV4_CHECKSUM_AT + TAG_LEN, addresses);
            return len;
        }
        if self.traffic.has(Field::Quic) {
            let ([.., udp, payload], header) = (IPV4, quic_header(ends.flow));
            self.fill(ends, QUIC, head);
            head[payload..][..4].copy_from_slice(&header.to_be_bytes());
            add_to_checksum(&{ *head }, head, udp + 6, header.into());
        } else {
            self.fill(ends, IPV4, head);
        }
        if self.traffic.pattern != Pattern::MixedSizes {
            add_to_checksum(&self.bytes, head, IPV4_CHECKSUM_AT, addresses);
            return len;
        }
        // The rest is whatever the buffer holds, as no forwarder reads it. So UDP has no checksum.
        let mixed = MIXED_LENS[ends.flow as usize % MIXED_LENS.len()];
        let [.., udp, _] = IPV4;
        head[IPV4_LEN_AT..][..2].copy_from_slice(&(mixed - 14).to_be_bytes());
        head[udp + 4..][..4].copy_from_slice(&(u32::from(mixed - 34) << 16).to_be_bytes());
        add_to_checksum(&self.bytes, head, IPV4_CHECKSUM_AT, addresses + u64::from(mixed - len));
        mixed
    }

    #[inline(always)]
    fn fill(&self, Ends { flow, from, to }: Ends, places: [usize; 4], head: &mut Head) {
        let words = [from.0, to.0, u32::from(from.1) << 16 | u32::from(to.1), flow];
        for (at, word) in places.into_iter().zip(words) {
            head[at..][..4].copy_from_slice(&word.to_be_bytes());
        }
        add_to_checksum(&self.bytes, head, places[2] + 6, words.map(u64::from).iter().sum());
    }
}

/// Stores `blank`'s checksum with more added. Never gives 0, which UDP keeps for "no checksum".
#[inline(always)]
pub(crate) fn add_to_checksum(blank: &Head, head: &mut Head, at: usize, added: u64) {
    let sum = u64::from(!u16::from_be_bytes([blank[at], blank[at + 1]])) + added;
    head[at..][..2].copy_from_slice(&(!(sum % 0xffff) & 0xffff).to_be_bytes()[6..]);
}

#[cfg(test)]
mod tests {
    use tenbin_packets::Seen;

    use super::*;

    #[test]
    fn every_kind_of_packet_has_sound_lengths_and_checksums() {
        let gre = Traffic { listeners: 10_000, ..Traffic::gre(0) };
        let others = [
            Traffic { family: Family::V6, ..gre },
            Traffic { pattern: Pattern::MixedSizes, ..gre },
            gre.with(Field::Quic),
            gre.with(Field::EndPort),
        ];
        for traffic in others.into_iter().chain([gre]) {
            let template = Template::new(traffic);
            for flow in 0..2000 {
                let (mut frame, ends) = ([0xab; 1500], traffic.ends(flow));
                let len = template.write(ends, frame.first_chunk_mut().unwrap());
                let ip = Seen::new(&frame[..len.into()]).ip;
                assert_eq!(
                    (template.flow_of(&ip.bytes), ip.destination()),
                    (flow, traffic.socket(ends.to))
                );
            }
        }
    }
}
