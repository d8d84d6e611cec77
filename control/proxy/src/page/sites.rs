//! The table of sites.

use std::{collections::BTreeSet, net::IpAddr};

use serde::Serialize;
use tenbin_server::page::{Excerpt, Page, Search, SortKey, Term, View};
use tenbin_site::{self as document, Protocol};

use super::{
    faults::{ByPart, Faults},
    routes::{Route, listener_has, route_has},
    table::Entry,
    traffic::{Figures, Meter},
};

const LISTENER_ROWS: usize = 25;

/// The worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Condition {
    Failing,
    Faulty,
    RouteProblems,
    Normal,
}

pub(super) struct Site<'a> {
    document: &'a document::Site,
    condition: Condition,
    faults: Option<&'a ByPart>,
    route_problems: usize,
    figures: Figures,
    connections: u32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    id: String,
    condition: Condition,
    fault_count: usize,
    routes: usize,
    route_problems: usize,
    /// `None` for any.
    addresses: Option<Excerpt<IpAddr>>,
    ports: Excerpt<u16>,
    figures: Figures,
    connections: u32,
    /// For the one that is open.
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    faults: Excerpt<String>,
    listeners: Page<Listener>,
}

#[derive(Serialize)]
struct Listener {
    name: String,
    protocol: Protocol,
    port: u16,
    hostname: Option<String>,
    invalid: bool,
    certificates: usize,
    acme: bool,
}

impl<'a> Site<'a> {
    pub(super) fn new(
        site: &'a tenbin_http::Site,
        routes: &[Route],
        faults: &'a Faults,
        meter: &mut Meter,
    ) -> Self {
        let (unrouted, _) = meter.read(site.name(), "");
        let figures = routes.iter().fold(unrouted, |sum, route| sum + route.figures);
        let route_problems = routes.iter().filter_map(Route::problem).count();
        let faults = faults.of_site(site.name());
        let condition = match faults {
            _ if figures.is_failing() => Condition::Failing,
            Some(_) => Condition::Faulty,
            None if route_problems > 0 => Condition::RouteProblems,
            None => Condition::Normal,
        };
        let (document, connections) = (&*site.router.site, site.load().connections);
        Self { document, condition, faults, route_problems, figures, connections }
    }

    fn faults(&self) -> impl Iterator<Item = (&String, &String)> {
        let parts = self.faults.into_iter().flatten();
        parts.flat_map(|(part, reasons)| reasons.iter().map(move |reason| (part, reason)))
    }

    pub(super) fn row(self, view: &View) -> Row {
        let Self { document, condition, route_problems, figures, connections, .. } = self;
        let ports: BTreeSet<_> = document.listeners.iter().map(|listener| listener.port).collect();
        Row {
            id: document.name.clone(),
            condition,
            fault_count: self.faults().count(),
            routes: document.routes.len(),
            route_problems,
            addresses: document.addresses.as_ref().map(|all| all.iter().copied().collect()),
            ports: ports.into_iter().collect(),
            figures,
            connections,
            details: (document.name == view.get("open")).then(|| self.details(view)),
        }
    }

    fn details(&self, view: &View) -> Details {
        let listeners = Page::of(&self.document.listeners, view.get("subpage"), LISTENER_ROWS);
        Details {
            faults: self.faults().map(|(part, reason)| format!("{part}: {reason}")).collect(),
            listeners: listeners.map(|listener| Listener {
                name: listener.name.clone(),
                protocol: listener.protocol,
                port: listener.port,
                hostname: listener.hostname.clone(),
                invalid: listener.invalid,
                certificates: listener.certificates.as_ref().map_or(0, Vec::len),
                acme: listener.acme,
            }),
        }
    }
}

impl<'a> Entry<'a> for Site<'a> {
    type Condition = Condition;

    fn site(&self) -> &'a str {
        &self.document.name
    }

    fn problem(&self) -> Option<Condition> {
        (self.condition != Condition::Normal).then_some(self.condition)
    }

    fn is_found(&self, search: &Search) -> bool {
        let site = self.document;
        search.all(|term| {
            matches!(term, Term::Text(text) if text.is_in(&site.name))
                || site.listeners.iter().any(|listener| listener_has(site, listener, term))
                || site.routes.iter().any(|route| route_has(route, term))
        })
    }

    fn sort_key(&self, column: &str) -> SortKey<'a> {
        self.figures.sort_key(column).unwrap_or_else(|| match column {
            "name" => SortKey::Text(&self.document.name),
            "routes" => SortKey::Number(self.document.routes.len() as u64),
            "connections" => SortKey::Number(self.connections.into()),
            _ => SortKey::Number(self.condition as u64),
        })
    }
}
