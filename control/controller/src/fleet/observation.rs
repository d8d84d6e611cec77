//! What a chassis says of itself.

use std::{collections::BTreeMap, sync::Arc};

use tenbin_api::{LabelStatus, Status};
use tenbin_slice::Prefix;

use super::StoredSlice;
use crate::kinds::{KnownLabel, LastKnown};

/// Above this load, averaged over some minutes, a chassis gets no new instances.
const BUSY: f64 = 0.8;
const FULL: f64 = 0.95;

/// The latest poll of one chassis.
#[derive(Clone, PartialEq)]
pub(crate) struct Observation {
    /// Without its load and its peers, which change all the time.
    pub(crate) status: Result<Arc<Status>, String>,
    pub(crate) is_busy: bool,
    pub(crate) is_full: bool,
    /// Slices that the ledger does not account for, as they were last seen.
    pub(crate) foreign: BTreeMap<String, Arc<StoredSlice>>,
}

impl Observation {
    pub(crate) fn of(status: Status, foreign: BTreeMap<String, Arc<StoredSlice>>) -> Self {
        let (is_busy, is_full) = (status.load > BUSY, status.fullness > FULL);
        let status = Status { load: 0.0, fullness: 0.0, peers: vec![], ..status };
        Self { status: Ok(status.into()), is_busy, is_full, foreign }
    }

    pub(crate) fn of_failure(why: String, foreign: BTreeMap<String, Arc<StoredSlice>>) -> Self {
        Self { status: Err(why), is_busy: false, is_full: false, foreign }
    }

    pub(crate) fn label(&self, name: &str) -> Option<&LabelStatus> {
        self.status.as_ref().ok()?.label(name)
    }
}

/// By the name of each Dataplane.
pub(crate) type Observations = BTreeMap<String, Observation>;

pub(crate) fn summarize(status: &Status) -> LastKnown {
    let texts = |prefixes: &Vec<Prefix>| prefixes.iter().map(ToString::to_string).collect();
    let labels = status.labels.iter().map(|label| KnownLabel {
        name: label.name.clone(),
        preference: label.preference.into(),
        state: label.state.to_string(),
        vip_ranges: texts(&label.vip_ranges),
        backend_ranges: label.backend_ranges.as_ref().map(texts),
        nat_addresses: label.nat_addresses.clone(),
    });
    let summary: Vec<_> =
        status.labels.iter().map(|label| format!("{}={}", label.name, label.state)).collect();
    LastKnown {
        version: status.version.clone(),
        features: status.features.clone(),
        summary: summary.join(","),
        labels: labels.collect(),
    }
}
