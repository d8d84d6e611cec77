//! A backend that is new or has recovered gets its weight in steps, each a new Maglev table.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use foldhash::HashMap;
use tenbin_slice::{Backend, Listener};

use super::{Service, health::HealthPolicy, installed::InstalledBackend};

/// A backend starts with one of these, and has all when its time is up.
pub(super) const STEPS: u32 = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Warmth {
    /// It will start slowly when it next takes new flows.
    Cold,
    Since(Duration),
    Warm,
}

/// One listener's, at one moment.
pub(super) struct SlowStart<'a> {
    pub(super) listener: &'a Listener,
    /// `None` for a listener that is new, whose backends have no others to spare them.
    pub(super) earlier: Option<&'a BTreeMap<SocketAddr, InstalledBackend>>,
    pub(super) now: Duration,
}

impl<'a> SlowStart<'a> {
    /// With every backend warm.
    pub(super) fn finished(listener: &'a Listener) -> Self {
        Self { listener, earlier: None, now: Duration::ZERO }
    }

    fn step(&self) -> Duration {
        Duration::from_secs(self.listener.slow_start_seconds.unwrap_or(0).into()) / (STEPS - 1)
    }

    pub(super) fn warmth(&self, backend: &Backend, policy: &HealthPolicy) -> Warmth {
        let before = self.earlier.map_or(Warmth::Warm, |all| {
            all.get(&self.listener.endpoint_of(backend)).map_or(Warmth::Cold, |old| old.warmth)
        });
        let since = match before {
            _ if !policy.is_healthy(backend) => return Warmth::Cold,
            Warmth::Cold if policy.takes_new_flows(backend) => self.now,
            Warmth::Since(since) => since,
            unchanged => return unchanged,
        };
        let is_over = self.now >= since + self.step() * (STEPS - 1);
        if is_over { Warmth::Warm } else { Warmth::Since(since) }
    }

    /// From 1 to [`STEPS`]. A cold backend takes flows only if all are down, and then needs no care.
    pub(super) fn steps(&self, warmth: Warmth) -> u32 {
        let Warmth::Since(since) = warmth else { return STEPS };
        let taken = self.now.saturating_sub(since).as_nanos().checked_div(self.step().as_nanos());
        taken.and_then(|taken| u32::try_from(taken + 1).ok()).map_or(STEPS, |n| n.min(STEPS))
    }

    /// The backends of one listener share a step if they are due within one, or thousands that
    /// came one by one would call for a table each.
    pub(super) fn next_step(&self, all: impl Iterator<Item = Warmth>) -> Option<Duration> {
        let due = |warmth| match warmth {
            Warmth::Since(since) => Some(since + self.step() * self.steps(warmth)),
            _ => None,
        };
        all.filter_map(due).max()
    }
}

/// When each listener's next step is due.
#[derive(Default)]
pub(super) struct Steps {
    in_order: BTreeSet<(Duration, Service)>,
    by_listener: HashMap<Service, Duration>,
}

impl Steps {
    pub(super) fn set(&mut self, service: Service, due: Option<Duration>) {
        if let Some(old) = self.by_listener.remove(&service) {
            self.in_order.remove(&(old, service));
        }
        self.by_listener.extend(due.map(|due| (service, due)));
        self.in_order.extend(due.map(|due| (due, service)));
    }

    pub(super) fn first_due(&self, now: Duration) -> Option<Service> {
        self.in_order.first().filter(|&&(due, _)| due <= now).map(|&(_, service)| service)
    }
}
