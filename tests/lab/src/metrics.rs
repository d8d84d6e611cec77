//! One scrape of a chassis or of the controller.

use std::{
    collections::BTreeSet,
    io::{Seek, Write},
    process::Command,
};

use crate::unpacked;

pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series of `tenbin_{name}` that have all these labels. Panics if none has.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        let values = self.values(name, labels);
        assert!(!values.is_empty(), "no series {name} {labels:?}");
        values.iter().sum()
    }

    /// Whole-numbered samples, in the order of the scrape.
    pub fn values(&self, name: &str, labels: &[(&str, &str)]) -> Vec<u64> {
        let samples = self.0.lines().filter_map(|line| {
            let (series, value) =
                line.strip_prefix("tenbin_")?.strip_prefix(name)?.rsplit_once(' ')?;
            let has = |(label, wanted): &(&str, &str)| {
                ['{', ',']
                    .iter()
                    .any(|before| series.contains(&format!("{before}{label}=\"{wanted}\"")))
            };
            ((series.is_empty() || series.starts_with('{')) && labels.iter().all(has))
                .then_some(value)
        });
        samples.map(|value| value.parse().expect("a whole number")).collect()
    }

    pub fn total(&self, name: &str) -> u64 {
        self.sum(name, &[])
    }

    pub fn dropped(&self, reason: &str) -> u64 {
        self.sum("dropped_packets_total", &[("reason", reason)])
    }

    /// The families whose names have one of these words.
    pub fn only(&self, words: &[&str]) -> Self {
        let lines = self.0.split_inclusive('\n');
        Self(lines.filter(|line| words.iter().any(|word| line.contains(word))).collect())
    }

    /// The lines of a page that name one program's metrics.
    pub fn rows(page: &str, prefix: &str) -> String {
        page.lines().filter(|line| line.contains(prefix)).collect()
    }

    /// Panics unless promtool has no complaint, and the page names exactly these metrics.
    pub fn assert_documented_in(&self, page: &str) {
        let mut file = tempfile::tempfile().expect("a file");
        file.write_all(self.0.as_bytes()).and_then(|()| file.rewind()).expect("to write");
        let mut promtool = Command::new(unpacked("usr/bin/promtool"));
        let verdict = promtool.args(["check", "metrics"]).stdin(file).output().expect("promtool");
        assert!(verdict.status.success() && verdict.stderr.is_empty(), "{verdict:?}");

        let names = self.0.lines().filter_map(|l| l.strip_prefix("# TYPE ")?.split(' ').next());
        let documented = page.split('`').filter(|word| word.starts_with("tenbin_"));
        assert_eq!(names.collect::<BTreeSet<_>>(), documented.collect());
    }

    /// Whether every packet received has been forwarded, passed to the host or dropped.
    pub fn balances(&self) -> bool {
        let outcomes =
            ["forwarded_packets_total", "to_host_packets_total", "dropped_packets_total"];
        self.total("received_packets_total")
            == outcomes.map(|name| self.total(name)).iter().sum::<u64>()
    }
}
