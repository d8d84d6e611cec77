//! The metrics.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector, exponential_buckets,
};

use crate::{
    index::{Kind, Table},
    kinds::GatewayInstance,
    names,
    reconcile::Served,
    state::{State, View},
};

#[derive(Clone)]
pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) is_leader: IntGauge,
    pub(crate) writes: IntCounterVec,
    pub(crate) pushes: IntCounterVec,
    pub(crate) proxy_pushes: IntCounterVec,
    pub(crate) planning: HistogramVec,
    pub(crate) queries: IntCounterVec,
    pub(crate) watch_failing: IntGaugeVec,
    pub(crate) is_watching: IntGauge,
    gateways: IntGaugeVec,
    services: IntGaugeVec,
    instances: IntGaugeVec,
    reachable: IntGaugeVec,
    proxies: IntGaugeVec,
    failing_proxies: IntGaugeVec,
    sites: IntGaugeVec,
    named: IntGaugeVec,
    acme_names: IntGaugeVec,
    installed: IntGaugeVec,
    unreadable: IntGaugeVec,
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    metric.and_then(|metric| registry.register(Box::new(metric.clone())).map(|()| metric))
}

/// Sets every series of a gauge with one label, and removes the others.
fn replace(gauges: &IntGaugeVec, values: impl IntoIterator<Item = (impl ToString, usize)>) {
    let values: HashMap<_, _> =
        values.into_iter().map(|(label, n)| (label.to_string(), n)).collect();
    for series in gauges.collect().iter().flat_map(|family| family.get_metric()) {
        let gone = series.get_label().iter().filter(|label| !values.contains_key(label.value()));
        gone.for_each(|label| _ = gauges.remove_label_values(&[label.value()]));
    }
    for (label, value) in values {
        gauges.with_label_values(&[label]).set(value.try_into().unwrap_or(i64::MAX));
    }
}

fn by_programmed<'a>(all: impl Iterator<Item = Served<'a>>) -> [(bool, usize); 2] {
    let mut counts = [(false, 0), (true, 0)];
    all.for_each(|served| counts[usize::from(served.is_programmed())].1 += 1);
    counts
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("tenbin_controller".into()), None)?;
        let gauge = |name: &str, help: &str| register(&registry, IntGauge::new(name, help));
        let gauges = |name: &str, label, help: &str| {
            register(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]))
        };
        let counters = |name: &str, labels, help: &str| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let mut planning =
            HistogramOpts::new("planning_seconds", "Time of one run of a reconciler.");
        planning.buckets.splice(..0, exponential_buckets(0.000_125, 8.0, 2)?);
        Ok(Self {
            is_leader: gauge("leader", "Whether this replica leads.")?,
            writes: counters("writes_total", &["kind", "result"], "Writes to the cluster.")?,
            pushes: counters("pushes_total", &["result"], "Batches sent to chassis.")?,
            proxy_pushes: counters("proxy_pushes_total", &["result"], "Batches sent to proxies.")?,
            proxies: gauges("proxies", "pool", "Proxies in each ProxyPool.")?,
            failing_proxies: gauges("proxies_failing", "pool", "Proxies that take no pushes.")?,
            sites: gauges("sites", "pool", "Sites that each ProxyPool is given.")?,
            named: gauges("named_objects", "kind", "Secrets and ConfigMaps read by name.")?,
            acme_names: register(
                &registry,
                IntGaugeVec::new(
                    Opts::new(
                        "acme_names",
                        "Always 1, for each name that is to have a certificate.",
                    ),
                    &["site", "name", "state", "renewal"],
                ),
            )?,
            planning: register(&registry, HistogramVec::new(planning, &["reconciler"]))?,
            queries: counters("dns_queries_total", &["code"], "DNS queries answered.")?,
            is_watching: gauge("watching", "Whether it has a whole view of the cluster.")?,
            watch_failing: gauges("watch_failing", "kind", "Whether the kind can't be watched.")?,
            instances: gauges("instances", "target", "Instances on each Target.")?,
            gateways: gauges("gateways", "programmed", "Gateways of our classes.")?,
            services: gauges("services", "programmed", "Services of our classes.")?,
            reachable: gauges("chassis_reachable", "chassis", "Whether the chassis answers.")?,
            installed: gauges("kind_installed", "kind", "Whether the cluster has the kind.")?,
            unreadable: gauges("unreadable_objects", "kind", "Objects that are set apart.")?,
            registry,
        })
    }

    /// Sets the gauges that count what there is.
    pub(crate) fn count(&self, state: &State) {
        let index = &state.index;
        let view = View::new(state, Timestamp::UNIX_EPOCH);
        let gateways = index.all().filter_map(|gateway| Served::gateway(&view, gateway));
        replace(&self.gateways, by_programmed(gateways));
        let services = index.all().filter_map(|service| Served::service(&view, service));
        replace(&self.services, by_programmed(services));

        let mut on_target = HashMap::<_, usize>::new();
        for instance in index.all::<GatewayInstance>() {
            *on_target.entry(&instance.spec.dataplane_target_ref.name).or_default() += 1;
        }
        replace(&self.instances, on_target);
        let observations = state.fleet.observations.iter();
        replace(
            &self.reachable,
            observations.map(|(name, seen)| (name, seen.status.is_ok().into())),
        );
        self.count_proxies(state);
        self.count_names(state);
        let tables = || Kind::ALL.iter().map(|&kind| (kind, index.table(kind)));
        replace(&self.installed, tables().map(|(kind, table)| (kind, table.is_installed.into())));
        let unreadable = |table: &Table| table.entries().filter(|e| e.error().is_some()).count();
        replace(&self.unreadable, tables().map(|(kind, table)| (kind, unreadable(table))));
    }

    fn count_proxies(&self, State { proxies, named, .. }: &State) {
        let pools = || proxies.pools.iter();
        replace(&self.proxies, pools().map(|(name, pool)| (name, pool.listed().count())));
        let failing = pools().map(|(name, pool)| {
            let applied = pool.listed().filter_map(|ip| proxies.applied.get(&(name.clone(), ip)));
            (name, applied.filter(|applied| applied.trouble.is_some()).count())
        });
        replace(&self.failing_proxies, failing);
        replace(
            &self.sites,
            proxies.desired.iter().map(|(name, d)| (name, d.contents.sites.len())),
        );
        let count = |kind| (kind, named.needed.keys().filter(|name| name.kind == kind).count());
        replace(&self.named, [Kind::Secret, Kind::ConfigMap].map(count));
    }

    fn count_names(&self, State { proxies, managed, .. }: &State) {
        self.acme_names.reset();
        for (gateway, name) in
            proxies.plans.iter().flat_map(|(key, it)| it.names.iter().map(move |name| (key, name)))
        {
            let report = managed.reports.get(&name.subject);
            let state = report.map_or("Pending", |it| it.state.reason());
            let state = if name.is_refused { "Refused" } else { state };
            let is_renewal = report.is_some_and(|it| it.certificate.is_some()).to_string();
            self.acme_names
                .with_label_values(&[
                    &names::site(gateway),
                    &name.subject.hostname,
                    state,
                    &is_renewal,
                ])
                .set(1);
        }
    }

    pub(crate) fn encode(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}
