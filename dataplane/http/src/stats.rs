//! What a worker counts. Its lock is only ever contended for the moment that a scrape empties it.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use tenbin_route::Route;

/// In seconds.
pub const LATENCY_BOUNDS: [f64; 13] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Retry,
    Ejection,
    MirrorDropped,
    /// The proxy made an error of this type.
    Error(&'static str),
    /// A connection was closed before its first request, or cut off, for this reason.
    Closed(&'static str),
}

#[derive(Clone, Default)]
pub struct Counts {
    /// Requests, by status.
    pub requests: Vec<(u16, u64)>,
    /// Of those that were answered, how many fell under each bound and no lower one; then the rest.
    pub latencies: [u64; LATENCY_BOUNDS.len() + 1],
    pub latency_sum: Duration,
    /// Of bodies and tunnels, from and to clients.
    pub received: u64,
    pub sent: u64,
    pub events: Vec<(Event, u64)>,
}

fn add<K: PartialEq>(counts: &mut Vec<(K, u64)>, key: K, count: u64) {
    match counts.iter_mut().find(|(other, _)| *other == key) {
        Some((_, sum)) => *sum += count,
        None => counts.push((key, count)),
    }
}

impl Counts {
    pub(crate) fn request(&mut self, status: u16, latency: Option<Duration>) {
        add(&mut self.requests, status, 1);
        if let Some(latency) = latency {
            let seconds = latency.as_secs_f64();
            self.latencies[LATENCY_BOUNDS.iter().take_while(|&&bound| bound < seconds).count()] +=
                1;
            self.latency_sum += latency;
        }
    }

    pub(crate) fn event(&mut self, event: Event) {
        add(&mut self.events, event, 1);
    }

    pub fn merge(&mut self, other: Self) {
        other
            .requests
            .into_iter()
            .for_each(|(status, count)| add(&mut self.requests, status, count));
        other.events.into_iter().for_each(|(event, count)| add(&mut self.events, event, count));
        self.latencies.iter_mut().zip(other.latencies).for_each(|(sum, count)| *sum += count);
        self.latency_sum += other.latency_sum;
        self.received += other.received;
        self.sent += other.sent;
    }
}

/// By the address of each route's name, which the entry keeps alive.
type ByRoute = HashMap<usize, (Arc<Route>, Counts)>;

#[derive(Default)]
pub(crate) struct Stats(Mutex<ByRoute>);

impl Stats {
    fn lock(&self) -> MutexGuard<'_, ByRoute> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count(&self, route: &Arc<Route>, change: impl FnOnce(&mut Counts)) {
        let new = || (route.clone(), Counts::default());
        change(&mut self.lock().entry(Arc::as_ptr(route).addr()).or_insert_with(new).1);
    }

    pub(crate) fn take(&self) -> impl Iterator<Item = (Arc<Route>, Counts)> + use<> {
        std::mem::take(&mut *self.lock()).into_values()
    }
}
