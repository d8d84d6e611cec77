//! What a view has of the proxies.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use super::View;
use crate::{
    fleet::{AppliedSites, PoolContents, ProxyAddresses, ResolvedPool, SitePlan, Verdict},
    index::Kind,
    names::{self, Key},
    state::topic::Topic,
};

impl<'a> View<'a> {
    pub(crate) fn proxy_pool(&self, name: &str) -> Option<&'a ResolvedPool> {
        self.read(Topic::ProxyPool(name)).proxies.pools.get(name)
    }

    pub(crate) fn proxy_addresses(&self) -> &'a ProxyAddresses {
        &self.read(Topic::Reserved).proxies.addresses
    }

    /// What a proxy has, for a reader that looks at none of its sites.
    pub(crate) fn proxy(&self, pool: &str, address: IpAddr) -> Option<&'a AppliedSites> {
        self.read(Topic::Proxies(pool));
        self.read(Topic::ProxyOwners(pool)).proxies.applied.get(&(pool.into(), address))
    }

    /// The same for one that looks only at this Gateway's site.
    pub(crate) fn proxy_for(
        &self,
        gateway: &Key,
        pool: &str,
        address: IpAddr,
    ) -> Option<&'a AppliedSites> {
        self.read(Topic::Proxies(pool));
        self.read(Topic::Pushed(gateway)).proxies.applied.get(&(pool.into(), address))
    }

    /// The pools in which some proxy has a Gateway's site.
    pub(crate) fn pools_holding(&self, gateway: &Key) -> BTreeSet<String> {
        let (all, name) = (&self.read(Topic::Held(gateway)).proxies.applied, names::site(gateway));
        let holders = all.iter().filter(|(_, applied)| applied.digest_of(&name).is_some());
        holders.map(|((pool, _), _)| pool.clone()).collect()
    }

    pub(crate) fn site(&self, gateway: &Key) -> Option<&'a SitePlan> {
        self.read(Topic::Site(gateway)).proxies.plans.get(gateway)
    }

    pub(crate) fn verdict(&self, gateway: &Key, route: &(Kind, Key)) -> Option<&'a Verdict> {
        self.read(Topic::Verdict(gateway, route)).proxies.plans.get(gateway)?.verdicts.get(route)
    }

    /// Of every pool.
    pub(crate) fn pool_contents(&self) -> impl Iterator<Item = (&'a String, Arc<PoolContents>)> {
        let proxies = &self.read(Topic::Contents).proxies;
        let contents = |pool| proxies.contents.get(pool).cloned().unwrap_or_default();
        proxies.pools.keys().map(move |pool| (pool, contents(pool)))
    }
}
