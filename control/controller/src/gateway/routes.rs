//! Attaches routes to listeners, and tells each route how it has fared.

use std::collections::{BTreeMap, HashMap};

use kube::api::ObjectMeta;
use tenbin_slice::Protocol;

use super::{listeners::GatewayListener, services::Services};
use crate::{
    cluster::{Edit, Key},
    kinds::{
        Fault, Finding,
        gateway_api::{GROUP, Gateway, ParentStatus, Reference, RouteSpec, RouteStatus},
        has_same_entries, stamp,
    },
    leader::View,
};

pub(super) fn route_kind(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tcp => "TCPRoute",
        Protocol::Udp => "UDPRoute",
    }
}

/// A TCPRoute or a UDPRoute.
pub(super) struct Route<'a> {
    pub(super) key: &'a Key,
    pub(super) protocol: Protocol,
    spec: &'a RouteSpec,
    meta: &'a ObjectMeta,
    status: Option<&'a RouteStatus>,
    /// For each parent that is ours, by its place in the spec: why it is not accepted.
    verdicts: BTreeMap<usize, Option<Fault>>,
    /// What is wrong with its backends for some Gateway in particular.
    fault: Option<Fault>,
}

impl Route<'_> {
    /// The API allows one rule.
    pub(super) fn backends(&self) -> impl Iterator<Item = &Reference> {
        self.spec.rules.iter().take(1).flat_map(|rule| &rule.backend_refs)
    }
}

pub(super) struct Routes<'a> {
    view: &'a View<'a>,
    /// The oldest first, and then by namespace and name.
    all: Vec<Route<'a>>,
    /// Each route that names the Gateway, with the place of that parent in its spec.
    by_gateway: HashMap<Key, Vec<(usize, usize)>>,
}

impl<'a> Routes<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        let route = |key, protocol, spec, meta, status| Route {
            key,
            protocol,
            spec,
            meta,
            status,
            verdicts: BTreeMap::new(),
            fault: None,
        };
        let tcp = view.snapshot.tcp_routes.iter().map(|(key, r)| {
            route(key, Protocol::Tcp, &r.spec.route, &r.metadata, r.status.as_ref())
        });
        let udp = view.snapshot.udp_routes.iter().map(|(key, r)| {
            route(key, Protocol::Udp, &r.spec.route, &r.metadata, r.status.as_ref())
        });
        let mut all: Vec<_> = tcp.chain(udp).collect();
        all.sort_by_key(|route| (&route.meta.creation_timestamp, route.key));
        let mut by_gateway = HashMap::<_, Vec<_>>::new();
        for (index, route) in all.iter().enumerate() {
            for (place, parent) in
                route.spec.parent_refs.iter().enumerate().filter(|(_, p)| p.is(GROUP, "Gateway"))
            {
                by_gateway.entry(parent.key(&route.key.0)).or_default().push((index, place));
            }
        }
        Self { view, all, by_gateway }
    }

    pub(super) fn get(&self, index: usize) -> &Route<'a> {
        &self.all[index]
    }

    pub(super) fn record_fault(&mut self, index: usize, fault: Option<Fault>) {
        self.all[index].fault = self.all[index].fault.take().or(fault);
    }

    pub(super) fn attach(&mut self, key: &Key, gateway: &'a Gateway) -> Vec<GatewayListener<'a>> {
        let specs = &gateway.spec.listeners;
        let mut listeners: Vec<_> =
            specs.iter().map(|spec| GatewayListener::new(spec, specs)).collect();
        for &(index, place) in self.by_gateway.get(key).into_iter().flatten() {
            let route = &mut self.all[index];
            let mut fault = Some((
                "NoMatchingParent",
                "the Gateway has no listener of that name and port".to_owned(),
            ));
            for listener in
                listeners.iter_mut().filter(|l| l.is_named_by(&route.spec.parent_refs[place]))
            {
                if !listener.allows(route, &key.0, self.view) {
                    fault = fault.and(Some((
                        "NotAllowedByListeners",
                        "no such listener allows its kind and namespace".into(),
                    )));
                    continue;
                }
                fault = None;
                // One route may name the same Gateway twice.
                if listener.routes.last() != Some(&index) {
                    listener.routes.push(index);
                }
            }
            route.verdicts.insert(place, fault);
        }
        listeners
    }

    pub(super) fn statuses(self, services: &Services) -> Vec<Edit> {
        let View { snapshot, settings, now, .. } = self.view;
        let status_of = |route: Route| {
            let (old, ours) =
                (route.status.map_or(&[][..], |status| &status.parents), &settings.controller_name);
            let mut parents: Vec<_> =
                old.iter().filter(|parent| parent.controller_name != *ours).cloned().collect();
            for (&place, verdict) in &route.verdicts {
                let parent_ref = route.spec.parent_refs[place].clone();
                let before =
                    old.iter().find(|p| p.controller_name == *ours && p.parent_ref == parent_ref);
                let findings = [
                    Finding::unless("Accepted", verdict.clone()),
                    Finding::unless(
                        "ResolvedRefs",
                        services.first_fault(&route).or(route.fault.clone()),
                    ),
                ];
                let conditions = stamp(
                    before.map_or(&[], |p| &p.conditions),
                    findings,
                    route.meta.generation,
                    *now,
                );
                parents.push(ParentStatus {
                    parent_ref,
                    controller_name: ours.clone(),
                    conditions,
                });
            }
            let status = (!has_same_entries(old, &parents)).then_some(RouteStatus { parents })?;
            match route.protocol {
                Protocol::Tcp => Edit::status(&*snapshot.tcp_routes[route.key], None, &status),
                Protocol::Udp => Edit::status(&*snapshot.udp_routes[route.key], None, &status),
            }
        };
        self.all.into_iter().filter_map(status_of).collect()
    }
}
