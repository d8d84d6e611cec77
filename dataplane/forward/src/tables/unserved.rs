//! The listeners that have no healthy backend for a new flow, kept up as each is installed.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use rpds::RedBlackTreeMapSync;
use tenbin_slice::Listener;

use super::{Service, health::HealthPolicy};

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

impl Unserved {
    /// With every backend up.
    pub fn of(listener: &Listener, vip: IpAddr, drained: &BTreeSet<IpAddr>) -> Option<Self> {
        HealthPolicy::new(listener, vip, None, drained).why_unserved(vip)
    }

    /// Words that follow the listener's name.
    pub fn reason(self, vip: IpAddr) -> &'static str {
        match self {
            Self::NoBackends if vip.is_ipv4() => "has no backend for IPv4",
            Self::NoBackends => "has no backend for IPv6",
            Self::NoWeight => "has only backends of weight 0",
            Self::Drained => "has only drained backends",
            Self::Down => "has no backend that is up",
        }
    }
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
