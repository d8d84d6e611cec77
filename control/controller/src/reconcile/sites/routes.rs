//! Which of the routes that are attached to a Gateway go into its site.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    rc::Rc,
};

use tenbin_site::{Identity, hostname};

use super::{
    backends::Backends,
    budget::{Budget, STANDS_IN, stand_in},
    guards::Guards,
    listener_name, route_name,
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

const MOST_SKEW_SECONDS: i64 = 30;

pub(super) struct Routes {
    /// The oldest first, which is how ties are settled.
    pub(super) all: Vec<tenbin_site::Route>,
    pub(super) verdicts: BTreeMap<(Kind, Key), Verdict>,
    pub(super) patterns: SitePatterns,
    /// Why a route of the Gateway's own namespace can't be told, if the proxies may have a version
    /// of it that this leader doesn't. Another tenant's is left out.
    pub(super) doubt: Option<Unknown>,
    /// The names of those that must not be served without a policy.
    pub(super) need_sign_in: HashSet<String>,
    /// When the first of those that wait may go in, in seconds since 1970.
    pub(super) due: Option<i64>,
}

/// A route, and the listeners that take it.
struct Attached<'m, 'a> {
    entry: &'a Entry,
    route: Result<Route<'a>, Unknown>,
    listeners: Vec<&'m GatewayListener<'a>>,
    /// Of its own policy.
    identity: Option<Rc<Identity>>,
}

/// The hostnames of the accepted routes, by their kind and the name of each of their listeners.
type Hosts<'a> = HashMap<(Kind, String), Vec<&'a String>>;

impl Routes {
    /// `taken` is the size of the rest of the site.
    pub(super) fn new<'a>(
        view: &View<'a>,
        (gateway, merged): (&Gateway, &Merged<'a>),
        (backends, guards): (&Backends<'_, 'a>, &Guards),
        old: &SitePlan,
        taken: usize,
    ) -> Self {
        let last_good = old.wanted.as_ref().map(|wanted| &wanted.site.routes[..]);
        let (mut verdicts, mut patterns, mut doubt) = (BTreeMap::new(), SitePatterns::new(), None);
        let (mut budget, mut hosts) = (Budget::new(taken), Hosts::new());
        let (mut need_sign_in, mut due) = (HashSet::new(), None::<i64>);
        let all = attached(view, merged, guards);
        // First, so that a stand-in is cheap however much else its namespace compiles.
        for (namespace, _) in all.iter().filter(|it| it.is_guarded()).map(|it| &it.entry.key) {
            let own = patterns.entry(namespace.clone()).or_default();
            own.get(tenbin_site::Route::ANY_PATH, old.patterns.get(namespace));
        }
        for attached in all {
            if let Some(until) = attached.waits_until(view, last_good.unwrap_or_default()) {
                due = Some(due.map_or(until, |other| other.min(until)));
                continue;
            }
            need_sign_in.extend(attached.entry.needs_sign_in.then(|| attached.name(false)));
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
            // An open route would get the requests of a guarded one that is left out.
            match (attached.is_guarded(), &mut verdict.refusal) {
                (false, None) => budget.add(id.clone(), parts, compile),
                (true, None | Some(("UnsupportedValue", _))) => {
                    budget.add_guarded(id.clone(), parts, compile)
                }
                (true, Some(("HostnameConflict", why))) => {
                    why.push_str(STANDS_IN);
                    budget.add_guarded(id.clone(), parts.iter().map(stand_in).collect(), compile);
                }
                _ => {}
            }
            verdicts.insert(id, verdict);
        }
        let (all, left_out) = budget.settle();
        for (id, why) in left_out {
            verdicts.entry(id).or_default().refusal = Some(("TooLarge", why));
        }
        Self { all, verdicts, patterns, doubt, need_sign_in, due }
    }
}

/// The oldest first.
fn attached<'m, 'a>(
    view: &View<'a>,
    merged: &'m Merged<'a>,
    guards: &Guards,
) -> Vec<Attached<'m, 'a>> {
    let mut all = BTreeMap::new();
    for listener in merged.listeners.iter().filter(|listener| listener.is_proxied()) {
        for (entry, route) in listener.attached(view) {
            let known = all.entry((entry.age(), entry.kind));
            let new =
                || Attached { entry, route, listeners: vec![], identity: guards.of_route(entry) };
            known.or_insert_with(new).listeners.push(listener);
        }
    }
    all.into_values().collect()
}

impl<'a> Attached<'_, 'a> {
    fn is_guarded(&self) -> bool {
        self.entry.kind != Kind::TLSRoute && (self.identity.is_some() || self.entry.needs_sign_in)
    }

    /// One `kubectl apply` makes its objects one by one, and each kind has a watch of its own. So a
    /// route that is new here gives its policy time to come.
    fn waits_until(&self, view: &View, in_service: &[tenbin_site::Route]) -> Option<i64> {
        let parents =
            self.listeners.iter().filter_map(|it| view.entry(it.parent.kind, &it.parent.key));
        let born = parents
            .chain([self.entry])
            .filter_map(|it| Some(it.created.as_ref()?.0.as_second()))
            .max()?;
        let (delay, now) = (view.settings.route_delay_seconds, view.now.as_second());
        // The second part is for an API server whose clock is far ahead.
        let is_new = delay > 0 && now < born + delay && born < now + MOST_SKEW_SECONDS;
        let may_wait = || {
            let name = self.name(false);
            self.entry.kind != Kind::TLSRoute
                && !self.is_guarded()
                && in_service.iter().all(|it| it.name != name)
        };
        (is_new && may_wait()).then_some(born + delay)
    }

    /// A TLSRoute on listeners of both modes is two routes, since only one may have TLS added.
    fn name(&self, is_passthrough: bool) -> String {
        route_name(self.entry) + if is_passthrough { "/passthrough" } else { "" }
    }

    fn identity(&self) -> Option<Box<Identity>> {
        self.identity.as_deref().cloned().map(Box::new)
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
                identity: self.identity(),
            };
            if let Err(error) = part.validate() {
                verdict.refusal = Some(("UnsupportedValue", error.to_string()));
                break;
            }
            part.rules = rules::translate(route, backends, compile, is_passthrough, verdict)?;
            if self.is_guarded() && part.rules.len() < route.rules().len() {
                part.rules.extend(part.closed().rules);
                let why = verdict.refusal.as_mut().map(|(_, why)| why).or(verdict.dropped.as_mut());
                why.into_iter()
                    .for_each(|why| why.push_str("; it is behind sign-in, so its hosts get 500"));
            }
            parts.extend(Some(part).filter(has_listeners));
        }
        Ok(parts)
    }

    /// Its last good version, on the listeners that still take it.
    fn restore(&self, last_good: &[tenbin_site::Route]) -> Vec<tenbin_site::Route> {
        let part = |is_passthrough| {
            let (name, served) = (self.name(is_passthrough), self.served(is_passthrough));
            let mut part = last_good.iter().find(|old| old.name == name)?.clone();
            part.identity = self.identity().or(part.identity);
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
