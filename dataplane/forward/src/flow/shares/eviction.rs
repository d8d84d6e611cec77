//! Which entry gives way to a new one in a full table.

use std::num::NonZeroU32;

use super::{Account, Class, LabelAccount, Measure, Owner, Shares};
use crate::{Counter, flow::Slot, tables::LabelId};

/// Until its closed and half-open entries are over this part of its share, they don't go first.
/// Else a flood of another kind would evict each handshake as soon as it began.
const HANDSHAKE_ALLOWANCE: u32 = 4;
/// The search for the furthest labels is spread over evictions, at this many labels for each.
const LABELS_PER_EVICTION: usize = 4;
/// A listener gets one of its [`OwnTurns`] for this many entries that it has, up to the most.
const ENTRIES_PER_OWN_TURN: u32 = 64;
const MOST_OWN_TURNS: u32 = 256;

/// For each [`Measure`], the label that was lately furthest above its share.
#[derive(Default)]
pub(super) struct Furthest {
    labels: [Option<LabelId>; 2],
    uses_left: usize,
}

/// A listener that has had to evict an entry of its own goes on doing so for a few more, without
/// the search. That makes a flood cheap, and can harm nobody else.
#[derive(Default)]
pub(super) struct OwnTurns {
    listener: Option<NonZeroU32>,
    left: u32,
}

impl LabelAccount {
    #[inline(always)]
    fn is_further_than(&self, other: &Self, size: impl Fn(&Self) -> u32) -> bool {
        let scaled = |of: &Self, by: &Self| u64::from(size(of)) * u64::from(by.share);
        scaled(self, other) > scaled(other, self)
    }
}

impl Shares {
    #[inline(always)]
    pub(in crate::flow) fn victim_for(&mut self, newcomer: Owner) -> Option<Slot> {
        let OwnTurns { listener, left } = self.own_turns;
        if listener == Some(newcomer.listener)
            && left > 0
            && let Some((_, own)) = self.account_of(newcomer)
            && let Some(victim) = own.least_valued_entry()
        {
            self.own_turns.left = left - 1;
            return Some(victim);
        }
        self.search_for(newcomer.listener, newcomer.label, newcomer.account)
    }

    /// How many flows of this class, each of so many entries, the account may evict from the front
    /// of its list without the search, while it adds as many.
    #[inline(always)]
    pub(in crate::flow) fn own_turns(&self, number: u32, class: Class, entries: u32) -> u32 {
        let has_turns = |own: &&Account| {
            own.listener == self.own_turns.listener && own.least_valued_entry() == own.oldest(class)
        };
        let own = self.accounts.get(number as usize).filter(has_turns);
        own.map_or(0, |own| self.own_turns.left.min(own.counts.of(class) / entries))
    }

    #[inline(always)]
    pub(in crate::flow) fn spend_own_turns(&mut self, turns: u32) {
        self.own_turns.left -= turns;
    }

    /// Takes the owner in parts, so that its caller needn't copy it through memory.
    #[inline(never)]
    fn search_for(
        &mut self,
        listener: NonZeroU32,
        label: LabelId,
        account: &Counter,
    ) -> Option<Slot> {
        let newcomer = Owner { listener, label, account };
        let victim = self.search(newcomer)?;
        if let Some((_, own)) = self.account_of(newcomer)
            && own.least_valued_entry() == Some(victim)
        {
            // Its open flows must not go just because its closed ones have run out.
            let of_that_kind = if own.counts.transient() > 0 {
                own.counts.transient()
            } else {
                own.counts.entries()
            };
            let left = (of_that_kind / ENTRIES_PER_OWN_TURN).min(MOST_OWN_TURNS);
            self.own_turns = OwnTurns { listener: own.listener, left };
        }
        Some(victim)
    }

    fn search(&mut self, newcomer: Owner) -> Option<Slot> {
        self.furthest.uses_left = self.furthest.uses_left.saturating_sub(1);
        if self.furthest.uses_left > 0
            && let Some(victim) = self.choose(newcomer)
        {
            return Some(victim);
        }
        self.furthest = Furthest {
            labels: Measure::BOTH.map(|measure| self.furthest_by(measure)),
            uses_left: self.live_labels.len() / LABELS_PER_EVICTION,
        };
        self.choose(newcomer)
    }

    /// For a listener at its `maxFlows`.
    pub(in crate::flow) fn own_victim_for(&self, newcomer: Owner) -> Option<Slot> {
        self.account_of(newcomer)?.1.least_valued_flow()
    }

    #[inline(always)]
    fn furthest_by(&self, measure: Measure) -> Option<LabelId> {
        let size = |label: &LabelAccount| measure.of(&label.counts);
        let labels = self.live_labels.iter().filter_map(|&id| Some((id, self.label(id)?)));
        let furthest = labels.filter(|(_, label)| size(label) > 0).reduce(|furthest, next| {
            if next.1.is_further_than(furthest.1, size) { next } else { furthest }
        });
        Some(furthest?.0)
    }

    #[inline(always)]
    fn choose(&self, newcomer: Owner) -> Option<Slot> {
        let own_label = self.label(newcomer.label)?;
        let own = self.account_of(newcomer).map(|(_, account)| account);
        let [most_transient, most_forgeable] = self.furthest.labels.map(|id| self.label(id?));
        let transient_in = |label| self.largest_in(label, Measure::Transient, own);

        let is_past_allowance =
            |label: &&LabelAccount| label.counts.transient() > label.share / HANDSHAKE_ALLOWANCE;
        let past_allowance = most_transient.filter(is_past_allowance).and_then(transient_in);

        // Nobody takes an open flow from someone who is less far above their share.
        let forgeable = || {
            let is_further =
                |label: &&LabelAccount| label.is_further_than(own_label, |l| l.counts.entries());
            let label = most_forgeable.filter(is_further).unwrap_or(own_label);
            let largest = self.largest_in(label, Measure::WithForgeable, own)?;
            let is_own_larger = |own: &Account| {
                own.label == largest.label && own.counts.entries() > largest.counts.entries()
            };
            (!own.is_some_and(is_own_larger)).then_some(largest)
        };

        let within_allowance = || {
            let is_under_share = own_label.counts.entries() < own_label.share;
            transient_in(most_transient.filter(|_| is_under_share).unwrap_or(own_label))
        };
        past_allowance.or_else(forgeable).or_else(within_allowance)?.least_valued_entry()
    }

    /// The ranking is rough, so the newcomer's own account is measured against its top.
    #[inline(always)]
    fn largest_in<'a>(
        &'a self,
        label: &LabelAccount,
        measure: Measure,
        own: Option<&'a Account>,
    ) -> Option<&'a Account> {
        let top = self.accounts.get(label.rankings.get(measure as usize)?.top()? as usize)?;
        let is_larger = |own: &&Account| {
            own.label == top.label && measure.of(&own.counts) >= measure.of(&top.counts)
        };
        Some(own.filter(is_larger).unwrap_or(top))
    }
}
