//! Asks every chassis for its status, each in a task of its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use tenbin_api::{Client, Credentials, Error, LabelStatus, secrets};
use tokio::{sync::watch, task::JoinSet, time::timeout};

use super::{Observation, Observations, topology::is_foreign};
use crate::controller::Controller;

/// With these two, a dead label leaves DNS within three seconds.
const POLL: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Pollers {
    observations: watch::Sender<Observations>,
    clients: watch::Sender<BTreeMap<String, Client>>,
}

fn credentials(secret: Option<&Secret>, name: &str) -> Credentials {
    let read = |key: &str| {
        let bytes = &secret?.data.as_ref()?.get(key)?.0;
        Some(secrets::Secret::new(
            format!("{key} in Secret {name}"),
            String::from_utf8_lossy(bytes).into(),
        ))
    };
    Credentials {
        ca: read("ca.crt"),
        token: read("token"),
        identity: read("tls.crt").zip(read("tls.key")),
    }
}

impl Pollers {
    pub(crate) fn observations(&self) -> Observations {
        self.observations.borrow().clone()
    }

    pub(crate) fn client(&self, chassis: &str) -> Option<Client> {
        self.clients.borrow().get(chassis).cloned()
    }
}

impl Controller {
    /// Keeps a task for each Dataplane, and starts them all afresh when one or the Secret changes.
    pub(crate) async fn poll_fleet(self: Arc<Self>) -> anyhow::Result<()> {
        let (mut changes, mut running, mut tasks) =
            (self.changed.subscribe(), None, JoinSet::new());
        loop {
            let wanted = self.cluster.complete().map(|snapshot| {
                let endpoints = snapshot.dataplanes.iter();
                let endpoints = endpoints.map(|(key, d)| (key.1.clone(), d.spec.endpoint.clone()));
                (
                    endpoints.collect(),
                    credentials(snapshot.secret.as_deref(), &self.settings.secret),
                )
            });
            if let Some(wanted) = wanted.filter(|wanted| running.as_ref() != Some(wanted)) {
                tasks.shutdown().await;
                let (endpoints, credentials) = running.insert(wanted);
                self.start_polling(&mut tasks, endpoints, credentials);
            }
            tokio::select! {
                changed = changes.changed() => changed?,
                Some(ended) = tasks.join_next() => ended?,
            }
        }
    }

    fn start_polling(
        self: &Arc<Self>,
        tasks: &mut JoinSet<()>,
        endpoints: &BTreeMap<String, String>,
        credentials: &Credentials,
    ) {
        let mut clients = BTreeMap::new();
        self.pollers.observations.send_modify(|all| all.retain(|n, _| endpoints.contains_key(n)));
        for (name, endpoint) in endpoints {
            let client = Client::new(endpoint, credentials).map_err(|error| {
                let (namespace, secret) = (&self.settings.namespace, &self.settings.secret);
                format!("check the endpoint, and Secret {namespace}/{secret}: {error}")
            });
            clients.extend(client.iter().map(|client| (name.clone(), client.clone())));
            tasks.spawn(self.clone().poll(name.clone(), client));
        }
        self.pollers.clients.send_replace(clients);
    }

    async fn poll(self: Arc<Self>, name: String, client: Result<Client, String>) {
        let mut silence = None;
        loop {
            let last = self.pollers.observations.borrow().get(&name).cloned();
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
                let foreign = last.as_ref().map(|last| last.foreign.clone()).unwrap_or_default();
                Observation { status: Err(why), is_busy: false, is_full: false, foreign }
            });
            if last.as_ref() != Some(&seen) {
                self.pollers.observations.send_modify(|all| drop(all.insert(name.clone(), seen)));
                self.changed.send_replace(());
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn observe(
        &self,
        client: &Client,
        last: Option<&Observation>,
    ) -> Result<Observation, Error> {
        let status = timeout(PATIENCE, client.status()).await;
        let status = status.map_err(|_| Error::Transport("no answer".into()))??;
        // After the status, so that its ledger has every generation that we pushed.
        let snapshot = self.cluster.last_known();
        let mut foreign = BTreeMap::new();
        let awaited =
            |l: &&LabelStatus| is_foreign(&snapshot, l) && snapshot.has_target_for(&l.name);
        for label in status.labels.iter().filter(awaited) {
            let is_same = |old: &LabelStatus| {
                (&old.digest, &old.owner, old.generation)
                    == (&label.digest, &label.owner, label.generation)
            };
            let unchanged = last.filter(|last| last.label(&label.name).is_some_and(is_same));
            let slice = match unchanged.and_then(|last| last.foreign.get(&label.name)) {
                Some(known) => known.clone(),
                None => client.slice(&label.name).await?.0.into(),
            };
            foreign.insert(label.name.clone(), slice);
        }
        Ok(Observation::of(status, foreign))
    }
}
