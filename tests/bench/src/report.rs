//! Medians and spreads. Ratios are taken within a round, since the machine's speed drifts.

use comfy_table::{Table, presets};
use serde_json::{Value, json};

use crate::generator::Window;

/// Above this crossing time, the port and not the forwarder is the limit.
const FAST_CROSSING_NS: f64 = 110.0;

pub(crate) struct Round {
    /// One for each case. The first is the limit.
    pub(crate) windows: Vec<Window>,
    /// Before each window, and after the last.
    pub(crate) crossings: Vec<f64>,
}

impl Round {
    /// `None` if the state changed during the round.
    fn is_fast(&self) -> Option<bool> {
        let fast = self.crossings.iter().filter(|&&crossing| crossing < FAST_CROSSING_NS).count();
        (fast == 0 || fast == self.crossings.len()).then_some(fast > 0)
    }
}

pub(crate) fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    println!(
        "{}",
        Table::new().load_style(presets::NOTHING).set_header(header).add_rows(rows).trim_fmt()
    );
}

pub(crate) fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let values: Vec<_> = values.collect();
    [0, 50, 100].map(|percent| percentile(&values, percent))
}

/// Prints a table for each state of the machine, and returns the medians of the best.
pub(crate) fn print(names: &[&str], rounds: &[Round]) -> Value {
    let mut medians = Value::Null;
    for (state, title) in [(Some(true), "near"), (Some(false), "far apart"), (None, "moving")] {
        let rounds: Vec<_> = rounds.iter().filter(|round| round.is_fast() == state).collect();
        if rounds.is_empty() {
            continue;
        }
        let [_, crossing, _] =
            spread(rounds.iter().flat_map(|round| round.crossings.iter().copied()));
        println!(
            "\nCores {title}: {} round(s), {crossing:.0} ns for a cache line to cross",
            rounds.len()
        );

        let header =
            ["", "Mpps", "range", "of testpmd", "range", "generator busy", "longest stall"];
        let (mut rows, mut mpps) = (vec![], json!({}));
        for (case, name) in names.iter().enumerate() {
            let over_rounds =
                |value: &dyn Fn(&Round) -> f64| spread(rounds.iter().map(|round| value(round)));
            let [slowest, rate, fastest] = over_rounds(&|round| round.windows[case].mpps);
            let [least, share, most] =
                over_rounds(&|r| 100.0 * r.windows[case].mpps / r.windows[0].mpps);
            let [_, busy, _] = over_rounds(&|round| 100.0 * round.windows[case].generator_busy);
            let [.., stall] =
                over_rounds(&|round| round.windows[case].longest_stall.as_secs_f64() * 1e3);
            rows.push([
                name.to_string(),
                format!("{rate:.1}"),
                format!("{slowest:.1}-{fastest:.1}"),
                format!("{share:.0}%"),
                format!("{least:.0}-{most:.0}%"),
                format!("{busy:.0}%"),
                format!("{stall:.1} ms"),
            ]);
            mpps[name] = json!((rate * 100.0).round() / 100.0);
        }
        print_table(header, rows);
        if medians.is_null() {
            medians = mpps;
        }
    }
    json!({"mpps": medians})
}
