//! Conditions, as every kind's status has them.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_generation: Option<i64>,
    pub(crate) last_transition_time: String,
}

/// A condition before it is stamped.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Finding {
    pub(crate) kind: &'static str,
    pub(crate) holds: bool,
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// A reason, and its message.
pub(crate) type Fault = (&'static str, String);

impl Finding {
    /// True, with its own type as the reason, unless there is a fault.
    pub(crate) fn unless(kind: &'static str, fault: Option<Fault>) -> Self {
        let holds = fault.is_none();
        let (reason, message) =
            fault.unwrap_or((kind.rsplit('/').next().unwrap_or(kind), String::new()));
        Self { kind, holds, reason, message }
    }

    /// For a condition that is only there while it is true.
    pub(crate) fn that(kind: &'static str, reason: &'static str, message: &str) -> Self {
        Self { kind, holds: true, reason, message: message.into() }
    }

    fn status(&self) -> &'static str {
        if self.holds { "True" } else { "False" }
    }

    /// Whether it says something that these conditions don't.
    pub(crate) fn is_news(&self, old: &[Condition]) -> bool {
        let said = (self.kind, self.status(), self.reason);
        !old.iter().any(|old| (&*old.r#type, &*old.status, &*old.reason) == said)
    }
}

/// Keeps other writers' conditions, and the time of any whose status has not changed.
pub(crate) fn stamp(
    old: &[Condition],
    findings: impl IntoIterator<Item = Finding>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    const MESSAGE_CHARS: usize = 2000;
    let mut conditions = old.to_vec();
    for finding in findings {
        let (status, Finding { kind, reason, message, .. }) = (finding.status(), finding);
        let position = conditions.iter().position(|condition| condition.r#type == kind);
        let unchanged = position.map(|index| &conditions[index]).filter(|old| old.status == status);
        let condition = Condition {
            r#type: kind.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.chars().take(MESSAGE_CHARS).collect(),
            observed_generation: generation,
            last_transition_time: unchanged
                .map_or_else(|| format!("{now:.0}"), |old| old.last_transition_time.clone()),
        };
        match position {
            Some(index) => conditions[index] = condition,
            None => conditions.push(condition),
        }
    }
    conditions
}

/// The same, and takes out those of the `optional` types that are no longer found.
pub(crate) fn restamp(
    old: &[Condition],
    optional: &[&str],
    findings: Vec<Finding>,
    generation: Option<i64>,
    now: Timestamp,
) -> Vec<Condition> {
    let is_over = |kind: &str| optional.contains(&kind) && findings.iter().all(|f| f.kind != kind);
    let kept: Vec<_> = old.iter().filter(|old| !is_over(&old.r#type)).cloned().collect();
    stamp(&kept, findings, generation, now)
}

pub(crate) fn is_true(conditions: &[Condition], kind: &str) -> bool {
    conditions.iter().any(|condition| condition.r#type == kind && condition.status == "True")
}

/// For lists that several controllers write, each in an order of its own.
pub(crate) fn has_same_entries<T: PartialEq>(old: &[T], new: &[T]) -> bool {
    old.len() == new.len() && new.iter().all(|entry| old.contains(entry))
}
