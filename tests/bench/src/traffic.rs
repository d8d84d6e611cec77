//! What a forwarder is sent: UDP with random sources. Each packet is worked out from its flow's
//! number, so that ten million flows cost the generator no cache misses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};
use tenbin_lab::{
    listener,
    plan::{Family, NAT, RACK},
};
use tenbin_packets::{ETHERNET_LEN, Packet};

/// All that is written of a packet, and the whole of a small one.
pub(crate) const FRAME_LEN: u8 = 64;
pub(crate) const HEAD_LEN: usize = FRAME_LEN as usize;
pub(crate) type Head = [u8; HEAD_LEN];

pub(crate) const PORT: u16 = 443;
pub(crate) const BACKENDS: std::ops::Range<u8> = 11..111;
/// Where there are many listeners.
const BACKENDS_EACH: usize = 10;
/// The documentation ranges are too small, so this is from the benchmarking range (RFC 2544).
const FIRST_VIP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
const IPV6_PREFIX: u128 = 0x2001_0db8 << 96;
/// 7, 4 and 1 in 12, as in the simple Internet mix, with room for a tunnel.
const MIXED_LENS: [u16; 12] = [64, 594, 64, 64, 594, 64, 1490, 64, 594, 64, 64, 594];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The port's own limit.
    SwapMacs,
    Gre,
    Nat,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    Established,
    /// From the backends, in `nat`.
    Replies,
    NewFlows,
    MixedSizes,
    /// Established, while a backend's weight changes.
    Swaps,
}

#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) mode: Mode,
    pub(crate) pattern: Pattern,
    pub(crate) family: Family,
    pub(crate) flows: u32,
    pub(crate) listeners: u32,
}

/// What differs between packets. Of an IPv6 address these are the last 32 bits.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub(crate) flow: u32,
    pub(crate) from: (u32, u16),
    pub(crate) to: (u32, u16),
}

/// SplitMix64's output function.
#[inline]
fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Endless numbers below `bound`, in random order.
pub(crate) fn random_below(bound: u32) -> impl FnMut() -> u32 {
    let mut state: u64 = rand::random();
    move || {
        state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        (((scramble(state) >> 32) * u64::from(bound)) >> 32) as u32
    }
}

impl Traffic {
    pub(crate) const fn gre(flows: u32) -> Self {
        let (pattern, family) = (Pattern::Established, Family::V4);
        Self { mode: Mode::Gre, pattern, family, flows, listeners: 1 }
    }

    #[inline(always)]
    pub(crate) fn ends(&self, flow: u32) -> Ends {
        let bits = scramble(u64::from(flow) + 1);
        // From 32.0.0.0 to 95.255.255.255, where every address is one host's.
        let client = (32 << 24) + (bits >> 34) as u32;
        let listener = ((bits >> 16 & 0xffff) as u32 * self.listeners) >> 16;
        let to = (FIRST_VIP.to_bits() + listener, PORT);
        Ends { flow, from: (client, (bits & 0xffff) as u16), to }
    }

    pub(crate) fn address(&self, last_bits: u32) -> IpAddr {
        match self.family {
            Family::V4 => Ipv4Addr::from_bits(last_bits).into(),
            Family::V6 => Ipv6Addr::from_bits(IPV6_PREFIX | u128::from(last_bits)).into(),
        }
    }

    pub(crate) fn socket(&self, (last_bits, port): (u32, u16)) -> SocketAddr {
        SocketAddr::new(self.address(last_bits), port)
    }

    pub(crate) fn vip(&self, listener: u32) -> IpAddr {
        self.address(FIRST_VIP.to_bits() + listener)
    }

    pub(crate) fn backends(&self) -> impl Iterator<Item = IpAddr> + Clone {
        BACKENDS.map(|number| RACK.host(self.family, number))
    }

    pub(crate) fn label(&self) -> String {
        format!(
            "[[labels]]\nname = 'bench'\nvip_ranges = ['198.18.0.0/16', '2001:db8::/96']\n\
             nat_addresses = {}\n",
            json!(NAT.hosts(1))
        )
    }

    pub(crate) fn instance(&self, number: u32) -> Value {
        let mode = if self.mode == Mode::Nat { "nat" } else { "gre" };
        let count = if self.listeners == 1 { BACKENDS.len() } else { BACKENDS_EACH };
        let backends = self.backends().cycle().skip(number as usize % BACKENDS.len()).take(count);
        let mut udp = listener("UDP", PORT, mode, backends);
        udp["idleTimeoutSeconds"] = 3600.into();
        json!({"name": number.to_string(), "addresses": [self.vip(number)], "listeners": [udp]})
    }

    pub(crate) fn slice(&self) -> Value {
        let instances: Value = (0..self.listeners).map(|number| self.instance(number)).collect();
        json!({"label": "bench", "instances": instances})
    }

    /// How many bytes the forwarder adds.
    pub(crate) fn overhead(&self) -> usize {
        match (self.mode, self.family) {
            (Mode::Gre, Family::V4) => 24,
            (Mode::Gre, Family::V6) => 44,
            _ => 0,
        }
    }

    /// Whether a frame of this length can be one of ours that has been forwarded.
    #[inline(always)]
    pub(crate) fn could_return(&self, len: usize) -> bool {
        let sent = len.wrapping_sub(self.overhead());
        sent == HEAD_LEN
            || self.pattern == Pattern::MixedSizes
                && MIXED_LENS.iter().any(|&l| sent == usize::from(l))
    }
}

/// A packet with zeroes where packets differ, whose checksums need only the rest added.
pub(crate) struct Template {
    traffic: Traffic,
    bytes: Head,
}

/// Where a family has the last words of the addresses, its UDP header and the flow's number.
const IPV4: [usize; 4] = [26, 30, 34, 42];
/// A small IPv6 packet has no room in its payload, so the number is in its source.
const IPV6: [usize; 4] = [34, 50, 54, 30];
const IPV4_LEN_AT: usize = 16;
const IPV4_CHECKSUM_AT: usize = 24;

impl Template {
    pub(crate) fn new(traffic: Traffic) -> Self {
        let blank = traffic.socket((0, 0));
        let mut packet = Packet::udp(blank, blank).sized(HEAD_LEN - ETHERNET_LEN);
        packet.payload.fill(0);
        Self { traffic, bytes: packet.frame().try_into().expect("a frame of the stated length") }
    }

    /// The number of the flow that a packet is of.
    pub(crate) fn flow_of(&self, ip: &[u8]) -> u32 {
        let [.., at] = if self.traffic.family == Family::V4 { IPV4 } else { IPV6 };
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
        self.fill(ends, IPV4, head);
        if self.traffic.pattern != Pattern::MixedSizes {
            self.add_to_checksum(head, IPV4_CHECKSUM_AT, addresses);
            return len;
        }
        // The rest is whatever the buffer holds, as no forwarder reads it. So UDP has no checksum.
        let mixed = MIXED_LENS[ends.flow as usize % MIXED_LENS.len()];
        let [.., udp, _] = IPV4;
        head[IPV4_LEN_AT..][..2].copy_from_slice(&(mixed - 14).to_be_bytes());
        head[udp + 4..][..4].copy_from_slice(&(u32::from(mixed - 34) << 16).to_be_bytes());
        self.add_to_checksum(head, IPV4_CHECKSUM_AT, addresses + u64::from(mixed - len));
        mixed
    }

    #[inline(always)]
    fn fill(&self, Ends { flow, from, to }: Ends, places: [usize; 4], head: &mut Head) {
        let words = [from.0, to.0, u32::from(from.1) << 16 | u32::from(to.1), flow];
        for (at, word) in places.into_iter().zip(words) {
            head[at..][..4].copy_from_slice(&word.to_be_bytes());
        }
        self.add_to_checksum(head, places[2] + 6, words.map(u64::from).iter().sum());
    }

    /// Never gives 0, which UDP keeps for "no checksum".
    #[inline(always)]
    fn add_to_checksum(&self, head: &mut Head, at: usize, added: u64) {
        let sum = u64::from(!u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]])) + added;
        head[at..][..2].copy_from_slice(&(!(sum % 0xffff) & 0xffff).to_be_bytes()[6..]);
    }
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
