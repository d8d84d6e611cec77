//! What every replica does, and what its tasks share.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, Recorder};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};
use tracing::debug;

use crate::{
    cluster::{Cluster, lease::Election},
    dns::{self, Zone},
    fleet::Pollers,
    instances::AppliedSlices,
    metrics::{self, Metrics},
    settings::Settings,
};

/// For what falls due with time alone.
pub(crate) const TICK: Duration = Duration::from_secs(1);
/// Events go out one at a time, behind the writes that matter. More than this many are dropped.
const EVENTS_WAITING: usize = 1024;
const EVENT_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Controller {
    pub(crate) settings: Settings,
    pub(crate) cluster: Cluster,
    pub(crate) pollers: Pollers,
    /// Anything in the cluster or on a chassis.
    pub(crate) changed: watch::Sender<()>,
    /// Once it has seen the whole cluster and asked every chassis.
    pub(crate) is_ready: AtomicBool,
    pub(crate) zone: watch::Sender<Option<Arc<Zone>>>,
    /// Only the leader has any.
    pub(crate) applied: watch::Sender<AppliedSlices>,
    pub(crate) events: mpsc::Sender<Box<(Event, ObjectReference)>>,
    pub(crate) metrics: Metrics,
}

pub(crate) async fn run(settings: Settings) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let client = kube::Client::try_default().await.context("cannot find a cluster")?;
    let mut election = Election::new(client.clone(), &settings);
    let recorder = Recorder::new(client.clone(), settings.controller_name.as_str().into());
    let (changed, (events, mut unpublished)) =
        (watch::Sender::new(()), mpsc::channel(EVENTS_WAITING));
    let controller = Arc::new(Controller {
        cluster: Cluster::watch(&client, &settings, &changed),
        settings,
        pollers: Pollers::default(),
        changed,
        is_ready: false.into(),
        zone: watch::Sender::default(),
        applied: watch::Sender::default(),
        events,
        metrics: Metrics::new()?,
    });

    let mut services = JoinSet::new();
    services.spawn(metrics::serve(controller.clone()));
    services.spawn(dns::serve(controller.clone()));
    services.spawn(controller.clone().poll_fleet());
    services.spawn(async move {
        while let Some(news) = unpublished.recv().await {
            let outcome = timeout(EVENT_PATIENCE, recorder.publish(&news.0, &news.1)).await;
            debug!(?outcome, reason = news.0.reason, "published an Event");
        }
        Ok(())
    });

    let result = tokio::select! {
        result = controller.run_election(&mut election) => result,
        Some(ended) = services.join_next() => ended?,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    let _ = timeout(TICK, election.release()).await;
    result
}
