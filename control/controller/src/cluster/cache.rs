//! The objects of one kind, kept current by a watch and by our own writes.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    mem::{replace, take},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::watch;
use tracing::warn;

use super::{Action, Edit, Key, key_of};

const RETRY: Duration = Duration::from_secs(1);

pub(crate) type Objects<K> = Arc<BTreeMap<Key, Arc<K>>>;

pub(crate) trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static> Kind
    for K
{
}

pub(super) struct Cache<K> {
    client: Client,
    state: Mutex<State<K>>,
    changed: watch::Sender<()>,
}

struct State<K> {
    objects: Objects<K>,
    /// The round of listing that it has completed, and has been watching since.
    round: Option<u64>,
    /// The version of the last thing that the watch brought.
    watched: u64,
}

fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}

/// Drops what is large and never read.
fn strip_metadata<K: Kind>(mut object: K) -> Arc<K> {
    let meta = object.meta_mut();
    meta.managed_fields = None;
    meta.annotations.iter_mut().for_each(|all| all.retain(|name, _| name == crate::kinds::ADOPT));
    object.into()
}

impl<K: Kind> Cache<K> {
    /// `only` limits it to one object. It lists afresh whenever `rounds` changes.
    pub(super) fn start(
        client: &Client,
        only: Option<(Api<K>, &str)>,
        changed: &watch::Sender<()>,
        mut rounds: watch::Receiver<u64>,
    ) -> Arc<Self> {
        let (api, config) = match only {
            Some((api, name)) => {
                (api, watcher::Config::default().fields(&format!("metadata.name={name}")))
            }
            None => (Api::all(client.clone()), watcher::Config::default()),
        };
        let state = Mutex::new(State { objects: Objects::default(), round: None, watched: 0 });
        let cache = Arc::new(Self { client: client.clone(), state, changed: changed.clone() });
        let this = cache.clone();
        tokio::spawn(async move {
            let mut complaint = String::new();
            loop {
                let round = *rounds.borrow_and_update();
                tokio::select! {
                    _ = rounds.changed() => {}
                    error = this.follow(api.clone(), config.clone(), round) => {
                        let was_watching = this.state().round.take().is_some();
                        if replace(&mut complaint, error.to_string()) != complaint || was_watching {
                            warn!("cannot watch {}: {complaint}", K::plural(&()));
                        }
                        tokio::time::sleep(RETRY).await;
                    }
                }
            }
        });
        cache
    }

    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Never resumes after an error: the server that comes back may have another history.
    async fn follow(&self, api: Api<K>, config: watcher::Config, round: u64) -> watcher::Error {
        let (mut events, mut listed) = (watcher::watcher(api, config).boxed(), BTreeMap::new());
        loop {
            match events.next().await.expect("a watcher never ends") {
                Err(error) => return error,
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    drop(listed.insert(key_of(&object), strip_metadata(object)))
                }
                Ok(Event::InitDone) => {
                    let objects = take(&mut listed).into();
                    *self.state() = State { objects, round: Some(round), watched: 0 };
                    self.changed.send_replace(());
                }
                Ok(Event::Apply(object)) => {
                    let version = version(&object);
                    self.put(object);
                    self.state().watched = version;
                }
                Ok(Event::Delete(object)) => {
                    self.state().watched = version(&object);
                    self.remove(&key_of(&object), object.uid());
                }
            }
        }
    }

    /// Our own writes come twice, as answers and through the watch, in either order. A late answer
    /// must not bring back an object that the watch has since seen deleted.
    fn put(&self, object: K) {
        let (mut state, key) = (self.state(), key_of(&object));
        let known = state.objects.get(&key).map_or(state.watched, |known| version(&**known));
        if version(&object) > known {
            Arc::make_mut(&mut state.objects).insert(key, strip_metadata(object));
            self.changed.send_replace(());
        }
    }

    fn remove(&self, key: &Key, uid: Option<String>) {
        let mut state = self.state();
        if state.objects.get(key).is_some_and(|known| known.uid() == uid) {
            Arc::make_mut(&mut state.objects).remove(key);
            self.changed.send_replace(());
        }
    }

    pub(super) fn objects(&self) -> Objects<K> {
        self.state().objects.clone()
    }
}

/// What every kind's cache can do.
pub(super) trait AnyCache: Send + Sync {
    fn kind(&self) -> String;
    fn round(&self) -> Option<u64>;
    fn write<'a>(&'a self, edit: &'a Edit) -> BoxFuture<'a, anyhow::Result<()>>;
}

impl<K: Kind> AnyCache for Cache<K> {
    fn kind(&self) -> String {
        K::kind(&()).into()
    }

    fn round(&self) -> Option<u64> {
        self.state().round
    }

    /// Every write but a creation holds only for the version that it was planned from.
    fn write<'a>(&'a self, edit: &'a Edit) -> BoxFuture<'a, anyhow::Result<()>> {
        let (namespace, name) = &edit.key;
        let path =
            Request::new(K::url_path(&(), Some(namespace.as_str()).filter(|n| !n.is_empty())));
        let guarded = |patch: &Value| {
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = edit.version.clone().into();
            Patch::Merge(patch)
        };
        async move {
            let request = match &edit.action {
                Action::Create(object) => {
                    path.create(&PostParams::default(), serde_json::to_vec(object)?)
                }
                Action::Patch(patch) => path.patch(name, &PatchParams::default(), &guarded(patch)),
                Action::SetStatus(patch) => {
                    path.patch_subresource("status", name, &PatchParams::default(), &guarded(patch))
                }
                Action::Delete => {
                    let preconditions = Preconditions {
                        resource_version: edit.version.clone(),
                        uid: edit.uid.clone(),
                    };
                    self.client
                        .request_text(
                            path.delete(
                                name,
                                &DeleteParams::default().preconditions(preconditions),
                            )?,
                        )
                        .await?;
                    self.remove(&edit.key, edit.uid.clone());
                    return Ok(());
                }
            };
            let object: K = self.client.request(request?).await?;
            // Without its last finalizer it is gone.
            if object.meta().deletion_timestamp.is_none() {
                self.put(object);
            }
            Ok(())
        }
        .boxed()
    }
}
