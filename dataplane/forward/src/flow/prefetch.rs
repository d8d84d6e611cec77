//! Loads the next victims of eviction ahead of time.
//!
//! Following a list costs a cache miss at each step, which would be most of a flood's time. So each
//! entry also names its follower: the one that was listed some way after it.

use arrayvec::ArrayVec;

use super::{FlowFamily, FlowTable, Slot};

const DISTANCE: usize = 64;
/// Followers are loaded this many at a time: enough for their page walks to overlap, and few enough
/// for other work to go on meanwhile.
const BATCH: usize = 8;

pub(super) struct VictimPrefetcher {
    /// A ring, and how many have gone into it.
    lately_listed: [Slot; DISTANCE],
    listed: usize,
    wanted: ArrayVec<Slot, BATCH>,
}

impl VictimPrefetcher {
    pub(super) fn new() -> Self {
        Self { lately_listed: [Slot(0); _], listed: 0, wanted: ArrayVec::new() }
    }

    #[inline(always)]
    pub(super) fn note_listed<A: FlowFamily>(
        &mut self,
        slot: Slot,
        table: &mut FlowTable<A>,
    ) -> Option<()> {
        self.listed = self.listed.wrapping_add(1);
        let earlier = self.lately_listed.get_mut(self.listed % DISTANCE)?;
        table.cold_mut(std::mem::replace(earlier, slot))?.follower = slot;
        Some(())
    }

    /// For the follower of an entry that is being removed.
    #[inline(always)]
    pub(super) fn want<A: FlowFamily>(&mut self, follower: Slot, table: &FlowTable<A>) {
        if self.wanted.try_push(follower).is_ok() && self.wanted.is_full() {
            self.load(table);
        }
    }

    #[inline(never)]
    fn load<A: FlowFamily>(&mut self, table: &FlowTable<A>) {
        self.wanted.iter().for_each(|&slot| table.prefetch_for_removal(slot));
        self.wanted.clear();
    }
}
