//! The listeners at one moment, for other threads to read.

use std::{net::SocketAddr, ops::Bound, sync::Arc};

use rpds::RedBlackTreeMapSync;

use super::{
    ListenerTraffic, Service, installed::Installed, members::SlotCounters, slow_start::STEPS,
};

/// The listeners and backends of one moment, with counters that are live. Holding it delays the
/// reuse of removed backends' slots.
#[derive(Clone)]
pub struct Listeners(pub(super) Arc<Snapshot>);

pub(super) struct Snapshot {
    pub(super) installed: RedBlackTreeMapSync<Service, Installed>,
    pub(super) counters: SlotCounters,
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

    pub fn traffic_of(&self, service: &Service) -> Option<ListenerTraffic<'_>> {
        self.0.installed.get(service)?.traffic(&self.0.counters)
    }
}
