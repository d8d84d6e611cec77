//! The cluster, as snapshots to read and edits to write.

mod cache;
mod edit;
pub(crate) mod lease;
pub(crate) mod ledger;

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace, Node, Secret, Service},
    discovery::v1::EndpointSlice,
};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;

use self::{
    cache::{AnyCache, Cache},
    ledger::Ledger,
};
pub(crate) use self::{
    cache::{Kind, Objects},
    edit::{Action, Edit},
};
use crate::{
    kinds::{gateway_api::*, *},
    settings::Settings,
};

/// A namespace, which is empty for a cluster-scoped object, and a name.
pub(crate) type Key = (String, String);

pub(crate) fn key_of(object: &impl Resource) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

pub(crate) fn global(name: &str) -> Key {
    (String::new(), name.into())
}

macro_rules! kinds {
    ($($all:ident: $kind:ty),*; $($one:ident: $single:ty = $name:expr),*) => {
        /// Every object at one moment.
        #[derive(Clone, Default)]
        pub(crate) struct Snapshot {
            $(pub(crate) $all: Objects<$kind>,)*
            $(pub(crate) $one: Option<Arc<$single>>,)*
        }

        #[cfg(test)]
        impl Snapshot {
            pub(crate) fn of<'a>(objects: impl Iterator<Item = &'a serde_json::Value> + Clone) -> Self {
                fn all<'a, K: Kind>(objects: impl Iterator<Item = &'a serde_json::Value>) -> Objects<K> {
                    let objects = objects.filter(|object| object["kind"] == *K::kind(&()));
                    let objects = objects.map(|object| K::deserialize(object).unwrap());
                    Arc::new(objects.map(|object| (key_of(&object), object.into())).collect())
                }
                Self {
                    $($all: all(objects.clone()),)*
                    $($one: all(objects.clone()).values().next().cloned(),)*
                }
            }
        }

        pub(crate) struct Cluster {
            rounds: watch::Sender<u64>,
            $($all: Arc<Cache<$kind>>,)*
            $($one: Arc<Cache<$single>>,)*
        }

        impl Cluster {
            pub(crate) fn watch(client: &Client, settings: &Settings, changed: &watch::Sender<()>) -> Self {
                let rounds = watch::Sender::new(0);
                Self {
                    $($all: Cache::start(client, None, changed, rounds.subscribe()),)*
                    $($one: {
                        let name: fn(&Settings) -> &str = $name;
                        let only = (Api::namespaced(client.clone(), &settings.namespace), name(settings));
                        Cache::start(client, Some(only), changed, rounds.subscribe())
                    },)*
                    rounds,
                }
            }

            fn caches(&self) -> impl Iterator<Item = &dyn AnyCache> {
                [$(&*self.$all as &dyn AnyCache,)* $(&*self.$one,)*].into_iter()
            }

            /// What was last known, however old or partial.
            pub(crate) fn last_known(&self) -> Snapshot {
                Snapshot {
                    $($all: self.$all.objects(),)*
                    $($one: self.$one.objects().values().next().cloned(),)*
                }
            }
        }
    };
}

kinds! {
    classes: GatewayClass, gateways: Gateway, tcp_routes: TCPRoute, udp_routes: UDPRoute, grants: ReferenceGrant,
    namespaces: Namespace, nodes: Node, services: Service, endpoint_slices: EndpointSlice,
    dataplanes: Dataplane, targets: Target, traffic_policies: TrafficPolicy, gateway_policies: GatewayPolicy,
    instances: GatewayInstance, claims: AddressClaim;
    secret: Secret = |settings| &settings.secret, ledger: ConfigMap = |_| ledger::NAME
}

impl Snapshot {
    pub(crate) fn ledger(&self) -> Ledger<'_> {
        Ledger(self.ledger.as_deref())
    }

    pub(crate) fn has_target_for(&self, label: &str) -> bool {
        self.targets.values().any(|target| target.spec.target_label == label)
    }
}

impl Cluster {
    /// `None` unless every kind has been listed in full and is being watched.
    pub(crate) fn complete(&self) -> Option<Snapshot> {
        let round = Some(*self.rounds.borrow());
        self.caches().all(|cache| cache.round() == round).then(|| self.last_known())
    }

    /// A new leader must have seen everything that the last one wrote.
    pub(crate) fn relist(&self) {
        self.rounds.send_modify(|round| *round += 1);
    }

    pub(crate) async fn write(&self, edit: &Edit) -> anyhow::Result<()> {
        let cache = self.caches().find(|cache| cache.kind() == edit.kind);
        cache.expect("only cached kinds are written").write(edit).await
    }
}
