//! What the probes' verdicts mean for a listener's flows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use tenbin_slice::{Backend, Listener, Protocol, WhenAllDown};

use super::Service;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Up,
    Unprobed,
    Down,
}

/// Those of a listener's backends that are not up.
pub type Ailing = BTreeMap<SocketAddr, Health>;

/// The listeners whose health has changed since they were installed, by label.
#[derive(Default)]
pub(super) struct Stale(BTreeMap<Arc<str>, BTreeSet<Service>>);

impl Stale {
    pub(super) fn insert(&mut self, label: &Arc<str>, service: Service) {
        self.0.entry(label.clone()).or_default().insert(service);
    }

    pub(super) fn remove(&mut self, label: &str, service: &Service) {
        let Some(services) = self.0.get_mut(label) else { return };
        if services.remove(service) && services.is_empty() {
            self.0.remove(label);
        }
    }

    pub(super) fn first(&self) -> Option<Service> {
        self.0.values().filter_map(BTreeSet::first).min().copied()
    }

    pub(super) fn has(&self, label: &str) -> bool {
        self.0.contains_key(label)
    }
}

pub(super) struct Triage<'a> {
    listener: &'a Listener,
    ailing: Option<&'a Ailing>,
    /// The worst health that still gets new flows.
    tolerated: Health,
}

impl<'a> Triage<'a> {
    pub(super) fn new(listener: &'a Listener, vip: IpAddr, ailing: Option<&'a Ailing>) -> Self {
        let check = listener.health_check.as_ref();
        let mut triage = Self { listener, ailing: check.and(ailing), tolerated: Health::Up };
        if check.is_some_and(|check| check.when_all_down == WhenAllDown::UseAll) {
            let weighted = listener.backends_for(vip).filter(|backend| backend.weight > 0);
            triage.tolerated = weighted.map(|b| triage.health(b)).min().unwrap_or(Health::Up);
        }
        triage
    }

    fn health(&self, backend: &Backend) -> Health {
        let listed = self.ailing.and_then(|ailing| ailing.get(&self.listener.endpoint_of(backend)));
        listed.copied().unwrap_or(Health::Up)
    }

    pub(super) fn takes_new_flows(&self, backend: &Backend) -> bool {
        backend.weight > 0 && self.health(backend) <= self.tolerated
    }

    /// A TCP connection can't move, and may outlive a failed probe. A UDP flow would never leave.
    pub(super) fn loses_its_flows(&self, backend: &Backend) -> bool {
        self.listener.protocol == Protocol::Udp
            && self.health(backend) == Health::Down
            && self.tolerated != Health::Down
    }
}
