//! Searches and sorts all the listeners, and makes the rows of one page.

use std::collections::BTreeMap;

use serde::Serialize;
use tenbin_api::ListenerStatus;
use tenbin_forward::{ListenerTraffic, Millis};
use tenbin_server::page::{Page, ROWS, Search, SortKey, Term, View};

use super::{
    backends::Details,
    health::{Condition, ListenerHealth},
    traffic::{Figures, Meter},
};
use crate::{
    overview::{backend_statuses, listener_counts, listener_status},
    tables,
};

#[derive(Serialize)]
pub(super) struct Table {
    pub(super) summary: Summary,
    search: Search,
    #[serde(flatten)]
    page: Page<Row>,
}

/// Of all the listeners, whatever the search.
#[derive(Default, Serialize)]
pub(super) struct Summary {
    pub(super) listeners: usize,
    pub(super) backends: usize,
    pub(super) flows: u64,
    pub(super) conditions: BTreeMap<Condition, usize>,
}

#[derive(Serialize)]
struct Row {
    id: String,
    #[serde(flatten)]
    status: ListenerStatus,
    #[serde(flatten)]
    health: ListenerHealth,
    figures: Figures,
    /// For the one that is open.
    #[serde(flatten)]
    details: Option<Details>,
}

struct Found<'a> {
    listener: ListenerTraffic<'a>,
    health: ListenerHealth,
    figures: Figures,
}

impl Table {
    pub(super) fn new(
        tables: &tables::Snapshot,
        now: Millis,
        view: &View,
        mut meter: Meter,
    ) -> Self {
        let (search, only_problems) = (view.search(), view.only_problems());
        let (mut summary, mut found) = (Summary::default(), vec![]);
        for listener in tables.listeners.traffic() {
            let health = ListenerHealth::of(&listener, tables, now);
            let counts = listener_counts(&listener, tables);
            // Also of those that are not shown, so that the next search has their rates at once.
            let figures = meter.read(listener.service, counts);
            summary.add(&health, counts.flows);
            if (!only_problems || health.condition.is_a_problem())
                && view.allows("label", listener.label)
                && search.all(|term| has(&listener, &health, term))
            {
                found.push(Found { listener, health, figures });
            }
        }
        view.sort(&mut found, Found::sort_key);
        let page = Page::of(found, view.get("page"), ROWS);
        let page = page.map(|Found { listener, health, figures }| {
            let id = listener.service.to_string();
            let backends =
                (id == view.get("open")).then(|| backend_statuses(&listener, tables, now));
            // A caller who asks for no page of the backends gets them all, as in the first release.
            let unpaged = backends.as_ref().filter(|_| view.get("subpage").is_empty()).cloned();
            let status = ListenerStatus { backends: unpaged, ..listener_status(&listener, tables) };
            let details = backends.map(|all| Details::new(&listener, all, view, &mut meter));
            Row { id, status, health, figures, details }
        });
        Self { summary, search, page }
    }
}

impl Summary {
    fn add(&mut self, health: &ListenerHealth, flows: u64) {
        self.listeners += 1;
        self.backends += health.backend_count;
        self.flows += flows;
        *self.conditions.entry(health.condition).or_default() += 1;
    }
}

fn has(listener: &ListenerTraffic, health: &ListenerHealth, term: &Term) -> bool {
    let ListenerTraffic { label, instance, spec, service, backends, .. } = listener;
    match term {
        Term::Sockets(sockets) => {
            sockets.overlaps(Some(service.address), spec.ports())
                || backends.iter().any(|backend| sockets.has(backend.endpoint))
        }
        Term::Text(text) => {
            let header = spec.proxy_protocol.map(|version| format!(" with PROXY {version}"));
            let (name, mode, header) =
                (&instance.name, spec.forwarding, header.unwrap_or_default());
            let drained = if health.drained > 0 { " drained" } else { "" };
            text.is_in(&format!("{label} {name} {} {mode}{header}{drained}", service.protocol))
        }
    }
}

impl<'a> Found<'a> {
    fn sort_key(&self, column: &str) -> SortKey<'a> {
        let ListenerTraffic { label, instance, spec, service, .. } = self.listener;
        self.figures.sort_key(column).unwrap_or_else(|| match column {
            "address" => SortKey::Socket(service.endpoint()),
            "instance" => SortKey::Text(&instance.name),
            "label" => SortKey::Text(label),
            "mode" => SortKey::Number(spec.forwarding as u64),
            _ => SortKey::Number(self.health.condition as u64),
        })
    }
}
