//! The Internet checksum: summed afresh, or updated as in RFC 1624.

use std::ops::Add;

use super::{Family, read_u16, write_u16};

/// A one's-complement sum whose carries have not been folded in yet. It doesn't care for byte
/// order, so it is kept in the CPU's.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sum(u64);

impl Sum {
    #[inline(always)]
    pub(crate) fn of(bytes: impl AsRef<[u8]>) -> Self {
        let (words, rest) = bytes.as_ref().as_chunks::<4>();
        let mut sum = match *rest {
            [a] => u32::from_le_bytes([a, 0, 0, 0]).into(),
            [a, b] => u32::from_le_bytes([a, b, 0, 0]).into(),
            [a, b, c] => u32::from_le_bytes([a, b, c, 0]).into(),
            _ => 0,
        };
        for &word in words {
            sum += u64::from(u32::from_le_bytes(word));
        }
        Self(sum)
    }

    /// Takes words as a little-endian CPU loads them.
    #[inline(always)]
    pub(crate) fn of_words(words: &[u32]) -> Self {
        Self(words.iter().copied().map(u64::from).sum())
    }

    #[inline(always)]
    pub(crate) fn pseudo_header<A: Family>(from: A, to: A, protocol: u8, len: u16) -> Self {
        Self::of(from.bytes()) + Self::of(to.bytes()) + u16::from(protocol) + len
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "each half is taken in turn")]
    pub(crate) fn fold(self) -> u16 {
        let (sum, carry) = (self.0 as u32).overflowing_add((self.0 >> 32) as u32);
        let sum = sum + u32::from(carry);
        ((sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16).swap_bytes()
    }

    #[inline(always)]
    pub(crate) fn checksum(self) -> u16 {
        !self.fold()
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Add<u16> for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, word: u16) -> Self {
        Self(self.0 + u64::from(word.swap_bytes()))
    }
}

/// The checksum after bytes that summed to `old` came to sum to `new`. A wrong one stays wrong.
#[inline(always)]
pub(crate) fn updated(checksum: u16, old: Sum, new: Sum) -> u16 {
    (new + !checksum + !old.fold()).checksum()
}

#[inline(always)]
pub(crate) fn update_at(bytes: &mut [u8], at: usize, old: Sum, new: Sum) -> Option<()> {
    write_u16(bytes, at, updated(read_u16(bytes, at)?, old, new))
}

/// UDP keeps 0 to mean "no checksum", and sends the other form of zero in its place.
#[inline(always)]
pub(crate) fn for_udp(checksum: u16) -> u16 {
    if checksum == 0 { u16::MAX } else { checksum }
}

/// Sets the checksum at `at`, which covers `bytes` and whatever `pseudo_header` sums.
pub(crate) fn refresh(bytes: &mut [u8], at: usize, pseudo_header: Sum) -> Option<()> {
    write_u16(bytes, at, 0)?;
    write_u16(bytes, at, (pseudo_header + Sum::of(&*bytes)).checksum())
}
