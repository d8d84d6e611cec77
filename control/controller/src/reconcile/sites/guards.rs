//! The `identity` of each part of a site. Whatever is wrong with a policy, its part is closed.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use tenbin_site::{
    Identity, IssuerNetworks, Site,
    limits::{SESSION_KEYS, SITE_BYTES},
};

use super::json_len;
use crate::{
    fleet::PlannedPolicy,
    index::{Entry, Kind, Unknown},
    kinds::IdentityPolicy,
    names::Key,
    reconcile::{identity, listeners::GatewayListener},
    state::View,
};

/// Of each namespace's policies, each counted once.
const MOST_BYTES: usize = SITE_BYTES / 2;
/// Of policies on the listeners of each other namespace. Those on routes count as the routes do.
const MOST_BYTES_OF_A_GUEST: usize = SITE_BYTES / 16;
/// Every part has room for the `identity` that closes it, however full its site is.
pub(super) const CLOSED_BYTES: usize = 32;
const KEY_BYTES: usize = 128;

type Guard = Option<Box<Identity>>;

pub(super) struct Guards<'v, 'a> {
    view: &'v View<'a>,
    gateway: &'v Key,
    networks: Option<IssuerNetworks>,
    /// Each policy that is in force.
    used: RefCell<BTreeMap<Key, (PlannedPolicy, Rc<Identity>)>>,
    /// By namespace, against each of the two limits.
    bytes: RefCell<HashMap<String, usize>>,
    bytes_on_listeners: RefCell<HashMap<String, usize>>,
}

impl<'v, 'a> Guards<'v, 'a> {
    pub(super) fn new(view: &'v View<'a>, gateway: &'v Key, pool: &str) -> Self {
        let networks = identity::networks(view, pool).and_then(Result::ok);
        let (used, bytes, bytes_on_listeners) = Default::default();
        Self { view, gateway, networks, used, bytes, bytes_on_listeners }
    }

    fn read(&self, entry: &Entry) -> (PlannedPolicy, Rc<Identity>) {
        let (policy, mut bytes) = (entry.object::<IdentityPolicy>().ok(), self.bytes.borrow_mut());
        let bytes = bytes.entry(entry.key.0.clone()).or_default();
        let settings = policy.filter(|_| *bytes <= MOST_BYTES).and_then(|policy| {
            identity::settings(self.view, policy, Some(self.networks.as_ref()?)).ok()
        });
        *bytes += settings.as_ref().map_or(0, json_len);
        let (generation, is_too_large) =
            (policy.and_then(|it| it.metadata.generation), *bytes > MOST_BYTES);
        let usable = settings.filter(|_| !is_too_large && self.view.session_keys().is_ok());
        (PlannedPolicy { generation, is_too_large }, usable.unwrap_or_else(Identity::closed).into())
    }

    /// With the policy's name.
    fn of(&self, target: (Kind, &Key), section: Option<&str>) -> Option<(&'a Key, Rc<Identity>)> {
        let entry = identity::winner(self.view, target, section)?;
        let mut used = self.used.borrow_mut();
        let (_, identity) = used.entry(entry.key.clone()).or_insert_with(|| self.read(entry));
        Some((&entry.key, identity.clone()))
    }

    pub(super) fn of_gateway(&self) -> Guard {
        self.of((Kind::Gateway, self.gateway), None).map(|(_, it)| Identity::clone(&it).into())
    }

    /// A policy on one listener of a ListenerSet takes the place of that on the set.
    pub(super) fn of_listener(&self, listener: &GatewayListener) -> Guard {
        let (parent, is_http) =
            ((listener.parent.kind, &listener.parent.key), listener.spec.protocol != "TLS");
        let of_set = || listener.is_of_set().then(|| self.of(parent, None)).flatten();
        let (policy, own) = is_http
            .then(|| self.of(parent, Some(&listener.spec.name)).or_else(of_set))
            .flatten()?;
        let mut all = self.bytes_on_listeners.borrow_mut();
        let bytes = all.entry(parent.1.0.clone()).or_default();
        *bytes += json_len(&*own);
        if parent.1.0 == self.gateway.0 || *bytes <= MOST_BYTES_OF_A_GUEST {
            return Some(Identity::clone(&own).into());
        }
        self.used.borrow_mut().entry(policy.clone()).and_modify(|it| it.0.is_too_large = true);
        Some(Identity::closed().into())
    }

    pub(super) fn of_route(&self, route: &Entry) -> Option<Rc<Identity>> {
        self.of((route.kind, &route.key), None).map(|(_, identity)| identity)
    }

    /// The bytes that sign-in may yet add to a site, outside its routes.
    pub(super) fn reserve(&self, site: &Site) -> usize {
        (site.listeners.len() + 1) * CLOSED_BYTES
            + SESSION_KEYS * KEY_BYTES
            + json_len(&self.networks)
    }

    /// Gives the site what its policies need, and returns each of them.
    pub(super) fn finish(self, site: &mut Site) -> BTreeMap<Key, PlannedPolicy> {
        if site.identities().any(|(_, identity)| !identity.invalid) {
            let keys = self.view.session_keys().map(|keys| keys.for_site(&site.name));
            site.session_keys = keys.unwrap_or_default();
            site.issuer_networks = Some(self.networks.unwrap_or_default());
        }
        self.used.into_inner().into_iter().map(|(key, (planned, _))| (key, planned)).collect()
    }

    /// Why a policy of the Gateway's own namespace may be closed only for the moment.
    pub(super) fn doubt(&self) -> Option<Unknown> {
        let is_closed = |(key, (_, identity)): (&Key, &(_, Rc<Identity>))| {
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

/// A site that must stay as it is still gets the policies that have come or changed since. One that
/// doesn't fit closes its part.
pub(super) fn tightened(old: &Site, new: &Site) -> Option<Site> {
    new.identities().next()?;
    let mut room = SITE_BYTES.saturating_sub(json_len(&with_policies(old, new, |_| false)));
    let fits = |new: &Identity| room.checked_sub(json_len(new)).map(|left| room = left).is_some();
    Some(with_policies(old, new, fits)).filter(|site| site.validate().is_ok())
}

/// `fits` is asked of each policy that differs, the outermost first.
fn with_policies(old: &Site, new: &Site, mut fits: impl FnMut(&Identity) -> bool) -> Site {
    let mut take = |old: &mut Guard, new: Option<&Guard>| {
        if let Some(new) = new.filter(|&new| new != old).and_then(Option::as_deref) {
            *old = Some(if fits(new) { new.clone() } else { Identity::closed() }.into());
        }
    };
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
    site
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
