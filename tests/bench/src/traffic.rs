//! The packets: 64-byte UDP over IPv4 to one VIP. Each is worked out from its flow's number, so
//! that a million flows cost the generator no cache misses.

use std::net::SocketAddr;

use tenbin_lab::plan::{Family::V4, VIP, VIPS};
use tenbin_packets::Packet;

pub(crate) const FRAME_LEN: usize = 64;
pub(crate) const PORT: u16 = 443;
const IP_CHECKSUM_AT: usize = 24;
const SOURCE_AT: usize = 26;
const SOURCE_PORT_AT: usize = 34;
const UDP_CHECKSUM_AT: usize = 40;

/// SplitMix64's output function.
#[inline]
pub(crate) fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// A packet from `0.0.0.0:0`, whose checksums need only the source added.
pub(crate) struct Template([u8; FRAME_LEN]);

impl Template {
    pub(crate) fn new() -> Self {
        Self(packet_from(([0; 4], 0).into()).try_into().expect("a frame of the stated length"))
    }

    #[inline]
    pub(crate) fn packet(&self, flow: u64) -> [u8; FRAME_LEN] {
        let [a, b, c, d, e, f, ..] = scramble(flow + 1).to_le_bytes();
        // From 32.0.0.0 to 95.255.255.255, where every address is one host's.
        let source = [32 + a % 64, b, c, d];
        let word = |high, low| u32::from(u16::from_be_bytes([high, low]));
        let address_sum = word(source[0], b) + word(c, d);

        let mut frame = self.0;
        frame[SOURCE_AT..][..4].copy_from_slice(&source);
        frame[SOURCE_PORT_AT..][..2].copy_from_slice(&[e, f]);
        for (at, added) in
            [(IP_CHECKSUM_AT, address_sum), (UDP_CHECKSUM_AT, address_sum + word(e, f))]
        {
            let sum = (0xffff - word(self.0[at], self.0[at + 1])) + added;
            let sum = (sum & 0xffff) + (sum >> 16);
            let checksum = !(sum + (sum >> 16)) & 0xffff;
            let checksum = if checksum == 0 && at == UDP_CHECKSUM_AT { 0xffff } else { checksum };
            frame[at..][..2].copy_from_slice(&checksum.to_be_bytes()[2..]);
        }
        frame
    }
}

/// The same packet, built the slow way.
pub(crate) fn packet_from(source: SocketAddr) -> Vec<u8> {
    Packet::udp(source, (VIPS.host(V4, VIP), PORT).into()).sized(FRAME_LEN - 14).frame()
}
