//! The leader's part in the two managed services: it rotates the session keys, and is the only ACME
//! client.

mod secrets;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tenbin_acme::{CertificateRequests, Manager, Store};
use tenbin_site::{KeyRing, unix_seconds};
use tokio::{
    sync::{mpsc, watch},
    time::sleep,
};
use tracing::warn;

use self::secrets::{Secrets, unavailable};
use crate::{
    cluster::Tasks,
    state::{ManagedUpdate, Need, Needs, Unavailable, Update},
};

const RETRY: Duration = Duration::from_secs(2);
/// It is also how soon the keys are replaced when their Secret has been deleted.
const KEY_CHECK: Duration = Duration::from_secs(10);
const KEYS: &str = "keys";

#[derive(Clone)]
pub(crate) struct Services {
    /// Of the controller's namespace.
    pub(crate) secrets: Api<Secret>,
    pub(crate) requests: watch::Receiver<CertificateRequests>,
    pub(crate) updates: mpsc::Sender<Update>,
}

impl Services {
    pub(crate) async fn run(self, mut needs: watch::Receiver<Needs>) -> Result<()> {
        let mut tasks = Tasks::default();
        loop {
            let wanted = needs.borrow_and_update().clone();
            tasks.follow(&wanted, |&need, &term| {
                let this = self.clone();
                async move {
                    match need {
                        Need::SessionKeys => this.keep_keys(term).await,
                        Need::Certificates => this.keep_certificates(term).await,
                    }
                }
            });
            tokio::select! {
                changed = needs.changed() => changed?,
                failure = tasks.failure() => return Err(failure),
            }
        }
    }

    async fn tell(&self, term: u64, update: ManagedUpdate) {
        let _ = self.updates.send(Update::Managed(term, update)).await;
    }

    async fn keep_keys(self, term: u64) -> Result<()> {
        let (store, mut trouble) = (Secrets::new(self.secrets.clone(), "session"), None);
        loop {
            let keys = current_keys(&store).await;
            let now = keys.as_ref().err().map(|it| it.why.clone());
            if let Some(why) = now.as_ref().filter(|_| now != trouble) {
                warn!(why, "cannot keep the session keys");
            }
            self.tell(term, ManagedUpdate::SessionKeys(keys.map(Into::into))).await;
            sleep(if now.is_some() { RETRY } else { KEY_CHECK }).await;
            trouble = now;
        }
    }

    async fn keep_certificates(self, term: u64) -> Result<()> {
        let manager = loop {
            match Manager::open(Secrets::new(self.secrets.clone(), "acme")).await {
                Ok(manager) => break manager,
                Err(error) => {
                    let why =
                        unavailable(&error.context("the platform's certificates can't be read"));
                    self.tell(term, ManagedUpdate::Certificates(Err(why))).await;
                }
            }
            sleep(RETRY).await;
        };
        self.tell(term, ManagedUpdate::Certificates(Ok(manager.stored().collect()))).await;
        let (sender, mut reports) = mpsc::unbounded_channel();
        let relay = async {
            while let Some((subject, report)) = reports.recv().await {
                self.tell(term, ManagedUpdate::Report(subject, Box::new(report))).await;
            }
        };
        tokio::select! {
            ended = manager.run(self.requests.clone(), sender) => ended,
            () = relay => Ok(()),
        }
    }
}

/// A key is stored before any proxy has it.
async fn current_keys(store: &Secrets) -> Result<KeyRing, Unavailable> {
    let unread =
        |error: anyhow::Error| unavailable(&error.context("the session keys can't be kept"));
    let stored = store.get(KEYS).await.map_err(unread)?;
    let mut ring =
        stored.map_or(Ok(KeyRing::default()), |text| KeyRing::parse(&text)).map_err(|why| {
            Unavailable {
                why: format!("the Secret tenbin-session-keys can't be used: {why}"),
                is_lasting: true,
            }
        })?;
    if ring.rotate(unix_seconds(), rand::random()) {
        store.put(KEYS, ring.to_text()).await.map_err(unread)?;
    }
    Ok(ring)
}
