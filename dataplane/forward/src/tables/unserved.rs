//! The listeners that have no healthy backend for a new flow, kept up as each is installed.

use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::Service;

/// Why a listener has no healthy backend on one of its VIPs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unserved {
    /// None that the VIP's family can reach.
    NoBackends,
    NoWeight,
    /// Each that has a weight is drained.
    Drained,
    /// Each of the rest fails its health check.
    Down,
}

pub(super) type ByService = RedBlackTreeMapSync<Service, Unserved>;

/// By label. A clone costs nothing.
#[derive(Clone, Default)]
pub(super) struct UnservedListeners(RedBlackTreeMapSync<Arc<str>, ByService>);

impl UnservedListeners {
    pub(super) fn of(&self, label: &str) -> Option<&ByService> {
        self.0.get(label)
    }

    pub(super) fn set(&mut self, label: &Arc<str>, service: Service, why: Option<Unserved>) {
        if self.of(label).and_then(|all| all.get(&service)) == why.as_ref() {
            return;
        }
        let all = self.of(label).cloned().unwrap_or_default();
        match why.map_or_else(|| all.remove(&service), |why| all.insert(service, why)) {
            all if all.is_empty() => drop(self.0.remove_mut(label)),
            all => self.0.insert_mut(label.clone(), all),
        }
    }
}
