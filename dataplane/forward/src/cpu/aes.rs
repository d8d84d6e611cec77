//! A keyed hash from the rounds of AES, the same with and without the CPU's help.

use super::{Block, InstructionSet};

/// Independent and secret. One is added first, and one after each of four rounds.
pub(crate) type RoundKeys = [Block; 5];

/// Adds each block to the state, and mixes that with four rounds.
#[inline(always)]
pub(crate) fn aes_hash(set: InstructionSet, keys: &RoundKeys, blocks: &[Block]) -> Block {
    #[cfg(target_arch = "x86_64")]
    if set.has_aes() {
        // SAFETY: the set shows that the CPU has AES.
        return unsafe { in_hardware(keys, blocks) };
    }
    let _ = set;
    in_software(keys, blocks)
}

#[inline(always)]
fn absorb(keys: &RoundKeys, blocks: &[Block], round: impl Fn(Block, Block) -> Block) -> Block {
    let [mut state, a, b, c, d] = *keys;
    for &block in blocks {
        state = round(round(round(round(state ^ block, a), b), c), d);
    }
    state
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "aes")]
#[inline]
fn in_hardware(keys: &RoundKeys, blocks: &[Block]) -> Block {
    absorb(keys, blocks, |state, key| Block(super::x86::_mm_aesenc_si128(state.0, key.0)))
}

#[inline(never)]
fn in_software(keys: &RoundKeys, blocks: &[Block]) -> Block {
    absorb(keys, blocks, |state, key| Block::new(unkeyed_round(state.bytes())) ^ key)
}

/// SubBytes, ShiftRows and MixColumns (FIPS 197).
#[inline(always)]
#[expect(clippy::indexing_slicing, reason = "each index is a byte or a remainder of the length")]
fn unkeyed_round(state: [u8; 16]) -> [u8; 16] {
    let mut next = [0; 16];
    for (column, bytes) in next.as_chunks_mut().0.iter_mut().enumerate() {
        let term = |row: usize| COLUMNS[usize::from(state[(4 * column + 5 * row) % 16])];
        let sum = term(0) ^ term(1).rotate_left(8) ^ term(2).rotate_left(16);
        *bytes = (sum ^ term(3).rotate_left(24)).to_le_bytes();
    }
    next
}

/// What each byte in a column's first row adds to that column.
#[expect(clippy::indexing_slicing, reason = "it runs when compiling")]
static COLUMNS: [u32; 256] = {
    const fn double(byte: u8) -> u8 {
        byte << 1 ^ ((byte >> 7) * 0x1b)
    }
    const fn column(inverse: u8) -> u32 {
        let [a, b] = [inverse ^ inverse.rotate_left(1), inverse.rotate_left(4)];
        let byte = a ^ a.rotate_left(2) ^ b ^ 0x63;
        u32::from_le_bytes([double(byte), byte, byte, double(byte) ^ byte])
    }
    // 3 generates the field, so the inverse of its power n is its power 255 - n.
    let (mut powers, mut columns, mut n) = ([1; 256], [column(0); 256], 0);
    while n < 255 {
        powers[n + 1] = double(powers[n]) ^ powers[n];
        n += 1;
    }
    while n > 0 {
        columns[powers[n] as usize] = column(powers[255 - n]);
        n -= 1;
    }
    columns
};

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    /// The first round of the example in FIPS 197, appendix B.
    #[test]
    fn the_portable_round_is_that_of_aes() {
        let start = 0x193d_e3be_a0f4_e22b_9ac6_8d2a_e9f8_4808_u128.to_be_bytes();
        let mixed = 0x0466_81e5_e0cb_199a_48f8_d37a_2806_264c_u128.to_be_bytes();
        assert_eq!(unkeyed_round(start), mixed);
    }

    #[test]
    fn every_instruction_set_hashes_as_the_portable_one_does() {
        let mut random = StdRng::seed_from_u64(1);
        let mut block = || Block::new(random.random());
        for len in (1..=3).cycle().take(1000) {
            let (keys, blocks) = (std::array::from_fn(|_| block()), [block(), block(), block()]);
            let hash = |set| aes_hash(set, &keys, &blocks[..len]).bytes();
            for set in InstructionSet::available() {
                assert_eq!(set.run(hash), hash(InstructionSet::PORTABLE), "{set}");
            }
        }
    }
}
