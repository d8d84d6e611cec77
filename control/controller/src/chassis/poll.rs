//! Asks one chassis for its status, again and again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use tenbin_api::{Client, Error, LabelStatus};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

use super::Orders;
use crate::{
    fleet::{Observation, StoredSlice},
    state::Update,
};

/// With these two, a dead label leaves DNS within three seconds.
const POLL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Poller {
    chassis: String,
    orders: watch::Receiver<Orders>,
    updates: mpsc::Sender<Update>,
    /// Its clones share this, so it outlasts a change of credentials.
    last: watch::Sender<Option<Observation>>,
}

impl Poller {
    pub(super) fn new(
        chassis: &str,
        orders: &watch::Receiver<Orders>,
        updates: &mpsc::Sender<Update>,
    ) -> Self {
        let (orders, updates) = (orders.clone(), updates.clone());
        Self { chassis: chassis.into(), orders, updates, last: watch::Sender::default() }
    }

    pub(super) async fn run(self, client: Result<Client, String>) -> Result<()> {
        let mut silence = None;
        loop {
            let last = self.last.borrow().clone();
            let outcome = match &client {
                Err(why) => Err(why.clone()),
                Ok(client) => match self.observe(client, last.as_ref()).await {
                    // The first reason stands for a whole outage, so that no status flutters.
                    Err(Error::Transport(why)) => Err(silence.get_or_insert(why).clone()),
                    answer => {
                        silence = None;
                        answer.map_err(|error| error.to_string())
                    }
                },
            };
            let seen = outcome.unwrap_or_else(|why| {
                Observation::of_failure(why, last.map(|last| last.foreign).unwrap_or_default())
            });
            self.last.send_replace(Some(seen.clone()));
            self.updates.send(Update::Observed { chassis: self.chassis.clone(), seen }).await?;
            sleep(POLL).await;
        }
    }

    async fn observe(
        &self,
        client: &Client,
        last: Option<&Observation>,
    ) -> Result<Observation, Error> {
        let status = timeout(PATIENCE, client.status()).await;
        let status = status.map_err(|_| Error::Transport("no answer".into()))??;
        // After the status, so that the ledger has every generation that we pushed.
        let Orders { ledger, targeted, .. } = self.orders.borrow().clone();
        let mut foreign = BTreeMap::new();
        for label in
            status.labels.iter().filter(|l| ledger.is_foreign(l) && targeted.contains(&l.name))
        {
            let is_same = |old: &LabelStatus| {
                (&old.digest, &old.owner, old.generation)
                    == (&label.digest, &label.owner, label.generation)
            };
            let unchanged = last.filter(|last| last.label(&label.name).is_some_and(is_same));
            let slice = match unchanged.and_then(|last| last.foreign.get(&label.name)) {
                Some(known) => known.clone(),
                None => Arc::new(client.slice_as::<StoredSlice>(&label.name).await?.0),
            };
            foreign.insert(label.name.clone(), slice);
        }
        Ok(Observation::of(status, foreign))
    }
}
