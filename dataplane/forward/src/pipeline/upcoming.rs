//! The next burst's headers, which are prefetched one for each packet that is rewritten.
//!
//! A core has only a dozen or two lines under way at once, so a loop of nothing but prefetches
//! stalls. Rewriting misses no cache, and gives them time.

use super::indexes::{PacketIndex, PacketSet, PerPacket};
use crate::{BURST, Buffer, prefetch_for_writing};

pub(super) struct Upcoming {
    addresses: PerPacket<usize>,
    frames: PacketSet,
}

impl Upcoming {
    /// It must be [set](Self::set) where it is going to stay.
    pub(super) const UNSET: Self = Self { addresses: PerPacket([0; _]), frames: PacketSet::NONE };

    #[inline(always)]
    pub(super) fn set(&mut self, frames: &[impl Buffer]) {
        // Any other line might have to be fetched, or taken from another core.
        let harmless = std::ptr::from_ref(self).addr();
        let (used, rest) = self.addresses.0.split_at_mut(frames.len().min(BURST));
        used.iter_mut().zip(frames).for_each(|(to, frame)| *to = frame.data().as_ptr().addr());
        rest.fill(harmless);
        self.frames = PacketSet::first(frames.len());
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, index: PacketIndex) {
        prefetch_for_writing(std::ptr::without_provenance::<u8>(self.addresses[index]));
    }

    #[inline(always)]
    pub(super) fn prefetch_all_but(&self, done: PacketSet) {
        self.frames.without(done).for_each(|index| self.prefetch(index));
    }
}
