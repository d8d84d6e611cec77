//! The metrics listener: `/metrics`, `/healthz`, `/readyz` and the status page. It changes nothing,
//! and has a thread of its own, so that callers who need no login can't hold up the control side.

mod chassis;
mod control;
mod nat_ports;
mod ports;
mod shares;
mod traffic;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{
        StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use futures_util::{StreamExt, stream};
use prometheus::{Registry, TEXT_FORMAT, TextEncoder};
use tenbin_server::{Supervisor, http, metrics::Families, unblocked};
use tokio::sync::Semaphore;

use self::traffic::Cursor;
use crate::{overview::Overview, page};

/// A scrape can take a core for seconds, and must not keep a push or a beat from it.
const NICENESS: i32 = 5;
/// For the part of a scrape that is made at once, whatever the scraper's pace.
static SUMMARIES: Semaphore = Semaphore::const_new(2);

#[derive(Clone)]
pub(crate) struct Sources {
    pub(crate) overview: Overview,
    pub(crate) registry: Registry,
    pub(crate) supervisor: Supervisor,
}

pub(crate) async fn serve(sources: Sources, address: SocketAddr) -> Result<()> {
    let (supervisor, page) = (sources.supervisor.clone(), page::routes(sources.overview.clone()));
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    let start = async move |supervisor: Supervisor| {
        // Linux has a niceness for each thread, which those that it starts inherit.
        let _ = rustix::process::nice(NICENESS);
        let served = http::serve_tcp(address, routes.with_state(sources).merge(page), || None);
        supervisor.spawn(
            "the metrics listener",
            served.with_context(|| format!("metrics.listen: cannot listen on {address}"))?,
        );
        Ok(())
    };
    supervisor.start_on_thread("metrics", start).await?
}

fn summary(Sources { overview, registry, .. }: &Sources) -> String {
    let mut families = Families::default();
    // First, so that whoever sees a push or a reload counted sees what it did too.
    let counted = registry.gather();
    chassis::describe(overview, &mut families);
    overview.ports.0.iter().for_each(|port| ports::describe(port, &mut families));
    control::describe(overview, &mut families);
    nat_ports::describe(&overview.tables.current().listeners, &mut families);
    shares::describe(&overview.workers.tables(), &mut families);
    let text = TextEncoder::new().encode_to_string(&[counted, families.into_vec()].concat());
    text.expect("every family has a name and a sample")
}

async fn metrics(State(sources): State<Sources>) -> impl IntoResponse {
    let (turn, tables) = (SUMMARIES.acquire().await, sources.overview.tables.clone());
    let summary = unblocked(move || (summary(&sources), turn).0).await;
    let mut cursor = Cursor::default();
    let pieces = stream::iter(std::iter::from_fn(move || cursor.next_piece(&tables.current())));
    // Other callers get their turn between two pieces.
    let pieces = pieces.then(async |piece| (tokio::task::yield_now().await, piece).1);
    // A connection's time is bounded, and must not run out in the middle of a later scrape.
    let headers = [(CONTENT_TYPE, TEXT_FORMAT), (CONNECTION, "close")];
    (headers, http::streamed(stream::iter([summary]).chain(pieces)))
}

async fn health(State(Sources { supervisor, .. }): State<Sources>) -> impl IntoResponse {
    supervisor.liveness()
}

async fn readiness(State(Sources { overview, .. }): State<Sources>) -> impl IntoResponse {
    (
        [(CONNECTION, "close")],
        overview.is_ready().then_some("ready\n").ok_or(StatusCode::SERVICE_UNAVAILABLE),
    )
}
