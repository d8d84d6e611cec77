//! What a Gateway asks for, and what it is told.

use std::net::IpAddr;

use kube::Resource;

use super::{
    outcome::Outcome,
    request::{Port, Request},
};
use crate::{
    index::Kind,
    kinds::{
        Fault, Finding,
        gateway_api::{Address, GROUP, Gateway, GatewayStatus, ListenerStatus, Reference},
        stamp,
    },
    names::{Owner, key_of},
    reconcile::{
        Edit, class,
        owners::Served,
        routes::{RouteKind, listeners::GatewayListener},
    },
    state::View,
};

const MOST_ADDRESSES: usize = 16;

pub(super) fn request<'a>(view: &View<'a>, gateway: &'a Gateway) -> Request<'a> {
    let (listeners, addresses) = (GatewayListener::all(gateway), addresses(gateway));
    let is_usable = listeners.iter().any(|listener| listener.fault().is_none());
    let refusal = class::parameters_fault(gateway.spec.infrastructure.parameters_ref.as_ref())
        .or(addresses.clone().err())
        .or_else(|| invalid_listeners(&listeners).filter(|_| !is_usable));
    let (mut ports, mut doubtful_ports) = (vec![], vec![]);
    for listener in &listeners {
        match port(view, gateway, listener) {
            Some(port) => ports.push(port),
            None => doubtful_ports.push(listener.spec.port),
        }
    }
    Request {
        // Without the CRD, the garbage collector would delete each instance that names its owner.
        reference: gateway.owner_ref(&()).filter(|_| view.require(Kind::Gateway).is_ok()),
        refusal,
        ports,
        doubtful_ports,
        addresses: addresses.unwrap_or_default(),
        ..Request::default()
    }
}

fn addresses(gateway: &Gateway) -> Result<Vec<IpAddr>, Fault> {
    let mut addresses = vec![];
    for Address { r#type, value } in &gateway.spec.addresses {
        let unsupported = || ("UnsupportedAddress", format!("{value:?} is not an IPAddress"));
        match (r#type.as_deref().unwrap_or("IPAddress"), value.as_str()) {
            // It asks for any address, which it gets anyway.
            ("IPAddress", "") => {}
            ("IPAddress", text) => addresses.push(text.parse().map_err(|_| unsupported())?),
            _ => return Err(unsupported()),
        }
    }
    Ok(addresses)
}

/// `None` if the listener can't be served.
fn port<'a>(view: &View<'a>, gateway: &Gateway, listener: &GatewayListener) -> Option<Port<'a>> {
    let kind = listener.allowed.filter(|_| listener.fault().is_none())?;
    let routing = match kind.attached(view, &key_of(gateway), listener.spec).into_iter().next() {
        Some(route) => route.and_then(|route| route.routing(view)).map(Some),
        None => view.require(kind.kind).map(|()| None),
    };
    Some(Port { protocol: kind.protocol, number: listener.spec.port.try_into().ok()?, routing })
}

fn invalid_listeners(listeners: &[GatewayListener]) -> Option<Fault> {
    let invalid = listeners.iter().filter(|listener| listener.fault().is_some());
    let names: Vec<_> = invalid.map(|listener| listener.spec.name.as_str()).collect();
    (!names.is_empty() || listeners.is_empty())
        .then(|| ("ListenersNotValid", format!("not valid: {}", names.join(", "))))
}

pub(super) fn status(view: &View, gateway: &Gateway, outcome: Outcome) -> Option<Edit> {
    let Outcome { refusal, programmed, scheduled, vips } = outcome;
    let (listeners, holds) = (GatewayListener::all(gateway), refusal.is_none());
    let accepted = Finding::unless("Accepted", refusal.or_else(|| invalid_listeners(&listeners)));
    let host = Owner::Gateway(key_of(gateway)).hostname(view.settings).filter(|_| !vips.is_empty());
    let vips = vips.iter().map(|vip| ("IPAddress", vip.address.to_string()));
    let addresses =
        host.map(|host| ("Hostname", host)).into_iter().chain(vips).take(MOST_ADDRESSES);

    let old = Served::Gateway(gateway).conditions();
    let findings = [Finding { holds, ..accepted }, programmed.clone(), scheduled];
    let status = GatewayStatus {
        attached_listener_sets: None,
        addresses: addresses
            .map(|(kind, value)| Address { r#type: Some(kind.into()), value })
            .collect(),
        listeners: listeners
            .iter()
            .map(|l| listener_status(view, gateway, l, &programmed))
            .collect(),
        conditions: stamp(old, findings, gateway.metadata.generation, view.now),
    };
    let edit = Edit::status(gateway, gateway.status.as_ref(), &status)?;
    Some(edit.reporting(gateway, old, &programmed))
}

fn listener_status(
    view: &View,
    gateway: &Gateway,
    listener: &GatewayListener,
    programmed: &Finding,
) -> ListenerStatus {
    let unprogrammed = match listener.fault() {
        Some((_, message)) => Some(("Invalid", message)),
        None => (!programmed.holds).then(|| ("Pending", "the Gateway is not programmed".into())),
    };
    let (reason, message) = listener.conflict.clone().unwrap_or(("NoConflicts", String::new()));
    let findings = [
        Finding::unless("Accepted", listener.fault()),
        Finding::unless("ResolvedRefs", listener.odd_kinds.clone()),
        Finding::unless("Programmed", unprogrammed),
        Finding { kind: "Conflicted", holds: listener.conflict.is_some(), reason, message },
    ];
    let mut old = gateway.status.iter().flat_map(|status| &status.listeners);
    let old = old.find(|old| old.name == listener.spec.name).map_or(&[][..], |old| &old.conditions);
    let reference = |route: &RouteKind| Reference {
        group: Some(GROUP.into()),
        kind: Some(route.kind.to_string()),
        ..Reference::default()
    };
    let routes = listener.allowed.map(|kind| kind.attached(view, &key_of(gateway), listener.spec));
    let attached = routes.iter().flatten().flatten().count();
    ListenerStatus {
        name: listener.spec.name.clone(),
        attached_routes: attached.try_into().unwrap_or(i64::MAX),
        supported_kinds: listener.allowed.map(reference).into_iter().collect(),
        conditions: stamp(old, findings, gateway.metadata.generation, view.now),
    }
}
