//! The flow table's own hash, which is keyed so that nobody can aim flows at one bucket.

use super::table::LANES;
use crate::wire::Family;

/// A tuple's keyed hash, for one table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash {
    pub(super) home: u32,
    entropy: u32,
}

impl Hash {
    pub(crate) const BLANK: Self = Self { home: 0, entropy: 0 };

    #[inline(always)]
    fn new(bits: u64, buckets: u32) -> Self {
        let home = (((bits >> 32) * u64::from(buckets)) >> 32) as u32;
        Self { home, entropy: (bits & 0xffff_ffff) as u32 }
    }

    /// Never 0, which marks a free lane.
    #[inline(always)]
    pub(super) fn tag(self) -> u16 {
        ((self.entropy & 0xffff) as u16).max(1)
    }

    /// The first of its two favourite lanes.
    #[inline(always)]
    pub(super) fn favourite(self) -> usize {
        2 * ((u64::from(self.entropy) * (LANES / 2) as u64) >> 32) as usize
    }

    /// The same for all of a flow's packets.
    #[inline(always)]
    pub(crate) fn entropy(self) -> u32 {
        self.entropy
    }
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "each half is taken in turn")]
fn halves(bits: u128) -> (u64, u64) {
    ((bits >> 64) as u64, bits as u64)
}

#[inline(always)]
fn mix(a: u64, b: u64) -> u64 {
    let (high, low) = halves(u128::from(a) * u128::from(b));
    high ^ low
}

pub(super) struct Hasher {
    pub(super) keys: [u64; 6],
    pub(super) buckets: u32,
}

impl Hasher {
    /// Bytes are taken as they lie on the wire, which saves the CPU from swapping them.
    #[inline(always)]
    pub(super) fn hash<A: Family>(&self, from: A, to: A, ports: [u8; 4], protocol: u8) -> Hash {
        let [k0, k1, k2, k3, k4, k5] = self.keys;
        let (from, to) = (from.words(), to.words());
        let addresses = if A::IS_V6 {
            mix(from[0] ^ k2, from[1] ^ k3) ^ mix(to[0] ^ k4, to[1] ^ k5)
        } else {
            from[0] | to[0] << 32
        };
        let rest = u64::from(u32::from_le_bytes(ports)) | u64::from(protocol) << 32;
        // The second round evens out tuples that differ in only a few bits.
        Hash::new(mix(mix(addresses ^ k0, rest ^ k1), 0x9e37_79b9_7f4a_7c15), self.buckets)
    }
}
