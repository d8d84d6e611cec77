//! The `identity` of each part of a site. Whatever is wrong with a policy, its part is closed.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use tenbin_site::{Identity, IssuerNetworks, Site, limits::SITE_BYTES};

use super::json_len;
use crate::{
    index::{Entry, Kind, Unknown},
    kinds::IdentityPolicy,
    names::Key,
    reconcile::{identity, listeners::GatewayListener},
    state::View,
};

/// Of policies on the listeners of each other namespace. Those on routes count as the routes do.
const MOST_BYTES_OF_A_GUEST: usize = SITE_BYTES / 16;

type Guard = Option<Box<Identity>>;

pub(super) struct Guards<'v, 'a> {
    view: &'v View<'a>,
    gateway: &'v Key,
    networks: Option<&'a IssuerNetworks>,
    /// Each policy that is in force, with its generation.
    used: RefCell<BTreeMap<Key, (Option<i64>, Identity)>>,
    guests: RefCell<HashMap<String, usize>>,
}

impl<'v, 'a> Guards<'v, 'a> {
    pub(super) fn new(view: &'v View<'a>, gateway: &'v Key, pool: &str) -> Self {
        let networks = view.proxy_pool(pool).and_then(|pool| pool.issuer_networks.as_ref().ok());
        Self { view, gateway, networks, used: RefCell::default(), guests: RefCell::default() }
    }

    fn of(&self, (kind, key): (Kind, &Key), section: Option<&str>) -> Guard {
        let entry = identity::winner(self.view, (kind, key), section)?;
        let mut used = self.used.borrow_mut();
        let (_, identity) = used.entry(entry.key.clone()).or_insert_with(|| {
            let policy = entry.object::<IdentityPolicy>().ok();
            let settings =
                policy.and_then(|it| identity::settings(self.view, it, Some(self.networks?)).ok());
            let usable = settings.filter(|_| self.view.session_keys().is_ok());
            (policy.and_then(|it| it.metadata.generation), usable.unwrap_or_else(Identity::closed))
        });
        Some(identity.clone().into())
    }

    pub(super) fn of_gateway(&self) -> Guard {
        self.of((Kind::Gateway, self.gateway), None)
    }

    /// A policy on one listener of a ListenerSet takes the place of that on the set.
    pub(super) fn of_listener(&self, listener: &GatewayListener) -> Guard {
        let (parent, is_http) =
            ((listener.parent.kind, &listener.parent.key), listener.spec.protocol != "TLS");
        let of_set = || listener.is_of_set().then(|| self.of(parent, None)).flatten();
        let own = is_http
            .then(|| self.of(parent, Some(&listener.spec.name)).or_else(of_set))
            .flatten()?;
        let mut guests = self.guests.borrow_mut();
        let bytes = guests.entry(parent.1.0.clone()).or_default();
        *bytes += json_len(&own);
        let fits = parent.1.0 == self.gateway.0 || *bytes <= MOST_BYTES_OF_A_GUEST;
        Some(if fits { own } else { Identity::closed().into() })
    }

    pub(super) fn of_route(&self, route: &Entry) -> Guard {
        self.of((route.kind, &route.key), None)
    }

    /// Gives the site what its policies need, and returns each of them with its generation.
    pub(super) fn finish(self, site: &mut Site) -> BTreeMap<Key, Option<i64>> {
        if site.identities().any(|(_, identity)| !identity.invalid) {
            let keys = self.view.session_keys().map(|keys| keys.for_site(&site.name));
            site.session_keys = keys.unwrap_or_default();
            site.issuer_networks = Some(self.networks.cloned().unwrap_or_default());
        }
        self.used.into_inner().into_iter().map(|(key, (generation, _))| (key, generation)).collect()
    }

    /// Why a policy of the Gateway's own namespace may be closed only for the moment.
    pub(super) fn doubt(&self) -> Option<Unknown> {
        let is_closed = |(key, (_, identity)): (&Key, &(_, Identity))| {
            key.0 == self.gateway.0 && identity.invalid
        };
        self.view.queued_read().filter(|_| self.used.borrow().iter().any(is_closed))
    }
}

/// Closes the routes that say they need sign-in, and that some listener would serve without.
pub(super) fn close_unguarded(site: &mut Site, is_required: impl Fn(&str) -> bool) {
    let open = site.listeners.iter().filter(|it| it.identity.is_none() && site.identity.is_none());
    let open: Vec<_> = open.collect();
    for route in
        site.routes.iter_mut().filter(|route| route.identity.is_none() && is_required(&route.name))
    {
        let mut own = open.iter().filter(|listener| route.is_on(listener));
        if own.any(|listener| listener.protocol != tenbin_site::Protocol::Tls) {
            route.identity = Some(Identity::closed().into());
        }
    }
}

/// A site that must stay as it is still gets the policies that have come or changed since.
pub(super) fn tightened(old: &Site, new: &Site) -> Option<Site> {
    new.identities().next()?;
    let take = |old: &mut Guard, new: Option<&Guard>| *old = new.cloned().flatten().or(old.take());
    let mut site = old.clone();
    take(&mut site.identity, Some(&new.identity));
    let listeners: HashMap<_, _> =
        new.listeners.iter().map(|it| (&it.name, &it.identity)).collect();
    site.listeners
        .iter_mut()
        .for_each(|it| take(&mut it.identity, listeners.get(&it.name).copied()));
    let routes: HashMap<_, _> = new.routes.iter().map(|it| (&it.name, &it.identity)).collect();
    site.routes.iter_mut().for_each(|it| take(&mut it.identity, routes.get(&it.name).copied()));
    if !new.session_keys.is_empty() {
        (site.session_keys, site.issuer_networks) =
            (new.session_keys.clone(), new.issuer_networks.clone());
    }
    site.validate().is_ok().then_some(site)
}

/// Whether `new` guards some part that `old` has open.
pub(super) fn guards_more(old: &Site, new: &Site) -> bool {
    let guarded =
        |site: &Site| BTreeSet::from_iter(site.identities().map(|(part, _)| site.describe(part)));
    let (before, after) = (guarded(old), guarded(new));
    let listeners = (0..old.listeners.len()).map(tenbin_site::Guarded::Listener);
    let routes = (0..old.routes.len()).map(tenbin_site::Guarded::Route);
    let mut parts =
        listeners.chain(routes).chain([tenbin_site::Guarded::Site]).map(|part| old.describe(part));
    !after.is_subset(&before) && parts.any(|part| after.contains(&part) && !before.contains(&part))
}
