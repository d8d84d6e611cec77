//! The Internet checksum: summed afresh, or updated as in RFC 1624.

use std::ops::Add;

use super::{Family, read_u16, write_u16};

const ONE_IN_EACH_WORD: u64 = 0x0001_0001_0001_0001;

/// A one's-complement sum whose carries have not been folded in yet. It doesn't care for byte
/// order, so it is kept in the CPU's. It stays under 2^48, since a packet's is under 2^46.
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

    /// The top of the product is the sum of the words with every carry brought round.
    #[inline(always)]
    pub(crate) fn fold(self) -> u16 {
        ((self.0.wrapping_mul(ONE_IN_EACH_WORD) >> 48) as u16).swap_bytes()
    }

    #[inline(always)]
    pub(crate) fn checksum(self) -> u16 {
        !self.fold()
    }

    /// The same in one step less, for bytes that are not all 0.
    #[inline(always)]
    pub(crate) fn checksum_of_nonzero(self) -> u16 {
        ((self.0.wrapping_mul(ONE_IN_EACH_WORD.wrapping_neg()) >> 48) as u16).swap_bytes()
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

/// What a change to some bytes adds to any checksum that covers them. A wrong one stays wrong.
#[derive(Clone, Copy)]
pub(crate) struct Change(Sum);

impl Change {
    /// A multiple of 0xffff, and so nothing, from which any packet's sum can be taken.
    pub(crate) const NONE: Self = Self(Sum(0xffff << 31));

    /// After bytes that summed to `old` have also come to sum to `new`.
    #[inline(always)]
    pub(crate) fn and(self, old: Sum, new: Sum) -> Self {
        Self(Sum(self.0.0 + old.0 - new.0))
    }

    /// Zero comes out as 0, as it would from a fresh sum (RFC 1624).
    #[inline(always)]
    pub(crate) fn apply(self, checksum: u16) -> u16 {
        let above = (self.0 + checksum + 1_u16.swap_bytes()).fold();
        (above.swap_bytes() - 1).swap_bytes()
    }

    /// Zero comes out in its other form: see [`for_udp`].
    #[inline(always)]
    pub(crate) fn apply_to_udp(self, checksum: u16) -> u16 {
        (self.0 + checksum).fold()
    }

    #[inline(always)]
    pub(crate) fn apply_at(self, bytes: &mut [u8], at: usize) -> Option<()> {
        write_u16(bytes, at, self.apply(read_u16(bytes, at)?))
    }
}

/// The checksum after bytes that summed to `old` came to sum to `new`.
#[inline(always)]
pub(crate) fn updated(checksum: u16, old: Sum, new: Sum) -> u16 {
    Change::NONE.and(old, new).apply(checksum)
}

#[inline(always)]
pub(crate) fn update_at(bytes: &mut [u8], at: usize, old: Sum, new: Sum) -> Option<()> {
    Change::NONE.and(old, new).apply_at(bytes, at)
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

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn sums_and_changes_agree_with_adding_word_by_word() {
        let mut random = StdRng::seed_from_u64(4);
        // Mostly the values at which a carry or a zero goes wrong.
        let mut bytes = |len| {
            Vec::from_iter((0..len).map(|_| [0, 0, 1, 0xfe, 0xff, 0xff][random.random_range(0..6)]))
        };
        let plainly = |bytes: &[u8]| u16::from_be_bytes(tenbin_packets::checksum(bytes));
        for len in (4..12).cycle().take(20_000) {
            let (old, new) = (bytes(len), bytes(len));
            assert_eq!(Sum::of(&old).checksum(), plainly(&old));
            if plainly(&new) != u16::MAX {
                let change = Change::NONE.and(Sum::of(&old), Sum::of(&new));
                assert_eq!(Sum::of(&new).checksum_of_nonzero(), plainly(&new));
                assert_eq!(change.apply(plainly(&old)), plainly(&new));
                assert_eq!(change.apply_to_udp(plainly(&old)), for_udp(plainly(&new)));
            }
        }
        let largest = [[0xff; 65_534].as_slice(), &[0, 1]].concat();
        assert_eq!(Sum::of(&largest).checksum(), plainly(&largest));
        assert_eq!(updated(plainly(&largest), Sum::of(&largest), Sum::of([0, 2])), !2);
        assert_eq!(updated(!2, Sum::of([0, 2]), Sum::of(&largest)), plainly(&largest));
    }
}
