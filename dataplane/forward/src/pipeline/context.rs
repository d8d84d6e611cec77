//! What stays the same throughout one call into the pipeline.

use crate::{
    DropReason, Millis, Steering, Tables,
    tables::{Handle, LabelCounters, LabelId, Listener, Target, Templates},
    wire::{Family, Tuple},
};

#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) tables: &'a Tables,
    pub(super) now: Millis,
    pub(super) worker: usize,
    pub(super) steering: &'a Steering,
}

impl<'a> Context<'a> {
    /// The worker that owns a tuple, if that is not this one.
    #[inline(always)]
    pub(super) fn other_owner<A: Family>(&self, tuple: &Tuple<A>) -> Option<u8> {
        Some(self.steering.owner(tuple)).filter(|&owner| usize::from(owner) != self.worker)
    }

    /// `None` once the member has been removed.
    #[inline(always)]
    pub(super) fn target(&self, member: Handle) -> Option<Target<'a>> {
        self.tables.members.target(member, self.worker)
    }

    #[inline(always)]
    pub(super) fn templates(&self) -> Option<Templates<'a>> {
        self.tables.members.templates(self.worker)
    }

    /// Where the listener's table sends a client's tuple.
    #[inline(always)]
    pub(super) fn choose<A: Family>(
        &self,
        listener: &Listener,
        tuple: &Tuple<A>,
    ) -> Result<Target<'a>, DropReason> {
        let maglev = listener.maglev();
        self.target(maglev.backend_at(maglev.slot_for(tuple))?).ok_or(DropReason::NoBackend)
    }

    #[inline(always)]
    pub(super) fn counters_of(&self, label: LabelId) -> Option<&'a LabelCounters> {
        self.tables.labels.get(label)?.counters.get(self.worker)
    }
}
