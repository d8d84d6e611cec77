//! The table of routes.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;
use tenbin_http::{Counts, Event};
use tenbin_server::page::{Excerpt, Page, Search, SortKey, Term, View};
use tenbin_site::{self as document, Listener};

use super::{
    faults::Faults,
    rules::{self, Rule},
    table::Entry,
    traffic::{Figures, Meter},
};

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Condition {
    /// A rule has nowhere to send its requests, or a share of them.
    NoEndpoints,
    Failing,
    Faulty,
    Normal,
}

pub(super) struct Route<'a> {
    site: &'a document::Site,
    route: &'a document::Route,
    condition: Condition,
    fault: Option<&'a str>,
    pub(super) figures: Figures,
    counts: Option<&'a Counts>,
    is_found: bool,
}

#[derive(Serialize)]
pub(super) struct Row {
    id: String,
    site: String,
    name: String,
    condition: Condition,
    hostnames: Excerpt<String>,
    endpoints: usize,
    figures: Figures,
    /// For the one that is open.
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    fault: Option<String>,
    /// Requests since the start, by status.
    statuses: BTreeMap<u16, u64>,
    /// The proxy's own errors, its retries and its ejections since the start.
    events: BTreeMap<&'static str, u64>,
    rules: Page<Rule>,
}

/// What a term finds in a site apart from its routes. It is worked out once, since a site may have
/// a thousand listeners and far more routes.
struct Inherited<'a> {
    term: &'a Term,
    has_name: bool,
    listeners: HashSet<&'a String>,
}

impl<'a> Inherited<'a> {
    fn new(site: &'a document::Site, term: &'a Term) -> Self {
        let found = site.listeners.iter().filter(|listener| listener_has(site, listener, term));
        let has_name = matches!(term, Term::Text(text) if text.is_in(&site.name));
        Self { term, has_name, listeners: found.map(|listener| &listener.name).collect() }
    }

    fn finds(&self, route: &document::Route) -> bool {
        // A route with hostnames of its own serves no other of its listeners' names.
        let inherits = !matches!(self.term, Term::Text(_)) || route.hostnames.is_empty();
        let is_on_one = match &route.listeners {
            Some(names) => names.iter().any(|name| self.listeners.contains(name)),
            None => !self.listeners.is_empty(),
        };
        self.has_name || inherits && is_on_one || route_has(route, self.term)
    }
}

pub(super) fn of<'a>(
    site: &'a tenbin_http::Site,
    faults: &'a Faults,
    search: &Search,
    meter: &mut Meter<'a>,
) -> Vec<Route<'a>> {
    let terms = Vec::from_iter(search.terms().map(|term| Inherited::new(&site.router.site, term)));
    let read = |route: &'a document::Route| {
        let (figures, counts) = meter.read(site.name(), &route.name);
        let fault = faults.of_part(site.name(), "route", &route.name);
        let condition = match fault {
            // The rules of a route with a fault are not those in use.
            None if route.rules.iter().any(rules::lacks_endpoints) => Condition::NoEndpoints,
            _ if figures.is_failing() => Condition::Failing,
            Some(_) => Condition::Faulty,
            None => Condition::Normal,
        };
        let is_found = terms.iter().all(|term| term.finds(route));
        Route { site: &site.router.site, route, condition, fault, figures, counts, is_found }
    };
    site.router.site.routes.iter().map(read).collect()
}

/// By its name, its hostnames, its paths or its endpoints.
pub(super) fn route_has(route: &document::Route, term: &Term) -> bool {
    match term {
        Term::Text(text) => {
            let mut matches = route.rules.iter().flat_map(|rule| &rule.matches);
            text.is_in(&route.name)
                || route.hostnames.iter().any(|hostname| text.is_in_hostname(hostname))
                || matches.any(|one| text.is_in(&one.path.value))
        }
        Term::Sockets(sockets) => backends(route)
            .any(|backend| backend.endpoints.iter().any(|&endpoint| sockets.has(endpoint))),
    }
}

/// By its hostname, or its port at one of the site's addresses.
pub(super) fn listener_has(site: &document::Site, listener: &Listener, term: &Term) -> bool {
    match term {
        Term::Text(text) => listener.hostname.as_ref().is_some_and(|it| text.is_in_hostname(it)),
        Term::Sockets(sockets) => {
            let addresses = site.addresses.iter().flatten().copied().map(Some);
            addresses.chain([None]).any(|at| sockets.overlaps(at, listener.port..=listener.port))
        }
    }
}

fn backends(route: &document::Route) -> impl Iterator<Item = &document::Backend> {
    route.rules.iter().flat_map(|rule| &rule.backends)
}

impl<'a> Route<'a> {
    fn listeners(&self) -> impl Iterator<Item = &'a Listener> {
        self.site.listeners.iter().filter(|listener| self.route.is_on(listener))
    }

    pub(super) fn row(self, view: &View) -> Row {
        let Self { site, route, condition, figures, .. } = self;
        // A name may have a space, but no tab.
        let id = format!("{}\t{}", site.name, route.name);
        let mut hostnames = Vec::from_iter(&route.hostnames);
        if hostnames.is_empty() {
            hostnames.extend(self.listeners().filter_map(|listener| listener.hostname.as_ref()));
            hostnames.sort_unstable();
            hostnames.dedup();
        }
        let mut endpoints = Vec::from_iter(backends(route).flat_map(|backend| &backend.endpoints));
        endpoints.sort_unstable();
        endpoints.dedup();
        Row {
            details: (id == view.get("open")).then(|| self.details(view)),
            id,
            site: site.name.clone(),
            name: route.name.clone(),
            condition,
            hostnames: hostnames.into_iter().cloned().collect(),
            endpoints: endpoints.len(),
            figures,
        }
    }

    fn details(&self, view: &View) -> Details {
        let counts = self.counts.cloned().unwrap_or_default();
        let events = counts.events.into_iter().map(|(event, count)| match event {
            Event::Error(name) | Event::Closed(name) => (name, count),
            Event::Retry => ("retries", count),
            Event::Ejection => ("ejections", count),
            Event::MirrorDropped => ("dropped mirrors", count),
        });
        Details {
            fault: self.fault.map(Into::into),
            statuses: counts.requests.into_iter().collect(),
            events: events.collect(),
            rules: rules::page(self.route, view),
        }
    }
}

impl<'a> Entry<'a> for Route<'a> {
    type Condition = Condition;

    fn site(&self) -> &'a str {
        &self.site.name
    }

    fn problem(&self) -> Option<Condition> {
        (self.condition != Condition::Normal).then_some(self.condition)
    }

    fn is_found(&self, _: &Search) -> bool {
        self.is_found
    }

    fn sort_key(&self, column: &str) -> SortKey<'a> {
        self.figures.sort_key(column).unwrap_or_else(|| match column {
            "name" => SortKey::Text(&self.route.name),
            "site" => SortKey::Text(&self.site.name),
            _ => SortKey::Number(self.condition as u64),
        })
    }
}
