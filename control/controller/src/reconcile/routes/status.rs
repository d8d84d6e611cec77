//! What a route of any kind is told.

use serde_json::json;

use super::{Route, kind_of, listeners_of};
use crate::{
    fleet::Verdict,
    index::{Entry, Link, Parent, Unknown},
    kinds::{
        Fault, Finding, GatewayInstance,
        gateway_api::{Gateway, Listener, ParentStatus, Reference},
        has_same_entries, restamp,
    },
    names::{Key, Owner, key_of},
    reconcile::{
        Action, Edit,
        backends::{Reachability, RouteBackends, Selection},
        class,
        endpoints::{Resolver, Share},
        listeners::{GatewayListener, allows_set},
        owners::{self, Served},
    },
    state::View,
};

const PARTIALLY_INVALID: &str = "PartiallyInvalid";

/// How a route stands with one of its parents, whose Gateway is ours.
struct Attachment<'a> {
    gateway: &'a Gateway,
    /// Of the listeners that take the route.
    ports: Result<Vec<i64>, Fault>,
}

pub(crate) fn status(view: &View, entry: &Entry) -> Option<Edit> {
    let (route, ours) = (kind_of(entry.kind)?.read(entry).ok()?, &view.settings.controller_name);
    let (old, resolver, shares) = (route.statuses, Resolver::new(view), route.shares(view));
    let mut parents: Vec<_> = old.iter().filter(|p| p.controller_name != *ours).cloned().collect();
    for (parent, to) in route.parents() {
        let before = old.iter().find(|p| p.controller_name == *ours && p.parent_ref == *to);
        let Some(found) = attachment(view, (entry, &route), &parent, to).transpose() else {
            continue;
        };
        let judged =
            found.ok().and_then(|found| Some((verdict(view, entry, &route, &found)?, found)));
        let Some((verdict, Attachment { gateway, ports })) = judged else {
            parents.extend(before.cloned());
            continue;
        };
        let unresolved = match &shares {
            Ok(shares) => {
                let own = shares.iter().find_map(|share| share.port.as_ref().err().cloned());
                own.or(verdict.unresolved).or_else(|| {
                    let ports = ports.as_ref().ok().filter(|_| !route.kind.is_proxied)?;
                    endpoint_fault(view, &resolver, (&route, shares), gateway, ports)
                })
            }
            Err(Unknown(why)) => Some(("Unresolved", why.clone())),
        };
        let accepted = Finding::unless("Accepted", ports.err().or(verdict.refusal));
        let dropped = verdict.dropped.filter(|_| accepted.holds);
        let mut findings = vec![accepted, Finding::unless("ResolvedRefs", unresolved)];
        findings
            .extend(dropped.map(|why| Finding::that(PARTIALLY_INVALID, "UnsupportedValue", &why)));
        let before = before.map_or(&[][..], |parent| &parent.conditions);
        let conditions =
            restamp(before, &[PARTIALLY_INVALID], findings, route.generation, view.now);
        let (parent_ref, controller_name) = (to.clone(), ours.clone());
        parents.push(ParentStatus { parent_ref, controller_name, conditions });
    }
    let status = || Action::SetStatus(json!({"status": {"parents": parents}}));
    (!has_same_entries(old, &parents)).then(|| Edit::on(entry, status()))
}

/// The Gateways of ours that have a listener which takes a route.
pub(crate) fn accepting_gateways(view: &View, entry: &Entry) -> Vec<Key> {
    let Some(Ok(route)) = kind_of(entry.kind).map(|kind| kind.read(entry)) else { return vec![] };
    let found = route
        .parents()
        .filter_map(|(parent, to)| attachment(view, (entry, &route), &parent, to).ok()?);
    found.filter(|found| found.ports.is_ok()).map(|found| key_of(found.gateway)).collect()
}

/// What the Gateway's site has made of the route. `None` until it has seen this version.
fn verdict(view: &View, entry: &Entry, route: &Route, found: &Attachment) -> Option<Verdict> {
    if !route.kind.is_proxied || found.ports.is_err() {
        return Some(Verdict::default());
    }
    let verdict = view.verdict(&key_of(found.gateway), &(entry.kind, entry.key.clone()));
    verdict.filter(|verdict| verdict.generation == route.generation).cloned()
}

/// `None` if the parent is not ours.
fn attachment<'a>(
    view: &View<'a>,
    route: (&Entry, &Route),
    parent: &Parent,
    to: &Reference,
) -> Result<Option<Attachment<'a>>, Unknown> {
    let Some((key, of_set)) = listeners_of(view, parent)? else { return Ok(None) };
    let Some(Served::Gateway(gateway)) = owners::find(view, &Owner::Gateway(key))? else {
        return Ok(None);
    };
    let ports = if of_set.is_some() && !allows_set(view, gateway, &parent.key.0) {
        Err(("NoMatchingParent", "the ListenerSet is not allowed on its Gateway".into()))
    } else {
        let has_proxies = class::pool_of(view, &gateway.spec.gateway_class_name).is_some();
        let listener = |spec: &'a Listener| GatewayListener::new(parent, spec, has_proxies);
        attach(view, route, of_set.unwrap_or(&gateway.spec.listeners).iter().map(listener), to)
    };
    Ok(Some(Attachment { gateway, ports }))
}

fn attach<'a>(
    view: &View,
    (entry, route): (&Entry, &Route),
    listeners: impl Iterator<Item = GatewayListener<'a>>,
    to: &Reference,
) -> Result<Vec<i64>, Fault> {
    let mut listeners: Vec<_> = listeners.collect();
    let mut keep = |holds: &dyn Fn(&GatewayListener) -> bool, reason, message: &str| {
        listeners.retain(holds);
        if listeners.is_empty() { Err((reason, message.to_owned())) } else { Ok(()) }
    };
    let message = "its parent has no listener of that name and port";
    keep(&|listener| listener.is_named(to), "NoMatchingParent", message)?;
    let message = "no such listener allows its kind and namespace";
    keep(&|listener| listener.admits(view, entry), "NotAllowedByListeners", message)?;
    let message = "no such listener has any of its hostnames";
    keep(&|listener| listener.shares_a_host(route), "NoMatchingListenerHostname", message)?;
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
    let (link, (namespace, _)) = (Link::Owner(Owner::Gateway(key_of(gateway))), key_of(gateway));
    view.readable::<GatewayInstance>(&link).find_map(|object| {
        let details = &object.spec.tenbin;
        let node_ports = details.source.as_ref()?.uses_node_ports;
        let selection =
            Selection { namespace: &namespace, uses_node_ports: node_ports, backup_services: &[] };
        let reach =
            Reachability::new(view, &details.label, &details.instance.addresses, node_ports);
        let mut listeners = details.instance.listeners.iter().filter(|listener| {
            listener.protocol == route.kind.protocol && ports.contains(&listener.port.into())
        });
        listeners.find_map(|listener| {
            let backends =
                RouteBackends::new(shares, listener, &selection, resolver, &reach).ok()?;
            backends.fault(listener, &reach)
        })
    })
}
