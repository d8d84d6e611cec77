//! The metrics listener: `/metrics`, the health checks and the status page. It changes nothing.

mod certificates;
mod routes;

use std::{
    net::SocketAddr,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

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
use tenbin_http::{Phase, Proxy};
use tenbin_server::{Supervisor, every, http, metrics::Families, unblocked};
use tenbin_site::HEALTH_PATH;
use tokio::sync::{Semaphore, watch};

use self::routes::Totals;
use crate::{acme::Progress, page};

/// The workers' counts keep old versions of routes alive until they are gathered.
const GATHERING: Duration = Duration::from_secs(10);
/// For the part of a scrape that is made at once, whatever the scraper's pace.
static SUMMARIES: Semaphore = Semaphore::const_new(2);

pub(crate) struct Sources {
    pub(crate) name: String,
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) registry: Registry,
    pub(crate) lost_lines: Arc<AtomicU64>,
    pub(crate) orders: watch::Receiver<Progress>,
    pub(crate) supervisor: Supervisor,
}

struct Metrics {
    sources: Sources,
    totals: Mutex<Totals>,
}

type Shared = State<Arc<Metrics>>;

/// On a thread of its own, so that callers who need no login can't hold up a push.
pub(crate) async fn start(sources: Sources, address: Option<SocketAddr>) -> Result<()> {
    let supervisor = sources.supervisor.clone();
    let (name, proxy, orders) =
        (sources.name.clone(), sources.proxy.clone(), sources.orders.clone());
    let metrics = Arc::new(Metrics { sources, totals: Mutex::default() });
    let counted = metrics.clone();
    let page = page::routes(name, proxy, orders, move || counted.gather(Totals::by_route));
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route(HEALTH_PATH, get(health))
        .route("/readyz", get(health))
        .route("/livez", get(liveness));
    let start = async move |supervisor: Supervisor| {
        if let Some(address) = address {
            let served =
                http::serve_tcp(address, routes.with_state(metrics.clone()).merge(page), || None);
            let served =
                served.with_context(|| format!("metrics.listen: cannot listen on {address}"));
            supervisor.spawn("the metrics listener", served?);
        }
        supervisor.spawn("the counts", async move {
            let mut interval = every(GATHERING);
            loop {
                interval.tick().await;
                let metrics = metrics.clone();
                unblocked(move || metrics.gather(|_| ())).await;
            }
        });
        Ok(())
    };
    supervisor.start_on_thread("metrics", start).await?
}

impl Metrics {
    fn gather<T>(&self, then: impl FnOnce(&Totals) -> T) -> T {
        let mut totals = self.totals.lock().unwrap_or_else(PoisonError::into_inner);
        totals.gather(&self.sources.proxy);
        then(&totals)
    }

    fn summary(&self) -> String {
        let (Sources { name, proxy, registry, lost_lines, .. }, mut all) =
            (&self.sources, Families::default());
        // First, so that whoever sees a push or a reload counted sees what it did too.
        let counted = registry.gather();
        let (sites, load, most) = (proxy.sites(), proxy.load(), proxy.capacity());
        let labels = [("proxy", name.as_str()), ("version", env!("CARGO_PKG_VERSION"))];
        all.add("proxy_build_info", "Always 1.", &labels, 1);
        let is_serving = proxy.has_sites() && proxy.phase() == Phase::Serving;
        for (name, help, value) in [
            ("proxy_serving", "Whether it passes its health check.", is_serving.into()),
            ("proxy_sites", "Sites that it has.", sites.iter().len() as u64),
            ("proxy_generation", "The sites' generation.", sites.generation),
            ("proxy_connections", "Clients' connections.", load.connections.into()),
            ("proxy_connections_limit", "The most that it takes.", most.connections.into()),
            ("proxy_active_requests", "Requests in progress.", load.requests.into()),
            ("proxy_active_requests_limit", "The most that it takes.", most.requests.into()),
            (
                "proxy_access_log_lines_lost_total",
                "Lines that were not written.",
                lost_lines.load(Relaxed),
            ),
            (
                "proxy_log_lines_lost_total",
                "Lines that were not written.",
                tenbin_program::lost_log_lines(),
            ),
        ] {
            all.add(name, help, &[], value);
        }
        for site in sites.iter() {
            let (labels, load) = ([("site", &**site.name())], site.load());
            all.add(
                "proxy_site_connections",
                "Clients' connections.",
                &labels,
                load.connections.into(),
            );
            all.add(
                "proxy_site_active_requests",
                "Requests in progress.",
                &labels,
                load.requests.into(),
            );
            let faults = site.router.faults.len() as u64;
            all.add(
                "proxy_site_faults",
                "Listeners and routes that can't be used.",
                &labels,
                faults,
            );
        }
        let orders = self.sources.orders.borrow().clone();
        certificates::add(&mut all, &sites, &orders);
        let text = TextEncoder::new().encode_to_string(&[counted, all.into_vec()].concat());
        text.expect("every family has a name and a sample")
    }
}

async fn scrape(State(metrics): Shared) -> impl IntoResponse {
    let turn = SUMMARIES.acquire().await;
    let read = move || (metrics.summary(), metrics.gather(Totals::pieces), turn);
    let (summary, pieces, _) = unblocked(read).await;
    // Other callers get their turn between two pieces.
    let pieces = stream::iter(pieces).then(async |piece| (tokio::task::yield_now().await, piece).1);
    // A connection's time is bounded, and must not run out in the middle of a later scrape.
    let headers = [(CONTENT_TYPE, TEXT_FORMAT), (CONNECTION, "close")];
    (headers, http::streamed(stream::iter([summary]).chain(pieces)))
}

async fn health(State(metrics): Shared) -> impl IntoResponse {
    let proxy = &metrics.sources.proxy;
    let why =
        if proxy.phase() == Phase::Serving { "it has no sites yet\n" } else { "it is stopping\n" };
    (
        [(CONNECTION, "close")],
        proxy.check().then_some("ok\n").ok_or((StatusCode::SERVICE_UNAVAILABLE, why)),
    )
}

async fn liveness(State(metrics): Shared) -> impl IntoResponse {
    metrics.sources.supervisor.liveness()
}
