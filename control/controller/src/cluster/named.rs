//! Reads the Secrets and ConfigMaps that reconcilers name, each by its name and none by a list.
//!
//! A watch takes a connection, so there are only so many. The other objects are polled.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::Result;
use futures_util::StreamExt;
use k8s_openapi::ByteString;
use kube::{
    Api, Client,
    api::{WatchEvent, WatchParams},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{Mutex, Semaphore, mpsc, watch},
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{Tasks, unparsed::Unparsed};
use crate::{
    index::{Kind, Material, Name, Reading},
    state::{Needed, Update},
};

const WATCHES: usize = 512;
const WATCHES_PER_NAMESPACE: usize = 64;
const READS_PER_NAMESPACE: usize = 2;
const POLL: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
/// Between two reads in one namespace, but for each object's first.
const PACE: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(10);
/// Plans wait for a namespace's reads only this long. Then it alone goes without.
const BACKLOG: Duration = Duration::from_secs(5);
/// The API server ends a watch before this, unless the connection is dead.
const WATCH_PATIENCE: Duration = Duration::from_secs(300);

/// One namespace's, so that it can't keep another's waiting.
struct Share {
    watches: Semaphore,
    reads: Semaphore,
    pace: Mutex<()>,
    /// Since when no read has got its turn at once.
    backlog_since: std::sync::Mutex<Option<Instant>>,
}

impl Share {
    /// When the backlog, if there is one, will have lasted too long.
    fn patience_ends(&self) -> Instant {
        let mut since = self.backlog_since.lock().expect("nothing panics under this lock");
        *since = (self.reads.available_permits() == 0).then(|| since.unwrap_or_else(Instant::now));
        since.unwrap_or_else(Instant::now) + BACKLOG
    }
}

#[derive(Clone)]
pub(crate) struct NamedReader {
    client: Client,
    updates: mpsc::Sender<Update>,
    watches: Arc<Semaphore>,
}

impl NamedReader {
    pub(crate) fn new(client: Client, updates: mpsc::Sender<Update>) -> Self {
        Self { client, updates, watches: Semaphore::new(WATCHES).into() }
    }

    pub(crate) async fn run(self, mut needed: watch::Receiver<Needed>) -> Result<()> {
        let (mut tasks, mut shares) = (Tasks::default(), HashMap::<String, Weak<Share>>::new());
        loop {
            let wanted = needed.borrow_and_update().clone();
            shares.retain(|_, share| share.strong_count() > 0);
            tasks.follow(&wanted, |name, _| {
                let known = shares.entry(name.key.0.clone()).or_default();
                let share = known.upgrade().unwrap_or_else(|| {
                    let [watches, reads] =
                        [WATCHES_PER_NAMESPACE, READS_PER_NAMESPACE].map(Semaphore::new);
                    Arc::new(Share {
                        watches,
                        reads,
                        pace: Mutex::default(),
                        backlog_since: None.into(),
                    })
                });
                *known = Arc::downgrade(&share);
                self.clone().follow(name.clone(), share)
            });
            tokio::select! {
                changed = needed.changed() => changed?,
                failure = tasks.failure() => return Err(failure),
            }
        }
    }

    async fn follow(self, name: Name, share: Arc<Share>) -> Result<()> {
        let api = Api::namespaced_with(self.client.clone(), &name.key.0, &name.kind.resource());
        loop {
            let (patience_ends, mut turn) = (share.patience_ends(), pin!(share.reads.acquire()));
            let turn = match timeout_at(patience_ends, &mut turn).await {
                Ok(turn) => turn?,
                Err(_) => {
                    self.updates.send(Update::Read(name.clone(), Reading::Queued)).await?;
                    turn.await?
                }
            };
            let found = timeout(PATIENCE, api.get_opt(&name.key.1)).await;
            drop(turn);
            let reading = match &found {
                Ok(Ok(Some(object))) => Reading::Found(material(&name, object).into()),
                Ok(Ok(None)) => Reading::Missing,
                Ok(Err(kube::Error::Api(status))) if status.code == 403 => Reading::Forbidden,
                Ok(Err(kube::Error::Api(status))) => Reading::Failed(status.message.clone()),
                // Other errors may quote the answer.
                _ => Reading::Failed("the API server gave no proper answer".into()),
            };
            self.updates.send(Update::Read(name.clone(), reading)).await?;
            match found.ok().and_then(Result::ok) {
                Some(object) => {
                    let version = object.map(|object| object.identity.resource_version);
                    if self.await_change(&api, &name, version, &share).await.is_none() {
                        sleep(POLL).await;
                    }
                }
                None => sleep(RETRY).await,
            }
            let _turn = share.pace.lock().await;
            sleep(PACE).await;
        }
    }

    /// Returns when the object may have another version, and `None` if it can't be watched.
    async fn await_change(
        &self,
        api: &Api<Unparsed>,
        name: &Name,
        version: Option<String>,
        share: &Share,
    ) -> Option<()> {
        let _permits = (share.watches.try_acquire().ok()?, self.watches.try_acquire().ok()?);
        let only = WatchParams::default().fields(&format!("metadata.name={}", name.key.1));
        let changes = async {
            // From the latest state, which comes first. The object's own version may be compacted.
            let mut events = api.watch(&only, "").await.ok()?.boxed();
            if version.is_some() {
                // Nothing comes if it has just been deleted.
                let Ok(Some(first)) = timeout(PATIENCE, events.next()).await else {
                    return Some(());
                };
                match first.ok()? {
                    WatchEvent::Added(it)
                        if Some(&it.identity.resource_version) == version.as_ref() => {}
                    WatchEvent::Error(_) => return None,
                    _ => return Some(()),
                }
            }
            while let Some(event) = events.next().await {
                match event.ok()? {
                    WatchEvent::Bookmark(_) => {}
                    WatchEvent::Error(_) => return None,
                    _ => break,
                }
            }
            Some(())
        };
        timeout(WATCH_PATIENCE, changes).await.unwrap_or(Some(()))
    }
}

fn material(name: &Name, object: &Unparsed) -> Material {
    #[derive(Default, Deserialize)]
    struct Data {
        data: HashMap<String, Value>,
    }
    let Data { data } = serde_json::from_str(object.json.get()).unwrap_or_default();
    let text = |value: Value| match name.kind {
        Kind::Secret => String::from_utf8(ByteString::deserialize(value).ok()?.0).ok(),
        _ => value.as_str().map(Into::into),
    };
    Material::new(name, &data.into_iter().filter_map(|(key, it)| Some((key, text(it)?))).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[tokio::test]
    async fn reads_behind_a_namespaces_backlog_say_so_and_no_other_namespace_waits() {
        // It never answers for `slow`, and has nothing for the rest.
        let routes = axum::Router::new().fallback(async |uri: axum::http::Uri| {
            if uri.path().contains("/slow/") || uri.query().is_some_and(|it| it.contains("watch")) {
                std::future::pending::<()>().await;
            }
            let status =
                serde_json::json!({"status": "Failure", "reason": "NotFound", "code": 404});
            (axum::http::StatusCode::NOT_FOUND, status.to_string())
        });
        let (updates, mut heard) = mpsc::channel(8);
        let key = |text: &str| crate::names::gateway_of_site(text).unwrap();
        let names = ["slow/a", "slow/b", "slow/c", "well/a"];
        let names = names.map(|name| (Name { kind: Kind::Secret, key: key(name) }, 0));
        let needed = watch::Sender::new(BTreeMap::from(names).into());
        tokio::spawn(
            NamedReader::new(Client::new(routes, "default"), updates).run(needed.subscribe()),
        );

        for (name, expected) in [("well/a", Reading::Missing), ("slow/c", Reading::Queued)] {
            let Some(Update::Read(read, reading)) = heard.recv().await else {
                panic!("no reading")
            };
            assert!(read.key == key(name) && reading == expected, "{read}");
        }
    }
}
