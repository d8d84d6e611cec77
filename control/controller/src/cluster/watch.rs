//! Watches one kind, and sends on what it finds.

use std::{
    convert::Infallible,
    mem::take,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    runtime::watcher::{self, Config},
};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::{info, warn};

use super::{Events, WatchHealth, unparsed::Unparsed};
use crate::{
    index::{Entry, Event, Kind, ledger},
    kinds::Finding,
    reconcile::Notice,
    settings::Settings,
    state::Update,
};

/// It is also how soon a CRD is noticed, so it ends far below `kube`'s 30 s. Jitter may double each.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(2))
    .with_jitter()
    .without_max_times();
/// Deletions that have come together are confirmed together.
const EVENTS_AT_ONCE: usize = 256;

/// Why a watch has ended.
enum End {
    /// The kind's CRD is missing or is being deleted, or doesn't have our version.
    Uninstalled,
    /// The history that it needs has been compacted away, or its CRD is another now.
    Expired,
    Failed(anyhow::Error),
}

impl From<kube::Error> for End {
    fn from(error: kube::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl From<watcher::Error> for End {
    fn from(error: watcher::Error) -> Self {
        use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
        let status = match &error {
            InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status))
            | WatchError(status) => status.code,
            _ => 0,
        };
        match status {
            404 => Self::Uninstalled,
            410 => Self::Expired,
            _ => Self::Failed(error.into()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Watcher {
    pub(crate) client: Client,
    pub(crate) settings: Arc<Settings>,
    pub(crate) updates: mpsc::Sender<Update>,
    /// It lists afresh whenever this changes.
    pub(crate) rounds: watch::Receiver<u64>,
    pub(crate) health: watch::Sender<WatchHealth>,
    pub(crate) events: Events,
}

impl Watcher {
    pub(crate) async fn run(self, kind: Kind) -> Result<()> {
        let (mut rounds, mut delays, mut is_installed) =
            (self.rounds.clone(), BACKOFF.build(), true);
        loop {
            let round = *rounds.borrow_and_update();
            let Err(end) = tokio::select! {
                changed = rounds.changed() => { changed?; continue }
                end = self.follow(kind, round) => end,
            };
            if !matches!(end, End::Uninstalled)
                && !self.health.borrow().is_failing(kind, Instant::now())
            {
                (delays, is_installed) = (BACKOFF.build(), true);
            }
            match end {
                End::Uninstalled => {
                    if take(&mut is_installed) {
                        info!("{kind} is not installed, and is taken up when it is");
                    }
                    self.health.send_modify(|health| health.succeed(kind, Instant::now()));
                    self.send(kind, Event::Uninstalled { round }).await;
                }
                End::Expired => self.send(kind, Event::Lost).await,
                End::Failed(error) => {
                    self.health
                        .send_modify(|health| health.fail(kind, error.to_string(), Instant::now()));
                    self.send(kind, Event::Lost).await;
                }
            }
            tokio::select! {
                () = sleep(delays.next().unwrap_or_default()) => {}
                changed = rounds.changed() => changed?,
            }
        }
    }

    async fn send(&self, kind: Kind, event: Event) {
        let _ = self.updates.send(Update::Cluster(kind, event)).await;
    }

    /// The UID of the kind's CRD, unless it is built in.
    async fn definition(&self, kind: Kind) -> Result<Option<String>, End> {
        let Some(name) = kind.definition() else { return Ok(None) };
        let found = Api::<CustomResourceDefinition>::all(self.client.clone())
            .get_metadata_opt(&name)
            .await?;
        let installed =
            found.map(|crd| crd.metadata).filter(|crd| crd.deletion_timestamp.is_none());
        Ok(installed.ok_or(End::Uninstalled)?.uid)
    }

    /// Never resumes after an error: the server that comes back may have another history.
    async fn follow(&self, kind: Kind, round: u64) -> Result<Infallible, End> {
        let definition = self.definition(kind).await?;
        let (client, resource) = (self.client.clone(), kind.resource());
        let only = |name: &str| {
            let api = Api::namespaced_with(client.clone(), &self.settings.namespace, &resource);
            (api, Config::default().fields(&format!("metadata.name={name}")))
        };
        let (api, config) = match kind {
            Kind::Secret => only(&self.settings.secret),
            Kind::ConfigMap => only(ledger::NAME),
            _ => (Api::<Unparsed>::all_with(client, &resource), Config::default()),
        };
        let mut batches = watcher::watcher(api, config).boxed().ready_chunks(EVENTS_AT_ONCE);
        let mut listed = vec![];
        loop {
            let mut events = vec![];
            for found in batches.next().await.expect("a watcher never ends") {
                match found? {
                    watcher::Event::Init => listed.clear(),
                    watcher::Event::InitApply(object) => listed.push(self.read(kind, object)),
                    watcher::Event::InitDone => {
                        let (definition, entries) = (definition.clone(), take(&mut listed));
                        events.push(Event::Listed { round, definition, entries });
                    }
                    watcher::Event::Apply(object) => {
                        events.push(Event::Applied(self.read(kind, object)))
                    }
                    watcher::Event::Delete(Unparsed { identity, .. }) => {
                        events.push(Event::Deleted(identity))
                    }
                }
            }
            // The objects of a CRD that is deleted go one by one, as if each had been meant.
            let is_removal = |event: &Event| !matches!(event, Event::Applied(e) if !e.is_deleted);
            if events.iter().any(is_removal) && self.definition(kind).await? != definition {
                return Err(End::Expired);
            }
            for event in events {
                if matches!(event, Event::Listed { .. }) {
                    self.health.send_modify(|health| health.succeed(kind, Instant::now()));
                }
                self.send(kind, event).await;
            }
        }
    }

    fn read(&self, kind: Kind, Unparsed { identity, json, .. }: Unparsed) -> Entry {
        let entry = Entry::new(kind, identity, json.get());
        if let Some(why) = entry.error() {
            warn!(%kind, object = ?entry.key, ?why, "cannot read an object, so it is set apart");
            let news = Finding::unless("Readable", Some(("Unreadable", why.into())));
            self.events.publish(Notice::new(entry.reference(), &news).into());
        }
        entry
    }
}
