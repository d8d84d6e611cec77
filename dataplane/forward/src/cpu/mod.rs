//! The pipeline's only `unsafe`: hints and vector code that Rust has no safe words for.

#![allow(unsafe_code)]

mod aes;
mod block;
mod instruction_set;
mod lanes;
mod memory;

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64 as x86;

pub use self::instruction_set::InstructionSet;
pub(crate) use self::{
    aes::{RoundKeys, aes_hash},
    block::Block,
    lanes::{matching_bytes, matching_lanes},
    memory::{CounterArray, Pair, huge_table, huge_vec, lazy_table},
};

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
