//! What a browser asks to see. It comes from an address that people edit and keep, so nothing in it
//! is an error: what can't be read has its default.

use std::{cmp::Reverse, collections::HashMap, net::SocketAddr};

use serde::Deserialize;

use super::Search;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct View(HashMap<String, String>);

/// A row's place in one column.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum SortKey<'a> {
    Text(&'a str),
    Socket(SocketAddr),
    Number(u64),
}

impl SortKey<'_> {
    /// One that is not known yet counts as 0.
    pub fn rate(rate: Option<f64>) -> Self {
        // Floats that are not negative have the order of their bits.
        Self::Number(rate.unwrap_or_default().to_bits())
    }
}

impl View {
    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn search(&self) -> Search {
        Search::new(self.get("search"))
    }

    pub fn only_problems(&self) -> bool {
        // The second is the first release's name for it.
        ["problems", "ailing"].iter().any(|name| !matches!(self.get(name), "" | "0" | "false"))
    }

    /// Whether the filter of this name is either not set, or set to exactly `value`.
    pub fn allows(&self, filter: &str, value: &str) -> bool {
        ["", value].contains(&self.get(filter))
    }

    /// By the column in `sort`, descending if it comes after a `-`. Ties keep their order.
    pub fn sort<'a, T>(&self, rows: &mut [T], key: impl Fn(&T, &str) -> SortKey<'a>) {
        let column = self.get("sort");
        match column.strip_prefix('-') {
            Some(column) => rows.sort_by_cached_key(|row| Reverse(key(row, column))),
            None => rows.sort_by_cached_key(|row| key(row, column)),
        }
    }

    #[cfg(test)]
    pub(super) fn of(pairs: &[(&str, &str)]) -> Self {
        Self(pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ties_keep_their_order_both_ways_and_an_unknown_rate_is_none() {
        let sorted = |sort| {
            let mut rows = [('a', Some(0.5)), ('b', None), ('c', Some(10.0)), ('d', Some(0.0))];
            View::of(&[("sort", sort)]).sort(&mut rows, |row, _| SortKey::rate(row.1));
            String::from_iter(rows.map(|row| row.0))
        };
        assert_eq!([sorted("rate"), sorted("-rate")], ["bdac", "cabd"]);
    }
}
