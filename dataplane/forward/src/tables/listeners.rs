//! The listeners at one moment, for other threads to read.

use std::{net::SocketAddr, ops::Bound, sync::Arc};

use rpds::RedBlackTreeMapSync;

use super::{
    Handshakes, ListenerTraffic, Service, Unserved, installed::Installed, members::SlotCounters,
    slow_start::STEPS, unserved::UnservedListeners,
};

/// The listeners and backends of one moment, with counters that are live. Holding it delays the
/// reuse of removed backends' slots.
#[derive(Clone)]
pub struct Listeners(pub(super) Arc<Snapshot>);

pub(super) struct Snapshot {
    pub(super) installed: RedBlackTreeMapSync<Service, Installed>,
    pub(super) counters: SlotCounters,
    pub(super) unserved: UnservedListeners,
}

/// What a [`BackendTraffic`](super::BackendTraffic) leaves out.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BackendDetails {
    pub is_drained: bool,
    /// It has a weight, and is neither drained nor down.
    pub is_healthy: bool,
    /// Those of its flows that have closed, and stay in the table for a while.
    pub closed_flows: u64,
    pub handshakes: Handshakes,
}

impl Listeners {
    /// Every listener's counters, summed over the workers, in order of [`Service`].
    pub fn traffic(&self) -> impl Iterator<Item = ListenerTraffic<'_>> {
        self.traffic_after(None)
    }

    /// The same from after a service, which need not exist.
    pub fn traffic_after(
        &self,
        after: Option<Service>,
    ) -> impl Iterator<Item = ListenerTraffic<'_>> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let listeners = self.0.installed.range(range);
        listeners.filter_map(|(_, installed)| installed.traffic(&self.0.counters))
    }

    /// How much of its weight a backend has reached, if it is in a slow start.
    pub fn slow_start_percent(&self, service: &Service, backend: SocketAddr) -> Option<u32> {
        let steps = self.0.installed.get(service)?.backends.get(&backend)?.steps;
        (steps < STEPS).then_some(100 * steps / STEPS)
    }

    /// In the order of the listener's [`backends`](ListenerTraffic::backends).
    pub fn details_of(&self, service: &Service) -> impl Iterator<Item = BackendDetails> + use<'_> {
        let Snapshot { installed, counters, .. } = &*self.0;
        let backends = installed.get(service).into_iter().flat_map(|it| it.backends.values());
        backends.map(|backend| BackendDetails {
            is_drained: backend.is_drained,
            is_healthy: backend.is_healthy,
            closed_flows: counters.closed_flows(backend.handle),
            handshakes: counters.handshakes(backend.handle),
        })
    }

    /// How many of a label's listeners have no healthy backend.
    pub fn unserved_count(&self, label: &str) -> usize {
        self.0.unserved.of(label).map_or(0, |all| all.size())
    }

    /// Each of those, with its instance's name.
    pub fn unserved(
        &self,
        label: &str,
    ) -> impl Iterator<Item = (Service, &str, Unserved)> + use<'_> {
        self.0.unserved.of(label).into_iter().flatten().filter_map(|(service, &why)| {
            Some((*service, &*self.0.installed.get(service)?.source.instance.name, why))
        })
    }

    pub fn traffic_of(&self, service: &Service) -> Option<ListenerTraffic<'_>> {
        self.0.installed.get(service)?.traffic(&self.0.counters)
    }
}
