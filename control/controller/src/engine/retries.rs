//! Writes that have failed: when each may be tried again, and what its reconciler is told.

use std::{collections::HashMap, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use k8s_openapi::jiff::Timestamp;

use crate::{
    index::Kind,
    kinds::Fault,
    names::Key,
    reconcile::{Edit, Refusals, Task},
};

/// From 25 ms, for a write that only came too late, to 5 s. Jitter may double each.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_secs(5))
    .with_factor(3.0)
    .with_jitter()
    .without_max_times();
/// A failure that may pass by itself is reported once it has come this often.
const PATIENCE: usize = 5;

pub(crate) struct Failure {
    pub(crate) object: (Kind, Key),
    /// The API server's status code, if it answered.
    pub(crate) code: Option<u16>,
    pub(crate) why: String,
}

impl Failure {
    /// Whether the write was planned from an older version than the API server has.
    pub(crate) fn is_stale(&self) -> bool {
        matches!(self.code, Some(404 | 409))
    }
}

struct Retry {
    failure: Failure,
    tries: usize,
    at: Timestamp,
}

impl Retry {
    fn fault(&self) -> Option<Fault> {
        let Failure { object: (kind, (_, name)), code, why } = &self.failure;
        // A quota refuses with 403.
        let reason = if *code == Some(403) { "NoResources" } else { "Pending" };
        (matches!(code, Some(400 | 403 | 422)) || self.tries >= PATIENCE)
            .then(|| (reason, format!("{kind} {name} can't be written: {why}")))
    }
}

#[derive(Default)]
pub(super) struct Retries(HashMap<Task, Vec<Retry>>);

impl Retries {
    pub(super) fn refusals(&self, task: &Task) -> Refusals {
        let own = self.0.get(task).into_iter().flatten();
        own.filter_map(|retry| Some((retry.failure.object.clone(), retry.fault()?))).collect()
    }

    pub(super) fn note(&mut self, task: &Task, failure: Failure, now: Timestamp) {
        let own = self.0.entry(task.clone()).or_default();
        let earlier = own.extract_if(.., |retry| retry.failure.object == failure.object).last();
        let tries = earlier.map_or(0, |retry| retry.tries);
        let delay = BACKOFF.build().nth(tries.min(2 * PATIENCE)).unwrap_or_default();
        own.push(Retry { failure, tries: tries + 1, at: now + delay });
    }

    /// Keeps the failures of the objects that are `is_kept`.
    pub(super) fn retain(&mut self, task: &Task, is_kept: impl Fn(&(Kind, Key)) -> bool) {
        if let Some(own) = self.0.get_mut(task) {
            own.retain(|retry| is_kept(&retry.failure.object));
            if own.is_empty() {
                self.0.remove(task);
            }
        }
    }

    /// Takes out the edits that must wait, and returns when the first of those is due.
    pub(super) fn hold_back(
        &mut self,
        task: &Task,
        edits: &mut Vec<Edit>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        self.retain(task, |object| edits.iter().any(|edit| edit.object() == *object));
        let waiting = self.0.get(task)?.iter().filter(|retry| now < retry.at);
        edits.retain(|edit| !waiting.clone().any(|retry| retry.failure.object == edit.object()));
        waiting.map(|retry| retry.at).min()
    }
}
