//! What the daemons' metrics have in common.

use std::collections::BTreeMap;

use anyhow::Result;
use prometheus::{
    IntCounter, IntCounterVec, Opts, Registry,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};
use tracing::{error, info};

use crate::{systemd, unblocked};

pub type Labels<'a> = [(&'a str, &'a str)];

/// Gathers samples into Prometheus families. Nothing is registered, so a series lasts only as long
/// as what it describes.
#[derive(Default)]
pub struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    /// `name` gets the prefix `tenbin_`. One that ends in `_total` is a counter, any other a gauge.
    pub fn add(&mut self, name: &'static str, help: &str, labels: &Labels, value: u64) {
        self.add_real(name, help, labels, value as f64);
    }

    pub fn add_real(&mut self, name: &'static str, help: &str, labels: &Labels, value: f64) {
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(|&(name, value)| pair(name, value)).collect());
        let kind = if name.ends_with("_total") {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
            MetricType::COUNTER
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
            MetricType::GAUGE
        };
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("tenbin_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }

    pub fn into_vec(self) -> Vec<MetricFamily> {
        self.0.into_values().collect()
    }
}

fn pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}

/// A label's value, for series that are written as text.
pub fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// Counts changes by whether they were applied or refused.
#[derive(Clone)]
pub struct Results {
    pub applied: IntCounter,
    pub refused: IntCounter,
}

impl Results {
    pub fn register(registry: &Registry, name: &str, help: &str) -> Result<Self> {
        let counters = IntCounterVec::new(Opts::new(name, help), &["result"])?;
        let [applied, refused] =
            ["applied", "refused"].map(|result| counters.with_label_values(&[result]));
        registry.register(Box::new(counters))?;
        Ok(Self { applied, refused })
    }

    pub fn count<T, E>(&self, result: &Result<T, E>) {
        if result.is_ok() { &self.applied } else { &self.refused }.inc();
    }

    /// Tells the log and systemd how a reload went, and counts it. `doing` is the daemon's status.
    pub async fn conclude_reload(&self, doing: &str, result: &Result<()>) {
        match result {
            Ok(()) => {
                info!("reloaded");
                systemd::ready(doing);
            }
            Err(error) => {
                error!("{error:#}");
                systemd::ready(&format!("{doing}, but the last reload was refused: {error:#}"));
            }
        }
        // Whoever sees the count can then read why.
        unblocked(tenbin_program::flush_log).await;
        self.count(result);
    }
}
