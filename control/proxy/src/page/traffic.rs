//! The rates of routes, of sites and of the whole proxy.

use std::{collections::BTreeMap, ops::Add, sync::Arc, time::Instant};

use serde::Serialize;
use tenbin_http::{Counts, Event};
use tenbin_route::Route;
use tenbin_server::page::{Rates, SortKey};

/// The share of answers with 5xx past which something counts as failing, as in `TenbinProxyErrors`.
const FAILING: f64 = 0.05;

pub(super) type CountsByRoute = BTreeMap<Arc<Route>, Counts>;

/// Requests, those with 5xx, bytes, answers, and microseconds that they took.
type Counters = [u64; 5];

/// Each is a second's, or `None` until it is known.
#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Figures {
    requests: Option<f64>,
    errors: Option<f64>,
    bits: Option<f64>,
    answers: Option<f64>,
    /// The time that those answers took.
    seconds: Option<f64>,
}

impl Figures {
    pub(super) fn is_failing(&self) -> bool {
        self.errors.zip(self.requests).is_some_and(|(errors, all)| errors > FAILING * all)
    }

    /// `None` for a column that is not among them.
    pub(super) fn sort_key(&self, column: &str) -> Option<SortKey<'static>> {
        Some(SortKey::rate(match column {
            "requests" => self.requests,
            "errors" => self.errors,
            "bits" => self.bits,
            "latency" => self.seconds.zip(self.answers.filter(|&n| n > 0.0)).map(|(s, n)| s / n),
            _ => return None,
        }))
    }
}

/// What is not known yet, such as a route that has just been added, adds nothing.
impl Add for Figures {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum =
            |of: fn(Self) -> Option<f64>| of(self).into_iter().chain(of(other)).reduce(f64::add);
        Self {
            requests: sum(|it| it.requests),
            errors: sum(|it| it.errors),
            bits: sum(|it| it.bits),
            answers: sum(|it| it.answers),
            seconds: sum(|it| it.seconds),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Totals {
    figures: Figures,
    /// Requests that the proxy failed, by their error in `Proxy-Status`.
    errors: BTreeMap<&'static str, Tally>,
    /// Connections that it refused or cut off, by reason.
    closed: BTreeMap<&'static str, Tally>,
}

#[derive(Default, Serialize)]
struct Tally {
    count: u64,
    rate: Option<f64>,
}

#[derive(Default)]
pub(super) struct TrafficRates {
    routes: Rates<5>,
    events: Rates<1>,
}

/// One round of readings.
pub(super) struct Meter<'a> {
    rates: &'a mut TrafficRates,
    now: Instant,
    counts: &'a CountsByRoute,
    /// Of the routes that have been read.
    sum: Figures,
}

impl TrafficRates {
    pub(super) fn at<'a>(&'a mut self, now: Instant, counts: &'a CountsByRoute) -> Meter<'a> {
        self.routes.forget_old(now);
        self.events.forget_old(now);
        Meter { rates: self, now, counts, sum: Figures::default() }
    }
}

fn counters(counts: &Counts) -> Counters {
    let from = |least| counts.requests.iter().filter(|it| it.0 >= least).map(|it| it.1).sum();
    let micros = counts.latency_sum.as_micros().try_into().unwrap_or(u64::MAX);
    [from(0), from(500), counts.received + counts.sent, counts.latencies.iter().sum(), micros]
}

impl<'a> Meter<'a> {
    /// Once for each route. An empty name is for what no route took.
    pub(super) fn read(&mut self, site: &Arc<str>, name: &str) -> (Figures, Option<&'a Counts>) {
        let route = Route { site: site.clone(), name: name.into() };
        let counts = self.counts.get(&route);
        let [requests, errors, bytes, answers, micros] =
            self.rates.routes.read(route, self.now, counts.map(counters).unwrap_or_default());
        let (bits, seconds) = (bytes.map(|bytes| 8.0 * bytes), micros.map(|micros| micros / 1e6));
        let figures = Figures { requests, errors, bits, answers, seconds };
        self.sum = self.sum + figures;
        (figures, counts)
    }

    /// After every site has been read.
    pub(super) fn totals(mut self) -> Totals {
        self.read(&"".into(), "");
        let [mut errors, mut closed] = <[BTreeMap<_, Tally>; 2]>::default();
        for &(event, count) in self.counts.values().flat_map(|counts| &counts.events) {
            match event {
                Event::Error(error) => errors.entry(error).or_default().count += count,
                Event::Closed(reason) => closed.entry(reason).or_default().count += count,
                _ => {}
            }
        }
        for (kind, tallies) in [("error", &mut errors), ("closed", &mut closed)] {
            for (name, tally) in tallies {
                [tally.rate] = self.rates.events.read((kind, name), self.now, [tally.count]);
            }
        }
        Totals { figures: self.sum, errors, closed }
    }
}
