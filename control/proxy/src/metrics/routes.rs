//! Metrics by site and route. A route has series from its first request until it is removed.
//!
//! There can be millions, so they are written as text, a piece at a time as the scraper reads.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Write,
    sync::Arc,
};

use tenbin_http::{Counts, Event, LATENCY_BOUNDS, Proxy};
use tenbin_route::Route;
use tenbin_server::metrics::escaped;

const ROUTES_PER_PIECE: usize = 256;

/// Is given the rest of a sample's name, one more label or none, and its value.
type Emit<'a> = &'a mut dyn FnMut(&str, Option<(&str, &dyn std::fmt::Display)>, f64);

/// A name after `tenbin_proxy_`, its help, and its samples for one route.
type Family = (&'static str, &'static str, fn(&Counts, Emit));

const FAMILIES: [Family; 9] = [
    ("requests_total", "Requests that have ended.", |counts, emit| {
        counts
            .requests
            .iter()
            .for_each(|(status, count)| emit("", Some(("status", status)), *count as f64));
    }),
    ("response_seconds", "From a request's head to its response's.", |counts, emit| {
        let mut sum = 0;
        for (index, count) in counts.latencies.iter().enumerate() {
            sum += count;
            let bound = LATENCY_BOUNDS.get(index).map_or(&"+Inf" as &dyn std::fmt::Display, |b| b);
            emit("_bucket", Some(("le", bound)), sum as f64);
        }
        emit("_sum", None, counts.latency_sum.as_secs_f64());
        emit("_count", None, sum as f64);
    }),
    ("received_bytes_total", "Of bodies and tunnels, from clients.", |counts, emit| {
        emit("", None, counts.received as f64);
    }),
    ("sent_bytes_total", "Of bodies and tunnels, to clients.", |counts, emit| {
        emit("", None, counts.sent as f64);
    }),
    (
        "errors_total",
        "Requests that the proxy failed, by their error in Proxy-Status.",
        |counts, emit| {
            for (event, count) in &counts.events {
                if let Event::Error(error) = event {
                    emit("", Some(("error", error)), *count as f64);
                }
            }
        },
    ),
    (
        "closed_connections_total",
        "Connections that the proxy refused or cut off.",
        |counts, emit| {
            for (event, count) in &counts.events {
                if let Event::Closed(reason) = event {
                    emit("", Some(("reason", reason)), *count as f64);
                }
            }
        },
    ),
    ("retries_total", "Attempts after the first.", |counts, emit| {
        event(counts, Event::Retry, emit)
    }),
    ("ejections_total", "Times that a worker ejected an endpoint.", |counts, emit| {
        event(counts, Event::Ejection, emit);
    }),
    ("dropped_mirrors_total", "Copies that were not sent or not answered.", |counts, emit| {
        event(counts, Event::MirrorDropped, emit);
    }),
];

fn event(counts: &Counts, wanted: Event, emit: Emit) {
    let counted = counts.events.iter().filter(|(event, _)| *event == wanted);
    counted.for_each(|(_, count)| emit("", None, *count as f64));
}

/// A scrape shares it, so one that stalls costs a copy at most.
#[derive(Default)]
pub(super) struct Totals(Arc<BTreeMap<Arc<Route>, Counts>>);

impl Totals {
    pub(super) fn gather(&mut self, proxy: &Proxy) {
        let totals = Arc::make_mut(&mut self.0);
        proxy
            .take_counts()
            .for_each(|(route, counts)| totals.entry(route).or_default().merge(counts));
        let (sites, mut live) = (proxy.sites(), ("".into(), HashSet::new()));
        // They are in order of site, so each site's routes are listed once.
        totals.retain(|route, _| {
            if live.0 != route.site {
                let routes =
                    sites.get(&route.site).into_iter().flat_map(|site| site.router.routes());
                live = (route.site.clone(), routes.map(|route| &route.name).collect());
            }
            route.site.is_empty() || live.1.contains(&route.name)
        });
    }

    pub(super) fn by_route(&self) -> Arc<BTreeMap<Arc<Route>, Counts>> {
        self.0.clone()
    }

    pub(super) fn pieces(&self) -> impl Iterator<Item = String> + use<> {
        let totals = self.0.clone();
        FAMILIES.into_iter().flat_map(move |(name, help, samples)| {
            let kind = if name.ends_with("_total") { "counter" } else { "histogram" };
            let heading =
                format!("# HELP tenbin_proxy_{name} {help}\n# TYPE tenbin_proxy_{name} {kind}\n");
            let (totals, mut after) = (totals.clone(), std::ops::Bound::Unbounded);
            let pieces = std::iter::from_fn(move || {
                let (mut text, mut last) = (String::new(), None);
                for (route, counts) in
                    totals.range((after.clone(), std::ops::Bound::Unbounded)).take(ROUTES_PER_PIECE)
                {
                    let labels = format!(
                        "site=\"{}\",route=\"{}\"",
                        escaped(&route.site),
                        escaped(&route.name)
                    );
                    samples(counts, &mut |suffix, label, value| {
                        let more = label.map(|(name, value)| format!(",{name}=\"{value}\""));
                        let more = more.unwrap_or_default();
                        let _ =
                            writeln!(text, "tenbin_proxy_{name}{suffix}{{{labels}{more}}} {value}");
                    });
                    last = Some(route.clone());
                }
                after = std::ops::Bound::Excluded(last?);
                Some(text)
            });
            [heading].into_iter().chain(pieces)
        })
    }
}
