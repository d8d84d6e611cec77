//! Which proxies each ProxyPool has.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde::Deserialize;
use tenbin_site::{IssuerNetworks, Limits};
use tenbin_slice::why_not_a_host;

use super::services::{AcmeSettings, issuer_networks};
use crate::{
    index::{Index, Kind, Link, Name, Unknown},
    kinds::{Fault, PoolSpec, ProxyPool},
    settings::Settings,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Membership {
    Active,
    /// Its Pod is terminating.
    Stopping,
    /// Only the pool's status still has it, while its connections drain.
    Left,
}

#[derive(Clone, PartialEq)]
pub(crate) struct ResolvedPool {
    pub(crate) members: BTreeMap<IpAddr, Membership>,
    pub(crate) port: u16,
    pub(crate) api_port: u16,
    pub(crate) server_name: Option<String>,
    pub(crate) secret: Name,
    pub(crate) limits: Result<Limits, Unknown>,
    pub(crate) acme: Option<Result<AcmeSettings, Unknown>>,
    pub(crate) issuer_networks: Result<IssuerNetworks, Unknown>,
    /// Why its members are not all that it lists.
    pub(crate) fault: Option<Fault>,
}

impl ResolvedPool {
    /// Its proxies that are meant to be running.
    pub(crate) fn listed(&self) -> impl Iterator<Item = IpAddr> {
        self.members
            .iter()
            .filter(|(_, it)| **it == Membership::Active)
            .map(|(&address, _)| address)
    }
}

/// A proxy believes any PROXY header from a chassis, so it can be no tenant's backend.
#[derive(Default, PartialEq)]
pub(crate) struct ProxyAddresses {
    ports: BTreeSet<SocketAddr>,
    /// Without those that have left, since the address of a Pod is soon another's.
    hosts: BTreeSet<IpAddr>,
}

impl ProxyAddresses {
    pub(crate) fn of<'a>(pools: impl Iterator<Item = &'a ResolvedPool>) -> Self {
        let mut all = Self::default();
        for pool in pools {
            for (&address, &membership) in &pool.members {
                all.ports.extend([pool.port, pool.api_port].map(|p| SocketAddr::new(address, p)));
                all.hosts.extend((membership != Membership::Left).then_some(address));
            }
        }
        all
    }

    /// A node port may be on a machine that also has a proxy.
    pub(crate) fn contains(&self, endpoint: SocketAddr, is_node_port: bool) -> bool {
        self.ports.contains(&endpoint) || (!is_node_port && self.hosts.contains(&endpoint.ip()))
    }
}

/// By name. A proxy that two pools list is the older one's.
pub(crate) fn resolve_pools(index: &Index, settings: &Settings) -> BTreeMap<String, ResolvedPool> {
    let mut entries: Vec<_> = index.table(Kind::ProxyPool).entries().collect();
    entries.sort_by_key(|entry| entry.age());
    let (mut pools, mut taken) = (BTreeMap::new(), BTreeSet::new());
    for entry in entries {
        let Ok(object) = entry.object() else { continue };
        let mut pool = resolve(index, settings, object);
        pool.members.retain(|&address, _| {
            let is_taken =
                || (!taken.insert((address, pool.api_port))).then_some("an older pool's");
            let Some(why) = why_not_a_host(address).or_else(is_taken) else { return true };
            pool.fault.get_or_insert(("Invalid", format!("{address} is left out: it is {why}")));
            false
        });
        pools.insert(entry.key.1.clone(), pool);
    }
    pools
}

fn resolve(index: &Index, settings: &Settings, object: &ProxyPool) -> ResolvedPool {
    let (spec, listed) = (&object.spec, listed(index, settings, &object.spec));
    let recorded = object.status.iter().flat_map(|status| &status.proxies);
    // A Service that is missing may be a slip, so the pool keeps what it had.
    let recorded = recorded.map(|proxy| match (&listed, proxy.left_at) {
        (Err(_), None) => (proxy.address, Membership::Active),
        _ => (proxy.address, Membership::Left),
    });
    let limits = spec.limits.as_ref().map_or(Ok(Limits::default()), |limits| {
        let limits = Limits::deserialize(limits).map_err(|error| error.to_string())?;
        limits.validate().map(|()| limits).map_err(|error| error.to_string())
    });
    let key = (settings.namespace.clone(), spec.secret_name.clone());
    let invalid = |field, why| Unknown(format!("the ProxyPool's {field} is not valid: {why}"));
    ResolvedPool {
        members: recorded.chain(listed.clone().unwrap_or_default()).collect(),
        port: spec.port,
        api_port: spec.api_port,
        server_name: spec.server_name.clone(),
        secret: Name { kind: Kind::Secret, key },
        limits: limits
            .map_err(|why| Unknown(format!("the ProxyPool's limits are not valid: {why}"))),
        acme: (spec.acme.as_ref()).map(|acme| {
            AcmeSettings::new(acme, &settings.namespace).map_err(|why| invalid("acme", why))
        }),
        issuer_networks: issuer_networks(&spec.sign_in.clone().unwrap_or_default())
            .map_err(|why| invalid("signIn", why)),
        fault: listed.err().map(|Unknown(why)| ("ServiceNotFound", why)),
    }
}

/// A Pod is ready only once it has its sites, so readiness can't count.
fn listed(
    index: &Index,
    settings: &Settings,
    spec: &PoolSpec,
) -> Result<Vec<(IpAddr, Membership)>, Unknown> {
    let addresses = spec.addresses.iter().flatten();
    let mut listed: Vec<_> = addresses.map(|&address| (address, Membership::Active)).collect();
    let Some(service) = &spec.service_ref else { return Ok(listed) };
    let namespace = service.namespace.as_ref().unwrap_or(&settings.namespace);
    let key = (namespace.clone(), service.name.clone());
    let missing = || Unknown(format!("there is no Service {namespace}/{}", service.name));
    index.table(Kind::Service).get(&key).ok_or_else(missing)?;
    for entry in index.table(Kind::EndpointSlice).linked(&Link::Service(key)) {
        for endpoint in &entry.object::<EndpointSlice>()?.endpoints {
            let is_stopping =
                endpoint.conditions.as_ref().and_then(|c| c.terminating) == Some(true);
            let membership = if is_stopping { Membership::Stopping } else { Membership::Active };
            let address = endpoint.addresses.first().and_then(|address| address.parse().ok());
            listed.extend(address.map(|address: IpAddr| (address, membership)));
        }
    }
    Ok(listed)
}
