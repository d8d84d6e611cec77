//! One replica's listeners: what is asked for where that can be served, and otherwise what was.

use tenbin_slice::{Listener, limits::BACKENDS_PER_LISTENER};

use super::{
    config::Config,
    request::{Port, Request},
};
use crate::{
    fleet::Label,
    kinds::Fault,
    reconcile::{
        backends::{self, MOST_BACKENDS, Reachability, RouteBackends},
        endpoints::{Resolver, Share},
    },
};

pub(super) struct Inputs<'a> {
    pub(super) request: &'a Request<'a>,
    pub(super) config: &'a Config,
    /// Whether `config` may be used.
    pub(super) is_certain: bool,
    pub(super) last_good: &'a [Listener],
    /// Those of `last_good` that had a route.
    pub(super) routed: &'a [String],
    /// `None` if that can't be told, so that the last good backends stay.
    pub(super) uses_node_ports: Option<bool>,
}

#[derive(Default)]
pub(super) struct Listeners {
    pub(super) all: Vec<Listener>,
    pub(super) routed: Vec<String>,
    /// Some of it needed a last good version, whether or not there was one.
    pub(super) is_partial: bool,
    /// Why it is not all that was asked for.
    pub(super) fault: Option<Fault>,
    /// Why some endpoints are left out.
    pub(super) endpoint_fault: Option<Fault>,
}

impl Inputs<'_> {
    fn old(&self, port: &Port) -> Option<&Listener> {
        self.last_good.iter().find(|old| (old.protocol, old.port) == (port.protocol, port.number))
    }

    /// While it is refused, no port is opened or closed.
    fn is_frozen(&self) -> bool {
        self.request.refusal.is_some() || !self.is_certain
    }

    /// The last good version, with the sources that the class enforces.
    fn keep(&self, old: &Listener) -> Listener {
        let allowed_sources = self.config.enforced_sources.clone().or(old.allowed_sources.clone());
        Listener { allowed_sources, ..old.clone() }
    }

    /// With no backends yet.
    fn settings(&self, port: &Port, label: &Label, made: &mut Listeners) -> Option<Listener> {
        let old = self.old(port);
        let is_new_welcome = port.is_valid && !self.is_frozen();
        made.is_partial |= !is_new_welcome;
        if old.is_none() && !is_new_welcome {
            return None;
        }
        if self.is_certain {
            let fresh =
                self.config.options.listener(port.protocol, port.number).map_err(str::to_owned);
            match fresh.and_then(|fresh| label.missing_feature(&fresh).map_or(Ok(fresh), Err)) {
                Ok(fresh) => return Some(fresh),
                Err(why) => {
                    let message = format!(
                        "its policy doesn't fit {} port {}: {why}",
                        port.protocol, port.number
                    );
                    made.fault.get_or_insert(("Invalid", message));
                }
            }
        }
        made.is_partial = true;
        Some(Listener { backends: vec![], reject_weight: 0, ..self.keep(old?) })
    }

    /// `None` if the last good backends must stay.
    fn shares<'p>(&self, port: &'p Port, made: &mut Listeners) -> Option<&'p [Share<'p>]> {
        let Port { protocol, number, definition, .. } = port;
        let record = format!("{protocol}/{number}/{definition}");
        let had_route = self.routed.contains(&record);
        let has_route = port.shares.as_ref().map_or(had_route, Option::is_some);
        made.routed.extend((has_route && !definition.is_empty()).then_some(record));
        let is_lost = !had_route && self.old(port).is_some_and(|old| !old.backends.is_empty());
        match port.shares.as_ref().ok()? {
            None if is_lost => {
                let message = format!(
                    "the route of {protocol} port {number} went with its CRD, or while its \
                     instance was lost; apply it again"
                );
                made.fault.get_or_insert(("Invalid", message));
                None
            }
            shares => Some(shares.as_deref().unwrap_or_default()),
        }
    }

    pub(super) fn listeners(&self, resolver: &Resolver, reach: &Reachability) -> Listeners {
        let (mut made, mut planned) = (Listeners::default(), Vec::<(Listener, _)>::new());
        let is_for = |listener: &Listener, port: &Port| {
            (listener.protocol, listener.port) == (port.protocol, port.number)
        };
        // The valid ones first, since one that is not may stand for the same port.
        let mut ports: Vec<_> = self.request.ports.iter().collect();
        ports.sort_by_key(|port| !port.is_valid);
        for port in &ports {
            if planned.iter().any(|(listener, _)| is_for(listener, port)) {
                continue;
            }
            let Some(mut listener) = self.settings(port, reach.label, &mut made) else { continue };
            let backends = self.shares(port, &mut made).zip(self.uses_node_ports);
            let backends = backends.and_then(|(shares, node_ports)| {
                RouteBackends::new(shares, &listener, node_ports, resolver, reach).ok()
            });
            let backends = backends.unwrap_or_else(|| {
                made.is_partial = true;
                if let Some(old) = self.old(port) {
                    (listener.backends, listener.reject_weight) =
                        (old.backends.clone(), old.reject_weight);
                }
                RouteBackends::default()
            });
            planned.push((listener, backends));
        }
        if self.is_frozen() {
            let unnamed = self.last_good.iter().filter(|old| !ports.iter().any(|p| is_for(old, p)));
            planned.extend(unnamed.map(|old| (self.keep(old), RouteBackends::default())));
        }
        made.fill(planned, reach);
        made
    }
}

impl Listeners {
    fn fill(&mut self, planned: Vec<(Listener, RouteBackends)>, reach: &Reachability) {
        let cap = backends::cap(planned.iter().map(|(_, backends)| backends));
        if let Some(cap) = cap {
            let message = format!(
                "it is past the limit of {BACKENDS_PER_LISTENER} endpoints a listener or \
                 {MOST_BACKENDS} in all, so only {cap} of each Service are used"
            );
            self.fault.get_or_insert(("Invalid", message));
        }
        for (mut listener, backends) in planned {
            self.endpoint_fault =
                self.endpoint_fault.take().or_else(|| backends.fault(&listener, reach));
            backends.fill(&mut listener, cap.unwrap_or(usize::MAX), reach);
            self.all.push(listener);
        }
    }
}
