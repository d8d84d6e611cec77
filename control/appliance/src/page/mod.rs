//! The chassis's status page: what `/status.json` has. `assets` draws it.

mod backends;
mod health;
mod limits;
mod listeners;
mod totals;
mod traffic;

use std::time::Instant;

use axum::Router;
use serde::Serialize;
use tenbin_api::{Status, Traffic};
use tenbin_server::page::{self, File, Source, View};

use self::{
    limits::Limit,
    listeners::Table,
    totals::{TotalRates, Totals},
    traffic::TrafficRates,
};
use crate::overview::Overview;

struct Chassis {
    overview: Overview,
    totals: TotalRates,
    /// Of listeners and backends.
    traffic: TrafficRates,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    status: Status,
    is_starting: bool,
    stuck_worker: Option<usize>,
    traffic: Traffic,
    rates: Totals,
    nearest_limit: Limit,
    fullest_flow_table: Option<Limit>,
    #[serde(flatten)]
    listeners: Table,
}

pub(crate) fn routes(overview: Overview) -> Router {
    let (totals, traffic) = Default::default();
    page::routes(Chassis { overview, totals, traffic })
}

/// The page has no login, so it says nothing of who uses the API, or of the files that let them in.
fn without_callers(mut status: Status) -> Status {
    status.listens.clear();
    status.drained_backends.iter_mut().for_each(|backend| backend.caller.clear());
    status.credentials.iter_mut().flat_map(|it| &mut it.refused).for_each(String::clear);
    status
}

impl Source for Chassis {
    const SCRIPTS: &[File] = &[
        ("/status.js", include_str!("assets/status.js")),
        ("/listeners.js", include_str!("assets/listeners.js")),
        ("/notices.js", include_str!("assets/notices.js")),
        ("/panels.js", include_str!("assets/panels.js")),
    ];

    fn snapshot(&mut self, view: &View) -> impl Serialize + use<> {
        let (overview, now) = (&self.overview, Instant::now());
        let (tables, traffic) = (overview.tables.current(), overview.traffic_with(vec![]));
        let listeners = Table::new(&tables, overview.clock.now(), view, self.traffic.at(now));
        Snapshot {
            status: without_callers(overview.status()),
            is_starting: tables.settled.is_none(),
            stuck_worker: overview.vitals.borrow().stuck_worker,
            rates: self.totals.read(&traffic, now),
            traffic,
            nearest_limit: Limit::nearest(&listeners.summary, tables.fullness),
            fullest_flow_table: Limit::fullest_flow_table(&overview.workers),
            listeners,
        }
    }
}
