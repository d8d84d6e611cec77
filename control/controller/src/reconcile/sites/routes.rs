//! Which of the routes that are attached to a Gateway go into its site.

use std::collections::{BTreeMap, HashMap};

use tenbin_site::hostname;

use super::{
    backends::Backends,
    budget::Budget,
    listener_name,
    rules::{self, Compile},
};
use crate::{
    fleet::{SitePatterns, SitePlan, Verdict},
    index::{Entry, Kind, Unknown},
    kinds::{Fault, gateway_api::Gateway},
    names::{Key, key_of},
    reconcile::{
        listeners::{GatewayListener, Merged},
        routes::Route,
    },
    state::View,
};

pub(super) struct Routes {
    /// The oldest first, which is how ties are settled.
    pub(super) all: Vec<tenbin_site::Route>,
    pub(super) verdicts: BTreeMap<(Kind, Key), Verdict>,
    pub(super) patterns: SitePatterns,
    /// Why a route of the Gateway's own namespace can't be told, if the proxies may have a version
    /// of it that this leader doesn't. Another tenant's is left out.
    pub(super) doubt: Option<Unknown>,
}

/// A route, and the listeners that take it.
struct Attached<'m, 'a> {
    entry: &'a Entry,
    route: Result<Route<'a>, Unknown>,
    listeners: Vec<&'m GatewayListener<'a>>,
}

/// The hostnames of the accepted routes, by their kind and the name of each of their listeners.
type Hosts<'a> = HashMap<(Kind, String), Vec<&'a String>>;

impl Routes {
    /// `taken` is the size of the rest of the site.
    pub(super) fn new<'a>(
        view: &View<'a>,
        (gateway, merged): (&Gateway, &Merged<'a>),
        backends: &Backends<'_, 'a>,
        old: &SitePlan,
        taken: usize,
    ) -> Self {
        let last_good = old.wanted.as_ref().map(|wanted| &wanted.site.routes[..]);
        let (mut verdicts, mut patterns, mut doubt) = (BTreeMap::new(), SitePatterns::new(), None);
        let (mut budget, mut hosts) = (Budget::new(taken), Hosts::new());
        for attached in attached(view, merged) {
            let (entry, generation) =
                (attached.entry, attached.route.as_ref().ok().and_then(|it| it.generation));
            let mut verdict = Verdict { generation, ..Verdict::default() };
            let (namespace, earlier) = (&entry.key.0, old.patterns.get(&entry.key.0));
            let compile: Compile =
                &mut |text| patterns.entry(namespace.clone()).or_default().get(text, earlier);
            let parts = attached.translate(backends, compile, &mut verdict).unwrap_or_else(
                |Unknown(why)| {
                    let parts = attached.restore(last_good.unwrap_or_default());
                    if last_good.is_none() && entry.key.0 == key_of(gateway).0 {
                        doubt = Some(Unknown(why.clone()));
                    }
                    verdict.unresolved = Some(("Unresolved", why));
                    parts
                },
            );
            verdict.refusal = verdict.refusal.take().or_else(|| attached.claim_hosts(&mut hosts));
            let id = (entry.kind, entry.key.clone());
            if verdict.refusal.is_none() {
                budget.add(id.clone(), parts, compile);
            }
            verdicts.insert(id, verdict);
        }
        let (all, left_out) = budget.settle();
        for (id, why) in left_out {
            verdicts.entry(id).or_default().refusal = Some(("TooLarge", why));
        }
        Self { all, verdicts, patterns, doubt }
    }
}

/// The oldest first.
fn attached<'m, 'a>(view: &View<'a>, merged: &'m Merged<'a>) -> Vec<Attached<'m, 'a>> {
    let mut all = BTreeMap::new();
    for listener in merged.listeners.iter().filter(|listener| listener.is_proxied()) {
        for (entry, route) in listener.attached(view) {
            let known = all.entry((entry.age(), entry.kind));
            known.or_insert(Attached { entry, route, listeners: vec![] }).listeners.push(listener);
        }
    }
    all.into_values().collect()
}

impl<'a> Attached<'_, 'a> {
    /// A TLSRoute on listeners of both modes is two routes, since only one may have TLS added.
    fn name(&self, is_passthrough: bool) -> String {
        let Entry { kind, key: (namespace, name), .. } = self.entry;
        format!("{kind}/{namespace}/{name}{}", if is_passthrough { "/passthrough" } else { "" })
    }

    fn in_mode(&self, is_passthrough: bool) -> impl Iterator<Item = &GatewayListener<'a>> {
        self.listeners
            .iter()
            .copied()
            .filter(move |listener| listener.is_passthrough() == is_passthrough)
    }

    /// The names of those that are in the site.
    fn served(&self, is_passthrough: bool) -> Vec<String> {
        self.in_mode(is_passthrough)
            .filter(|listener| listener.is_usable())
            .map(listener_name)
            .collect()
    }

    fn translate(
        &self,
        backends: &Backends<'_, 'a>,
        compile: Compile,
        verdict: &mut Verdict,
    ) -> Result<Vec<tenbin_site::Route>, Unknown> {
        let (route, mut parts) = (self.route.as_ref().map_err(Clone::clone)?, vec![]);
        for is_passthrough in
            [false, true].into_iter().filter(|&it| self.in_mode(it).next().is_some())
        {
            let mut part = tenbin_site::Route {
                name: self.name(is_passthrough),
                listeners: Some(self.served(is_passthrough)),
                hostnames: route.spec.hostnames.clone(),
                rules: vec![],
            };
            if let Err(error) = part.validate() {
                verdict.refusal = Some(("UnsupportedValue", error.to_string()));
                break;
            }
            part.rules = rules::translate(route, backends, compile, is_passthrough, verdict)?;
            parts.extend(Some(part).filter(has_listeners));
        }
        Ok(parts)
    }

    /// Its last good version, on the listeners that still take it.
    fn restore(&self, last_good: &[tenbin_site::Route]) -> Vec<tenbin_site::Route> {
        let part = |is_passthrough| {
            let (name, served) = (self.name(is_passthrough), self.served(is_passthrough));
            let mut part = last_good.iter().find(|old| old.name == name)?.clone();
            part.listeners.as_mut()?.retain(|listener| served.contains(listener));
            Some(part).filter(has_listeners)
        };
        [false, true].into_iter().filter_map(part).collect()
    }

    /// An HTTPRoute and a GRPCRoute can't both name a host on one listener.
    fn claim_hosts(&self, hosts: &mut Hosts<'a>) -> Option<Fault> {
        let (kind, own) = (self.entry.kind, &self.route.as_ref().ok()?.spec.hostnames);
        let rival = match kind {
            Kind::HTTPRoute => Kind::GRPCRoute,
            Kind::GRPCRoute => Kind::HTTPRoute,
            _ => return None,
        };
        let names = self.listeners.iter().map(|listener| listener_name(listener));
        let mut taken = names.clone().filter_map(|name| hosts.get(&(rival, name))).flatten();
        if let Some(host) = taken.find(|taken| own.iter().any(|own| hostname::overlap(own, taken)))
        {
            return Some(("HostnameConflict", format!("an older {rival} has {host}")));
        }
        names.for_each(|name| hosts.entry((kind, name)).or_default().extend(own));
        None
    }
}

fn has_listeners(route: &tenbin_site::Route) -> bool {
    route.listeners.as_ref().is_some_and(|names| !names.is_empty())
}
