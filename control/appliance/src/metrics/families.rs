//! Gathers samples into Prometheus families. Nothing is registered, so a series lasts only as
//! long as what it describes.

use std::collections::BTreeMap;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

pub(super) type Labels<'a> = [(&'a str, &'a str)];

#[derive(Default)]
pub(super) struct Families(BTreeMap<&'static str, MetricFamily>);

impl Families {
    /// `name` gets the prefix `tenbin_`. One that ends in `_total` is a counter, any other a gauge.
    pub(super) fn add(&mut self, name: &'static str, help: &str, labels: &Labels, value: u64) {
        self.add_real(name, help, labels, value as f64);
    }

    pub(super) fn add_real(&mut self, name: &'static str, help: &str, labels: &Labels, value: f64) {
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

    pub(super) fn into_vec(self) -> Vec<MetricFamily> {
        self.0.into_values().collect()
    }
}

fn pair(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(value.into());
    pair
}
