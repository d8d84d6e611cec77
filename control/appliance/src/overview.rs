//! Every part's snapshot, as the API, the metrics and the status page read them. None of it waits.

use std::collections::HashMap;

use strum::VariantArray;
use tenbin_api::{
    BackendStatus, Counts, Health, LabelStatus, ListenerSettings, ListenerStatus, Status, Traffic,
    UnfinishedHandshakes, UnservedListener, WithdrawnVip, features,
};
use tenbin_forward::{
    BackendDetails, DropReason, Handshakes, ListenerTraffic, Millis, Service, Unserved,
};
use tenbin_server::Credentials;
use tenbin_slice::{Forwarding, Protocol};
use tenbin_worker::View;
use tokio::sync::watch;

use crate::{
    devices::{Port, Ports},
    kernel,
    labels::Labels,
    maintenance::Drained,
    readiness,
    sync::FlowSync,
    tables::{self, Outage, Tables},
    workers::{Clock, Vitals},
};

/// For each label. The controller asks for the status every second; the metrics have them all.
const MOST_WITHDRAWN_VIPS: usize = 1000;
const MOST_UNSERVED_LISTENERS: usize = 20;

#[derive(Clone)]
pub(crate) struct Overview {
    pub(crate) labels: Labels,
    pub(crate) kernel: watch::Receiver<kernel::Snapshot>,
    pub(crate) vitals: watch::Receiver<Vitals>,
    pub(crate) tables: Tables,
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
    pub(crate) sync: FlowSync,
    pub(crate) drained: watch::Receiver<Drained>,
    pub(crate) credentials: Credentials,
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
        let listeners = &self.tables.current().listeners;
        let (tables, now) = (self.workers.tables(), self.clock.now());
        let handshakes =
            HashMap::<_, _>::from_iter(tables.label_usage().map(|it| (it.label, it.handshakes)));
        for label in &mut labels {
            label.seconds_since_unanswered = handshakes
                .get(&*label.name)
                .and_then(|&all| unfinished(all, now).seconds_since_unanswered);
            let unserved = listeners.unserved(&label.name).take(MOST_UNSERVED_LISTENERS);
            label.unserved_listeners = unserved.map(unserved_listener).collect();
            label.unserved_listener_count = listeners.unserved_count(&label.name);
            label.other_holders = self.sync.other_holders(&label.name);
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
            drained_backends: self.drained.borrow().0.to_vec(),
            listens: self.labels.current().chassis.listens().map(|(_, at)| at).collect(),
            credentials: self.credentials.status(),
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

fn unserved_listener((service, instance, why): (Service, &str, Unserved)) -> UnservedListener {
    let reason = why.reason(service.address).into();
    let (protocol, vip) = (service.protocol, service.endpoint().into());
    UnservedListener { instance: instance.into(), protocol, vip, reason }
}

/// Only there are both sides of a handshake seen.
pub(crate) fn sees_handshakes(listener: &ListenerTraffic) -> bool {
    listener.spec.forwarding == Forwarding::Nat && listener.service.protocol == Protocol::Tcp
}

pub(crate) fn unfinished(
    Handshakes { unanswered, abandoned, last_unanswered, .. }: Handshakes,
    now: Millis,
) -> UnfinishedHandshakes {
    // A worker may have counted one since `now` was read.
    let age = |at: Millis| (now + 1000).since(at).saturating_sub(1000) / 1000;
    UnfinishedHandshakes {
        unanswered,
        abandoned,
        seconds_since_unanswered: last_unanswered.map(age),
    }
}

fn counts(traffic: tenbin_forward::Traffic, closed_flows: u64) -> Counts {
    let tenbin_forward::Traffic { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows } =
        traffic;
    let flows = flows.saturating_sub(closed_flows);
    Counts { packets_in, bytes_in, packets_out, bytes_out, new_flows, flows, closed_flows }
}

/// In the slice's order.
pub(crate) fn backend_statuses(
    listener: &ListenerTraffic,
    tables: &tables::Snapshot,
    now: Millis,
) -> Vec<BackendStatus> {
    let ListenerTraffic { spec, service, backends, .. } = listener;
    let details = Vec::from_iter(tables.listeners.details_of(service));
    let status = |written| {
        let endpoint = spec.endpoint_of(written);
        let index = backends.binary_search_by_key(&endpoint, |b| b.endpoint).ok()?;
        let (backend, BackendDetails { is_drained, closed_flows, handshakes, .. }) =
            (backends[index], details[index]);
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
            drained: is_drained,
            counts: counts(backend.traffic, closed_flows),
            unfinished_handshakes: sees_handshakes(listener).then(|| unfinished(handshakes, now)),
        })
    };
    spec.backends_for(service.address).filter_map(status).collect()
}

pub(crate) fn listener_counts(listener: &ListenerTraffic, tables: &tables::Snapshot) -> Counts {
    let details = tables.listeners.details_of(&listener.service);
    counts(listener.total, details.map(|it| it.closed_flows).sum())
}

/// Without its backends.
pub(crate) fn listener_status(
    listener: &ListenerTraffic,
    tables: &tables::Snapshot,
) -> ListenerStatus {
    ListenerStatus {
        label: listener.label.into(),
        instance: listener.instance.name.clone(),
        protocol: listener.service.protocol,
        vip: listener.service.endpoint().into(),
        forwarding: listener.spec.forwarding,
        proxy_protocol: listener.spec.proxy_protocol,
        settings: ListenerSettings::of(listener.instance, listener.spec),
        counts: listener_counts(listener, tables),
        backends: None,
    }
}
