//! The names that a listener wants certificates for, and what it is told of them.

pub(super) mod requests;

use std::collections::{HashMap, HashSet};

use tenbin_acme::{Report, State, Subject};
use tenbin_site::{
    acme::{served_names, why_not_provable},
    hostname::covers,
    limits::CERTIFICATES,
};

use super::{listeners::GatewayListener, sites::route_name};
use crate::{
    fleet::AcmeSettings,
    index::{Entry, Link, Unknown},
    kinds::{AddressClaim, Fault, Finding, gateway_api::Gateway},
    names::{Owner, key_of},
    state::View,
};

pub(super) const CONDITION: &str = "tenbin.example/CertificatesIssued";
/// Of a listener's names, for the routes of each other namespace.
const MOST_OF_A_GUEST: usize = CERTIFICATES / 4;
/// Of a Gateway's names: in all, and for each other namespace.
const MOST_ON_A_GATEWAY: [usize; 2] = [1024, 128];
/// That a condition speaks of.
const MOST_TOLD: usize = 4;

/// One name of one listener.
pub(crate) struct Name<'a> {
    pub(crate) subject: Subject,
    /// The namespace that has asked for it.
    pub(crate) payer: String,
    /// Why it is not ordered.
    pub(crate) refusal: Option<Fault>,
    pub(crate) report: Option<&'a Report>,
}

/// Goes through one Gateway's listeners, in their order of precedence.
pub(super) struct Names<'v, 'a> {
    view: &'v View<'a>,
    given: Option<String>,
    namespace: String,
    /// The port and the hostname of each listener that has one.
    listeners: Vec<(i64, &'a str)>,
    /// They stay in service for those that can't be read.
    last_good: &'a [tenbin_site::Route],
    /// Whose each name is: the Gateway's namespace if it uses the name, or else the oldest object's.
    owners: HashMap<String, String>,
    /// How many names each namespace has asked for.
    asked_by: HashMap<String, usize>,
}

pub(super) fn settings<'a>(view: &View<'a>, gateway: &Gateway) -> Result<&'a AcmeSettings, Fault> {
    let pool = super::class::pool_of(view, &gateway.spec.gateway_class_name)
        .and_then(|it| view.proxy_pool(it));
    let none = || {
        ("NoAuthority", "the administrator has named no authority in the class's ProxyPool".into())
    };
    let settings = pool.and_then(|pool| pool.acme.as_ref()).ok_or_else(none)?;
    settings.as_ref().map_err(|Unknown(why)| ("NoAuthority", why.clone()))
}

pub(super) fn is_in_zone(view: &View, hostname: &str) -> bool {
    let zone = view.settings.zone.to_ascii();
    format!(".{hostname}.").ends_with(&format!(".{zone}"))
}

impl<'v, 'a> Names<'v, 'a> {
    pub(super) fn new(view: &'v View<'a>, gateway: &Gateway, all: &[GatewayListener<'a>]) -> Self {
        let (key, all) = (key_of(gateway), all.iter().filter(|it| it.holds_its_hosts()));
        let listeners =
            all.clone().filter_map(|it| Some((it.spec.port, it.spec.hostname.as_deref()?)));
        let last_good = view.untracked().proxies.plans.get(&key).and_then(|it| it.wanted.as_ref());
        let mut names = Self {
            view,
            given: Owner::Gateway(key.clone()).hostname(view.settings),
            namespace: key.0,
            listeners: listeners.collect(),
            last_good: last_good.map_or(&[], |wanted| &wanted.site.routes),
            owners: HashMap::new(),
            asked_by: HashMap::new(),
        };
        names.owners = names.find_owners(all);
        names
    }

    fn find_owners<'l>(
        &self,
        all: impl Iterator<Item = &'l GatewayListener<'a>>,
    ) -> HashMap<String, String>
    where
        'a: 'l,
    {
        let mut uses = vec![];
        for listener in all {
            let parent = self.view.entry(listener.parent.kind, &listener.parent.key);
            uses.extend(listener.spec.hostname.as_deref().zip(parent));
            let counts =
                |user: &Entry| user.key.0 == self.namespace || listener.spec.tls.wants_acme();
            let of_routes = self.served(listener).into_iter().filter(|(_, user)| counts(user));
            let of_routes =
                of_routes.filter(|(name, _)| *name != listener.spec.hostname.as_deref());
            uses.extend(of_routes.filter_map(|(name, user)| Some((name?, user))));
        }
        uses.sort_by_key(|(_, user)| (user.key.0 != self.namespace, user.age()));
        let owners = uses.into_iter().rev().map(|(name, user)| (name.into(), user.key.0.clone()));
        owners.chain(self.given.clone().map(|name| (name, self.namespace.clone()))).collect()
    }

    /// What its routes are served under, each with its route. The listener's own namespace's come first.
    fn served<'l>(&self, listener: &'l GatewayListener<'a>) -> Vec<(Option<&'l str>, &'a Entry)> {
        let (own, tenant) = (listener.spec.hostname.as_deref(), &listener.parent.key.0);
        let (mut routes, mut all) = (listener.attached(self.view), vec![]);
        routes.sort_by_key(|(entry, _)| entry.key.0 != *tenant);
        for (entry, route) in routes {
            let kept = || {
                let name = route_name(entry);
                self.last_good.iter().find(|old| old.name == name).map(|old| &old.hostnames)
            };
            let hostnames = route.ok().map(|route| &route.spec.hostnames).or_else(kept);
            let names = hostnames.into_iter().flat_map(|hostnames| served_names(own, hostnames));
            all.extend(names.map(|name| (name, entry)));
        }
        all
    }

    /// Each with the namespace that asks for it.
    fn asked(&self, listener: &GatewayListener<'a>) -> Vec<(String, String)> {
        let (own, tenant) = (listener.spec.hostname.as_deref(), &listener.parent.key.0);
        let payer =
            |(name, route): (_, &'a Entry)| (name, if name == own { tenant } else { &route.key.0 });
        let mut asked: Vec<_> = self.served(listener).into_iter().map(payer).collect();
        if asked.is_empty() {
            asked.push((own, tenant));
        }
        let is_taken = |name: &str| {
            let mut others =
                self.listeners.iter().filter(|it| it.0 == listener.spec.port && Some(it.1) != own);
            others.any(|(_, other)| covers(other, name) && own.is_none_or(|own| covers(own, other)))
        };
        let mut seen = HashSet::new();
        let names = asked
            .into_iter()
            .filter_map(|(name, payer)| Some((name.or(self.given.as_deref())?, payer)));
        let names = names.filter(|&(name, _)| seen.insert(name) && !is_taken(name));
        names.map(|(name, payer)| (name.into(), payer.clone())).collect()
    }

    fn has_room_for(&self, payer: &String) -> bool {
        let ([all, guest], own) =
            (MOST_ON_A_GATEWAY, self.asked_by.get(payer).copied().unwrap_or(0));
        self.asked_by.values().sum::<usize>() < all && (*payer == self.namespace || own < guest)
    }

    fn refusal(&self, hostname: &str, tenant: &String, payer: &String) -> Option<Fault> {
        if let Some(why) = why_not_provable(hostname).or(tenbin_site::hostname::why_not(hostname)) {
            return Some(("UnsupportedName", why.into()));
        }
        if is_in_zone(self.view, hostname) && Some(hostname) != self.given.as_deref() {
            return Some((
                "NameTaken",
                "the platform's zone has one name for each Gateway, and this is not this one's"
                    .into(),
            ));
        }
        let owner = self.owners.get(hostname).filter(|_| *tenant != self.namespace)?;
        let whose = if *owner == self.namespace { "the Gateway's" } else { "another" };
        (owner != tenant && owner != payer)
            .then(|| ("NameTaken", format!("{whose} namespace has this name")))
    }

    pub(super) fn of(
        &mut self,
        gateway: &Gateway,
        listener: &GatewayListener<'a>,
    ) -> Result<Vec<Name<'a>>, Unknown> {
        let (tenant, no_authority) = (&listener.parent.key.0, settings(self.view, gateway).err());
        let (mut names, mut counts, mut total) =
            (vec![], HashMap::<_, usize>::new(), listener.spec.tls.certificate_refs.len());
        for (hostname, payer) in self.asked(listener) {
            let count = counts.entry(payer.clone()).or_default();
            let is_full = total >= CERTIFICATES
                || (payer != *tenant && *count >= MOST_OF_A_GUEST)
                || !self.has_room_for(&payer);
            let full = || {
                let [all, guest] = MOST_ON_A_GATEWAY;
                let why = format!(
                    "a listener has {CERTIFICATES} certificates at most and a Gateway {all}, of which another namespace may ask for {MOST_OF_A_GUEST} and {guest}"
                );
                ("TooManyNames", why)
            };
            let refusal = is_full.then(full).or_else(|| self.refusal(&hostname, tenant, &payer));
            let subject = Subject { tenant: tenant.clone(), hostname };
            // A certificate stays in service when its authority is no longer named.
            let report = if refusal.is_none() { self.view.certificate(&subject)? } else { None };
            if refusal.is_none() {
                (total, *count) = (total + 1, *count + 1);
                *self.asked_by.entry(payer.clone()).or_default() += 1;
            }
            names.push(Name { subject, payer, refusal: refusal.or(no_authority.clone()), report });
        }
        Ok(names)
    }
}

impl Name<'_> {
    pub(crate) fn has_certificate(&self) -> bool {
        self.report.is_some_and(|report| report.certificate.is_some())
    }

    /// What is awaited or has gone wrong, in words for the tenant.
    fn fault(&self, view: &View, gateway: &Owner) -> Option<Fault> {
        let state = self.report.map(|report| report.state.clone()).unwrap_or_default();
        let given = gateway.hostname(view.settings).unwrap_or_default();
        let advice = match self.subject.hostname == given {
            true => "the platform's zone must be delegated to it",
            false => {
                &format!("make it a CNAME of {given}, or give it only the Gateway's addresses")
            }
        };
        match &state {
            _ if self.refusal.is_some() => self.refusal.clone(),
            State::Issued { .. } => None,
            // A new leader has yet to look at it.
            State::Pending if self.has_certificate() => None,
            &State::PointsElsewhere(address) => {
                match view.readable::<AddressClaim>(&Link::Address(address)).next() {
                    Some(claim) if Owner::of(&claim.spec) == *gateway => Some((
                        "Pending",
                        format!("it points to {address}, which is not in service"),
                    )),
                    Some(claim) if claim.spec.namespace != gateway.namespace() => Some((
                        "NameTaken",
                        format!("it points to {address}, which is another tenant's"),
                    )),
                    _ => Some((state.reason(), format!("{state}; {advice}"))),
                }
            }
            State::Unresolved(_) => Some((state.reason(), format!("{state}; {advice}"))),
            _ => Some((state.reason(), state.to_string())),
        }
    }
}

pub(super) fn finding(view: &View, gateway: &Owner, names: &[Name]) -> Finding {
    let faults: Vec<_> =
        names.iter().filter_map(|name| Some((name, name.fault(view, gateway)?))).collect();
    let told = faults.iter().take(MOST_TOLD).map(|(name, (_, why))| {
        let renewal = name.report.map(Report::last_certificate).unwrap_or_default();
        format!("{}: {why}{renewal}", name.subject.hostname)
    });
    let more = faults
        .len()
        .checked_sub(MOST_TOLD)
        .filter(|&more| more > 0)
        .map(|more| format!("And {more} more"));
    let message = told.chain(more).collect::<Vec<_>>().join(". ");
    match faults.first() {
        Some((_, (reason, _))) => Finding::unless(CONDITION, Some((reason, message))),
        None if names.is_empty() => Finding::unless(
            CONDITION,
            Some(("Pending", "other listeners take all its names".into())),
        ),
        None => {
            let all: Vec<_> = names.iter().map(|name| &*name.subject.hostname).collect();
            Finding::that(CONDITION, "Issued", &all.join(", "))
        }
    }
}
