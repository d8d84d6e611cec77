//! The pipeline's only `unsafe`: hints and vector code that Rust has no safe words for.

#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

/// Starts loading a cache line, so that a burst's misses overlap instead of queueing.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 has SSE.
    unsafe {
        x86::_mm_prefetch::<{ x86::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Also takes the line from any other core now, so that writing it later doesn't wait again.
#[inline(always)]
pub fn prefetch_for_writing<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it never faults, and the x86-64 CPUs that lack it treat it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// A bit for each lane that equals `wanted`.
#[inline(always)]
pub(crate) fn matching_lanes(lanes: &[u16; 28], wanted: u16) -> u32 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE2, and the last load ends at lane 28.
    unsafe {
        let wanted = x86::_mm_set1_epi16(wanted.cast_signed());
        let equal = |lane: usize| {
            x86::_mm_cmpeq_epi16(x86::_mm_loadu_si128(lanes.as_ptr().add(lane).cast()), wanted)
        };
        let sixteen_from = |lane| {
            x86::_mm_movemask_epi8(x86::_mm_packs_epi16(equal(lane), equal(lane + 8)))
                .cast_unsigned()
        };
        sixteen_from(0) | sixteen_from(12) << 12
    }
    #[cfg(not(target_arch = "x86_64"))]
    matching_lanes_portably(lanes, wanted)
}

#[cfg(any(test, not(target_arch = "x86_64")))]
fn matching_lanes_portably(lanes: &[u16; 28], wanted: u16) -> u32 {
    lanes.iter().rev().fold(0, |mask, &lane| mask << 1 | u32::from(lane == wanted))
}

/// A table on transparent huge pages where the kernel has them. On small pages nearly every
/// lookup in a large table would also miss the TLB.
pub(crate) fn huge_table<T: Clone>(len: usize, fill: T) -> Box<[T]> {
    let mut table = Vec::<T>::with_capacity(len);
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 2 << 20;
        let start = table.as_mut_ptr().cast::<u8>();
        let skip = start.align_offset(HUGE_PAGE);
        if let Some(bytes) = (len * size_of::<T>()).checked_sub(skip) {
            // SAFETY: the range lies inside the allocation, and the advice changes no content.
            unsafe { libc::madvise(start.add(skip).cast(), bytes, libc::MADV_HUGEPAGE) };
        }
    }
    table.resize(len, fill);
    table.into_boxed_slice()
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
            for wanted in values {
                assert_eq!(matching_lanes(&lanes, wanted), matching_lanes_portably(&lanes, wanted));
            }
        }
    }
}
