//! What stays the same throughout one call into the pipeline.

use crate::{
    DropReason, Millis, Steering, Tables,
    tables::{Handle, LabelCounters, LabelId, Listener, Target},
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

    /// Where the listener's table sends a client's tuple.
    #[inline(always)]
    pub(super) fn choose<A: Family>(
        &self,
        listener: &Listener,
        Tuple { source, destination, .. }: &Tuple<A>,
    ) -> Result<Target<'a>, DropReason> {
        let member =
            listener.backend_at(listener.slot_for(source.socket(), destination.socket()))?;
        self.target(member).ok_or(DropReason::NoBackend)
    }

    #[inline(always)]
    pub(super) fn counters_of(&self, label: LabelId) -> Option<&'a LabelCounters> {
        self.tables.labels.get(label)?.counters.get(self.worker)
    }
}
