//! What an open listener shows: its health check, and one page of its backends.

use std::net::SocketAddr;

use serde::Serialize;
use tenbin_api::{BackendStatus, Health};
use tenbin_forward::ListenerTraffic;
use tenbin_server::page::{Page, SortKey, View};
use tenbin_slice::{ProbeProtocol, WhenAllDown};

use super::traffic::{Figures, Meter};

const ROWS: usize = 25;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Details {
    check: Option<Check>,
    backend_page: Page<Row>,
}

/// Without its path or what it sends, which may hold a password.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Check {
    protocol: ProbeProtocol,
    port: Option<u16>,
    interval_millis: u32,
    rise: u32,
    fall: u32,
    when_all_down: WhenAllDown,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    #[serde(flatten)]
    status: BackendStatus,
    figures: Figures,
    /// Whether the search has its address.
    is_match: bool,
}

impl Details {
    pub(super) fn new(
        listener: &ListenerTraffic,
        backends: Vec<BackendStatus>,
        view: &View,
        meter: &mut Meter,
    ) -> Self {
        let (search, ListenerTraffic { service, spec, .. }) = (view.search(), listener);
        let mut rows = Vec::from_iter(backends.into_iter().map(|status| {
            let endpoint = endpoint(&status);
            let figures = meter.read((service, endpoint), status.counts);
            Row { status, figures, is_match: search.names(endpoint) }
        }));
        rows.sort_by_key(|row| endpoint(&row.status));
        view.sort(&mut rows, Row::sort_key);
        rows.sort_by_key(|row| !row.is_match);

        let check = spec.health_check.as_ref().map(|check| Check {
            protocol: check.protocol_for(spec),
            port: check.port,
            interval_millis: check.interval_millis,
            rise: check.rise,
            fall: check.fall,
            when_all_down: check.when_all_down,
        });
        Self { check, backend_page: Page::of(rows, view.get("subpage"), ROWS) }
    }
}

fn endpoint(backend: &BackendStatus) -> SocketAddr {
    SocketAddr::new(backend.place.address, backend.place.port)
}

impl Row {
    /// By the listeners' column if backends have it too, and otherwise the worst first.
    fn sort_key(&self, column: &str) -> SortKey<'static> {
        self.figures.sort_key(column).unwrap_or_else(|| match (column, self.status.health) {
            ("address", _) => SortKey::Socket(endpoint(&self.status)),
            (_, Health::Down) => SortKey::Number(0),
            (_, Health::Unprobed) => SortKey::Number(1),
            _ => SortKey::Number(2 + u64::from(self.status.takes_new_flows)),
        })
    }
}
