//! Searches and sorts sites, routes or certificates, and makes the rows of one page.

use std::collections::BTreeMap;

use serde::Serialize;
use tenbin_server::page::{Page, ROWS, Search, SortKey, View};

/// A site, a route or a certificate, as it is searched and sorted.
pub(super) trait Entry<'a> {
    type Condition;

    fn site(&self) -> &'a str;
    /// Its condition, if that is not the normal one.
    fn problem(&self) -> Option<Self::Condition>;
    fn is_found(&self, search: &Search) -> bool;
    fn sort_key(&self, column: &str) -> SortKey<'a>;
}

#[derive(Serialize)]
pub(super) struct Table<C, R> {
    /// How many of all the entries have each problem, whatever the search.
    conditions: BTreeMap<C, usize>,
    #[serde(flatten)]
    page: Page<R>,
}

impl<C: Ord, R> Table<C, R> {
    pub(super) fn new<'a, E: Entry<'a, Condition = C>>(
        mut entries: Vec<E>,
        view: &View,
        row: impl FnMut(E) -> R,
    ) -> Self {
        let (search, only_problems) = (view.search(), view.only_problems());
        let mut conditions = BTreeMap::new();
        for condition in entries.iter().filter_map(E::problem) {
            *conditions.entry(condition).or_default() += 1;
        }
        entries.retain(|entry| {
            (!only_problems || entry.problem().is_some())
                && view.allows("site", entry.site())
                && entry.is_found(&search)
        });
        view.sort(&mut entries, E::sort_key);
        Self { conditions, page: Page::of(entries, view.get("page"), ROWS).map(row) }
    }
}
