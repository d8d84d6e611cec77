//! One site's routes, with an index by host and path for each listener.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use tenbin_site::{self as site, BackendTls, Match, Patterns, Protocol, Scheme, Site};

use crate::{
    Found, Request,
    hosts::Hosts,
    matcher::{Budget, Compile, Matcher, Mismatch, Slot},
    path,
    paths::Paths,
    rule::{Rule, TlsSettings},
};

/// A listener or a route that can't be used as it is written, while the rest of its site is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Fault {
    pub site: String,
    /// Such as `listener "https"`.
    pub part: String,
    pub reason: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "site {:?}, {}: {}", self.site, self.part, self.reason)
    }
}

/// What metrics and the log know a route by.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Route {
    pub site: Arc<str>,
    /// Empty for requests that no route took.
    pub name: Box<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    NoRoute,
    /// A backend might read the path as one that belongs to another rule.
    AmbiguousPath,
    /// Trying the rules on it would take too long.
    TooCostly,
}

pub struct Router {
    pub site: Arc<Site>,
    pub unrouted: Arc<Route>,
    pub backend_tls: Vec<BackendTls>,
    pub faults: Vec<Fault>,
    pub(crate) routes: Vec<(Arc<Route>, Box<[Rule]>)>,
    /// Of each of those in the site.
    places: Vec<usize>,
    pub(crate) matchers: Vec<Matcher>,
    /// For each of the site's listeners.
    pub(crate) listeners: Vec<Index>,
    /// Earlier versions of routes, in use since the new ones have faults.
    kept: Vec<site::Route>,
    /// Of the site's own routes, and of those in `kept`, which the others must not crowd out.
    patterns: [Patterns; 2],
}

pub(crate) struct Index {
    pub(crate) hosts: Hosts<Paths>,
    origin: (Scheme, u16),
}

fn matchers(place: usize, route: &site::Route, compile: Compile) -> Result<Vec<Matcher>, String> {
    let (any, mut matchers) = ([Match::default()], vec![]);
    for (index, rule) in route.rules.iter().enumerate() {
        for one in if rule.matches.is_empty() { &any } else { &rule.matches[..] } {
            let matcher = Matcher::new(place, index, one, compile);
            matchers.push(matcher.map_err(|why| format!("rules[{index}]: {why}"))?);
        }
    }
    Ok(matchers)
}

impl Router {
    /// Takes a valid site. A route with a fault stays as `previous` had it, or else is left out.
    pub fn new(site: Arc<Site>, previous: Option<&Self>) -> Self {
        let (mut used, mut all, mut faults) = (vec![], vec![], vec![]);
        let [mut own, mut of_kept] = <[Patterns; 2]>::default();
        let known = || previous.into_iter().flat_map(|router| &router.patterns);
        let compile = &mut |text: &str| own.get(text, known()).pattern;
        let reuse = &mut |text: &str| of_kept.get(text, known()).pattern;
        if site.routes.iter().any(|route| route.identity.is_some()) {
            // First, so that there is always room for it.
            drop(reuse(site::Route::ANY_PATH));
        }
        let mut places = vec![];
        for (place, route) in site.routes.iter().enumerate() {
            let usable = match matchers(used.len(), route, compile) {
                Ok(matchers) => Some((Cow::Borrowed(route), matchers)),
                Err(why) => {
                    // A guarded route's last version could lack paths that are to be guarded.
                    let stand_in = match route.identity {
                        Some(_) => {
                            Some((route.closed(), "it is behind sign-in, so its hosts get 500"))
                        }
                        None => previous
                            .and_then(|router| router.open_route(&route.name))
                            .map(|old| (old.clone(), "its last good version stays")),
                    };
                    let stand_in = stand_in.and_then(|(other, fate)| {
                        let matchers = matchers(used.len(), &other, reuse).ok()?;
                        Some(((Cow::Owned(other), matchers), fate))
                    });
                    let (usable, fate) = stand_in.unzip();
                    let reason = format!("{why}; {}", fate.unwrap_or("it is left out"));
                    let part = format!("route {:?}", route.name);
                    faults.push(Fault { site: site.name.clone(), part, reason });
                    usable
                }
            };
            if let Some((route, matchers)) = usable {
                used.push(route);
                places.push(place);
                all.extend(matchers);
            }
        }
        // Stable, so ties go to the earlier route and then the earlier rule.
        all.sort_by_key(Matcher::rank);

        let (mut tls, name) = (TlsSettings::default(), Arc::<str>::from(site.name.as_str()));
        let named = |route: &str| Arc::new(Route { site: name.clone(), name: route.into() });
        let routes = used.iter().map(|route| {
            let rules = route.rules.iter().enumerate();
            (named(&route.name), rules.map(|(at, rule)| Rule::new(at, rule, &mut tls)).collect())
        });
        Self {
            routes: routes.collect(),
            places,
            backend_tls: tls.into_list(),
            listeners: site.listeners.iter().map(|on| Index::new(on, &used, &all)).collect(),
            kept: used
                .into_iter()
                .filter(|r| matches!(r, Cow::Owned(_)))
                .map(Cow::into_owned)
                .collect(),
            unrouted: named(""),
            matchers: all,
            patterns: [own, of_kept],
            faults,
            site,
        }
    }

    /// The version in use, unless it is behind sign-in.
    fn open_route(&self, name: &str) -> Option<&site::Route> {
        let route = self.kept.iter().chain(&self.site.routes).find(|route| route.name == name);
        route.filter(|route| route.identity.is_none())
    }

    pub fn routes(&self) -> impl Iterator<Item = &Arc<Route>> {
        self.routes.iter().map(|(route, _)| route).chain([&self.unrouted])
    }

    /// `listener` is its place in the site.
    #[inline]
    pub fn find(&self, listener: usize, request: &Request) -> Result<Found<'_>, Miss> {
        let first = self.first(listener, request, request.path())?.ok_or(Miss::NoRoute)?;
        if let Some(path) = &request.lenient_path {
            // A rule that spells out the odd characters has asked for them.
            let is_asked_for = match &first.slot {
                Slot::Exact(own) | Slot::Prefix(own) => path::lenient_reading(own) != Ok(None),
                Slot::Pattern => false,
            };
            let other = self.first(listener, request, path)?;
            if !is_asked_for
                && other.is_some_and(|o| (o.route, o.rule) != (first.route, first.rule))
            {
                return Err(Miss::AmbiguousPath);
            }
        }
        Ok(self.found(listener, first))
    }

    /// For a TLS listener, by the server name alone.
    pub fn find_stream(&self, listener: usize, host: &str) -> Option<Found<'_>> {
        let paths = self.listeners[listener].hosts.matching(host).next()?;
        Some(self.found(listener, &self.matchers[paths.candidates("/").next()?]))
    }

    #[inline]
    fn first(
        &self,
        listener: usize,
        request: &Request,
        path: &str,
    ) -> Result<Option<&Matcher>, Miss> {
        let mut budget = Budget::default();
        for paths in self.listeners[listener].hosts.matching(request.host()) {
            for matcher in paths.candidates(path).map(|number| &self.matchers[number]) {
                match matcher.check(request, path, &mut budget) {
                    Ok(()) => return Ok(Some(matcher)),
                    Err(Mismatch::Budget) => return Err(Miss::TooCostly),
                    Err(_) => {}
                }
            }
        }
        Ok(None)
    }

    #[inline]
    pub(crate) fn found(&self, listener: usize, matcher: &Matcher) -> Found<'_> {
        let (route, rules) = &self.routes[matcher.route];
        let prefix_len = if let Slot::Prefix(prefix) = &matcher.slot { prefix.len() } else { 0 };
        let origin = self.listeners[listener].origin;
        Found {
            route,
            place: self.places[matcher.route],
            rule: &rules[matcher.rule],
            prefix_len,
            origin,
        }
    }
}

impl AsRef<Self> for Router {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl Index {
    fn new(listener: &site::Listener, routes: &[Cow<site::Route>], matchers: &[Matcher]) -> Self {
        let is_on: Vec<_> = routes.iter().map(|route| route.is_on(listener)).collect();
        let mut hosts = Hosts::<Paths>::default();
        for (number, matcher) in matchers.iter().enumerate().filter(|(_, m)| is_on[m.route]) {
            let names = &routes[matcher.route].hostnames;
            let any = names.is_empty().then_some(None);
            for name in names.iter().map(|name| Some(name.as_str())).chain(any) {
                let slot = match listener.protocol {
                    Protocol::Tls if matcher.rule > 0 => continue,
                    Protocol::Tls => &Slot::Prefix("".into()),
                    _ => &matcher.slot,
                };
                hosts.get_or_insert(name, Paths::default).push(slot, number);
            }
        }
        let scheme = if listener.protocol == Protocol::Http { Scheme::Http } else { Scheme::Https };
        Self { hosts, origin: (scheme, listener.port) }
    }
}
