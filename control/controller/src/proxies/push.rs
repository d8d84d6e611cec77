//! Keeps one proxy's sites in line with what is desired.

use std::{pin::pin, time::Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tenbin_api::{
    Condition, Error,
    proxy::{ProxyClient, State},
};
use tenbin_site::Patch;
use tokio::time::timeout;
use tracing::{debug, warn};

use super::Pools;
use crate::{
    chassis::{CHECK, SLOW},
    fleet::{AppliedSites, Desired, PoolContents},
    state::{Place, Update},
};

pub(super) struct Pusher {
    pub(super) place: Place,
    pub(super) pools: Pools,
}

impl Pusher {
    pub(super) async fn run(mut self, client: Result<ProxyClient, String>) -> Result<()> {
        let (mut applied, mut silence) = (AppliedSites::default(), None);
        loop {
            self.pools.orders.mark_unchanged();
            let outcome = match &client {
                Ok(client) => self.sync(client, &mut applied).await,
                Err(why) => Err(anyhow!("{why}")),
            };
            let why = outcome.as_ref().err().map(ToString::to_string);
            let is_outdated = self.pools.orders.has_changed()?;
            let trouble = match outcome.as_ref().err().and_then(|error| error.downcast_ref()) {
                // Its sites have changed under us.
                Some(Error::Refused(problem)) if problem.status == 412 => continue,
                // The pusher for its other address may have had the next generation first.
                Some(Error::Refused(problem)) if problem.status == 409 && is_outdated => continue,
                // The first reason stands for a whole outage, so that no status flutters.
                Some(Error::Transport(_)) => silence.get_or_insert(why).clone(),
                _ => {
                    silence = None;
                    why
                }
            };
            if let Some(why) = &trouble {
                self.pools.pushes.with_label_values(&["failed"]).inc();
                if applied.trouble != trouble {
                    warn!(pool = self.place.0, proxy = %self.place.1, ?why, "cannot push");
                }
            }
            applied.trouble = trouble;
            self.report(applied.clone()).await;
            let _ = timeout(CHECK, self.pools.orders.changed()).await;
        }
    }

    async fn report(&self, applied: AppliedSites) {
        let _ = self.pools.updates.send(Update::Pushed(self.place.clone(), applied)).await;
    }

    async fn sync(&self, client: &ProxyClient, applied: &mut AppliedSites) -> Result<()> {
        let mut before = applied.clone();
        let mut push = pin!(self.push(client, applied));
        if let Ok(outcome) = timeout(SLOW, &mut push).await {
            return outcome;
        }
        before.trouble.get_or_insert_with(|| "it is slow to answer".into());
        self.report(before).await;
        push.await
    }

    async fn push(&self, client: &ProxyClient, applied: &mut AppliedSites) -> Result<()> {
        let (pool, status) = (&self.place.0, client.status().await?);
        let mut written = status.written;
        let is_known = applied.written.as_ref().is_some_and(|old| old.digest == written.digest);
        if !is_known || applied.sites.is_none() {
            let digests = client.digests().await?;
            (written, applied.sites) = (digests.written, Some(digests.sites.into()));
        }
        applied.written = Some(written.clone());
        if status.state == State::Empty && !is_known {
            // It passes its health check after the first batch, and must not then count as having the rest.
            self.report(applied.clone()).await;
        }
        let faults = status.faults.into_iter().rev();
        applied.faults = faults.map(|f| (f.site, format!("{}: {}", f.part, f.reason))).collect();

        // After the status, so that the ledger has every generation that we pushed.
        let (desired, is_foreign, has_every_site) = {
            let orders = self.pools.orders.borrow();
            let is_foreign = orders.ledger.is_foreign_proxy(pool, &written);
            (orders.pools.get(pool).cloned(), is_foreign, orders.has_every_site)
        };
        let desired = desired.context("this replica no longer leads")?;
        ensure!(!status.file_owned, "a file on the proxy owns its sites");
        ensure!(
            !is_foreign && written.generation <= desired.generation,
            "the sites there are not ours to overwrite"
        );
        // Any push makes it pass its health check.
        if status.state != State::Empty || has_every_site {
            while self.push_batch(client, &desired, applied).await? {}
        }
        Ok(())
    }

    /// Returns whether there was anything to send.
    async fn push_batch(
        &self,
        client: &ProxyClient,
        Desired { owner, generation, contents }: &Desired<PoolContents>,
        applied: &mut AppliedSites,
    ) -> Result<bool> {
        let written = applied.written.clone().context("it has not been read")?;
        let (owner, generation) = (Some(owner.clone()), *generation);
        // Even an empty patch fences off an older leader.
        let needs_word = (&written.owner, written.generation) != (&owner, generation);
        let condition = Condition {
            if_match: Some(written.digest.to_string()),
            takeover: written.owner.is_some() && written.owner != owner,
        };
        let mut patch =
            Patch { owner, generation, ..applied.patch_towards(contents, Instant::now()) };
        let mut has_sent = false;
        while needs_word || !patch.upsert.is_empty() || !patch.remove.is_empty() {
            has_sent = true;
            match client.patch(&patch, &condition).await {
                Err(Error::Refused(why))
                    if applied.leave_out((&mut patch, contents), &why, Instant::now()) =>
                {
                    debug!(pool = self.place.0, why = ?why.detail, "a site was refused");
                    self.pools.pushes.with_label_values(&["refused"]).inc();
                }
                written => {
                    applied.written = Some(written?);
                    applied.apply(&patch, contents);
                    self.pools.pushes.with_label_values(&["applied"]).inc();
                    break;
                }
            }
        }
        Ok(has_sent)
    }
}

#[cfg(test)]
mod tests {
    use axum::{Json, Router, routing};
    use prometheus::{IntCounterVec, Opts};
    use serde_json::json;
    use tenbin_api::Client;
    use tenbin_site::Digest;
    use tokio::{
        net::UnixListener,
        sync::{mpsc, watch},
    };

    use super::*;
    use crate::proxies::Orders;

    #[tokio::test]
    async fn a_proxy_that_has_lost_its_sites_is_reported_before_any_push_makes_it_healthy() {
        let empty = |sites| {
            Json(json!({
                "name": "a", "version": "", "features": [], "state": "empty", "fileOwned": false,
                "digest": Digest::of_all([]), "owner": null, "generation": 0, "sites": sites,
                "faults": [], "connections": 0, "requests": 0,
            }))
        };
        let routes = Router::new()
            .route("/v1/status", routing::get(async move || empty(json!(0))))
            .route("/v1/digests", routing::get(async move || empty(json!({}))))
            .route("/v1/sites", routing::patch(std::future::pending::<()>));
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("api.sock");
        tokio::spawn(axum::serve(UnixListener::bind(&socket).unwrap(), routes).into_future());

        let desired = Desired { owner: "us".into(), generation: 1, contents: Default::default() };
        let pools = [("pool".into(), desired)].into();
        let orders =
            watch::Sender::new(Orders { pools, has_every_site: true, ..Orders::default() });
        let (updates, mut heard) = mpsc::channel(8);
        let pushes = IntCounterVec::new(Opts::new("pushes", "Pushes."), &["result"]).unwrap();
        let pools = Pools { orders: orders.subscribe(), updates, pushes };
        let pusher = Pusher { place: ("pool".into(), [127, 0, 0, 1].into()), pools };
        tokio::spawn(pusher.run(Ok(ProxyClient(Client::local(&socket).unwrap()))));

        let Some(Update::Pushed(_, first)) = heard.recv().await else { panic!("no report") };
        assert_eq!((first.sites.as_deref(), first.trouble), (Some(&[].into()), None));
    }
}
