//! Cuts lists to a size that a browser can take.

use serde::Serialize;

/// Of a page's main table.
pub const ROWS: usize = 100;
const EXCERPT: usize = 4;

#[derive(Serialize)]
pub struct Page<T> {
    /// On all pages.
    matches: usize,
    /// From 1.
    page: usize,
    pages: usize,
    /// The rows on earlier pages.
    skipped: usize,
    rows: Vec<T>,
}

impl<T> Page<T> {
    /// `number` is as the address has it. One past the end gives the last page.
    pub fn of<I>(all: I, number: &str, size: usize) -> Self
    where
        I: IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    {
        let all = all.into_iter();
        let (matches, pages) = (all.len(), all.len().div_ceil(size).max(1));
        let page = number.parse().unwrap_or(1).clamp(1, pages);
        let skipped = (page - 1) * size;
        Self { matches, page, pages, skipped, rows: all.skip(skipped).take(size).collect() }
    }

    pub fn map<U>(self, change: impl FnMut(T) -> U) -> Page<U> {
        let Self { matches, page, pages, skipped, rows } = self;
        Page { matches, page, pages, skipped, rows: rows.into_iter().map(change).collect() }
    }
}

/// The start of a list that is shown in one cell.
#[derive(Serialize)]
pub struct Excerpt<T> {
    first: Vec<T>,
    more: usize,
}

impl<T> FromIterator<T> for Excerpt<T> {
    fn from_iter<I: IntoIterator<Item = T>>(all: I) -> Self {
        let mut all = all.into_iter().fuse();
        Self { first: all.by_ref().take(EXCERPT).collect(), more: all.count() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_gives_a_page_that_exists() {
        for (count, number, page, rows) in [
            (5, "2", 2, &[2, 3][..]),
            (5, "99", 3, &[4]),
            (4, "3", 2, &[2, 3]),
            (5, "0", 1, &[0, 1]),
            (5, "-1", 1, &[0, 1]),
            (0, "2", 1, &[]),
        ] {
            let got = Page::of(0..count, number, 2);
            assert_eq!((got.page, &got.rows[..]), (page, rows), "page {number} of {count} rows");
        }
    }
}
