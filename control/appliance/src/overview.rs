//! Every part's snapshot, as the API, the metrics and the status page read them. None of it waits.

use strum::VariantArray;
use tenbin_api::{
    BackendStatus, Counts, Health, LabelStatus, ListenerSettings, ListenerStatus, Status, Traffic,
    WithdrawnVip, features,
};
use tenbin_forward::{DropReason, ListenerTraffic};
use tenbin_worker::View;
use tokio::sync::watch;

use crate::{
    devices::{Port, Ports},
    kernel,
    labels::Labels,
    readiness,
    sync::FlowSync,
    tables::{self, Outage, Tables},
    workers::{Clock, Vitals},
};

/// For each label. The controller asks for the status every second; the metrics have them all.
const MOST_WITHDRAWN_VIPS: usize = 1000;

#[derive(Clone)]
pub(crate) struct Overview {
    pub(crate) labels: Labels,
    pub(crate) kernel: watch::Receiver<kernel::Snapshot>,
    pub(crate) vitals: watch::Receiver<Vitals>,
    pub(crate) tables: Tables,
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
    pub(crate) sync: FlowSync,
    pub(crate) workers: View,
    pub(crate) ports: Ports,
    pub(crate) clock: Clock,
}

impl Overview {
    /// Whether the chassis has started, and no worker is stuck.
    pub(crate) fn is_ready(&self) -> bool {
        self.tables.current().settled.is_some() && self.vitals.borrow().stuck_worker.is_none()
    }

    fn label_statuses(&self) -> Vec<LabelStatus> {
        let (mut labels, all) =
            (self.sync.label_statuses(), self.readiness.borrow().labels.clone());
        for label in &mut labels {
            let Some(readiness) = all.get(&label.name) else { continue };
            let listed = readiness.withdrawn_vips.iter().take(MOST_WITHDRAWN_VIPS);
            let listed = listed.map(|(&address, Outage { instance, cause })| WithdrawnVip {
                address,
                instance: instance.to_string(),
                reason: cause.reason().into(),
            });
            label.withdrawn_vips = listed.collect();
            label.withdrawn_vip_count = readiness.withdrawn_vips.len();
        }
        labels
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            name: self.labels.current().chassis.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            features: features::ALL.iter().map(|&name| name.into()).collect(),
            labels: self.label_statuses(),
            peers: self.sync.peer_statuses().into_iter().map(|(status, ..)| status).collect(),
            ports: self.ports.0.iter().map(Port::status).collect(),
            load: self.vitals.borrow().load,
            fullness: self.tables.current().fullness,
        }
    }

    pub(crate) fn traffic_with(&self, listeners: Vec<ListenerStatus>) -> Traffic {
        let stats = || self.workers.stats();
        let dropped =
            |&reason: &DropReason| (reason.name().into(), stats().map(|s| s.dropped(reason)).sum());
        Traffic {
            uptime_seconds: self.clock.0.elapsed().as_secs_f64(),
            busy_seconds: stats().map(|stats| stats.busy_nanoseconds.get() as f64 / 1e9).collect(),
            received: stats().map(|stats| stats.received.get()).sum(),
            dropped: DropReason::VARIANTS.iter().map(dropped).collect(),
            listeners,
        }
    }
}

fn counts(traffic: tenbin_forward::Traffic) -> Counts {
    let tenbin_forward::Traffic { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows } =
        traffic;
    Counts { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows }
}

fn backends_of(listener: &ListenerTraffic, tables: &tables::Snapshot) -> Vec<BackendStatus> {
    let ListenerTraffic { spec, service, backends, .. } = listener;
    let status = |written| {
        let endpoint = spec.endpoint_of(written);
        let backend = &backends[backends.binary_search_by_key(&endpoint, |b| b.endpoint).ok()?];
        let verdict = tables.health.verdict(service, endpoint);
        Some(BackendStatus {
            place: endpoint.into(),
            weight: written.weight,
            backup: written.backup,
            slow_start_percent: tables.listeners.slow_start_percent(service, endpoint),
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

/// With its backends if the tables are given.
pub(crate) fn listener_status(
    listener: &ListenerTraffic,
    tables: Option<&tables::Snapshot>,
) -> ListenerStatus {
    ListenerStatus {
        label: listener.label.into(),
        instance: listener.instance.name.clone(),
        protocol: listener.service.protocol,
        vip: listener.service.endpoint().into(),
        forwarding: listener.spec.forwarding,
        proxy_protocol: listener.spec.proxy_protocol,
        settings: ListenerSettings::of(listener.instance, listener.spec),
        counts: counts(listener.total),
        backends: tables.map(|tables| backends_of(listener, tables)),
    }
}
