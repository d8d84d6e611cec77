//! Planned work: drains, the removal of labels, and stopping. Each moves the traffic first.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tenbin_api::{Drain, Problem, Status};
use tracing::{info, warn};

use super::standing::Standing;
use crate::{
    appliance::Appliance,
    daemon::Daemon,
    labels::write::not_held,
    tasks::{every, unblocked},
};

/// Longer than any hand-over to the peers may take.
const ROUTE_PATIENCE: Duration = Duration::from_secs(15);
/// With no packet for this long, the routers are taken to have followed.
const QUIET: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

impl Appliance {
    fn standings<'a>(&'a mut self, labels: &'a [String]) -> impl Iterator<Item = &'a mut Standing> {
        let standings = self.announcer.standings.iter_mut();
        standings.filter(|(name, _)| labels.contains(name)).map(|(_, standing)| standing)
    }

    fn label_names(&self) -> Vec<String> {
        self.labels.iter().map(|held| held.name().into()).collect()
    }

    fn packets_of(&self, labels: &[String]) -> u64 {
        let listeners =
            self.builder.traffic().filter(|l| labels.iter().any(|name| name == l.label));
        listeners.map(|listener| listener.total.packets_in + listener.total.packets_out).sum()
    }

    fn check_drain(&self, labels: &[String], needs_spare: bool) -> Result<(), Problem> {
        for name in labels {
            let held = self.label(name).ok_or_else(|| not_held(name))?;
            let is_serving = self.announcer.state_of(held).0.has_routes()
                && self.announcer.standings.get(name).is_some_and(|standing| !standing.is_drained);
            if needs_spare
                && is_serving
                && !self.hub.company(name, held.edition.digest()).is_announced
            {
                let detail = format_args!(
                    "this is the last ready holder of label {name:?} that flow sync knows of; force drains it anyway"
                );
                return Err(Problem::new(StatusCode::CONFLICT, detail));
            }
        }
        Ok(())
    }
}

impl Daemon {
    pub(crate) async fn set_drained(
        self: Arc<Self>,
        drain: Drain,
        drained: bool,
    ) -> Result<Status, Problem> {
        // A caller who hangs up must not leave the disk and the routes apart.
        let daemon = self.clone();
        let marked = tokio::spawn(async move { daemon.mark_drained(drain, drained).await }).await;
        let labels =
            marked.map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))??;
        self.await_routes(&labels, |standing| {
            let is_lower = drained || !standing.is_confirmed;
            standing.rank.is_none_or(|rank| rank.is_lower_band == is_lower)
        })
        .await;
        if drained {
            self.linger(&labels).await;
        }
        Ok(self.appliance().await.status())
    }

    async fn mark_drained(
        &self,
        Drain { labels, force }: Drain,
        drained: bool,
    ) -> Result<Vec<String>, Problem> {
        let store = self.store.clone().lock_owned().await;
        let labels = {
            let appliance = self.appliance().await;
            let labels = if labels.is_empty() { appliance.label_names() } else { labels };
            appliance.check_drain(&labels, drained && !force).map(|()| labels)?
        };
        let (stored, labels, store) = unblocked(move || {
            (labels.iter().try_for_each(|label| store.set_drained(label, drained)), labels, store)
        })
        .await;
        for (name, standing) in &mut self.appliance().await.announcer.standings {
            standing.is_drained = store.is_drained(name);
        }
        stored.map_err(|error| {
            Problem::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                format_args!("cannot store the drain: {error}"),
            )
        })?;
        info!(?labels, "{}", if drained { "draining" } else { "undraining" });
        Ok(labels)
    }

    /// Withdraws the labels, and returns when it is safe to stop forwarding for them.
    pub(crate) async fn move_out(&self, labels: &[String]) {
        self.appliance().await.standings(labels).for_each(|standing| standing.is_leaving = true);
        self.await_routes(labels, |standing| standing.rank.is_none()).await;
        self.linger(labels).await;
    }

    pub(crate) async fn retire(self: &Arc<Self>) {
        let labels = {
            let mut appliance = self.appliance().await;
            appliance.announcer.is_stopping = true;
            appliance.label_names()
        };
        self.move_out(&labels).await;
        if let Err(error) = self.save_flows(labels).await {
            warn!("the flows will not outlast the restart: {error:#}");
        }
    }

    async fn await_routes(&self, labels: &[String], holds: impl Fn(&Standing) -> bool) {
        self.wait_until(ROUTE_PATIENCE, |appliance| appliance.standings(labels).all(|s| holds(s)))
            .await;
        let written = self.appliance().await.announcer.routes_written();
        written.await;
    }

    /// Goes on forwarding, and telling the peers of every flow, for as long as packets still come.
    async fn linger(&self, labels: &[String]) {
        let limit = {
            let appliance = self.appliance().await;
            let routing = &appliance.chassis.routing;
            // With static routes the traffic has nowhere else to go.
            if routing.bird_socket.is_none() && appliance.chassis.sync.is_none() {
                return;
            }
            routing.linger_limit()
        };
        let (start, mut poll) = (Instant::now(), every(POLL));
        let (mut packets, mut last_packet) = (0, start);
        while last_packet.elapsed() < QUIET && start.elapsed() < limit {
            self.hub.keep_moving();
            poll.tick().await;
            let now = self.appliance().await.packets_of(labels);
            if std::mem::replace(&mut packets, now) != now {
                last_packet = Instant::now();
            }
        }
    }
}
