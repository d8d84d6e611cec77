//! Whether this chassis reaches a listener's backends, in terms that compare between chassis.
//!
//! Chassis probe at different moments. A listener counts as reached, or as unreached, only once that
//! has lasted so long that every other chassis must have had a result too.

use std::time::{Duration, Instant};

use tenbin_forward::Health;

use super::verdict::Verdict;

/// For a result to come through the prober and a beat.
const MARGIN: Duration = Duration::from_secs(1);

/// Of one label's listeners with health checks, in one family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) checked: usize,
    /// With a probe that has had no result yet.
    pub(crate) untested: usize,
    /// All but those that have been reached for long.
    pub(crate) in_doubt: usize,
    /// Every backend is down, and failed its latest probe.
    pub(crate) failing: usize,
    /// Those of them that have been so for long.
    pub(crate) unreached: usize,
}

impl Counts {
    pub(super) fn replace(&mut self, old: Self, new: Self) {
        self.checked = self.checked + new.checked - old.checked;
        self.untested = self.untested + new.untested - old.untested;
        self.in_doubt = self.in_doubt + new.in_doubt - old.in_doubt;
        self.failing = self.failing + new.failing - old.failing;
        self.unreached = self.unreached + new.unreached - old.unreached;
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    /// `Up` if some backend is steadily so, and `Down` if all are.
    finding: Option<Health>,
    /// When the finding will have lasted long enough, if it hasn't.
    pub(super) certain_at: Option<Instant>,
    is_untested: bool,
}

impl Reach {
    pub(super) fn after<'a>(
        self,
        mut verdicts: impl Iterator<Item = &'a Verdict> + Clone,
        longest_gap: Duration,
        now: Instant,
    ) -> Self {
        let all_are = |health| verdicts.clone().all(|verdict| verdict.steady() == Some(health));
        let is_up = verdicts.clone().any(|verdict| verdict.steady() == Some(Health::Up));
        let finding = is_up.then_some(Health::Up).or(all_are(Health::Down).then_some(Health::Down));
        let certain_at = if finding == self.finding {
            self.certain_at
        } else {
            Some(now + longest_gap + MARGIN)
        };
        let is_untested = verdicts.any(|verdict| !verdict.is_tested);
        Self { finding, certain_at: certain_at.filter(|&at| now < at), is_untested }
    }

    pub(super) fn counts(self) -> Counts {
        let certain = self.finding.filter(|_| self.certain_at.is_none());
        Counts {
            checked: 1,
            untested: self.is_untested.into(),
            in_doubt: (certain != Some(Health::Up)).into(),
            failing: (self.finding == Some(Health::Down)).into(),
            unreached: (certain == Some(Health::Down)).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::verdict::Outcome, *};

    /// One probe a second: `+` passes and `-` fails. `r` is reached, `u` unreached and `?` neither.
    fn run(outcomes: &str) -> String {
        let check = serde_json::from_str(r#"{"rise": 2, "fall": 2}"#).unwrap();
        let (mut verdict, mut reach) = (Verdict::pending(Health::Unprobed), Reach::default());
        let (mut now, gap) = (Instant::now(), Duration::from_secs(1));
        let step = |symbol| {
            let outcome = if symbol == '+' { Outcome::Passed } else { Outcome::Failed };
            (verdict, now) = (verdict.after(outcome("".into()), &check), now + gap);
            reach = reach.after([&verdict].into_iter(), gap, now);
            match reach.counts() {
                Counts { in_doubt: 0, .. } => 'r',
                Counts { unreached: 1, .. } => 'u',
                _ => '?',
            }
        };
        outcomes.chars().map(step).collect()
    }

    #[test]
    fn doubt_comes_with_one_result_and_certainty_with_time() {
        assert_eq!(run("++++-+++-----+++++"), "??rr???r???uu???rr");
    }
}
