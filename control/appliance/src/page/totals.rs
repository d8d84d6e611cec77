//! The rates of the whole chassis.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::Serialize;
use tenbin_api::Traffic;
use tenbin_server::page::Rates;

/// Each is a second's, or `None` until it is known.
#[derive(Serialize)]
pub(super) struct Totals {
    received: Option<f64>,
    /// By reason.
    dropped: BTreeMap<String, Option<f64>>,
    /// Each worker's share of time.
    busy: Vec<Option<f64>>,
}

#[derive(Hash)]
enum Counter<'a> {
    Received,
    Dropped(&'a str),
    Busy(usize),
}

#[derive(Default)]
pub(super) struct TotalRates(Rates<1>);

impl TotalRates {
    pub(super) fn read(&mut self, traffic: &Traffic, now: Instant) -> Totals {
        self.0.forget_old(now);
        let mut rate = |counter, count| self.0.read(counter, now, [count])[0];
        let received = rate(Counter::Received, traffic.received);
        let dropped = traffic.dropped.iter();
        let dropped =
            dropped.map(|(why, &count)| (why.clone(), rate(Counter::Dropped(why), count)));
        let dropped = dropped.collect();
        let busy = traffic.busy_seconds.iter().enumerate().map(|(worker, &seconds)| {
            let micros = Duration::from_secs_f64(seconds).as_micros().try_into().ok()?;
            Some(rate(Counter::Busy(worker), micros)? / 1e6)
        });
        Totals { received, dropped, busy: busy.collect() }
    }
}
