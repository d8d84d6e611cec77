//! What a Gateway asks for, and what it is told.

use std::net::IpAddr;

use kube::Resource;
use tenbin_slice::Protocol;

use super::{
    outcome::Outcome,
    request::{Port, Request},
};
use crate::{
    index::{Kind, Unknown},
    kinds::{
        Fault, Finding,
        gateway_api::{Address, Gateway, GatewayStatus},
        restamp,
    },
    names::{Owner, key_of},
    reconcile::{
        Edit,
        acme::requests,
        certificates, class,
        listeners::{GatewayListener, Merged},
        owners::Served,
    },
    state::View,
};

const MOST_ADDRESSES: usize = 16;
const INSECURE: &str = "InsecureFrontendValidationMode";

pub(super) fn request<'a>(view: &View<'a>, gateway: &'a Gateway) -> Request<'a> {
    let (merged, addresses) = (Merged::of(view, gateway), addresses(gateway));
    let is_accepted = merged.own().iter().any(|listener| listener.fault().is_none());
    let parameters = gateway.spec.infrastructure.parameters_ref.as_ref().map(|_| {
        ("InvalidParameters", "a Gateway takes no parametersRef; use a CycloudGatewayPolicy".into())
    });
    let refusal = parameters
        .or(addresses.clone().err())
        .or_else(|| invalid_listeners(merged.own()).filter(|_| !is_accepted));
    let (mut ports, mut doubtful_ports) = (Vec::<Port>::new(), vec![]);
    for listener in &merged.listeners {
        match port(view, listener) {
            Some(new)
                if ports.iter().any(|p| (p.protocol, p.number) == (new.protocol, new.number)) => {}
            Some(new) => ports.push(new),
            None if listener.is_of_set() => {}
            None => doubtful_ports.push(listener.spec.port),
        }
    }
    let wants_acme = merged.listeners.iter().any(|listener| listener.tls.acme.is_some());
    let has_its_port = doubtful_ports.contains(&requests::PORT.into())
        || ports.iter().any(|it| (it.protocol, it.number) == (Protocol::Tcp, requests::PORT));
    if wants_acme && !has_its_port {
        ports.push(Port::proxied(Protocol::Tcp, requests::PORT));
    }
    let takes_sets = gateway.spec.allowed_listeners.are_any();
    let is_awaited = merged.listeners.iter().any(GatewayListener::awaits_certificate);
    let reason = if is_awaited { "Pending" } else { "Invalid" };
    let unusable = || (reason, "none of its listeners has a certificate to serve with".into());
    Request {
        // Without the CRD, the garbage collector would delete each instance that names its owner.
        reference: gateway.owner_ref(&()).filter(|_| view.require(Kind::Gateway).is_ok()),
        refusal,
        fault: match &merged.doubt {
            Some(Unknown(why)) => Some(("Pending", why.clone())),
            None => (!merged.listeners.iter().any(GatewayListener::is_usable)).then(unusable),
        },
        ports,
        doubtful_ports,
        keeps_ports: merged.doubt.is_some()
            || (takes_sets && view.require(Kind::ListenerSet).is_err()),
        is_site_frozen: view.site(&key_of(gateway)).is_some_and(|site| site.doubt.is_some()),
        pool: class::pool_of(view, &gateway.spec.gateway_class_name),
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
fn port<'a>(view: &View<'a>, listener: &GatewayListener<'a>) -> Option<Port<'a>> {
    let (protocol, number) = listener.port().filter(|_| listener.fault().is_none())?;
    if listener.is_proxied() {
        return Some(Port::proxied(protocol, number));
    }
    let kind = listener.allowed.first()?;
    // The oldest gets the traffic.
    let routing = match listener.attached(view).into_iter().next() {
        Some((_, route)) => route.and_then(|route| route.routing(view)).map(Some),
        None => view.require(kind.kind).map(|()| None),
    };
    Some(Port { protocol, number, is_proxied: false, routing })
}

/// Names those that are `is_bad`, if there are any or no listeners at all.
pub(super) fn blame(
    listeners: &[GatewayListener],
    is_bad: impl Fn(&GatewayListener) -> bool,
) -> Option<String> {
    let bad = listeners.iter().filter(|listener| is_bad(listener));
    let names: Vec<_> = bad.map(|listener| listener.spec.name.as_str()).collect();
    (!names.is_empty() || listeners.is_empty()).then(|| format!("not valid: {}", names.join(", ")))
}

fn invalid_listeners(listeners: &[GatewayListener]) -> Option<Fault> {
    blame(listeners, |listener| listener.fault().is_some())
        .map(|names| ("ListenersNotValid", names))
}

/// The conditions that only a Gateway with proxies has.
fn tls_findings(view: &View, gateway: &Gateway, listeners: &[GatewayListener]) -> Vec<Finding> {
    let client = certificates::of_client(view, gateway);
    let client = client.map_or_else(|Unknown(why)| Some(("Unresolved", why)), |found| found.fault);
    let listeners = blame(listeners, |listener| listener.unresolved().is_some());
    let unresolved = client.or(listeners.map(|names| ("ListenersNotResolved", names)));
    let insecure = gateway.spec.tls.frontend.is_insecure().then(|| {
        Finding::that(INSECURE, "ConfigurationChanged", "clients need no valid certificate")
    });
    [Finding::unless("ResolvedRefs", unresolved)].into_iter().chain(insecure).collect()
}

pub(super) fn status<'a>(view: &View<'a>, gateway: &'a Gateway, outcome: Outcome) -> Option<Edit> {
    let Outcome { refusal, programmed, scheduled, vips } = outcome;
    let (merged, holds, key) = (Merged::of(view, gateway), refusal.is_none(), key_of(gateway));
    let accepted = Finding::unless("Accepted", refusal.or_else(|| invalid_listeners(merged.own())));
    let has_proxies = class::pool_of(view, &gateway.spec.gateway_class_name).is_some();
    // Conformance has a Gateway that asks for addresses list only those. Its name still resolves.
    let is_unnamed =
        has_proxies && gateway.spec.addresses.iter().any(|asked| !asked.value.is_empty());
    let host = Owner::Gateway(key.clone()).hostname(view.settings);
    let host = host.filter(|_| !vips.is_empty() && !is_unnamed);
    let vips = vips.iter().map(|vip| ("IPAddress", vip.address.to_string()));
    let addresses =
        host.map(|host| ("Hostname", host)).into_iter().chain(vips).take(MOST_ADDRESSES);

    let (old, generation) = (Served::Gateway(gateway).conditions(), gateway.metadata.generation);
    let old_listeners = gateway.status.as_ref().map_or(&[][..], |status| &status.listeners);
    let mut findings = vec![Finding { holds, ..accepted }, programmed.clone(), scheduled];
    if has_proxies {
        findings.extend(tls_findings(view, gateway, merged.own()));
    }
    let sets =
        merged.by_set().filter(|(_, own)| holds && own.iter().any(GatewayListener::is_usable));
    let status = GatewayStatus {
        addresses: addresses
            .map(|(kind, value)| Address { r#type: Some(kind.into()), value })
            .collect(),
        attached_listener_sets: i64::try_from(sets.count())
            .ok()
            .filter(|_| gateway.spec.allowed_listeners.are_any()),
        listeners: (merged.own().iter())
            .map(|listener| {
                listener.status(view, (&key, programmed.holds), old_listeners, generation)
            })
            .collect(),
        conditions: restamp(old, &["ResolvedRefs", INSECURE], findings, generation, view.now),
    };
    let edit = Edit::status(gateway, gateway.status.as_ref(), &status)?;
    Some(edit.reporting(gateway, old, &programmed))
}
