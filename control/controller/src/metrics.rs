//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::{Arc, atomic::Ordering};

use anyhow::{Context, Result};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use prometheus::{
    HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Registry, TextEncoder,
    register_histogram_vec_with_registry as histogram,
    register_int_counter_vec_with_registry as counters,
    register_int_gauge_vec_with_registry as gauges, register_int_gauge_with_registry as gauge,
};

use crate::{cluster::global, controller::Controller, kinds::is_true};

pub(crate) struct Metrics {
    registry: Registry,
    pub(crate) is_leader: IntGauge,
    pub(crate) writes: IntCounterVec,
    pub(crate) pushes: IntCounterVec,
    pub(crate) planning: HistogramVec,
    pub(crate) queries: IntCounterVec,
    is_watching: IntGauge,
    gateways: IntGaugeVec,
    instances: IntGaugeVec,
    reachable: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("tenbin_controller".into()), None)?;
        Ok(Self {
            is_leader: gauge!("leader", "Whether this replica leads.", registry)?,
            writes: counters!(
                "writes_total",
                "Writes to the cluster.",
                &["kind", "result"],
                registry
            )?,
            pushes: counters!("pushes_total", "Batches sent to chassis.", &["result"], registry)?,
            planning: histogram!(
                "planning_seconds",
                "Time to plan one pass.",
                &["reconciler"],
                registry
            )?,
            queries: counters!("dns_queries_total", "DNS queries answered.", &["code"], registry)?,
            is_watching: gauge!(
                "watching",
                "Whether it has a whole view of the cluster.",
                registry
            )?,
            instances: gauges!("instances", "Instances on each Target.", &["target"], registry)?,
            gateways: gauges!("gateways", "Gateways of our classes.", &["programmed"], registry)?,
            reachable: gauges!(
                "chassis_reachable",
                "Whether the chassis answers.",
                &["chassis"],
                registry
            )?,
            registry,
        })
    }
}

type Shared = State<Arc<Controller>>;

async fn scrape(State(controller): Shared) -> String {
    let (metrics, snapshot) = (&controller.metrics, controller.cluster.last_known());
    let ours = snapshot.gateways.values().filter(|gateway| {
        let class = snapshot.classes.get(&global(&gateway.spec.gateway_class_name));
        class.is_some_and(|class| class.spec.controller_name == controller.settings.controller_name)
    });
    let states: Vec<_> = ours
        .map(|g| g.status.as_ref().is_some_and(|s| is_true(&s.conditions, "Programmed")))
        .collect();
    for state in [true, false] {
        let count = states.iter().filter(|&&is| is == state).count();
        metrics
            .gateways
            .with_label_values(&[state.to_string()])
            .set(count.try_into().unwrap_or(i64::MAX));
    }
    metrics.is_watching.set(controller.cluster.complete().is_some().into());
    metrics.instances.reset();
    for instance in snapshot.instances.values() {
        metrics.instances.with_label_values(&[&instance.spec.dataplane_target_ref.name]).inc();
    }
    metrics.reachable.reset();
    for (name, seen) in controller.pollers.observations() {
        metrics.reachable.with_label_values(&[name]).set(seen.status.is_ok().into());
    }
    TextEncoder::new().encode_to_string(&metrics.registry.gather()).unwrap_or_default()
}

/// Once it is ready it stays so, since DNS must go on while the API server is away.
async fn readiness(State(controller): Shared) -> Result<&'static str, StatusCode> {
    controller
        .is_ready
        .load(Ordering::Relaxed)
        .then_some("ready\n")
        .ok_or(StatusCode::SERVICE_UNAVAILABLE)
}

pub(crate) async fn serve(controller: Arc<Controller>) -> Result<()> {
    let address = controller.settings.http_listen;
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("--http-listen {address}"))?;
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness));
    Ok(axum::serve(listener, routes.with_state(controller)).await?)
}
