//! Keeps one chassis's slices in line with what is desired.

use std::{
    collections::BTreeMap,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use prometheus::IntCounterVec;
use tenbin_api::{Client, Condition, Error, LabelState, LabelStatus};
use tenbin_slice::Patch;
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tracing::{debug, warn};

use super::{Fleet, Orders};
use crate::{
    fleet::{AppliedSlice, DesiredSlice, DesiredSlices},
    state::Update,
};

/// How often drift is looked for.
pub(crate) const CHECK: Duration = Duration::from_secs(1);
/// After this, statuses stop waiting for a push.
pub(crate) const SLOW: Duration = Duration::from_secs(3);

/// By label.
type Applied = BTreeMap<String, AppliedSlice>;

pub(super) struct Pusher {
    chassis: String,
    client: Client,
    orders: watch::Receiver<Orders>,
    updates: mpsc::Sender<Update>,
    pushes: IntCounterVec,
}

impl Pusher {
    pub(super) fn new(chassis: &str, client: Client, fleet: &Fleet) -> Self {
        let (orders, updates) = (fleet.orders.clone(), fleet.updates.clone());
        Self { chassis: chassis.into(), client, orders, updates, pushes: fleet.pushes.clone() }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let mut applied = Applied::new();
        loop {
            let desired = self.orders.borrow_and_update().slices.clone();
            applied.retain(|label, _| desired.contains_key(label));
            if desired.is_empty() || self.sync_all(&desired, &mut applied).await {
                let _ = timeout(CHECK, self.orders.changed()).await;
            }
        }
    }

    async fn report(&self, label: &str, applied: &AppliedSlice) {
        let (chassis, label, applied) = (self.chassis.clone(), label.into(), applied.clone());
        let _ = self.updates.send(Update::Applied { chassis, label, applied }).await;
    }

    /// False if a slice changed under us, as when the chassis has just copied a peer's.
    async fn sync_all(&self, desired: &DesiredSlices, applied: &mut Applied) -> bool {
        let status = match self.client.status().await {
            Ok(status) => status,
            Err(error) => {
                for label in desired.keys() {
                    let applied = applied.entry(label.clone()).or_default();
                    applied.trouble.get_or_insert_with(|| error.to_string());
                    self.report(label, applied).await;
                }
                return true;
            }
        };
        let mut is_done = true;
        for label in &status.labels {
            if let Some(wanted) = desired.get(&label.name) {
                let applied = applied.entry(label.name.clone()).or_default();
                is_done &= self.sync((label, &status.features), wanted, applied).await;
            }
        }
        is_done
    }

    async fn sync(
        &self,
        (label, features): (&LabelStatus, &[String]),
        wanted: &DesiredSlice,
        applied: &mut AppliedSlice,
    ) -> bool {
        let mut push = pin!(self.push((label, features), wanted, applied.clone()));
        let outcome = match timeout(SLOW, &mut push).await {
            Ok(outcome) => outcome,
            Err(_) => {
                applied.trouble.get_or_insert_with(|| "a push is slow".into());
                self.report(&label.name, applied).await;
                push.await
            }
        };
        match outcome {
            Ok(now) => *applied = now,
            Err(error) if error.downcast_ref().and_then(Error::status) == Some(412) => {
                return false;
            }
            Err(error) => {
                self.pushes.with_label_values(&["failed"]).inc();
                let why = error.to_string();
                if applied.trouble.replace(why.clone()).as_ref() != Some(&why) {
                    warn!(chassis = self.chassis, label = label.name, ?why, "cannot push");
                }
            }
        }
        self.report(&label.name, applied).await;
        true
    }

    async fn push(
        &self,
        (label, features): (&LabelStatus, &[String]),
        DesiredSlice { owner, generation, contents }: &DesiredSlice,
        mut applied: AppliedSlice,
    ) -> Result<AppliedSlice> {
        let (owner, generation) = (Some(owner.clone()), *generation);
        let is_foreign = self.orders.borrow().ledger.is_foreign(label);
        ensure!(
            !is_foreign && label.generation <= generation,
            "the slice there is not ours to overwrite"
        );
        if applied.digest != label.digest {
            (applied.slice, applied.digest) = self.client.slice_as(&label.name).await?;
        }
        applied.trouble = None;
        if contents.is_partial {
            return Ok(applied);
        }

        // Even an empty patch fences off an older leader, and vouches for a chassis that restarted.
        let needs_word = (&label.owner, label.generation) != (&owner, generation)
            || label.state == LabelState::Empty
            || (label.state == LabelState::Unconfirmed && !label.confirmed);
        let condition = Condition {
            if_match: Some(applied.digest.clone()),
            takeover: label.owner.is_some() && label.owner != owner,
        };
        let mut patch = Patch {
            owner,
            generation,
            ..applied.patch_towards(contents, features, Instant::now())
        };
        while needs_word || !patch.upsert.is_empty() || !patch.remove.is_empty() {
            match self.client.patch(&label.name, &patch, &condition).await {
                Err(Error::Refused(why)) if applied.leave_out(&mut patch, &why, Instant::now()) => {
                    debug!(label = label.name, why = ?why.detail, "an instance was refused");
                    self.pushes.with_label_values(&["refused"]).inc();
                }
                written => {
                    applied.apply(patch, written?.digest);
                    self.pushes.with_label_values(&["applied"]).inc();
                    break;
                }
            }
        }
        Ok(applied)
    }
}
