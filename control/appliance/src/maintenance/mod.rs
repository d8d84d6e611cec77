//! Planned work: drains, the removal of labels, and stopping. Each moves the traffic first.

mod backends;
mod check;
mod drains;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tenbin_api::{Drain, Problem};
use tenbin_server::{Caller, detached, every, unblocked};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use tracing::{info, warn};

pub(crate) use self::{
    backends::{BackendDrains, Drained},
    drains::Drains,
};
use crate::{
    announce::Orders,
    labels::Labels,
    readiness::{self, LabelReadiness},
    sync::FlowSync,
    tables::Tables,
};

/// Longer than any hand-over to the peers may take.
const ROUTE_PATIENCE: Duration = Duration::from_secs(15);
/// With no packet for this long, the routers are taken to have followed.
const QUIET: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub(crate) struct Maintenance {
    pub(crate) labels: Labels,
    pub(crate) tables: Tables,
    pub(crate) sync: FlowSync,
    pub(crate) orders: watch::Sender<Orders>,
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
    /// Held from a drain's check until the announcer has it, so that drains come one at a time.
    pub(crate) drains: Arc<Mutex<Drains>>,
}

impl Maintenance {
    /// Returns once the traffic has moved.
    pub(crate) async fn set_drained(
        &self,
        drain: Drain,
        drained: bool,
        caller: Caller,
    ) -> Result<(), Problem> {
        // A caller who hangs up must not leave the disk and the routes apart.
        let labels = detached(self.clone().mark_drained(drain, drained, caller)).await?;
        self.await_routes(&labels, |label| label.is_drained == drained).await;
        if drained {
            self.linger(&labels).await;
        }
        Ok(())
    }

    async fn mark_drained(
        self,
        Drain { labels, force, .. }: Drain,
        drained: bool,
        caller: Caller,
    ) -> Result<Vec<String>, Problem> {
        let (drains, held) = (self.drains.clone().lock_owned().await, self.labels.current());
        let labels = if labels.is_empty() { held.names().collect() } else { labels };
        labels.iter().try_for_each(|label| held.require(label).map(drop))?;
        let readiness = self.readiness.borrow().labels.clone();
        let is_serving = |name: &String| {
            readiness.get(name).is_some_and(|label| label.may_have_traffic && !label.is_drained)
        };
        let serving = labels.iter().filter(|name| is_serving(name)).cloned().collect();
        let _pending =
            if drained && !force { Some(check::check(&self.sync, serving).await?) } else { None };

        let (stored, listed, labels, _drains) = unblocked(move || {
            (
                labels.iter().try_for_each(|label| drains.set(label, drained)),
                drains.list(),
                labels,
                drains,
            )
        })
        .await;
        let listed = listed.map(|listed| self.orders.send_modify(|orders| orders.drained = listed));
        stored.and(listed).map_err(|error| {
            Problem::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format_args!("cannot store the drain: {error}"),
            )
        })?;
        self.await_readiness(&labels, |label| label.is_drained == drained).await;
        info!(?labels, force, %caller, "{}", if drained { "draining" } else { "undraining" });
        Ok(labels)
    }

    /// Withdraws the labels until [`keep_all`](Self::keep_all), and returns when it is safe to stop
    /// forwarding for them.
    pub(crate) async fn move_out(&self, labels: &[String]) {
        self.orders.send_modify(|orders| orders.leaving = labels.iter().cloned().collect());
        self.await_routes(labels, |label| label.is_leaving).await;
        self.linger(labels).await;
    }

    pub(crate) fn keep_all(&self) {
        self.orders.send_modify(|orders| orders.leaving.clear());
    }

    pub(crate) async fn stop(&self) {
        self.orders.send_modify(|orders| orders.is_stopping = true);
        self.move_out(&Vec::from_iter(self.labels.current().names())).await;
        if let Err(error) = self.sync.save_flows().await {
            warn!("the flows will not outlast the restart: {error:#}");
        }
    }

    async fn await_readiness(&self, labels: &[String], holds: impl Fn(&LabelReadiness) -> bool) {
        let all_hold = |now: &readiness::Snapshot| {
            labels.iter().filter_map(|name| now.labels.get(name)).all(&holds)
        };
        let _ = timeout(ROUTE_PATIENCE, self.readiness.clone().wait_for(all_hold)).await;
    }

    async fn await_routes(&self, labels: &[String], has_heard: impl Fn(&LabelReadiness) -> bool) {
        self.await_readiness(labels, |label| {
            has_heard(label) && !label.is_moving && label.is_written
        })
        .await;
    }

    async fn packets_of(&self, labels: &[String]) -> u64 {
        let (tables, labels) = (self.tables.current(), labels.to_vec());
        unblocked(move || {
            let listeners =
                tables.listeners.traffic().filter(|l| labels.iter().any(|name| name == l.label));
            listeners.map(|listener| listener.total.packets_in + listener.total.packets_out).sum()
        })
        .await
    }

    /// Goes on forwarding, and telling the peers of every flow, for as long as packets still come.
    async fn linger(&self, labels: &[String]) {
        let chassis = self.labels.current().chassis.clone();
        // With static routes the traffic has nowhere else to go.
        if !chassis.routing.has_daemon() && chassis.sync.is_none() {
            return;
        }
        let (start, mut poll) = (Instant::now(), every(POLL));
        let (mut packets, mut last_packet) = (0, start);
        while last_packet.elapsed() < QUIET && start.elapsed() < chassis.routing.linger_limit() {
            self.sync.moves().extend(labels);
            poll.tick().await;
            let now = self.packets_of(labels).await;
            if std::mem::replace(&mut packets, now) != now {
                last_packet = Instant::now();
            }
        }
    }
}
