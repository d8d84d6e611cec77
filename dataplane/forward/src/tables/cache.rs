//! The Maglev tables that listeners have, and what they count for against the limit.

use std::{net::IpAddr, sync::Arc};

use foldhash::HashMap;
use tenbin_slice::Listener;

use super::recipe::Recipe;
use crate::maglev::Table;

/// One listener's use of a table.
#[derive(Clone)]
pub(super) struct TableUse {
    pub(super) recipe: Arc<Recipe>,
    /// Health or a slow start can give any listener that has them a table of its own.
    own_bytes: usize,
}

impl TableUse {
    pub(super) fn new(recipe: Recipe, listener: &Listener, vip: IpAddr) -> Self {
        let may_differ = listener.health_check.is_some() || listener.slow_start_seconds.is_some();
        let own_bytes = if may_differ { Recipe::most_bytes(listener, vip) } else { 0 };
        Self { recipe: recipe.into(), own_bytes }
    }
}

/// The listeners that share a table.
#[derive(Clone, Copy, Default)]
pub(super) struct Users {
    count: usize,
    own_bytes: usize,
}

impl Users {
    /// Also brings up to date the `total` bytes of all tables.
    pub(super) fn add(&mut self, used: &TableUse, total: &mut usize) {
        let new = Self { count: self.count + 1, own_bytes: self.own_bytes + used.own_bytes };
        self.replace(new, &used.recipe, total);
    }

    pub(super) fn remove(&mut self, used: &TableUse, total: &mut usize) {
        let new = Self { count: self.count - 1, own_bytes: self.own_bytes - used.own_bytes };
        self.replace(new, &used.recipe, total);
    }

    fn replace(&mut self, new: Self, recipe: &Recipe, total: &mut usize) {
        let bytes = |users: Self| users.own_bytes.max(users.count.min(1) * recipe.bytes());
        *total = *total + bytes(new) - bytes(std::mem::replace(self, new));
    }
}

#[derive(Default)]
pub(super) struct TableCache {
    tables: HashMap<Arc<Recipe>, (Arc<Table>, Users)>,
    bytes: usize,
    /// Kept until a change is complete, since one listener may take what another has given up.
    maybe_unused: Vec<Arc<Recipe>>,
}

impl TableCache {
    /// `None` if the table would have to be filled.
    pub(super) fn users(&self, recipe: &Recipe) -> Option<Users> {
        self.tables.get(recipe).map(|&(_, users)| users)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn insert(&mut self, recipe: Arc<Recipe>, table: Arc<Table>) {
        self.tables.entry(recipe.clone()).or_insert((table, Users::default()));
        self.maybe_unused.push(recipe);
    }

    /// Fills the table if it must.
    pub(super) fn acquire(&mut self, used: &TableUse) -> Arc<Table> {
        let fill = || (used.recipe.table().into(), Users::default());
        let (table, users) = self.tables.entry(used.recipe.clone()).or_insert_with(fill);
        users.add(used, &mut self.bytes);
        table.clone()
    }

    pub(super) fn release(&mut self, used: &TableUse) {
        if let Some((_, users)) = self.tables.get_mut(&used.recipe) {
            users.remove(used, &mut self.bytes);
            self.maybe_unused.push(used.recipe.clone());
        }
    }

    pub(super) fn forget_unused(&mut self) {
        for recipe in std::mem::take(&mut self.maybe_unused) {
            if self.users(&recipe).is_some_and(|users| users.count == 0) {
                self.tables.remove(&recipe);
            }
        }
    }
}
