//! The status page. It changes nothing and loads nothing from elsewhere.
//!
//! The chassis does the searching, so that a browser gets a screenful of listeners at any size.

use std::sync::Arc;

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

use crate::{appliance::Appliance, daemon::Daemon};

const ROWS: usize = 100;
/// Each is looked for in every backend of the chassis.
const MOST_WORDS: usize = 8;
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; frame-ancestors 'none'";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Search {
    /// Words that a listener must all have, in its names or its own or its backends' addresses.
    search: String,
    /// Only listeners with a backend down.
    ailing: bool,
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

pub(crate) fn routes() -> Router<Arc<Daemon>> {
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

fn has_words(listener: &ListenerTraffic, words: &[&str]) -> bool {
    let ListenerTraffic { label, instance, service, spec, backends, .. } = listener;
    let own = || format!("{label} {} {service} {}", instance.name, spec.forwarding).to_lowercase();
    let could_be_address = |word: &str| word.chars().all(|c| "0123456789abcdef.:[]".contains(c));
    words.iter().all(|word| {
        own().contains(word)
            || could_be_address(word)
                && backends.iter().any(|backend| backend.endpoint.to_string().contains(word))
    })
}

fn count(appliance: &Appliance, listener: &ListenerTraffic, health: Health) -> usize {
    let verdict = |b: &BackendTraffic| appliance.checks.verdict(&listener.service, b.endpoint);
    listener.backends.iter().filter_map(verdict).filter(|v| v.health == health).count()
}

async fn snapshot(
    State(daemon): State<Arc<Daemon>>,
    Query(Search { search, ailing, open }): Query<Search>,
) -> impl IntoResponse {
    let search = search.to_lowercase();
    let words: Vec<_> = search.split_whitespace().take(MOST_WORDS).collect();
    let appliance = daemon.appliance().await;
    let matches = appliance.listeners(|listener| {
        (!ailing || count(&appliance, listener, Health::Down) > 0) && has_words(listener, &words)
    });
    let row = |listener: &ListenerTraffic| {
        let (id, is_checked) = (listener.service.to_string(), listener.spec.health_check.is_some());
        Row {
            status: appliance.status_of(listener, id == open),
            id,
            backend_count: listener.backends.len(),
            up: is_checked.then(|| count(&appliance, listener, Health::Up)),
        }
    };
    let snapshot = Snapshot {
        status: appliance.status(),
        traffic: appliance.traffic_with(vec![]),
        matches: matches.len(),
        rows: matches.iter().take(ROWS).map(row).collect(),
    };
    // A stranger's connection has a bounded life, which must not end in the middle of a poll.
    ([(CACHE_CONTROL, "no-store"), (CONNECTION, "close")], Json(snapshot))
}
