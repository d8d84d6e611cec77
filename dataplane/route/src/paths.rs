//! One hostname's matchers, by path.

use foldhash::HashMap;

use crate::matcher::Slot;

/// Each list has matchers' numbers, in their order of precedence.
#[derive(Default)]
pub(crate) struct Paths {
    exact: HashMap<Box<str>, Vec<usize>>,
    patterns: Vec<usize>,
    prefixes: HashMap<Box<str>, Vec<usize>>,
    /// A long path costs no more lookups than the longest prefix has segments.
    longest_prefix: usize,
}

impl Paths {
    pub(crate) fn push(&mut self, slot: &Slot, matcher: usize) {
        match slot {
            Slot::Exact(path) => self.exact.entry(path.clone()).or_default(),
            Slot::Pattern => &mut self.patterns,
            Slot::Prefix(path) => {
                self.longest_prefix = self.longest_prefix.max(path.len());
                self.prefixes.entry(path.clone()).or_default()
            }
        }
        .push(matcher);
    }

    /// Those whose slot has the path, in their order of precedence.
    #[inline]
    pub(crate) fn candidates(&self, path: &str) -> impl Iterator<Item = usize> {
        // A prefix ends where a segment does, so `/api` doesn't take `/apiary`.
        let ends = (0..=path.len().min(self.longest_prefix)).rev();
        let ends = ends.filter(|&end| path.as_bytes().get(end).is_none_or(|&byte| byte == b'/'));
        let prefixes = ends.filter_map(|end| self.prefixes.get(&path[..end]));
        self.exact.get(path).into_iter().chain([&self.patterns]).chain(prefixes).flatten().copied()
    }

    /// All of them, in their order of precedence.
    pub(crate) fn all(&self) -> Vec<usize> {
        let longest_first = |lists: &HashMap<Box<str>, Vec<usize>>| {
            let mut lists: Vec<_> = lists.iter().collect();
            lists.sort_unstable_by_key(|&(path, _)| (std::cmp::Reverse(path.len()), path));
            lists.into_iter().flat_map(|(_, list)| list.clone()).collect()
        };
        [longest_first(&self.exact), self.patterns.clone(), longest_first(&self.prefixes)].concat()
    }
}
