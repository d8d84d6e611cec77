//! Listeners and their backends, as the API and the status page show them.

use strum::VariantArray;
use tenbin_api::{BackendStatus, Counts, Health, ListenerStatus, Traffic};
use tenbin_forward::{DropReason, ListenerTraffic};

use crate::{appliance::Appliance, health::Checks};

fn counts(traffic: tenbin_forward::Traffic) -> Counts {
    let tenbin_forward::Traffic { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows } =
        traffic;
    Counts { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows }
}

fn backends_of(listener: &ListenerTraffic, checks: &Checks) -> Vec<BackendStatus> {
    let ListenerTraffic { spec, service, backends, .. } = listener;
    let status = |written| {
        let endpoint = spec.endpoint_of(written);
        let backend = &backends[backends.binary_search_by_key(&endpoint, |b| b.endpoint).ok()?];
        let verdict = checks.verdict(service, endpoint);
        Some(BackendStatus {
            place: endpoint.into(),
            weight: written.weight,
            health: match verdict.map(|verdict| verdict.health) {
                None => Health::Unchecked,
                Some(tenbin_forward::Health::Unprobed) => Health::Unprobed,
                Some(tenbin_forward::Health::Up) => Health::Up,
                Some(tenbin_forward::Health::Down) => Health::Down,
            },
            reason: verdict.map_or("the listener has no health check", |v| &v.reason).into(),
            takes_new_flows: backend.takes_new_flows,
            counts: counts(backend.traffic),
        })
    };
    spec.backends_for(service.address).filter_map(status).collect()
}

impl Appliance {
    pub(crate) fn status_of(&self, listener: &ListenerTraffic, backends: bool) -> ListenerStatus {
        ListenerStatus {
            label: listener.label.into(),
            instance: listener.instance.name.clone(),
            protocol: listener.service.protocol,
            vip: listener.service.endpoint().into(),
            forwarding: listener.spec.forwarding,
            counts: counts(listener.total),
            backends: backends.then(|| backends_of(listener, &self.checks)),
        }
    }

    pub(crate) fn traffic_with(&self, listeners: Vec<ListenerStatus>) -> Traffic {
        let stats = || self.workers.control.stats();
        let dropped =
            |&reason: &DropReason| (reason.name().into(), stats().map(|s| s.dropped(reason)).sum());
        Traffic {
            uptime_seconds: self.workers.clock.0.elapsed().as_secs_f64(),
            busy_seconds: stats().map(|stats| stats.busy_nanoseconds.get() as f64 / 1e9).collect(),
            received: stats().map(|stats| stats.received.get()).sum(),
            dropped: DropReason::VARIANTS.iter().map(dropped).collect(),
            listeners,
        }
    }
}
