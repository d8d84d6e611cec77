//! All talk with the chassis. Each has a poller, and on the leader a pusher, so that one which hangs
//! holds up no other.

mod poll;
mod push;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use prometheus::IntCounterVec;
use tenbin_api::{Client, Credentials};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

pub(crate) use self::push::{CHECK, SLOW};
use self::{poll::Poller, push::Pusher};
use crate::{
    fleet::DesiredSlices,
    index::{Kind, Name, credentials, ledger::Ledger},
    kinds::Dataplane,
    state::{State, Update},
};

/// How to reach each chassis.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Access {
    /// By the name of each Dataplane.
    endpoints: BTreeMap<String, String>,
    credentials: Credentials,
    /// Where the credentials are from.
    secret: String,
}

impl Access {
    pub(crate) fn of(State { index, settings, .. }: &State) -> Self {
        let key = (settings.namespace.clone(), settings.secret.clone());
        let name = Name { kind: Kind::Secret, key };
        let credentials = credentials(&name, |key| {
            let bytes = index.all::<Secret>().next()?.data.as_ref()?.get(key)?;
            Some(String::from_utf8_lossy(&bytes.0).into())
        });
        let endpoints = index.all::<Dataplane>().map(|d| (d.name_any(), d.spec.endpoint.clone()));
        Self { endpoints: endpoints.collect(), credentials, secret: name.to_string() }
    }

    fn client(&self, endpoint: &str) -> Result<Client, String> {
        Client::new(endpoint, &self.credentials)
            .map_err(|error| format!("check the endpoint, and {}: {error}", self.secret))
    }
}

/// What the cluster says about the labels.
#[derive(Clone, Default)]
pub(crate) struct Orders {
    /// It has every generation in `slices`, and every one that has ever been pushed.
    ledger: Ledger,
    /// The labels that have a Target.
    targeted: BTreeSet<String>,
    slices: DesiredSlices,
}

impl Orders {
    /// Returns whether the pushers have anything new to do.
    pub(crate) fn refresh(&mut self, state: &State) -> bool {
        let targeted = state.fleet.topology.targets.values().cloned().collect();
        let new = Self { ledger: state.index.ledger(), targeted, slices: state.slices.clone() };
        std::mem::replace(self, new).slices != self.slices
    }
}

pub(crate) struct Fleet {
    pub(crate) access: watch::Receiver<Access>,
    pub(crate) orders: watch::Receiver<Orders>,
    pub(crate) updates: mpsc::Sender<Update>,
    pub(crate) pushes: IntCounterVec,
}

impl Fleet {
    /// Starts every task afresh when a Dataplane or the Secret changes.
    pub(crate) async fn run(mut self) -> Result<()> {
        let (mut tasks, mut pollers) = (JoinSet::new(), BTreeMap::<String, Poller>::new());
        loop {
            let access = self.access.borrow_and_update().clone();
            tasks.shutdown().await;
            pollers.retain(|chassis, _| access.endpoints.contains_key(chassis));
            for (chassis, endpoint) in &access.endpoints {
                let (orders, updates, client) =
                    (&self.orders, &self.updates, access.client(endpoint));
                let poller = pollers.entry(chassis.clone());
                let poller = poller.or_insert_with(|| Poller::new(chassis, orders, updates));
                tasks.spawn(poller.clone().run(client.clone()));
                if let Ok(client) = client {
                    tasks.spawn(Pusher::new(chassis, client, &self).run());
                }
            }
            tokio::select! {
                changed = self.access.changed() => changed?,
                Some(ended) = tasks.join_next() => return ended?,
            }
        }
    }
}
