//! Medians and spreads. Ratios are taken within a round, since the machine's speed drifts.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{cases::Case, generator::Window};
use crate::report::{percentile, print_table, spread};

/// Above this crossing time, the port and not the forwarder is the limit.
const FAST_CROSSING_NS: f64 = 110.0;

pub(super) struct Round {
    /// One for each case.
    pub(super) windows: Vec<Window>,
    /// Before each window, and after the last.
    pub(super) crossings: Vec<f64>,
}

impl Round {
    /// The case's window, if the cores were in this state both before and after it.
    fn window(&self, case: usize, near: bool) -> Option<&Window> {
        let around = &self.crossings[case..case + 2];
        around.iter().all(|&ns| (ns < FAST_CROSSING_NS) == near).then(|| &self.windows[case])
    }
}

fn row(cases: &[Case], rounds: &[Round], case: usize, near: bool) -> Option<(f64, [String; 7])> {
    let windows: Vec<_> = rounds.iter().filter_map(|round| round.window(case, near)).collect();
    let stall = windows.iter().map(|window| window.longest_stall).max()?;
    let (rates, busy): (Vec<_>, Vec<_>) =
        windows.iter().map(|w| (w.mpps, w.generator_busy)).unzip();
    let compared = cases[case].baselines.iter().filter_map(|name| {
        let base = cases.iter().position(|other| other.name == *name)?;
        let ratio = |r: &Round| Some(r.window(case, near)?.mpps / r.window(base, near)?.mpps);
        let ratios: Vec<_> = rounds.iter().filter_map(ratio).collect();
        (!ratios.is_empty()).then(|| format!("{} of {name}", spread(&ratios, 2)))
    });
    let cells = [
        cases[case].name.into(),
        windows.len().to_string(),
        spread(&rates, 1),
        compared.collect::<Vec<_>>().join("\n"),
        format!("{:.0}%", 100.0 * percentile(&busy, 50)),
        format!("{:.1} ms", stall.as_secs_f64() * 1e3),
        windows.iter().map(|window| window.lost).sum::<u64>().to_string(),
    ];
    Some(((percentile(&rates, 50) * 100.0).round() / 100.0, cells))
}

/// Millions of packets a second, by case.
type Rates = BTreeMap<&'static str, f64>;

pub(super) struct Medians {
    /// Of the first state that has every case, or else of all windows.
    pub(super) mpps: Rates,
    /// `near` and `far`, each if it had a round: a window of every case.
    by_state: Vec<(&'static str, Rates)>,
}

impl Medians {
    pub(super) fn to_json(&self) -> Value {
        let states = self.by_state.iter().map(|(state, rates)| (*state, json!(rates)));
        states.chain([("mpps", json!(self.mpps))]).collect()
    }
}

/// Prints a table for each state of the machine.
pub(super) fn print(cases: &[Case], rounds: &[Round]) -> Medians {
    let by_case = |rates: Vec<f64>| cases.iter().map(|case| case.name).zip(rates).collect();
    let mut by_state: Vec<(_, Rates)> = vec![];
    for (near, state, title) in [(true, "near", "near"), (false, "far", "far apart")] {
        let all = rounds.iter().flat_map(|round| round.crossings.iter().copied());
        let crossings: Vec<_> = all.filter(|&ns| (ns < FAST_CROSSING_NS) == near).collect();
        let rows = (0..cases.len()).filter_map(|case| row(cases, rounds, case, near));
        let (rates, rows): (Vec<_>, Vec<_>) = rows.unzip();
        if !rows.is_empty() {
            println!(
                "\nCores {title}: {:.0} ns for a cache line to cross",
                percentile(&crossings, 50)
            );
            print_table(
                ["", "windows", "Mpps", "ratio", "generator busy", "longest stall", "lost"],
                rows,
            );
        }
        if rates.len() == cases.len() {
            by_state.push((state, by_case(rates)));
        }
    }
    let overall =
        |case: usize| percentile(&Vec::from_iter(rounds.iter().map(|r| r.windows[case].mpps)), 50);
    let mpps = match by_state.first() {
        Some((_, rates)) => rates.clone(),
        None => by_case((0..cases.len()).map(overall).collect()),
    };
    Medians { mpps, by_state }
}

#[cfg(test)]
mod tests {
    use super::{super::cases::HEADLINE, *};

    /// For two cases, from the time to cross before, between and after their windows.
    fn json_of(rounds: &[([f64; 3], [f64; 2])]) -> Value {
        let rounds = rounds.iter().map(|(crossings, rates)| Round {
            windows: rates.map(|mpps| Window { mpps, ..Window::default() }).into(),
            crossings: crossings.into(),
        });
        print(&HEADLINE[..2], &Vec::from_iter(rounds)).to_json()
    }

    #[test]
    fn the_json_has_each_state_that_had_a_round_with_the_keys_of_mpps() {
        let (near, far) = (([50.0; 3], [30.0, 20.0]), ([250.0; 3], [16.0, 13.0]));
        let moving = ([50.0, 50.0, 250.0], [30.0, 15.0]);
        let rates = |(_, [testpmd, tenbin]): (_, [f64; 2])| json!({"testpmd": testpmd, "tenbin_1k": tenbin});
        assert_eq!(
            json_of(&[far, near]),
            json!({"mpps": rates(near), "near": rates(near), "far": rates(far)})
        );
        assert_eq!(json_of(&[far, moving]), json!({"mpps": rates(far), "far": rates(far)}));
        assert_eq!(json_of(&[moving]), json!({"mpps": rates(moving)}));
    }
}
