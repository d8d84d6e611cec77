//! What is known of the proxies and planned for them, kept current with the topics that each change
//! touches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use super::topic::{Changes, Subject, Topic};
use crate::{
    fleet::{
        AppliedSites, DesiredPools, PoolContents, ProxyAddresses, ResolvedPool, SitePlan,
        resolve_pools,
    },
    index::{Index, Kind},
    names::{self, Key},
    settings::Settings,
};

/// A pool, and the address of one of its proxies.
pub(crate) type Place = (String, IpAddr);

/// Only the leader has more than the pools and their addresses.
#[derive(Default)]
pub(crate) struct Proxies {
    pub(crate) pools: BTreeMap<String, ResolvedPool>,
    pub(super) addresses: ProxyAddresses,
    pub(crate) applied: BTreeMap<Place, AppliedSites>,
    /// By Gateway.
    pub(crate) plans: HashMap<Key, SitePlan>,
    /// The same by pool.
    pub(super) contents: BTreeMap<String, Arc<PoolContents>>,
    /// What the proxies are being given.
    pub(crate) desired: DesiredPools,
    /// Whether every site has been worked out once. An empty proxy is given none before that.
    pub(crate) has_every_site: bool,
}

impl Proxies {
    fn is_member(&self, (pool, address): &Place) -> bool {
        self.pools.get(pool).is_some_and(|pool| pool.members.contains_key(address))
    }

    pub(super) fn set_applied(
        &mut self,
        place: Place,
        applied: Option<AppliedSites>,
        changes: &mut Changes,
    ) {
        let (applied, old) =
            (applied.filter(|_| self.is_member(&place)), self.applied.remove(&place));
        let health = |it: &AppliedSites| (it.sites.is_some(), it.trouble.clone());
        if old.as_ref().map(health) != applied.as_ref().map(health) {
            changes.touch(Topic::Proxies(&place.0));
        }
        let blank = AppliedSites::default();
        let [old, new] = [&old, &applied].map(|applied| applied.as_ref().unwrap_or(&blank));
        if old.written != new.written {
            changes.touch(Topic::ProxyOwners(&place.0));
        }
        for name in new.beyond(old).chain(old.beyond(new)) {
            let Some(gateway) = names::gateway_of_site(name) else { continue };
            changes.touch(Topic::Pushed(&gateway));
            if old.digest_of(name).is_some() != new.digest_of(name).is_some() {
                changes.touch(Topic::Held(&gateway));
                changes.subjects.push(Subject::Object(Kind::Gateway, gateway));
            }
        }
        self.applied.extend(applied.map(|applied| (place, applied)));
    }

    pub(super) fn set_plan(&mut self, gateway: Key, new: SitePlan, changes: &mut Changes) {
        let (old, name) = (self.plans.remove(&gateway).unwrap_or_default(), names::site(&gateway));
        changes.touch(Topic::Site(&gateway));
        changes.subjects.extend((old.names != new.names).then(|| Subject::Names(gateway.clone())));
        let routes = old.verdicts.keys().chain(new.verdicts.keys());
        for route in routes.filter(|route| old.verdicts.get(route) != new.verdicts.get(route)) {
            changes.touch(Topic::Verdict(&gateway, route));
        }
        if (&old.pools, &old.wanted, &old.removals) != (&new.pools, &new.wanted, &new.removals) {
            changes.touch(Topic::Contents);
            for pool in [&old.pools, &old.removals, &new.pools, &new.removals].into_iter().flatten()
            {
                let contents = Arc::make_mut(self.contents.entry(pool.clone()).or_default());
                contents.sites.remove(&name);
                contents.removals.remove(&name);
                let wanted = new.wanted.clone().filter(|_| new.pools.contains(pool));
                contents.sites.extend(wanted.map(|wanted| (name.clone(), wanted)));
                contents.removals.extend(new.removals.contains(pool).then(|| name.clone()));
            }
        }
        self.plans.extend((new != SitePlan::default()).then_some((gateway, new)));
    }

    /// Works the pools out again. They are small.
    pub(super) fn refresh(&mut self, index: &Index, settings: &Settings, changes: &mut Changes) {
        let old = std::mem::replace(&mut self.pools, resolve_pools(index, settings));
        if old == self.pools {
            return;
        }
        for name in old.keys().chain(self.pools.keys()).collect::<BTreeSet<_>>() {
            if old.get(name) != self.pools.get(name) {
                changes.touch(Topic::ProxyPool(name));
            }
        }
        changes.touch(Topic::Contents);
        let addresses = ProxyAddresses::of(self.pools.values());
        if std::mem::replace(&mut self.addresses, addresses) != self.addresses {
            changes.touch(Topic::Reserved);
        }
        let gone: Vec<_> = self.applied.keys().filter(|p| !self.is_member(p)).cloned().collect();
        gone.into_iter().for_each(|place| self.set_applied(place, None, changes));
    }

    pub(super) fn stand_down(&mut self) {
        (self.applied, self.plans, self.contents, self.desired, self.has_every_site) =
            Default::default();
    }
}
