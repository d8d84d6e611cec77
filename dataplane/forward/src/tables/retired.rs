//! What has been removed, but may still be in use on another thread.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Weak,
        atomic::{Ordering, fence},
    },
};

/// Items that wait until every version of `V` from before their removal has been dropped.
pub(super) struct Retired<V, T> {
    latest: u64,
    versions: VecDeque<(u64, Weak<V>)>,
    /// Each with the last version that may have it.
    items: VecDeque<(u64, T)>,
}

impl<V, T> Retired<V, T> {
    pub(super) fn new() -> Self {
        Self { latest: 0, versions: VecDeque::new(), items: VecDeque::new() }
    }

    /// Makes the next version from its number, which starts at 1.
    pub(super) fn publish(&mut self, version: impl FnOnce(u64) -> V) -> Arc<V> {
        self.forget_dropped();
        self.latest += 1;
        let version = Arc::new(version(self.latest));
        self.versions.push_back((self.latest, Arc::downgrade(&version)));
        version
    }

    pub(super) fn push(&mut self, item: T) {
        self.items.push_back((self.latest, item));
    }

    pub(super) fn take_unused(&mut self) -> impl Iterator<Item = T> {
        self.forget_dropped();
        let oldest_alive = self.versions.front().map_or(u64::MAX, |&(number, _)| number);
        let unused = self.items.partition_point(|&(last, _)| last < oldest_alive);
        self.items.drain(..unused).map(|(_, item)| item)
    }

    fn forget_dropped(&mut self) {
        self.versions.retain(|(_, version)| version.strong_count() > 0);
        // Pairs with the release in the last holder's drop, which ends its use of the items.
        fence(Ordering::Acquire);
    }
}
