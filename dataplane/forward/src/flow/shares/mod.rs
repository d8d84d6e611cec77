//! Who holds how much of a flow table.
//!
//! Each listener with entries has an account, which lists them by class, oldest first. Each label
//! ranks its accounts by size. So counting an entry and finding a victim both take constant time,
//! however many listeners there are.

mod account;
mod eviction;
mod ranking;

use std::num::NonZeroU32;

use arrayvec::ArrayVec;
use tenbin_slice::limits;

pub(crate) use self::account::{Class, Owner};
use self::{
    account::{Account, Counts},
    eviction::{Furthest, OwnTurns},
    ranking::{Measure, Ranking},
};
use super::{
    Slot,
    list::{List, Nodes},
};
use crate::{Millis, Tables, tables::LabelId};

/// For listeners that have been removed, until the sweep has cleared their entries.
const SPARE_ACCOUNTS: usize = 1024;

#[derive(Clone, Copy)]
struct LabelAccount {
    counts: Counts,
    /// Its part of the table's capacity; 0 for a label that has gone.
    share: u32,
    listeners: u32,
    rankings: [Ranking; 2],
}

pub(super) struct Shares {
    capacity: u32,
    /// It never grows past its first capacity.
    accounts: Vec<Account>,
    unused_accounts: Vec<u32>,
    labels: Box<[LabelAccount; limits::LABELS]>,
    /// Those that are installed or have entries.
    live_labels: ArrayVec<LabelId, { limits::LABELS }>,
    tables_version: u64,
    proven: u32,
    furthest: Furthest,
    own_turns: OwnTurns,
}

impl Shares {
    pub(super) fn new(capacity: usize) -> Self {
        let accounts = capacity.min(limits::LISTENERS + SPARE_ACCOUNTS);
        let label = LabelAccount {
            counts: Counts::default(),
            share: 0,
            listeners: 0,
            rankings: [Ranking::EMPTY; 2],
        };
        Self {
            capacity: capacity.try_into().unwrap_or(u32::MAX),
            accounts: Vec::with_capacity(accounts),
            unused_accounts: Vec::with_capacity(accounts),
            labels: Box::new([label; _]),
            live_labels: ArrayVec::new(),
            tables_version: 0,
            proven: 0,
            furthest: Furthest::default(),
            own_turns: OwnTurns::default(),
        }
    }

    /// Works out the shares again if the tables are new.
    #[inline(always)]
    pub(super) fn follow(&mut self, tables: &Tables) {
        if self.tables_version != tables.version() {
            self.divide(tables);
        }
    }

    #[cold]
    fn divide(&mut self, tables: &Tables) {
        let total: u64 = tables.labels.iter().map(|(_, label)| u64::from(label.weight)).sum();
        (self.tables_version, self.furthest) = (tables.version(), Furthest::default());
        self.own_turns = OwnTurns::default();
        self.live_labels.clear();
        for (id, account) in LabelId::all().zip(&mut *self.labels) {
            let label = tables.labels.get(id);
            let weight = label.map_or(0, |label| label.weight.into());
            let share = (u64::from(self.capacity) * weight).checked_div(total).unwrap_or(0);
            account.share = share.try_into().unwrap_or(0);
            account.listeners = label.map_or(0, |label| label.listeners);
            if label.is_some() || account.counts.entries() > 0 {
                self.live_labels.push(id);
            }
        }
    }

    /// A label's entries, and its share.
    pub(super) fn usage_of(&self, label: LabelId) -> (u32, u32) {
        self.label(label).map_or((0, 0), |label| (label.counts.entries(), label.share))
    }

    #[inline(always)]
    fn label(&self, id: LabelId) -> Option<&LabelAccount> {
        self.labels.get(id.index())
    }

    #[inline(always)]
    pub(super) fn label_of(&self, account: u32) -> Option<LabelId> {
        Some(self.accounts.get(account as usize)?.label)
    }

    pub(super) fn listener_of(&self, account: u32) -> Option<NonZeroU32> {
        self.accounts.get(account as usize)?.listener
    }

    /// `None` while the listener has no entries.
    #[inline(always)]
    fn account_of(&self, owner: Owner) -> Option<(u32, &Account)> {
        let number = u32::try_from(owner.account.get()).ok()?;
        let account = self.accounts.get(number as usize)?;
        (account.listener == Some(owner.listener)).then_some((number, account))
    }

    #[inline(always)]
    pub(super) fn is_account_of(&self, number: u32, owner: Owner) -> bool {
        self.account_of(owner).is_some_and(|(own, _)| own == number)
    }

    /// The listener's account, which must get an entry if it is new.
    #[inline(always)]
    pub(super) fn open(&mut self, owner: Owner) -> Option<u32> {
        match self.account_of(owner) {
            Some((number, _)) => Some(number),
            None => self.open_anew(owner),
        }
    }

    fn open_anew(&mut self, owner: Owner) -> Option<u32> {
        if self.unused_accounts.is_empty() && self.accounts.len() < self.accounts.capacity() {
            self.unused_accounts.push(self.accounts.len().try_into().ok()?);
            self.accounts.push(Account::new(owner));
        }
        let number = self.unused_accounts.pop()?;
        *self.accounts.get_mut(number as usize)? = Account::new(owner);
        owner.account.set(number.into());
        Some(number)
    }

    /// Frees the account if it has no entries left.
    #[inline(always)]
    pub(super) fn close_if_empty(&mut self, number: u32) {
        let account = self.accounts.get_mut(number as usize);
        if let Some(account) = account.filter(|account| account.counts.entries() == 0) {
            account.listener = None;
            self.unused_accounts.push(number);
        }
    }

    /// Makes an entry the newest of its class.
    #[inline(always)]
    pub(super) fn add(&mut self, number: u32, class: Class, slot: Slot, table: &mut impl Nodes) {
        if let Some(list) = self.count(number, class, 1) {
            list.push_back(slot.0, table);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, number: u32, class: Class, slot: Slot, table: &mut impl Nodes) {
        if let Some(list) = self.count(number, class, -1) {
            list.remove(slot.0, table);
        }
    }

    /// A copy, for a [batch](super::Batch) to change.
    #[inline(always)]
    pub(super) fn list(&self, number: u32, class: Class) -> Option<List> {
        self.accounts.get(number as usize)?.lists.get(class as usize).copied()
    }

    /// Returns the class's list, if it has one.
    #[inline(always)]
    pub(super) fn count(&mut self, number: u32, class: Class, change: i32) -> Option<&mut List> {
        let account = self.accounts.get_mut(number as usize)?;
        let label = self.labels.get_mut(account.label.index())?;
        account.counts.add(class, change);
        label.counts.add(class, change);
        if class == Class::Proven {
            self.proven = self.proven.wrapping_add_signed(change);
        }
        let [by_transient, by_forgeable] = &mut label.rankings;
        if class.is_transient() {
            by_transient.update(number, Measure::Transient, &mut self.accounts);
        }
        by_forgeable.update(number, Measure::WithForgeable, &mut self.accounts);
        self.accounts.get_mut(number as usize)?.lists.get_mut(class as usize)
    }

    pub(super) fn oldest(&self, owner: Owner, class: Class) -> Option<Slot> {
        self.account_of(owner)?.1.oldest(class)
    }

    pub(super) fn newest(&self, owner: Owner, class: Class) -> Option<Slot> {
        self.list(self.account_of(owner)?.0, class)?.last().map(Slot)
    }

    pub(super) fn note_eviction(&mut self, number: u32, class: Class, now: Millis) {
        if let Some(account) = self.accounts.get_mut(number as usize) {
            if class == Class::HalfOpen {
                account.lost_handshake_at = Some(now);
            } else if !class.is_transient() {
                account.lost_flow_at = Some(now);
            }
        }
    }

    /// When an open flow of the listener's was last evicted.
    pub(super) fn lost_flow_at(&self, owner: Owner) -> Option<Millis> {
        self.account_of(owner)?.1.lost_flow_at
    }

    pub(super) fn lost_handshake_at(&self, owner: Owner) -> Option<Millis> {
        self.account_of(owner)?.1.lost_handshake_at
    }

    /// Whether the listener may have this many more proven entries. Nothing can evict those, so the
    /// last tenth of the table is for labels under their share, and the last tenth of a label's
    /// share for listeners under theirs.
    #[inline]
    pub(super) fn admits_proven(&self, owner: Owner, more: u32) -> bool {
        let spares_a_tenth = |used: u32, of: u32| used + more <= of - of / 10;
        let is_under_share = |LabelAccount { counts, share, listeners, .. }: &LabelAccount| {
            let own = self.account_of(owner).map_or(0, |(_, account)| account.counts.proven());
            counts.proven() + more <= *share
                && (spares_a_tenth(counts.proven(), *share) || own <= share / listeners.max(&1))
        };
        spares_a_tenth(self.proven, self.capacity)
            || self.label(owner.label).is_some_and(is_under_share)
    }
}
