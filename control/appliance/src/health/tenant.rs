//! Whose share of the prober a probe uses.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// Keyed, so that nobody can choose a name that falls on another's share.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tenant(u64);

impl Tenant {
    /// For probes that several tenants call for, so that none of them alone can hold those up.
    pub(super) const SHARED: Self = Self(0);

    /// The controller starts an instance's name with its namespace and a slash.
    pub(super) fn of(label: &str, instance: &str) -> Self {
        Self(HASHER.hash_one((label, instance.split('/').next())))
    }
}
