//! A listener's health, from that of its backends.

use serde::Serialize;
use tenbin_forward::{Health, ListenerTraffic, Millis};

use crate::{overview::unfinished, tables::Snapshot};

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Condition {
    AllDown,
    NoBackends,
    /// No backend takes new flows, and no first probe can change that.
    NoNewFlows,
    /// A backend has lately left SYNs unanswered.
    Unanswered,
    SomeDown,
    Unprobed,
    /// Every backend is up, or there is no health check.
    Normal,
}

impl Condition {
    pub(super) fn is_a_problem(self) -> bool {
        self <= Self::SomeDown
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListenerHealth {
    pub(super) condition: Condition,
    pub(super) backend_count: usize,
    /// `None` without a health check.
    up: Option<usize>,
    down: usize,
    unprobed: usize,
    pub(super) drained: usize,
    /// With `whenAllDown: useAll`, backends that are not up may.
    takes_new_flows: bool,
}

impl ListenerHealth {
    pub(super) fn of(listener: &ListenerTraffic, tables: &Snapshot, now: Millis) -> Self {
        let ListenerTraffic { service, spec, backends, .. } = listener;
        let (mut up, mut down, mut unprobed) = (0, 0, 0);
        for verdict in backends.iter().map_while(|it| tables.health.verdict(service, it.endpoint)) {
            match verdict.health {
                Health::Up => up += 1,
                Health::Down => down += 1,
                Health::Unprobed => unprobed += 1,
            }
        }
        let (mut drained, mut is_unanswered) = (0, false);
        for details in tables.listeners.details_of(service) {
            drained += usize::from(details.is_drained);
            // One that is down has a reason of its own.
            is_unanswered |= details.is_healthy && unfinished(details.handshakes, now).is_recent();
        }
        let takes_new_flows = backends.iter().any(|backend| backend.takes_new_flows);
        let condition = match backends.len() {
            0 => Condition::NoBackends,
            count if down == count => Condition::AllDown,
            _ if !takes_new_flows && unprobed == 0 => Condition::NoNewFlows,
            _ if is_unanswered => Condition::Unanswered,
            _ if down > 0 => Condition::SomeDown,
            _ if unprobed > 0 => Condition::Unprobed,
            _ => Condition::Normal,
        };
        let up = spec.health_check.is_some().then_some(up);
        Self {
            condition,
            backend_count: backends.len(),
            up,
            down,
            unprobed,
            drained,
            takes_new_flows,
        }
    }
}
