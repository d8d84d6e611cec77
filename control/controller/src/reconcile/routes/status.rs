//! What a route of any kind is told.

use serde_json::json;

use super::{
    Route, kind_of,
    listeners::{GatewayListener, admits, is_named},
};
use crate::{
    index::{Entry, Link, Unknown},
    kinds::{
        Fault, Finding, GatewayInstance,
        gateway_api::{Gateway, ParentStatus, Reference},
        has_same_entries, stamp,
    },
    names::{Owner, key_of},
    reconcile::{
        Action, Edit,
        backends::{Reachability, RouteBackends},
        endpoints::{Resolver, Share},
        owners::{self, Served},
    },
    state::View,
};

pub(crate) fn status(view: &View, entry: &Entry) -> Option<Edit> {
    let (route, ours) = (kind_of(entry.kind)?.read(entry).ok()?, &view.settings.controller_name);
    let (old, resolver, shares) = (route.statuses, Resolver::new(view), route.shares(view));
    let mut parents: Vec<_> = old.iter().filter(|p| p.controller_name != *ours).cloned().collect();
    for (key, parent) in route.parents() {
        let before = old.iter().find(|p| p.controller_name == *ours && p.parent_ref == *parent);
        let gateway = match owners::find(view, &Owner::Gateway(key)) {
            Ok(Some(Served::Gateway(gateway))) => gateway,
            Ok(_) => continue,
            Err(Unknown(_)) => {
                parents.extend(before.cloned());
                continue;
            }
        };
        let ports = attach(view, (entry, &route), gateway, parent);
        let unresolved = match &shares {
            Ok(shares) => {
                shares.iter().find_map(|share| share.port.as_ref().err().cloned()).or_else(|| {
                    endpoint_fault(view, &resolver, (&route, shares), gateway, ports.as_ref().ok()?)
                })
            }
            Err(Unknown(why)) => Some(("Unresolved", why.clone())),
        };
        let findings =
            [Finding::unless("Accepted", ports.err()), Finding::unless("ResolvedRefs", unresolved)];
        let before = before.map_or(&[][..], |parent| &parent.conditions);
        let conditions = stamp(before, findings, route.generation, view.now);
        let (parent_ref, controller_name) = (parent.clone(), ours.clone());
        parents.push(ParentStatus { parent_ref, controller_name, conditions });
    }
    let status = || Action::SetStatus(json!({"status": {"parents": parents}}));
    (!has_same_entries(old, &parents)).then(|| Edit::on(entry, status()))
}

/// The ports of the listeners that take the route.
fn attach(
    view: &View,
    (entry, route): (&Entry, &Route),
    gateway: &Gateway,
    parent: &Reference,
) -> Result<Vec<i64>, Fault> {
    let mut listeners = GatewayListener::all(gateway);
    listeners.retain(|listener| is_named(listener.spec, parent));
    if listeners.is_empty() {
        let message = "the Gateway has no listener of that name and port";
        return Err(("NoMatchingParent", message.into()));
    }
    let (namespace, _) = key_of(gateway);
    listeners.retain(|listener| {
        listener.allowed.is_some_and(|allowed| allowed.kind == route.kind.kind)
            && admits(view, listener.spec, &namespace, entry)
    });
    if listeners.is_empty() {
        let message = "no such listener allows its kind and namespace";
        return Err(("NotAllowedByListeners", message.into()));
    }
    Ok(listeners.iter().map(|listener| listener.spec.port).collect())
}

/// What is wrong with its endpoints where the Gateway's instances are.
fn endpoint_fault(
    view: &View,
    resolver: &Resolver,
    (route, shares): (&Route, &[Share]),
    gateway: &Gateway,
    ports: &[i64],
) -> Option<Fault> {
    let link = Link::Owner(Owner::Gateway(key_of(gateway)));
    view.readable::<GatewayInstance>(&link).find_map(|object| {
        let details = &object.spec.tenbin;
        let reach = Reachability::new(view, &details.label, &details.instance.addresses);
        let node_ports = details.source.as_ref()?.uses_node_ports;
        let mut listeners = details.instance.listeners.iter().filter(|listener| {
            listener.protocol == route.kind.protocol && ports.contains(&listener.port.into())
        });
        listeners.find_map(|listener| {
            let backends =
                RouteBackends::new(shares, listener, node_ports, resolver, &reach).ok()?;
            backends.fault(listener, &reach)
        })
    })
}
