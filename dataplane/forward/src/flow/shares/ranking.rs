//! A label's accounts, sorted into levels by size: two levels for each power of two.

use super::account::{Account, Counts};
use crate::flow::list::{Links, List, Nodes};

#[derive(Clone, Copy)]
pub(super) enum Measure {
    /// Closed and half-open entries.
    Transient,
    /// All entries, of an account that has forgeable flows.
    WithForgeable,
}

impl Measure {
    pub(super) const BOTH: [Self; 2] = [Self::Transient, Self::WithForgeable];

    #[inline(always)]
    pub(super) fn of(self, counts: &Counts) -> u32 {
        match self {
            Self::Transient => counts.transient(),
            Self::WithForgeable if counts.forgeable() == 0 => 0,
            Self::WithForgeable => counts.entries(),
        }
    }
}

/// 0 is for no size, and is not listed. A table has under 2^31 entries.
#[inline(always)]
fn level(size: u32) -> u8 {
    let Some(power) = size.checked_ilog2() else { return 0 };
    ((2 * power + (size << 1 >> power & 1) + 1) & 63) as u8
}

struct Ranked<'a>(&'a mut [Account], Measure);

impl Nodes for Ranked<'_> {
    fn links(&mut self, node: u32) -> Option<&mut Links> {
        self.0.get_mut(node as usize)?.links.get_mut(self.1 as usize)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Ranking {
    /// A bit for each level that has accounts.
    occupied: u64,
    levels: [List; 64],
}

impl Ranking {
    pub(super) const EMPTY: Self = Self { occupied: 0, levels: [List::EMPTY; 64] };

    /// An account that has at least half as much as the largest.
    #[inline(always)]
    pub(super) fn top(&self) -> Option<u32> {
        self.levels.get(self.occupied.checked_ilog2()? as usize)?.first()
    }

    #[inline(always)]
    pub(super) fn update(&mut self, number: u32, by: Measure, all: &mut [Account]) -> Option<()> {
        let account = all.get_mut(number as usize)?;
        let (size, ranked) = (by.of(&account.counts), account.ranked_sizes.get_mut(by as usize)?);
        if size.abs_diff(*ranked) <= *ranked / 8 {
            return Some(());
        }
        self.relist(number, std::mem::replace(ranked, size), size, &mut Ranked(all, by))
    }

    #[cold]
    fn relist(&mut self, number: u32, old: u32, new: u32, accounts: &mut Ranked) -> Option<()> {
        let (old, new) = (level(old), level(new));
        if old != 0 {
            let list = self.levels.get_mut(usize::from(old))?;
            list.remove(number, accounts);
            self.occupied &= !(u64::from(list.first().is_none()) << old);
        }
        if new != 0 {
            self.levels.get_mut(usize::from(new))?.push_back(number, accounts);
            self.occupied |= 1 << new;
        }
        Some(())
    }
}
