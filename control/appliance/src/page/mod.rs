//! The status page. It changes nothing and loads nothing from elsewhere.
//!
//! The chassis does the searching, so that a browser gets a screenful of listeners at any size.

mod search;

use axum::{
    Json, Router,
    extract::{Query, State},
    http::header::{
        CACHE_CONTROL, CONNECTION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
    },
    response::IntoResponse,
    routing::get,
};
use serde::{Deserialize, Serialize};
use tenbin_api::{ListenerStatus, Status, Traffic};
use tenbin_forward::{BackendTraffic, Health, ListenerTraffic};
use tenbin_server::unblocked;
use tokio::sync::Semaphore;

use crate::{
    overview::{Overview, listener_status},
    tables,
};

const ROWS: usize = 100;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; frame-ancestors 'none'";

/// The page has no login, so its callers share one thread's worth of searching.
static SEARCHES: Semaphore = Semaphore::const_new(1);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    /// Words that a listener must all have, in its names or its own or its backends' addresses.
    search: String,
    #[serde(rename = "ailing")]
    has_backend_down: bool,
    /// The `id` of the listener whose backends are wanted.
    open: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    id: String,
    #[serde(flatten)]
    status: ListenerStatus,
    backend_count: usize,
    /// `None` without a health check.
    up: Option<usize>,
}

#[derive(Serialize)]
struct Snapshot {
    status: Status,
    traffic: Traffic,
    matches: usize,
    rows: Vec<Row>,
}

pub(crate) fn routes() -> Router<Overview> {
    let file = |kind, text: &'static str| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (CACHE_CONTROL, "no-cache"),
        ];
        get((headers, text))
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/status.css", file("text/css; charset=utf-8", include_str!("status.css")))
        .route("/status.js", file("text/javascript; charset=utf-8", include_str!("status.js")))
        .route("/status.json", get(snapshot))
}

fn row(tables: &tables::Snapshot, listener: &ListenerTraffic, open: &str) -> Row {
    let (id, is_checked) = (listener.service.to_string(), listener.spec.health_check.is_some());
    let verdict = |b: &BackendTraffic| tables.health.verdict(&listener.service, b.endpoint);
    let up = listener.backends.iter().filter_map(verdict).filter(|v| v.health == Health::Up);
    Row {
        status: ListenerStatus {
            backends: (id == open)
                .then(|| crate::overview::backend_statuses(listener, tables, Default::default())),
            ..listener_status(listener, tables)
        },
        id,
        backend_count: listener.backends.len(),
        up: is_checked.then(|| up.count()),
    }
}

async fn snapshot(
    State(overview): State<Overview>,
    Query(Search { search, has_backend_down, open }): Query<Search>,
) -> impl IntoResponse {
    let turn = SEARCHES.acquire().await;
    let snapshot = unblocked(move || {
        // The turn goes along, since a caller who hangs up doesn't stop the search.
        let (_turn, labels, tables) = (turn, overview.labels.current(), overview.tables.current());
        let is_wanted =
            |service: &_| !has_backend_down || tables.health.has_a_backend_down(service);
        let matches = search::find(&labels.held, &search, is_wanted);
        let shown =
            matches.iter().take(ROWS).filter_map(|service| tables.listeners.traffic_of(service));
        Snapshot {
            status: overview.status(),
            traffic: overview.traffic_with(vec![]),
            matches: matches.len(),
            rows: shown.map(|listener| row(&tables, &listener, &open)).collect(),
        }
    })
    .await;
    // An anonymous connection has a bounded life, which must not end in the middle of a poll.
    ([(CACHE_CONTROL, "no-store"), (CONNECTION, "close")], Json(snapshot))
}
