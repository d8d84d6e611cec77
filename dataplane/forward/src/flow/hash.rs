//! The flow table's own hash. It is keyed, so that nobody can aim flows at one bucket.
//!
//! It is four rounds of AES under independent, secret round keys. Two rounds spread any change over
//! all 16 bytes, but a chosen pair of keys then still collides under 1 secret in 256. After four, no
//! difference leads to any one other under more than about 1 in 2^113. A CRC would not do: it is
//! linear, so keys that collide under one seed collide under all.
//!
//! Tunnels show the entropy to backends. The slots come from other bits, which never leave.

use rand_chacha::rand_core::Rng;

use super::{FlowFamily, Key, Slot};
use crate::{
    InstructionSet,
    cpu::{Block, RoundKeys, aes_hash},
    wire::read,
};

/// A key's hash, for one table.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hash {
    /// Of slots, which are its favourites.
    pub(super) pair: u32,
    pub(super) entropy: u32,
}

impl Hash {
    pub(crate) const BLANK: Self = Self { pair: 0, entropy: 0 };

    /// With which the fast path looks for an entry in a slot that is not one of its favourites.
    #[inline(always)]
    pub(crate) fn toward(self, slot: Slot) -> Self {
        Self { pair: slot.0 / 2, ..self }
    }

    /// The same for all of a flow's packets.
    #[inline(always)]
    pub(crate) fn entropy(self) -> u32 {
        self.entropy
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Hasher {
    secrets: RoundKeys,
    pub(super) pairs: u32,
    pub(crate) instruction_set: InstructionSet,
}

impl Hasher {
    pub(super) fn new(pairs: u32, random: &mut impl Rng) -> Self {
        let secrets = std::array::from_fn(|_| {
            let mut bytes = [0; 16];
            random.fill_bytes(&mut bytes);
            Block::new(bytes)
        });
        Self { secrets, pairs, instruction_set: InstructionSet::best() }
    }

    /// For a loop that knows its set, and so needs no branch on it.
    #[inline(always)]
    pub(crate) fn using(self, instruction_set: InstructionSet) -> Self {
        Self { instruction_set, ..self }
    }

    #[inline(always)]
    pub(crate) fn hash<A: FlowFamily>(&self, key: &Key<A>) -> Hash {
        let all @ [first, ..] = key.blocks();
        let blocks: &[Block] = if A::IS_V6 { &all } else { &[first] };
        let state = aes_hash(self.instruction_set, &self.secrets, blocks).bytes();
        let word = |at| read(&state, at).map_or(0, u32::from_le_bytes);
        let pair = ((u64::from(word(0)) * u64::from(self.pairs)) >> 32) as u32;
        Hash { pair, entropy: word(4) }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        collections::BTreeMap,
        net::{Ipv4Addr, Ipv6Addr},
    };

    use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

    use super::*;

    const PAIRS: u32 = 256;

    /// Keys that differ only in the two bytes from `at`.
    fn keys<A: FlowFamily>(at: usize) -> impl Iterator<Item = Key<A>> + Clone {
        (0..=u16::MAX).step_by(5).map(move |number| {
            let mut packet = [17; 44];
            packet[at..][..2].copy_from_slice(&number.to_be_bytes());
            Key::of_plain(&packet).unwrap()
        })
    }

    fn check_spread<A: FlowFamily>() {
        let [hasher, other] =
            [1, 2].map(|seed| Hasher::new(PAIRS, &mut ChaCha8Rng::seed_from_u64(seed)));
        let fullest = |hasher: &Hasher, keys: Vec<Key<A>>| {
            let mut by_pair = BTreeMap::<_, Vec<_>>::new();
            keys.iter()
                .for_each(|key| by_pair.entry(hasher.hash(key).pair).or_default().push(*key));
            by_pair.into_values().max_by_key(Vec::len).unwrap()
        };
        for at in (A::SOURCE_AT..A::HEADER_LEN + 4).step_by(2) {
            // 51 is the mean.
            let colliding = fullest(&hasher, keys(at).collect());
            assert!(colliding.len() < 90, "{} keys from byte {at} collide", colliding.len());
            assert!(fullest(&other, colliding).len() < 6, "they collide under other secrets too");
        }
    }

    #[test]
    fn every_part_of_a_key_spreads_it_and_collisions_depend_on_the_secrets() {
        check_spread::<Ipv4Addr>();
        check_spread::<Ipv6Addr>();
    }
}
