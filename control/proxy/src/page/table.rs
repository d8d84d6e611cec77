//! Searches and sorts sites, routes or certificates, and makes the rows of one page.

use serde::Serialize;
use tenbin_server::page::{Page, ROWS, SortKey, Term, View};

/// A site, a route or a certificate, as it is searched and sorted.
pub(super) trait Entry<'a> {
    fn site(&self) -> &'a str;
    fn is_a_problem(&self) -> bool;
    /// Whether clients get errors from it now.
    fn is_broken(&self) -> bool;
    fn has(&self, term: &Term) -> bool;
    fn sort_key(&self, column: &str) -> SortKey<'a>;
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Table<R> {
    /// Of all the entries, whatever the search.
    problems: usize,
    is_any_broken: bool,
    #[serde(flatten)]
    page: Page<R>,
}

impl<R> Table<R> {
    pub(super) fn new<'a, E: Entry<'a>>(mut entries: Vec<E>, view: &View, row: impl FnMut(E) -> R) -> Self {
        let (search, only_problems) = (view.search(), view.only_problems());
        let problems = entries.iter().filter(|entry| entry.is_a_problem()).count();
        let is_any_broken = entries.iter().any(E::is_broken);
        entries.retain(|entry| {
            (!only_problems || entry.is_a_problem())
                && view.allows("site", entry.site())
                && search.all(|term| entry.has(term))
        });
        view.sort(&mut entries, E::sort_key);
        Self { problems, is_any_broken, page: Page::of(entries, view.get("page"), ROWS).map(row) }
    }
}
