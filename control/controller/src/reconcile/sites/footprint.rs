//! Where a Gateway is served, as its claims, its instances and the chassis have it.

use std::{collections::BTreeSet, net::IpAddr};

use tenbin_slice::{Instance, Listener};

use crate::{
    index::{Kind, Link, Unknown},
    kinds::{AddressClaim, Definition, GatewayInstance, Phase},
    names::Owner,
    reconcile::proxied::is_proxied,
    state::View,
};

#[derive(Default)]
pub(super) struct Footprint<'a> {
    /// With those that are retiring.
    pub(super) vips: BTreeSet<IpAddr>,
    pub(super) labels: BTreeSet<&'a str>,
    /// Those that its instances lead to.
    pub(super) pools: BTreeSet<&'a str>,
    /// Of the kinds that its site was last made of.
    pub(super) definitions: BTreeSet<&'a Definition>,
    /// `None` until it has an instance that says.
    pub(super) uses_node_ports: Option<bool>,
    /// It is in a slice that awaits adoption.
    pub(super) is_foreign: bool,
    /// Its listeners that lead to proxies.
    proxied: Vec<&'a Listener>,
}

impl<'a> Footprint<'a> {
    pub(super) fn of(view: &View<'a>, owner: &Owner) -> Self {
        let (link, mut found) = (Link::Owner(owner.clone()), Self::default());
        for AddressClaim { spec: claim, .. } in view.readable(&link) {
            if claim.phase != Phase::Released {
                found.vips.insert(claim.address);
                found.labels.insert(&claim.label);
            }
        }
        for object in view.readable::<GatewayInstance>(&link) {
            let details = &object.spec.tenbin;
            found.add(view, &details.label, &details.instance);
            found.pools.extend(details.proxies.iter().map(|record| &*record.pool));
            found.definitions.extend(details.proxies.iter().flat_map(|record| &record.definitions));
            let recorded = details.source.as_ref().map(|source| source.uses_node_ports);
            found.uses_node_ports = found.uses_node_ports.or(recorded);
        }
        for replica in view.stored(owner) {
            found.is_foreign |= replica.is_foreign;
            replica
                .instance
                .readable()
                .into_iter()
                .for_each(|it| found.add(view, replica.label, it));
        }
        found
    }

    /// A VIP that has a claim is whosever that says. One that has none has lost it.
    fn add(&mut self, view: &View, label: &'a str, instance: &'a Instance) {
        for &vip in &instance.addresses {
            if view.linked(Kind::AddressClaim, &Link::Address(vip)).is_empty() {
                self.vips.insert(vip);
                self.labels.insert(label);
            }
        }
        self.proxied.extend(instance.listeners.iter().filter(|listener| is_proxied(listener)));
    }

    /// Whether a chassis sends its connections to a proxy of this pool, or is to.
    pub(super) fn leads_to(&self, view: &View, pool: &str) -> bool {
        let mut backends = self.proxied.iter().flat_map(|listener| &listener.backends);
        view.proxy_pool(pool)
            .is_some_and(|pool| backends.any(|it| pool.members.contains_key(&it.address)))
    }

    /// Why a site of these kinds might lack something that nobody meant to remove.
    pub(super) fn doubt(&self, view: &View, kinds: &BTreeSet<Kind>) -> Option<Unknown> {
        if self.is_foreign {
            return Some(Unknown("a chassis has its old instance, which awaits adoption".into()));
        }
        let mut absent = Kind::ALL.iter().filter(|kind| !kinds.contains(kind));
        let lost = absent.find(|&&kind| {
            self.definitions
                .iter()
                .any(|old| old.kind == kind.name() && old.uid != view.definition(kind))
        })?;
        Some(Unknown(format!("each {lost} went with its CRD; apply them again")))
    }
}
