//! One listener's entries in one table.

use std::num::NonZeroU32;

use crate::{
    Counter, Millis,
    flow::{
        Entry, FlowFamily, Phase, Role, Slot,
        list::{Links, List},
    },
    tables::LabelId,
};

/// From the first to be evicted to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Class {
    RestingPort,
    Closed,
    HalfOpen,
    /// Open, and forgeable: so far all its traffic came in its first second.
    Young,
    /// Open, and forgeable.
    Lasting,
    /// By a handshake in `nat`. It is never evicted, and so is in no list.
    Proven,
}

impl Class {
    /// `admits_proven` says whether there is room for an entry that can't be evicted.
    #[inline(always)]
    pub(crate) fn of<A: FlowFamily>(
        entry: &Entry<A>,
        admits_proven: impl FnOnce() -> bool,
    ) -> Self {
        match entry.state.phase {
            _ if entry.role == Role::RestingPort => Self::RestingPort,
            _ if entry.has_ended() => Self::Closed,
            Phase::Reset | Phase::Closed => Self::Closed,
            Phase::Opening | Phase::Answered => Self::HalfOpen,
            Phase::Young => Self::Young,
            _ if entry.is_nat_tcp() && admits_proven() => Self::Proven,
            _ => Self::Lasting,
        }
    }

    /// Whether it carries no open connection.
    #[inline(always)]
    pub(crate) fn is_transient(self) -> bool {
        self <= Self::HalfOpen
    }
}

/// A listener, as one worker's shares know it.
#[derive(Clone, Copy)]
pub(crate) struct Owner<'a> {
    pub(crate) listener: NonZeroU32,
    pub(crate) label: LabelId,
    /// Where its account was last. That may be another's by now.
    pub(crate) account: &'a Counter,
}

/// Entries that are transient, young, lasting and proven.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts([u32; 4]);

impl Counts {
    #[inline(always)]
    fn place_of(class: Class) -> usize {
        (class as usize).saturating_sub(Class::HalfOpen as usize)
    }

    /// The transient classes are counted together.
    #[inline(always)]
    pub(super) fn of(&self, class: Class) -> u32 {
        self.0.get(Self::place_of(class)).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(super) fn add(&mut self, class: Class, change: i32) {
        if let Some(count) = self.0.get_mut(Self::place_of(class)) {
            *count = count.wrapping_add_signed(change);
        }
    }

    #[inline(always)]
    pub(super) fn transient(&self) -> u32 {
        self.0[0]
    }

    #[inline(always)]
    fn young(&self) -> u32 {
        self.0[1]
    }

    #[inline(always)]
    pub(super) fn forgeable(&self) -> u32 {
        self.young() + self.0[2]
    }

    #[inline(always)]
    pub(super) fn proven(&self) -> u32 {
        self.0[3]
    }

    #[inline(always)]
    pub(super) fn entries(&self) -> u32 {
        self.transient() + self.forgeable() + self.proven()
    }
}

pub(super) struct Account {
    /// `None` while it is unused.
    pub(super) listener: Option<NonZeroU32>,
    pub(super) label: LabelId,
    pub(super) counts: Counts,
    /// For each class but the proven.
    pub(super) lists: [List; 5],
    /// The sizes by which it was last ranked, and its place, in each of its label's rankings.
    pub(super) ranked_sizes: [u32; 2],
    pub(super) links: [Links; 2],
    /// When an open flow of its was last evicted, and a half-open one.
    pub(super) lost_flow_at: Option<Millis>,
    pub(super) lost_handshake_at: Option<Millis>,
}

impl Account {
    pub(super) fn new(owner: Owner) -> Self {
        Self {
            listener: Some(owner.listener),
            label: owner.label,
            counts: Counts::default(),
            lists: [List::EMPTY; 5],
            ranked_sizes: [0; 2],
            links: [Links::NONE; 2],
            lost_flow_at: None,
            lost_handshake_at: None,
        }
    }

    #[inline(always)]
    pub(super) fn oldest(&self, class: Class) -> Option<Slot> {
        self.lists.get(class as usize)?.first().map(Slot)
    }

    /// The flow that it would miss least. Young flows go before lasting ones, but for an eighth:
    /// else, once the lasting had filled all, each new flow would evict the one before it.
    #[inline(always)]
    pub(super) fn least_valued_flow(&self) -> Option<Slot> {
        let transient = || self.oldest(Class::Closed).or_else(|| self.oldest(Class::HalfOpen));
        if self.counts.transient() > 0
            && let Some(slot) = transient()
        {
            return Some(slot);
        }
        let is_mostly_lasting = self.counts.young() <= self.counts.forgeable() / 8;
        self.oldest(if is_mostly_lasting { Class::Lasting } else { Class::Young })
    }

    #[inline(always)]
    pub(super) fn least_valued_entry(&self) -> Option<Slot> {
        match self.oldest(Class::RestingPort) {
            None => self.least_valued_flow(),
            resting_port => resting_port,
        }
    }
}
