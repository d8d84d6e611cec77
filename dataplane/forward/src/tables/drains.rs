//! Backends that an operator has drained: in every listener they count as having weight 0.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use foldhash::HashSet;

use super::{Builder, Service};

#[derive(Default)]
pub(super) struct Drains {
    pub(super) addresses: Arc<BTreeSet<IpAddr>>,
    /// The listeners that were installed before the last change to one of their backends.
    pub(super) pending: HashSet<Service>,
}

impl Builder {
    /// Takes effect as a change of health does. Returns the listeners that it concerns.
    pub fn set_drained_backends(&mut self, addresses: Arc<BTreeSet<IpAddr>>) -> Vec<Service> {
        let changed = HashSet::from_iter(addresses.symmetric_difference(&self.drains.addresses));
        let mut concerned = vec![];
        for (&service, installed) in &self.installed {
            if installed.backends.keys().any(|backend| changed.contains(&backend.ip())) {
                self.stale.insert(&installed.source.label, service);
                concerned.push(service);
            }
        }
        self.drains.pending.extend(&concerned);
        self.drains.addresses = addresses;
        concerned
    }

    pub fn drained_backends(&self) -> &Arc<BTreeSet<IpAddr>> {
        &self.drains.addresses
    }

    /// Whether [`follow_health`](Self::follow_health) has yet to reach some of those listeners.
    pub fn lags_behind_drains(&self) -> bool {
        !self.drains.pending.is_empty()
    }
}
