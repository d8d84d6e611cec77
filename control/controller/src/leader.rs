//! The loops around the reconcilers, and all of their writing to the cluster.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use crate::{
    cluster::{Edit, Snapshot, lease::Election},
    controller::{Controller, TICK},
    fleet::Topology,
    gateway,
    instances::{self, AppliedSlices},
    settings::Settings,
    targets,
};

/// So that a flood of new Gateways can't keep a change to an old one waiting.
const WRITES_PER_PASS: usize = 128;
const WRITES_AT_ONCE: usize = 16;
const WRITE_PATIENCE: Duration = Duration::from_secs(10);
/// An object that the API server refuses must not use up every pass.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);
const REST_AFTER_CONFLICT: Duration = Duration::from_millis(50);

/// All that a reconciler may read.
pub(crate) struct View<'a> {
    pub(crate) snapshot: Snapshot,
    pub(crate) topology: Topology,
    pub(crate) applied: AppliedSlices,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Timestamp,
}

/// Returns what should be written, the most urgent first.
type Reconciler = fn(&View) -> Vec<Edit>;

impl Controller {
    pub(crate) async fn run_election(self: &Arc<Self>, election: &mut Election) -> Result<()> {
        loop {
            election.acquire().await;
            info!("leading");
            self.metrics.is_leader.set(1);
            self.cluster.relist();
            self.applied.send_replace(AppliedSlices::new());
            let mut tasks = JoinSet::new();
            tasks.spawn(self.clone().reconcile("targets", targets::plan));
            tasks.spawn(self.clone().reconcile("gateways", gateway::plan));
            tasks.spawn(self.clone().reconcile("instances", instances::plan));
            tasks.spawn(self.clone().distribute_slices());
            tokio::select! {
                () = election.hold() => warn!("no longer leading"),
                Some(ended) = tasks.join_next() => return ended.context("a reconciler has died"),
            }
            tasks.shutdown().await;
            self.metrics.is_leader.set(0);
        }
    }

    /// Waits for a change or a tick, and then for a view with nothing missing.
    pub(crate) async fn next_view(&self, changes: &mut watch::Receiver<()>) -> View<'_> {
        loop {
            let _ = timeout(TICK, changes.changed()).await;
            // In this order, so that the ledger has every generation that a chassis was seen with.
            let (observations, applied) =
                (self.pollers.observations(), self.applied.borrow().clone());
            if let Some(snapshot) = self.cluster.complete()
                && let Some(topology) = Topology::new(&snapshot, observations)
                && !topology.lacks_slices
            {
                let (settings, now) = (&self.settings, Timestamp::now());
                return View { snapshot, topology, applied, settings, now };
            }
        }
    }

    async fn reconcile(self: Arc<Self>, name: &'static str, plan: Reconciler) {
        let (mut changes, mut resting) = (self.changed.subscribe(), HashMap::new());
        changes.mark_changed();
        loop {
            let view = self.next_view(&mut changes).await;
            let began = Instant::now();
            let edits = plan(&view);
            drop(view);
            let planning = began.elapsed();
            self.metrics.planning.with_label_values(&[name]).observe(planning.as_secs_f64());

            resting.retain(|_, until| Instant::now() < *until);
            let due = edits.into_iter().map(|edit| ((edit.kind.clone(), edit.key.clone()), edit));
            let due = due.filter(|(object, _)| !resting.contains_key(object));
            let write = async |object, edit| Some((object, self.write(edit).await.err()?));
            let writes: Vec<_> =
                due.take(WRITES_PER_PASS).map(|(object, edit)| write(object, edit)).collect();
            let failures: Vec<_> =
                stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
            resting.extend(failures.into_iter().flatten());
            // However fast changes come, planning takes at most half of the time.
            sleep((2 * planning).saturating_sub(began.elapsed())).await;
        }
    }

    /// After a failure, says until when the object should be left alone.
    pub(crate) async fn write(&self, edit: Edit) -> Result<(), Instant> {
        let result = async { timeout(WRITE_PATIENCE, self.cluster.write(&edit)).await? }.await;
        let is_stale = |error: &anyhow::Error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) => [404, 409].contains(&status.code),
            _ => false,
        };
        let Edit { kind, key, event, .. } = edit;
        let (outcome, rest) = match result {
            Ok(()) => ("applied", None),
            Err(error) if is_stale(&error) => ("stale", Some(REST_AFTER_CONFLICT)),
            Err(error) => {
                warn!(kind, object = ?key, why = ?error.to_string(), "cannot write");
                ("failed", Some(REST_AFTER_FAILURE))
            }
        };
        debug!(kind, object = ?key, outcome);
        self.metrics.writes.with_label_values(&[&kind, outcome]).inc();
        if let Some(event) = event.filter(|_| rest.is_none()) {
            let _ = self.events.try_send(event);
        }
        rest.map_or(Ok(()), |rest| Err(Instant::now() + rest))
    }
}
