//! All talk with the proxies. On the leader each has a pusher, so that one which hangs holds up no
//! other.

mod push;

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use anyhow::Result;
use prometheus::IntCounterVec;
use tenbin_api::{Client, proxy::ProxyClient};
use tokio::sync::{mpsc, watch};

use self::push::Pusher;
use crate::{
    cluster::Tasks,
    fleet::DesiredPools,
    index::{Material, Reading, ledger::Ledger},
    state::{Place, State, Update},
};

/// How to reach one proxy.
#[derive(Clone)]
struct Access {
    address: SocketAddr,
    server_name: Option<String>,
    secret: Result<Arc<Material>, String>,
}

impl PartialEq for Access {
    /// A Secret is replaced only when it changes, so its keys need not be compared.
    fn eq(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|access| access.secret.as_ref().map(Arc::as_ptr));
        (self.address, &self.server_name, ours) == (other.address, &other.server_name, theirs)
    }
}

impl Access {
    fn client(&self) -> Result<ProxyClient, String> {
        let credentials = &self.secret.as_ref()?.credentials;
        let client = match &self.server_name {
            Some(name) => Client::named(name, self.address, credentials),
            None => Client::new(&self.address.to_string(), credentials),
        };
        client.map(ProxyClient).map_err(|error| format!("check the pool and its Secret: {error}"))
    }
}

/// What the cluster says about the pools.
#[derive(Default)]
pub(crate) struct Orders {
    /// It has every generation in `pools`, and every one that has ever been pushed.
    ledger: Ledger,
    pools: DesiredPools,
    has_every_site: bool,
    access: BTreeMap<Place, Access>,
}

impl Orders {
    /// Returns whether the pushers have anything new to do.
    pub(crate) fn refresh(&mut self, State { index, proxies, named, .. }: &State) -> bool {
        let mut access = BTreeMap::new();
        for (name, pool) in proxies.pools.iter().filter(|(n, _)| proxies.desired.contains_key(*n)) {
            let secret = match named.get(&pool.secret) {
                None if pool.secret.is_possible() => continue,
                Some(Reading::Found(material)) => Ok(material.clone()),
                None | Some(Reading::Missing) => Err(format!("there is no {}", pool.secret)),
                Some(_) => Err(format!("{} can't be read", pool.secret)),
            };
            access.extend(pool.members.keys().map(|&ip| {
                let (address, secret) = (SocketAddr::new(ip, pool.api_port), secret.clone());
                let server_name = pool.server_name.clone();
                ((name.clone(), ip), Access { address, server_name, secret })
            }));
        }
        let (pools, has_every_site) = (proxies.desired.clone(), proxies.has_every_site);
        let old =
            std::mem::replace(self, Self { ledger: index.ledger(), pools, has_every_site, access });
        (&old.pools, old.has_every_site, &old.access) != (&self.pools, has_every_site, &self.access)
    }
}

#[derive(Clone)]
pub(crate) struct Pools {
    pub(crate) orders: watch::Receiver<Orders>,
    pub(crate) updates: mpsc::Sender<Update>,
    pub(crate) pushes: IntCounterVec,
}

impl Pools {
    pub(crate) async fn run(mut self) -> Result<()> {
        let mut tasks = Tasks::default();
        loop {
            let access = self.orders.borrow_and_update().access.clone();
            tasks.follow(&access, |place, access| {
                Pusher { place: place.clone(), pools: self.clone() }.run(access.client())
            });
            tokio::select! {
                changed = self.orders.changed() => changed?,
                failure = tasks.failure() => return Err(failure),
            }
        }
    }
}
