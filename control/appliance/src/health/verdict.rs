//! From a probe's passes and failures to a backend's health.

use std::borrow::Cow;

use tenbin_forward::Health;
use tenbin_slice::HealthCheck;

pub(super) type Reason = Cow<'static, str>;

pub(super) enum Outcome {
    Passed(Reason),
    Failed(Reason),
    /// It says nothing about the backend, as when the fault is the chassis's own.
    NotTried(Reason),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) health: Health,
    /// What the latest attempt found.
    pub(crate) reason: Reason,
    pub(super) is_tested: bool,
    /// Results in a row that speak against `health`.
    streak: u32,
}

impl Verdict {
    pub(super) fn pending(health: Health) -> Self {
        Self { health, reason: "awaiting the first probe".into(), is_tested: false, streak: 0 }
    }

    pub(super) fn given_up(reason: String) -> Self {
        Self { health: Health::Down, reason: reason.into(), is_tested: true, streak: 0 }
    }

    /// Its health, if the latest result agrees with it.
    pub(super) fn steady(&self) -> Option<Health> {
        (self.is_tested && self.streak == 0).then_some(self.health)
    }

    /// The first result decides at once; later ones must come `rise` or `fall` times in a row.
    pub(super) fn after(&self, outcome: Outcome, check: &HealthCheck) -> Self {
        let (health, needed, reason) = match outcome {
            Outcome::Passed(reason) => (Health::Up, check.rise, reason),
            Outcome::Failed(reason) => (Health::Down, check.fall, reason),
            Outcome::NotTried(reason) => return Self { reason, ..*self },
        };
        if health == self.health || !self.is_tested || self.streak + 1 >= needed {
            return Self { health, reason, is_tested: true, streak: 0 };
        }
        Self { reason, streak: self.streak + 1, ..*self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `+` passes, `-` fails and `?` is not tried; the answer has a letter for each health.
    fn run(start: Health, outcomes: &str) -> String {
        let check = serde_json::from_str(r#"{"rise": 2, "fall": 3}"#).unwrap();
        let mut verdict = Verdict::pending(start);
        let step = |symbol| {
            let outcome = match symbol {
                '+' => Outcome::Passed,
                '-' => Outcome::Failed,
                _ => Outcome::NotTried,
            };
            verdict = verdict.after(outcome("".into()), &check);
            ['u', 'n', 'd'][verdict.health as usize]
        };
        outcomes.chars().map(step).collect()
    }

    #[test]
    fn only_results_in_a_row_change_a_known_health() {
        assert_eq!(run(Health::Unprobed, "?+--+--?-+-++"), "nuuuuuuuddddu");
    }

    #[test]
    fn the_first_result_overrules_what_was_inherited() {
        assert_eq!([run(Health::Up, "?-+"), run(Health::Down, "?+-")], ["udd", "duu"]);
    }
}
