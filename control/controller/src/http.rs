//! `/metrics`, `/healthz` and `/readyz`.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::{Query, State},
    http::StatusCode,
    routing::get,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot, watch},
    time::timeout,
};

use crate::{cluster::WatchHealth, index::Kind, metrics::Metrics};

/// After this a scrape gets the counts of the one before.
const COUNT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) metrics: Metrics,
    /// Asks the engine's thread to count what there is.
    pub(crate) scrapes: mpsc::Sender<oneshot::Sender<()>>,
    /// Once it has seen the whole cluster and asked every chassis.
    pub(crate) has_started: watch::Receiver<bool>,
    pub(crate) watches: watch::Receiver<WatchHealth>,
}

async fn scrape(State(Server { metrics, scrapes, watches, .. }): State<Server>) -> String {
    let (done, counted) = oneshot::channel();
    if scrapes.try_send(done).is_ok() {
        let _ = timeout(COUNT_PATIENCE, counted).await;
    }
    for &kind in Kind::ALL {
        let is_failing = watches.borrow().is_failing(kind, Instant::now());
        metrics.watch_failing.with_label_values(&[kind.name()]).set(is_failing.into());
    }
    metrics.encode()
}

/// It stays ready while the API server is away, since DNS must go on. For the same reason a Pod's
/// probe asks with `?exclude=watches`: what sticks one replica's watch sticks them all.
async fn readiness(
    State(server): State<Server>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<&'static str, (StatusCode, String)> {
    let mut faults = String::new();
    if !*server.has_started.borrow() {
        faults += "it has yet to see the whole cluster and ask every chassis\n";
    }
    if !faults.is_empty() || query.get("exclude").is_none_or(|check| check != "watches") {
        faults.extend(
            server
                .watches
                .borrow()
                .stuck(Instant::now())
                .map(|(kind, why)| format!("cannot watch {kind}: {why}\n")),
        );
    }
    faults.is_empty().then_some("ready\n").ok_or((StatusCode::SERVICE_UNAVAILABLE, faults))
}

impl Server {
    pub(crate) async fn serve(self, address: SocketAddr) -> Result<()> {
        let listener =
            TcpListener::bind(address).await.with_context(|| format!("--http-listen {address}"))?;
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness));
        Ok(axum::serve(listener, routes.with_state(self)).await?)
    }
}
