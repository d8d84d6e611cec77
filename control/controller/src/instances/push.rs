//! Keeps one chassis's slices in line with what is wanted. Each chassis has a task of its own.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tenbin_api::{Client, Condition, Error, LabelState, LabelStatus};
use tenbin_slice::Patch;
use tokio::{sync::watch, time::timeout};
use tracing::{debug, warn};

use super::{
    AppliedSlice,
    slices::{DesiredSlice, DesiredSlices},
};
use crate::controller::Controller;

/// How often drift is looked for.
const CHECK: Duration = Duration::from_secs(1);
/// After this, statuses stop waiting for a push.
const SLOW: Duration = Duration::from_secs(3);

impl Controller {
    pub(super) async fn sync_chassis(
        self: Arc<Self>,
        chassis: String,
        mut desired: watch::Receiver<DesiredSlices>,
    ) {
        loop {
            let wanted = desired.borrow_and_update().clone();
            if let Some(client) = self.pollers.client(&chassis)
                && let Ok(status) = client.status().await
            {
                for label in &status.labels {
                    if let Some(wanted) = wanted.get(&label.name)
                        && self
                            .sync_label(&chassis, &client, (label, &status.features), wanted)
                            .await
                            .is_err()
                    {
                        desired.mark_changed();
                    }
                }
            }
            let _ = timeout(CHECK, desired.changed()).await;
        }
    }

    /// Fails only if the slice changed under us, as when the chassis has just copied a peer's.
    async fn sync_label(
        &self,
        chassis: &str,
        client: &Client,
        (label, features): (&LabelStatus, &[String]),
        wanted: &DesiredSlice,
    ) -> Result<()> {
        let record = |held: AppliedSlice| {
            let mut old = None;
            self.applied.send_modify(|applied| {
                let labels = applied.entry(chassis.into()).or_default();
                old = labels.insert(label.name.clone(), held.clone());
            });
            if old != Some(held) {
                self.changed.send_replace(());
            }
        };
        let before = self.applied.borrow().get(chassis).and_then(|l| l.get(&label.name)).cloned();
        let mut before = before.unwrap_or_default();
        let mut push = pin!(self.push(client, (label, features), wanted, before.clone()));
        let outcome = match timeout(SLOW, &mut push).await {
            Ok(outcome) => outcome,
            Err(_) => {
                before.trouble.get_or_insert_with(|| "a push is slow".into());
                record(before.clone());
                push.await
            }
        };
        match outcome {
            Ok(held) => record(held),
            Err(error) if error.downcast_ref().and_then(Error::status) == Some(412) => {
                return Err(error);
            }
            Err(error) => {
                self.metrics.pushes.with_label_values(&["failed"]).inc();
                let why = error.to_string();
                if before.trouble.replace(why.clone()).as_ref() != Some(&why) {
                    warn!(chassis, label = label.name, ?why, "cannot push");
                }
                record(before);
            }
        }
        Ok(())
    }

    async fn push(
        &self,
        client: &Client,
        (label, features): (&LabelStatus, &[String]),
        wanted: &DesiredSlice,
        mut held: AppliedSlice,
    ) -> Result<AppliedSlice> {
        let (snapshot, generation) = (self.cluster.last_known(), wanted.generation);
        ensure!(
            snapshot.ledger().accounts_for(label) && label.generation <= generation,
            "the slice there is not ours to overwrite"
        );
        let owner = Some(wanted.owner.clone());
        drop(snapshot);
        if held.digest != label.digest {
            let (slice, digest) = client.slice(&label.name).await?;
            held.read(slice, digest);
        }
        held.trouble = None;

        // Even an empty patch fences off an older leader, and vouches for a chassis that restarted.
        let needs_word = (&label.owner, label.generation) != (&owner, generation)
            || label.state == LabelState::Empty
            || (label.state == LabelState::Unconfirmed && !label.confirmed);
        let condition = Condition {
            if_match: Some(held.digest.clone()),
            takeover: label.owner.is_some() && label.owner != owner,
        };
        let mut patch = Patch {
            owner,
            generation,
            ..held.patch_towards(&wanted.instances, features, Instant::now())
        };
        while needs_word || !patch.upsert.is_empty() || !patch.remove.is_empty() {
            match client.patch(&label.name, &patch, &condition).await {
                Err(Error::Refused(why)) if held.leave_out(&mut patch, &why, Instant::now()) => {
                    debug!(label = label.name, why = ?why.detail, "an instance was refused");
                    self.metrics.pushes.with_label_values(&["refused"]).inc();
                }
                written => {
                    held.apply(patch, written?.digest);
                    self.metrics.pushes.with_label_values(&["applied"]).inc();
                    break;
                }
            }
        }
        Ok(held)
    }
}
