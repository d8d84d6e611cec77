//! Sixteen bytes in one vector register.

use std::ops::{BitAnd, BitOr, BitXor};

use super::InstructionSet;
#[cfg(target_arch = "x86_64")]
use super::x86;

#[cfg(target_arch = "x86_64")]
type Register = x86::__m128i;
#[cfg(not(target_arch = "x86_64"))]
type Register = u128;

#[derive(Clone, Copy)]
pub(crate) struct Block(pub(super) Register);

impl Block {
    #[inline(always)]
    pub(crate) const fn new(bytes: [u8; 16]) -> Self {
        // SAFETY: both types have 16 bytes, of any value.
        unsafe { std::mem::transmute(bytes) }
    }

    #[inline(always)]
    pub(crate) fn bytes(self) -> [u8; 16] {
        // SAFETY: as in `new`.
        unsafe { std::mem::transmute(self) }
    }

    /// Whether it has none of the bits of `mask`. `set` must be a constant to be of any use.
    #[inline(always)]
    pub(crate) fn is_zero_in(self, mask: Self, set: InstructionSet) -> bool {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has SSE2, and one with AVX2 has SSE4.1.
        unsafe {
            if set.has_avx2() {
                return x86::_mm_testz_si128(self.0, mask.0) != 0;
            }
            let zeroes = x86::_mm_cmpeq_epi8((self & mask).0, x86::_mm_setzero_si128());
            x86::_mm_movemask_epi8(zeroes) == 0xffff
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            let _ = set;
            (self & mask).0 == 0
        }
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $intrinsic:ident) => {
        impl $name for Block {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                #[cfg(target_arch = "x86_64")]
                // SAFETY: every x86-64 has SSE2.
                unsafe {
                    Self(x86::$intrinsic(self.0, other.0))
                }
                #[cfg(not(target_arch = "x86_64"))]
                Self(self.0.$method(other.0))
            }
        }
    };
}

operator!(BitAnd, bitand, _mm_and_si128);
operator!(BitOr, bitor, _mm_or_si128);
operator!(BitXor, bitxor, _mm_xor_si128);
