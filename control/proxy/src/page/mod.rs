//! The proxy's status page: what `/status.json` has. `assets` draws it.
//!
//! It has no login. So it shows no key, and no value of a header or a query parameter, and a search
//! looks at none of those.

mod certificates;
mod faults;
mod routes;
mod rules;
mod sites;
mod table;
mod traffic;

use std::{sync::Arc, time::Instant};

use axum::Router;
use serde::Serialize;
use tenbin_api::proxy::{State, Written};
use tenbin_http::Proxy;
use tenbin_server::page::{self, File, Search, Source, View};
use tenbin_site::unix_seconds;
use tokio::sync::watch;

use self::{
    faults::Faults,
    table::Table,
    traffic::{CountsByRoute, Totals, TrafficRates},
};
use crate::{acme::Progress, api, store::written};

struct Status<F> {
    name: String,
    proxy: Arc<Proxy>,
    orders: watch::Receiver<Progress>,
    counts: F,
    started: Instant,
    rates: TrafficRates,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    name: String,
    version: &'static str,
    uptime_seconds: f64,
    /// In seconds since 1970, by the clock that certificates are judged by.
    now: u64,
    state: State,
    #[serde(flatten)]
    written: Written,
    connections: Limit,
    requests: Limit,
    totals: Totals,
    search: Search,
    sites: Table<sites::Condition, sites::Row>,
    routes: Table<routes::Condition, routes::Row>,
    certificates: Table<certificates::Condition, certificates::Row>,
}

#[derive(Serialize)]
struct Limit {
    used: u32,
    most: u32,
}

/// `counts` gives all that has been counted since the start.
pub(crate) fn routes(
    name: String,
    proxy: Arc<Proxy>,
    orders: watch::Receiver<Progress>,
    counts: impl Fn() -> Arc<CountsByRoute> + Send + 'static,
) -> Router {
    let (started, rates) = (Instant::now(), TrafficRates::default());
    page::routes(Status { name, proxy, orders, counts, started, rates })
}

impl<F: Fn() -> Arc<CountsByRoute> + Send + 'static> Source for Status<F> {
    const SCRIPTS: &[File] = &[
        ("/status.js", include_str!("assets/status.js")),
        ("/certificates.js", include_str!("assets/certificates.js")),
        ("/notices.js", include_str!("assets/notices.js")),
        ("/routes.js", include_str!("assets/routes.js")),
        ("/sites.js", include_str!("assets/sites.js")),
        ("/traffic.js", include_str!("assets/traffic.js")),
    ];

    fn snapshot(&mut self, view: &View) -> impl Serialize + use<F> {
        let (all, orders, now) = (self.proxy.sites(), self.orders.borrow().clone(), unix_seconds());
        let (counts, faults) = ((self.counts)(), Faults::new(&all, &orders));
        let mut meter = self.rates.at(Instant::now(), &counts);
        let (search, mut sites, mut routes) = (view.search(), vec![], vec![]);
        for site in all.iter() {
            let own = routes::of(site, &faults, &search, &mut meter);
            sites.push(sites::Site::new(site, &own, &faults, &mut meter));
            routes.extend(own);
        }
        let certificates = certificates::all(&all, &orders, &faults, now);
        let (used, most) = (self.proxy.load(), self.proxy.capacity());
        Snapshot {
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs_f64(),
            now,
            state: api::state(&self.proxy),
            written: written(&all),
            connections: Limit { used: used.connections, most: most.connections },
            requests: Limit { used: used.requests, most: most.requests },
            totals: meter.totals(),
            search,
            sites: Table::new(sites, view, |site| site.row(view)),
            routes: Table::new(routes, view, |route| route.row(view)),
            certificates: Table::new(certificates, view, certificates::Certificate::row),
        }
    }
}
