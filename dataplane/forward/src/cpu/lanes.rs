//! Compares a whole array at once: the tags of a bucket, or a byte for each packet of a burst.

use super::InstructionSet;
#[cfg(target_arch = "x86_64")]
use super::x86;

/// A bit for each lane that equals `wanted`.
#[inline(always)]
pub(crate) fn matching_lanes(set: InstructionSet, lanes: &[u16; 32], wanted: u16) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, the set says whether this one has AVX2, and the last load ends
    // at lane 32.
    unsafe {
        let (from, wanted) = (|lane| lanes.as_ptr().add(lane), wanted.cast_signed());
        if set.has_avx2() {
            let wanted = x86::_mm256_set1_epi16(wanted);
            let low = x86::_mm256_cmpeq_epi16(x86::_mm256_loadu_si256(from(0).cast()), wanted);
            let high = x86::_mm256_cmpeq_epi16(x86::_mm256_loadu_si256(from(16).cast()), wanted);
            let bytes = x86::_mm256_packs_epi16(low, high);
            let in_order = x86::_mm256_permute4x64_epi64::<0b11_01_10_00>(bytes);
            return x86::_mm256_movemask_epi8(in_order).cast_unsigned();
        }
        let wanted = x86::_mm_set1_epi16(wanted);
        let equal = |lane| x86::_mm_cmpeq_epi16(x86::_mm_loadu_si128(from(lane).cast()), wanted);
        let sixteen_from = |lane| {
            x86::_mm_movemask_epi8(x86::_mm_packs_epi16(equal(lane), equal(lane + 8)))
                .cast_unsigned()
        };
        sixteen_from(0) | sixteen_from(16) << 16
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = set;
        matching_lanes_portably(lanes, wanted)
    }
}

#[cfg(any(test, not(target_arch = "x86_64")))]
fn matching_lanes_portably(lanes: &[u16; 32], wanted: u16) -> u32 {
    lanes.iter().rev().fold(0, |mask, &lane| mask << 1 | u32::from(lane == wanted))
}

/// A bit for each byte whose bits under `mask` equal `wanted`.
#[inline(always)]
pub(crate) fn matching_bytes(bytes: &[u8; 64], mask: u8, wanted: u8) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and the last load ends at byte 64.
    unsafe {
        let [mask, wanted] = [mask, wanted].map(|byte| x86::_mm_set1_epi8(byte.cast_signed()));
        let sixteen_from = |at: usize| {
            let masked =
                x86::_mm_and_si128(x86::_mm_loadu_si128(bytes.as_ptr().add(at).cast()), mask);
            u64::from(x86::_mm_movemask_epi8(x86::_mm_cmpeq_epi8(masked, wanted)).cast_unsigned())
                << at
        };
        sixteen_from(0) | sixteen_from(16) | sixteen_from(32) | sixteen_from(48)
    }
    #[cfg(not(target_arch = "x86_64"))]
    matching_bytes_portably(bytes, mask, wanted)
}

#[cfg(any(test, not(target_arch = "x86_64")))]
fn matching_bytes_portably(bytes: &[u8; 64], mask: u8, wanted: u8) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 1 | u64::from(byte & mask == wanted))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn vector_and_portable_lane_matching_agree() {
        let mut random = StdRng::seed_from_u64(1);
        let values = [0, 1, 0x8000, 0xffff];
        for _ in 0..1000 {
            let lanes = std::array::from_fn(|_| values[random.random_range(0..4)]);
            for (wanted, set) in
                values.into_iter().flat_map(|v| InstructionSet::available().map(move |s| (v, s)))
            {
                assert_eq!(
                    matching_lanes(set, &lanes, wanted),
                    matching_lanes_portably(&lanes, wanted)
                );
            }
            let bytes: [u8; 64] = random.random();
            for (mask, wanted) in [(u8::MAX, bytes[9]), (7, 0), (0x81, 0x80)] {
                let portably = matching_bytes_portably(&bytes, mask, wanted);
                assert_eq!(matching_bytes(&bytes, mask, wanted), portably);
            }
        }
    }
}
