//! The hot halves of a table's entries, which are all that the fast path sees of it.

use super::{FlowFamily, Hash, Hot, Key};
use crate::{
    InstructionSet,
    cpu::{self, Pair},
    wire::Endpoint,
};

/// An entry, and where its acknowledgement is kept if not in that.
type FoundHalf<'a, A> = (&'a mut Hot<A>, Option<&'a mut u32>);

/// For `nat`, which writes to them.
pub(crate) struct HotHalves<'a, A: FlowFamily> {
    pub(super) pairs: &'a mut [Pair<Hot<A>>],
    pub(super) acknowledged: &'a mut [u32],
    pub(super) foreign: &'a [u128],
}

impl<A: FlowFamily> HotHalves<'_, A> {
    /// For a loop to own, and so keep in registers.
    #[inline(always)]
    pub(crate) fn reborrow(&mut self) -> HotHalves<'_, A> {
        HotHalves { pairs: self.pairs, acknowledged: self.acknowledged, foreign: self.foreign }
    }

    /// For a key that has been found in this pair.
    #[inline(always)]
    pub(crate) fn found(
        &mut self,
        set: InstructionSet,
        key: &Key<A>,
        Hash { pair, .. }: Hash,
    ) -> Option<FoundHalf<'_, A>> {
        let Pair(both) = self.pairs.get_mut(pair as usize)?;
        let second = usize::from(both[1].key.equals(key, set));
        let apart = self.acknowledged.get_mut(2 * pair as usize + second);
        Some((both.get_mut(second)?, apart.filter(|_| Hot::<A>::ACKNOWLEDGED_IS_APART)))
    }

    /// The same, with a mapped address of the other family.
    #[inline(always)]
    pub(crate) fn found_foreign(
        &mut self,
        set: InstructionSet,
        key: &Key<A>,
        hash: Hash,
    ) -> Option<(FoundHalf<'_, A>, Endpoint<A::Other>)> {
        let Pair([_, second]) = self.pairs.get(hash.pair as usize)?;
        let address =
            self.foreign.get(2 * hash.pair as usize + usize::from(second.key.equals(key, set)));
        let (hot, acknowledged) = self.found(set, key, hash)?;
        let mapped = hot.foreign(address)?;
        Some(((hot, acknowledged), mapped))
    }

    #[inline(always)]
    pub(crate) fn prefetch_foreign(&self, hash: Hash) {
        let first = self.foreign.as_ptr().wrapping_add(2 * hash.pair as usize);
        if !A::IS_V6 {
            cpu::prefetch(first);
            cpu::prefetch(first.wrapping_add(1));
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Pairs<'a, A: FlowFamily>(pub(super) &'a [Pair<Hot<A>>]);

impl<'a, A: FlowFamily> Pairs<'a, A> {
    #[inline(always)]
    pub(crate) fn prefetch(self, hash: Hash) {
        let pair = self.0.as_ptr().wrapping_add(hash.pair as usize);
        cpu::prefetch(pair);
        if A::IS_V6 {
            cpu::prefetch(pair.cast::<Hot<A>>().wrapping_add(1));
        }
    }

    /// The key's entry, if it is in this pair of slots.
    #[inline(always)]
    pub(crate) fn find(self, set: InstructionSet, key: &Key<A>, hash: Hash) -> Option<&'a Hot<A>> {
        let Pair(both @ [_, second]) = self.0.get(hash.pair as usize)?;
        // Which of the two it is can't be predicted, so there is no branch on that.
        both.get(usize::from(second.key.equals(key, set))).filter(|hot| hot.key.equals(key, set))
    }
}
