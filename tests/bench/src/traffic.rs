//! What a forwarder is sent: UDP with random sources. Each packet is worked out from its flow's
//! number, so that ten million flows cost the generator no cache misses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde_json::{Value, json};
use tenbin_lab::{
    listener,
    plan::{FAMILIES, Family, NAT, RACK},
};

use crate::fields::{Field, RANGE_LEN};

/// All that is written of a packet, and the whole of a small one.
pub(crate) const FRAME_LEN: u8 = 64;
pub(crate) const HEAD_LEN: usize = FRAME_LEN as usize;
pub(crate) type Head = [u8; HEAD_LEN];
pub(crate) const TAG_LEN: usize = 4;

pub(crate) const PORT: u16 = 443;
pub(crate) const BACKENDS: std::ops::Range<u8> = 11..111;
/// Where there are many listeners.
const BACKENDS_EACH: usize = 10;
/// The documentation ranges are too small, so this is from the benchmarking range (RFC 2544).
const FIRST_VIP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// From 32.0.0.0 to 95.255.255.255, where every address is one host's.
pub(crate) const FIRST_CLIENT: u32 = 32 << 24;
const IPV6_PREFIX: u128 = 0x2001_0db8 << 96;
/// 7, 4 and 1 in 12, as in the simple Internet mix, with room for a tunnel.
pub(crate) const MIXED_LENS: [u16; 12] = [64, 594, 64, 64, 594, 64, 1490, 64, 594, 64, 64, 594];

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
    /// From the backends, in `nat`. They must have IPv4.
    Replies,
    NewFlows,
    MixedSizes,
    /// Established, while a backend's weight changes.
    Swaps,
    /// TCP of every kind. The mode and the family are each listener's own.
    Mixed,
}

#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub(crate) mode: Mode,
    pub(crate) pattern: Pattern,
    pub(crate) family: Family,
    pub(crate) flows: u32,
    pub(crate) listeners: u32,
    /// Packets come with the first tag, and leave with the second. Only in IPv4.
    pub(crate) vlans: Option<[u16; 2]>,
    pub(crate) field: Option<Field>,
}

/// What differs between packets. Of an IPv6 address these are the last 32 bits.
#[derive(Clone, Copy)]
pub(crate) struct Ends {
    pub(crate) flow: u32,
    pub(crate) from: (u32, u16),
    pub(crate) to: (u32, u16),
}

impl Ends {
    /// For a client's packet.
    pub(crate) fn listener(&self) -> u32 {
        self.to.0 - FIRST_VIP.to_bits()
    }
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
        Self { mode: Mode::Gre, pattern, family, flows, listeners: 1, vlans: None, field: None }
    }

    pub(crate) const fn with(self, field: Field) -> Self {
        Self { field: Some(field), ..self }
    }

    #[inline(always)]
    pub(crate) fn has(&self, field: Field) -> bool {
        self.field == Some(field)
    }

    pub(crate) fn backends_family(&self) -> Family {
        match self.family {
            family if !self.has(Field::TranslateFamily) => family,
            Family::V4 => Family::V6,
            Family::V6 => Family::V4,
        }
    }

    /// For IPv4 and IPv6.
    pub(crate) fn entries_a_flow(&self) -> [u32; 2] {
        let is_nat = self.mode == Mode::Nat;
        let has_first = is_nat || !self.has(Field::PerPacket);
        FAMILIES.map(|family| {
            u32::from(has_first && family == self.family)
                + u32::from(is_nat && family == self.backends_family())
        })
    }

    #[inline(always)]
    pub(crate) fn ends(&self, flow: u32) -> Ends {
        let bits = scramble(u64::from(flow) + 1);
        let client =
            (FIRST_CLIENT + (bits >> 34) as u32) & !u32::from(self.has(Field::DeniedSources));
        let below = |bound: u32| ((bits >> 16 & 0xffff) as u32 * bound) >> 16;
        let offset = if self.has(Field::EndPort) { below(RANGE_LEN.into()) } else { 0 };
        let to = (FIRST_VIP.to_bits() + below(self.listeners), PORT + (offset & 0xffff) as u16);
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
        BACKENDS.map(|number| RACK.host(self.backends_family(), number))
    }

    pub(crate) fn backends_of(&self, listener: u32) -> impl Iterator<Item = IpAddr> {
        let count = if self.listeners == 1 { BACKENDS.len() } else { BACKENDS_EACH };
        self.backends().cycle().skip(listener as usize % BACKENDS.len()).take(count)
    }

    /// What its clients send.
    pub(crate) fn requests(self) -> Self {
        Self {
            pattern: if self.pattern == Pattern::Replies {
                Pattern::Established
            } else {
                self.pattern
            },
            ..self
        }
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
        let mut udp = listener("UDP", PORT, mode, self.backends_of(number));
        udp["idleTimeoutSeconds"] = 3600.into();
        self.field.inspect(|field| field.set_on(&mut udp));
        json!({"name": number.to_string(), "addresses": [self.vip(number)], "listeners": [udp]})
    }

    pub(crate) fn slice(&self) -> Value {
        let instances: Value = (0..self.listeners).map(|number| self.instance(number)).collect();
        json!({"label": "bench", "instances": instances})
    }

    /// Tagged frames are as long as others, so their packets are shorter.
    pub(crate) fn tag_len(&self) -> usize {
        self.vlans.map_or(0, |_| TAG_LEN)
    }

    /// How many bytes the forwarder adds.
    fn overhead(&self) -> isize {
        let is_reply = self.pattern == Pattern::Replies;
        match (self.mode, self.family) {
            (Mode::Gre, Family::V4) => 24,
            (Mode::Gre, Family::V6) => 44,
            _ if !self.has(Field::TranslateFamily) => 0,
            (_, Family::V6) if !is_reply => -20,
            _ => 20,
        }
    }

    /// Whether a frame of this length can be one of ours that has been forwarded.
    #[inline(always)]
    pub(crate) fn could_return(&self, len: usize) -> bool {
        let sent = len.wrapping_sub_signed(self.overhead());
        sent == HEAD_LEN
            || self.pattern == Pattern::MixedSizes
                && MIXED_LENS.iter().any(|&l| sent == usize::from(l))
    }
}
