//! What a Service of type LoadBalancer asks for, and what it is told.

use std::net::IpAddr;

use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, LoadBalancerStatus};
use kube::{Resource, ResourceExt};
use tenbin_slice::Forwarding;

use super::{
    outcome::{Outcome, Vip},
    request::{Port, Request},
};
use crate::{
    kinds::{
        ASKED_ADDRESSES, Condition, Family, Fault, ListenerSettings, PolicySettings, SOURCE_RANGES,
        Service, ServiceStatus, stamp,
    },
    names::{Owner, key_of},
    reconcile::{
        Edit,
        endpoints::{Routing, ServicePort, Share, protocol_of},
        listeners::MOST_PORTS,
        owners::{SCHEDULED, SERVICE_PROGRAMMED, has_our_status},
    },
    state::View,
};

/// Those that can be served, and why some can't.
fn ports(service: &Service) -> (Vec<Port<'_>>, Option<Fault>) {
    let (spec, mut ports, mut fault) = (&service.spec, vec![], None);
    let all = spec.ports.as_deref().unwrap_or_default();
    for port in all.iter().take(MOST_PORTS) {
        let protocol = protocol_of(port);
        let Some((protocol, number)) = protocol.parse().ok().zip(port.port.try_into().ok()) else {
            let message =
                format!("port {} is {protocol}, and only TCP and UDP are served", port.port);
            fault.get_or_insert(("UnsupportedProtocol", message));
            continue;
        };
        let port = Ok(ServicePort { key: key_of(service), spec, port });
        let own = Share { weight: 1, service: key_of(service), port };
        let routing = Ok(Some(Routing { route: None, shares: vec![own] }));
        ports.push(Port { protocol, number, is_proxied: false, routing });
    }
    (ports, fault)
}

pub(super) fn request(service: &Service) -> Request<'_> {
    let (spec, (ports, fault)) = (&service.spec, ports(service));
    let count = spec.ports.as_ref().map_or(0, Vec::len);
    let too_many = || ("Invalid", format!("{count} ports are past the limit of {MOST_PORTS}"));
    let family = |name: &String| if name == "IPv6" { Family::IPv6 } else { Family::IPv4 };
    let families: Option<Vec<_>> =
        spec.ip_families.as_ref().map(|all| all.iter().map(family).collect());
    let is_lenient = spec.ip_family_policy.as_deref() == Some("PreferDualStack");
    let optional_family = families.iter().flatten().nth(1).copied().filter(|_| is_lenient);
    let (addresses, sources) = (addresses(service, families.as_deref()), source_ranges(service));
    let refusal = (addresses.clone().err())
        .or(sources.clone().err())
        .or((count > MOST_PORTS).then(too_many))
        .or(fault.clone().filter(|_| ports.is_empty()));

    let lacks_node_ports = spec.allocate_load_balancer_node_ports == Some(false)
        && spec.ports.iter().flatten().any(|port| port.node_port.is_none());
    let tenbin = ListenerSettings {
        affinity: (spec.session_affinity.as_deref() == Some("ClientIP"))
            .then(|| "sourceAddress".into()),
        backends: lacks_node_ports.then(|| "endpoints".into()),
        // An empty list is valid nowhere, so a bad range leaves the last good ones.
        allowed_sources: sources.unwrap_or(Some(vec![])),
        families,
        ..ListenerSettings::default()
    };
    Request {
        reference: service.owner_ref(&()),
        refusal,
        fault,
        ports,
        addresses: addresses.unwrap_or_default(),
        optional_family,
        fields: PolicySettings { tenbin: Some(tenbin), ..PolicySettings::default() },
        health_check_node_port: spec.health_check_node_port,
        ..Request::default()
    }
}

/// The items of a list with commas.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn addresses(service: &Service, families: Option<&[Family]>) -> Result<Vec<IpAddr>, Fault> {
    let annotated = ASKED_ADDRESSES.iter().find_map(|&name| service.annotations().get(name));
    let (list, mut asked) = (annotated.or(service.spec.load_balancer_ip.as_ref()), vec![]);
    for text in list.into_iter().flat_map(|list| items(list)) {
        let refuse = |why| Err(("UnsupportedAddress", format!("it asks for {text:?}, {why}")));
        let Ok(address) = text.parse::<IpAddr>() else { return refuse("which is no address") };
        if families.is_some_and(|families| !families.contains(&Family::of(address))) {
            return refuse("which is not of its ipFamilies");
        }
        if asked.iter().any(|&other| Family::of(other) == Family::of(address)) {
            return refuse("and for another address of that family");
        }
        asked.push(address);
    }
    Ok(asked)
}

/// Kubernetes takes spaces around a range, and host bits in it.
fn source_ranges(service: &Service) -> Result<Option<Vec<String>>, Fault> {
    let field = service.spec.load_balancer_source_ranges.iter().flatten().map(|range| range.trim());
    let mut ranges: Vec<_> = field.collect();
    if ranges.is_empty() {
        ranges.extend(service.annotations().get(SOURCE_RANGES).into_iter().flat_map(|l| items(l)));
    }
    let read = |text: &&str| match text.parse::<IpNet>() {
        Ok(range) => Ok(range.trunc().to_string()),
        Err(_) => Err(("Invalid", format!("the source range {text:?} is not a prefix"))),
    };
    (!ranges.is_empty()).then(|| ranges.iter().map(read).collect()).transpose()
}

pub(super) fn status(view: &View, service: &Service, outcome: Outcome) -> Option<Edit> {
    let Outcome { mut programmed, scheduled, vips, .. } = outcome;
    programmed.kind = SERVICE_PROGRAMMED;
    if programmed.holds {
        let host = Owner::Service(key_of(service)).hostname(view.settings);
        let separator = if programmed.message.is_empty() { "" } else { "; " };
        programmed
            .message
            .insert_str(0, &format!("its name is {}{separator}", host.unwrap_or_default()));
    }
    let old = &service.status;
    let ingress = |vip: &Vip| {
        let ip = Some(vip.address.to_string());
        let before = old.load_balancer.ingress.iter().flatten().find(|old| old.ip == ip);
        // In `nat` a node never sees the VIP, so kube-proxy must not answer for it.
        let mode = |mode| if mode == Forwarding::Nat { "Proxy" } else { "VIP" }.to_owned();
        let ip_mode = vip.forwarding.map(mode).or_else(|| before?.ip_mode.clone());
        LoadBalancerIngress { ip, ip_mode: ip_mode.or(Some("Proxy".into())), ..Default::default() }
    };
    // Another load balancer's addresses stay until we have one, which may be the same. Without our
    // `Scheduled` they don't pass for ours.
    let theirs = old.load_balancer.ingress.clone().filter(|all| !all.is_empty());
    let theirs = theirs.filter(|_| vips.is_empty() && !has_our_status(&old.conditions));
    let findings = [programmed.clone()].into_iter().chain(theirs.is_none().then_some(scheduled));
    let conditions = stamp(&old.conditions, findings, service.metadata.generation, view.now);
    let ingress = theirs.unwrap_or_else(|| vips.iter().map(ingress).collect());
    let edit = set_status(service, ingress, conditions)?;
    Some(edit.reporting(service, &old.conditions, &programmed))
}

/// Takes back what we wrote on a Service that is no longer ours.
pub(super) fn withdraw(view: &View, service: &Service) -> Option<Edit> {
    let ServiceStatus { load_balancer, mut conditions } = service.status.clone();
    let has_listed = has_our_status(&conditions);
    let is_ours = |kind: &str| [SERVICE_PROGRAMMED, SCHEDULED].contains(&kind);
    conditions.extract_if(.., |condition| is_ours(&condition.r#type)).last()?;
    let mut ingress = load_balancer.ingress.unwrap_or_default();
    let is_vip = |ip: &String| ip.parse().is_ok_and(|ip| view.reserved().contains(ip));
    ingress.retain(|ingress| !(has_listed && ingress.ip.as_ref().is_some_and(is_vip)));
    set_status(service, ingress, conditions)
}

fn set_status(
    service: &Service,
    ingress: Vec<LoadBalancerIngress>,
    conditions: Vec<Condition>,
) -> Option<Edit> {
    // The API server leaves out an empty list, and a patch needs one to clear the old.
    let mut old = service.status.clone();
    old.load_balancer.ingress.get_or_insert_default();
    let load_balancer = LoadBalancerStatus { ingress: Some(ingress) };
    Edit::status(service, Some(&old), &ServiceStatus { load_balancer, conditions })
}
