//! The cluster's objects, by name and by what they refer to. It has no I/O.

mod entry;
mod kind;
pub(crate) mod ledger;
mod links;
mod named;
mod table;

use std::sync::Arc;

use self::ledger::Ledger;
pub(crate) use self::{
    entry::{Entry, Identity, Unknown},
    kind::{Kind, Object},
    links::{Link, Parent},
    named::{Material, Name, Reading, credentials},
    table::{Event, Table},
};

pub(crate) struct Index {
    tables: Vec<Table>,
    round: u64,
}

impl Default for Index {
    fn default() -> Self {
        Self { tables: Kind::ALL.iter().map(|_| Table::default()).collect(), round: 0 }
    }
}

impl Index {
    pub(crate) fn table(&self, kind: Kind) -> &Table {
        &self.tables[kind as usize]
    }

    /// Those that can be read.
    pub(crate) fn all<K: Object>(&self) -> impl Iterator<Item = &K> {
        self.table(K::KIND).entries().filter_map(|entry| entry.object().ok())
    }

    pub(crate) fn ledger(&self) -> Ledger {
        Ledger(self.table(Kind::ConfigMap).entries().next().cloned())
    }

    /// Returns the old and the new version of whatever has changed.
    pub(crate) fn update(&mut self, kind: Kind, event: Event) -> Vec<Arc<Entry>> {
        self.tables[kind as usize].update(event)
    }

    pub(crate) fn round(&self) -> u64 {
        self.round
    }

    /// Until every kind has been listed again, the index is not complete.
    pub(crate) fn begin_round(&mut self) {
        self.round += 1;
    }

    /// Whether every kind has been listed in this round and is being watched, or is not installed.
    pub(crate) fn is_complete(&self) -> bool {
        self.tables.iter().all(|table| table.round == Some(self.round))
    }
}
