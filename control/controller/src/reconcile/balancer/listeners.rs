//! One replica's listeners: what is asked for where that can be served, and otherwise what was.

use tenbin_slice::{Listener, Protocol, limits::BACKENDS_PER_LISTENER};

use super::{
    config::{Config, MOST_DENIED_IN_ALL},
    proxies::Proxies,
    ranges,
    request::{Port, Request},
};
use crate::{
    fleet::Label,
    index::Unknown,
    kinds::{Fault, RouteRecord},
    names::{Key, Owner},
    reconcile::{
        backend_names,
        backends::{self, MOST_BACKENDS, Reachability, RouteBackends, Selection},
        endpoints::{Resolver, Routing, ServicePort, Share},
        policies::union,
        proxied::is_proxied,
        routes,
    },
    state::View,
};

pub(super) struct Inputs<'v, 'a> {
    pub(super) view: &'v View<'a>,
    pub(super) owner: &'v Owner,
    pub(super) request: &'v Request<'a>,
    pub(super) config: &'v Config,
    /// Whether `config` may be used.
    pub(super) is_certain: bool,
    pub(super) last_good: &'a [Listener],
    /// The routes of `last_good`.
    pub(super) routes: &'a [RouteRecord],
    pub(super) proxies: &'v Proxies,
    /// `None` if that can't be told, so that the last good backends stay.
    pub(super) uses_node_ports: Option<bool>,
    /// `None` if its instance has no record of them.
    pub(super) backup_services: Option<&'v [String]>,
}

#[derive(Default)]
pub(super) struct Listeners {
    pub(super) all: Vec<Listener>,
    pub(super) routes: Vec<RouteRecord>,
    /// Some of it needed a last good version, whether or not there was one.
    pub(super) is_partial: bool,
    /// Why it is not all that was asked for.
    pub(super) fault: Option<Fault>,
    /// Why some of a Service's own endpoints are left out.
    pub(super) endpoint_fault: Option<Fault>,
}

impl<'a> Inputs<'_, 'a> {
    fn old(&self, port: &Port) -> Option<&Listener> {
        self.last_good.iter().find(|old| (old.protocol, old.port) == (port.protocol, port.number))
    }

    /// The same, unless it led to proxies. Those must not stay behind a listener with other settings.
    fn old_direct(&self, port: &Port) -> Option<&Listener> {
        self.old(port).filter(|old| !is_proxied(old))
    }

    fn old_route(&self, protocol: Protocol, port: u16) -> Option<&RouteRecord> {
        self.routes.iter().find(|route| (route.protocol, route.port) == (protocol, port))
    }

    /// While it is refused, no port is opened or closed.
    fn is_frozen(&self) -> bool {
        self.request.refusal.is_some() || !self.is_certain
    }

    /// The ports that are no longer asked for, and stay for now with the routes that they had.
    fn kept_ports(&self) -> Vec<Port<'a>> {
        let Request { ports, doubtful_ports, keeps_ports, is_site_frozen, .. } = self.request;
        let stays = |old: &&Listener| {
            (self.is_frozen()
                || *keeps_ports
                || (*is_site_frozen && is_proxied(old))
                || doubtful_ports.contains(&old.port.into()))
                && ports.iter().all(|port| (port.protocol, port.number) != (old.protocol, old.port))
        };
        let keep = |old @ &Listener { protocol, port: number, .. }: &Listener| {
            if is_proxied(old) {
                return Port::proxied(protocol, number);
            }
            let route = self.old_route(protocol, number).ok_or(Unknown("it has no route".into()));
            let routing =
                route.and_then(|route| routes::recorded(self.view, self.owner.key(), route));
            Port { protocol, number, is_proxied: false, routing }
        };
        self.last_good.iter().filter(stays).map(keep).collect()
    }

    /// With no backends yet.
    fn settings(&self, port: &Port, label: &Label, made: &mut Listeners) -> Option<Listener> {
        let (old, Port { protocol, number, .. }) = (self.old(port), port);
        if self.is_certain && (old.is_some() || !self.is_frozen()) {
            let fresh = self
                .config
                .options
                .listener(*protocol, *number, port.is_proxied)
                .map_err(str::to_owned);
            match fresh.and_then(|fresh| label.missing_feature(&fresh).map_or(Ok(fresh), Err)) {
                Ok(fresh) => return Some(fresh),
                Err(why) => {
                    let message = format!("its policy doesn't fit {protocol} port {number}: {why}");
                    made.fault.get_or_insert(("Invalid", message));
                }
            }
        }
        made.is_partial = true;
        let (old, enforced) = (old?.clone(), &self.config.enforced);
        let allowed_sources = enforced.allowed.clone().or(old.allowed_sources);
        let preserve_source = old.preserve_source && !enforced.forbids_preserve_source;
        let kept = Listener {
            backends: vec![],
            reject_weight: 0,
            allowed_sources,
            preserve_source,
            ..old
        };
        let denied_sources = union(&kept.denied_sources, &enforced.denied);
        let guarded = Listener { denied_sources, ..kept.clone() };
        // A holder that is too old for the list would get no more of the instance's changes.
        let is_too_new = label.missing_feature(&guarded).is_some();
        Some(if is_too_new && label.missing_feature(&kept).is_none() { kept } else { guarded })
    }

    /// A Service has no route to name its backups in, so they serve on the same port as it does.
    fn own_backups(&self, port: &Port, selection: &Selection) -> Result<Vec<Share<'a>>, Unknown> {
        let Owner::Service(own) = self.owner else { return Ok(vec![]) };
        let share = |service: Key| {
            let (protocol, number) = (port.protocol, port.number.into());
            let port = match service.0 == own.0 {
                true => ServicePort::find(self.view, service.clone(), protocol, number)?,
                false => Err(("RefNotPermitted", "its backups must be in its namespace".into())),
            };
            Ok(Share { weight: 1, service, port })
        };
        selection.backups().filter(|service| service != own).map(share).collect()
    }

    /// `None` if the last good backends must stay.
    fn backends(
        &self,
        (port, listener): (&Port<'a>, &Listener),
        (resolver, reach): (&Resolver, &Reachability),
        made: &mut Listeners,
    ) -> Option<RouteBackends> {
        let shares = self.shares(port, made)?;
        let had_backups = self.old(port).is_some_and(|old| old.backends.iter().any(|b| b.backup));
        let selection = Selection {
            namespace: self.owner.namespace(),
            uses_node_ports: self.uses_node_ports?,
            backup_services: self.backup_services.or((!had_backups).then_some(&[]))?,
        };
        let backups = self.own_backups(port, &selection).ok()?;
        RouteBackends::new(shares.iter().chain(&backups), listener, &selection, resolver, reach)
            .ok()
    }

    /// `None` if the last good backends must stay.
    fn shares<'p>(&self, port: &'p Port<'a>, made: &mut Listeners) -> Option<&'p [Share<'a>]> {
        let &Port { protocol, number, .. } = port;
        let (old, definition) =
            (self.old_route(protocol, number), routes::definition(self.view, protocol));
        match &port.routing {
            Ok(Some(Routing { route, shares })) => {
                made.routes.extend(route.clone().map(|(namespace, name)| RouteRecord {
                    protocol,
                    port: number,
                    namespace,
                    name,
                    definition: definition.into(),
                }));
                return Some(shares);
            }
            Ok(None) => {
                let was_meant = old.is_some_and(|old| old.definition == definition);
                if was_meant || self.old_direct(port).is_none_or(|old| old.backends.is_empty()) {
                    return Some(&[]);
                }
                let message = format!(
                    "the route of {protocol} port {number} went with its CRD, or while its \
                     instance was lost; apply it again"
                );
                made.fault.get_or_insert(("Invalid", message));
            }
            Err(Unknown(_)) => {}
        }
        made.routes.extend(old.cloned());
        None
    }

    pub(super) fn listeners(&self, resolver: &Resolver, reach: &Reachability) -> Listeners {
        let (kept, mut planned) = (self.kept_ports(), vec![]);
        let is_partial = self.is_frozen() || !self.request.doubtful_ports.is_empty();
        let mut made = Listeners { is_partial, ..Listeners::default() };
        let ports = self.request.ports.iter().chain(&kept);
        let mut all: Vec<_> = ports
            .filter_map(|port| Some((port, self.settings(port, reach.label, &mut made)?)))
            .collect();
        let (overlap, excess) =
            (ranges::separate(&mut all, self.last_good), close_excess(&mut all));
        made.fault = excess.or(made.fault).or(overlap);
        for (port, mut listener) in all {
            if is_proxied(&listener) {
                listener.backends.clone_from(&self.proxies.backends);
                made.all.push(listener);
                continue;
            }
            let backends = self.backends((port, &listener), (resolver, reach), &mut made);
            if let (None, Some(old)) = (&backends, self.old_direct(port)) {
                (listener.backends, listener.reject_weight) =
                    (old.backends.clone(), old.reject_weight);
                // They were not checked for a wider range, or for a check that writes elsewhere.
                listener.end_port = listener.end_port.min(old.end_port);
                if backends::port_written_to(&listener).is_some() {
                    listener.health_check.clone_from(&old.health_check);
                }
            }
            made.is_partial |= backends.is_none();
            planned.push((listener, backends.unwrap_or_default()));
        }
        made.routes.sort_by_key(|route| (route.protocol, route.port));
        // A Gateway's routes say this.
        if matches!(self.owner, Owner::Service(_)) {
            made.endpoint_fault =
                planned.iter().find_map(|(listener, backends)| backends.fault(listener, reach));
        } else if planned.iter().any(|(_, backends)| backends.has_refused_check) {
            // Its routes can't tell once no backend is left, since the instance then omits the port.
            let message = format!("its policy doesn't fit: {}", backends::CHECK_REFUSED);
            made.fault.get_or_insert(("Invalid", message));
        }
        made.fill(planned, reach);
        made
    }
}

/// A class's list can take ports that are in service past the limit, and none may go without it.
fn close_excess(all: &mut Vec<(&Port, Listener)>) -> Option<Fault> {
    let mut total = 0;
    let first = all.iter().position(|(_, listener)| {
        total += listener.denied_sources.len();
        total > MOST_DENIED_IN_ALL
    })?;
    let message = format!(
        "{} of its ports are closed, since their deniedSources and its class's are past the limit \
         of {MOST_DENIED_IN_ALL} in all",
        all.split_off(first).len()
    );
    Some(("Invalid", message))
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
            backends.fill(&mut listener, cap.unwrap_or(usize::MAX), reach);
            let alike = backend_names::assign(&mut listener);
            self.fault = self.fault.take().or(alike);
            self.all.push(listener);
        }
    }
}
