//! What the probes' verdicts and an operator's drains mean for a listener's flows.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use tenbin_slice::{Backend, Listener, Protocol, WhenAllDown};

use super::{Service, Unserved};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Up,
    Unprobed,
    Down,
}

/// Those of a listener's backends that are not up.
pub type UnhealthyBackends = BTreeMap<SocketAddr, Health>;

/// The listeners whose health has changed since they were installed, by label.
#[derive(Default)]
pub(super) struct Stale {
    by_label: BTreeMap<Arc<str>, BTreeSet<Service>>,
    last_served: Arc<str>,
}

impl Stale {
    pub(super) fn insert(&mut self, label: &Arc<str>, service: Service) {
        self.by_label.entry(label.clone()).or_default().insert(service);
    }

    pub(super) fn remove(&mut self, label: &str, service: &Service) {
        let Some(services) = self.by_label.get_mut(label) else { return };
        if services.remove(service) && services.is_empty() {
            self.by_label.remove(label);
        }
    }

    /// Labels take turns, so that one whose backends flap holds up no other.
    pub(super) fn next(&mut self) -> Option<Service> {
        let later = self.by_label.range::<str, _>((Excluded(&*self.last_served), Unbounded));
        let (label, services) = later.chain(&self.by_label).next()?;
        self.last_served = label.clone();
        services.first().copied()
    }

    pub(super) fn has(&self, label: &str) -> bool {
        self.by_label.contains_key(label)
    }
}

pub(super) struct HealthPolicy<'a> {
    listener: &'a Listener,
    unhealthy: Option<&'a UnhealthyBackends>,
    drained: &'a BTreeSet<IpAddr>,
    /// The health of the backends that get new flows, and whether they are the backups.
    best: (Health, bool),
}

impl<'a> HealthPolicy<'a> {
    pub(super) fn new(
        listener: &'a Listener,
        vip: IpAddr,
        unhealthy: Option<&'a UnhealthyBackends>,
        drained: &'a BTreeSet<IpAddr>,
    ) -> Self {
        let check = listener.health_check.as_ref();
        let best = (Health::Up, false);
        let mut policy = Self { listener, unhealthy: check.and(unhealthy), drained, best };
        let uses_all = check.is_some_and(|check| check.when_all_down == WhenAllDown::UseAll);
        let weighted = listener.backends_for(vip).filter(|backend| policy.has_weight(backend));
        let ranks = weighted.map(|backend| (policy.health(backend), backend.backup));
        policy.best =
            ranks.filter(|&(health, _)| uses_all || health == Health::Up).min().unwrap_or(best);
        policy
    }

    fn health(&self, backend: &Backend) -> Health {
        let listed =
            self.unhealthy.and_then(|unhealthy| unhealthy.get(&self.listener.endpoint_of(backend)));
        listed.copied().unwrap_or(Health::Up)
    }

    pub(super) fn is_drained(&self, backend: &Backend) -> bool {
        self.drained.contains(&backend.address)
    }

    pub(super) fn has_weight(&self, backend: &Backend) -> bool {
        backend.weight > 0 && !self.is_drained(backend)
    }

    /// One that has yet to be probed counts.
    pub(super) fn is_healthy(&self, backend: &Backend) -> bool {
        self.has_weight(backend) && !self.is_down(backend)
    }

    pub(super) fn why_unserved(&self, vip: IpAddr) -> Option<Unserved> {
        let has = |is: &dyn Fn(&Backend) -> bool| self.listener.backends_for(vip).any(is);
        match () {
            () if has(&|backend| self.is_healthy(backend)) => None,
            () if has(&|backend| self.has_weight(backend)) => Some(Unserved::Down),
            () if has(&|backend| backend.weight > 0) => Some(Unserved::Drained),
            () if has(&|_| true) => Some(Unserved::NoWeight),
            () => Some(Unserved::NoBackends),
        }
    }

    pub(super) fn takes_new_flows(&self, backend: &Backend) -> bool {
        self.has_weight(backend) && (self.health(backend), backend.backup) == self.best
    }

    pub(super) fn is_down(&self, backend: &Backend) -> bool {
        self.health(backend) == Health::Down
    }

    /// A TCP connection can't move, and may outlive a failed probe. A UDP flow would never leave.
    pub(super) fn loses_its_flows(&self, backend: &Backend) -> bool {
        self.listener.protocol == Protocol::Udp
            && self.is_down(backend)
            && self.best.0 != Health::Down
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_is_always_stale_takes_only_its_turn() {
        let service =
            |port| Service { address: [192, 0, 2, 1].into(), protocol: Protocol::Tcp, port };
        let mut stale = Stale::default();
        [("a", 1), ("b", 2)]
            .into_iter()
            .for_each(|(label, port)| stale.insert(&label.into(), service(port)));
        assert_eq!([(); 3].map(|()| stale.next().unwrap().port), [1, 2, 1]);
    }
}
