//! BackendTLSPolicies: which one a Service's port has, what it says, and what it is told.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;
use tenbin_site::{AltName, Backend, BackendTls, Rule};

use super::{
    Edit, ancestors,
    certificates::{self, Found},
    endpoints::ServicePort,
    grants,
    routes::{KINDS, accepting_gateways},
};
use crate::{
    index::{Entry, Kind, Link, Unknown},
    kinds::{
        Fault, Finding, Service,
        gateway_api::{BackendTLSPolicy, BackendTlsStatus, Reference},
        has_same_entries,
    },
    names::{Key, key_of},
    state::View,
};

/// What a policy says.
pub(super) struct Settings {
    /// Without the Gateway's client certificate.
    pub(super) tls: Result<BackendTls, Fault>,
    unresolved: Option<Fault>,
}

fn targets<'a>(policy: &'a BackendTLSPolicy, service: &Key) -> impl Iterator<Item = &'a Reference> {
    policy
        .spec
        .target_refs
        .iter()
        .filter(|to| to.is("", "Service") && to.key(&service.0) == *service)
}

/// The oldest that names just this section of a Service, valid or not.
fn winner<'a>(
    view: &View<'a>,
    service: &Key,
    section: Option<&String>,
) -> Result<Option<&'a BackendTLSPolicy>, Unknown> {
    let rivals = view.linked(Kind::BackendTLSPolicy, &Link::Service(service.clone())).iter();
    let mut rivals: Vec<_> = rivals.filter(|entry| entry.key.0 == service.0).collect();
    rivals.sort_by_key(|entry| entry.age());
    for entry in rivals {
        let policy = entry.object()?;
        if targets(policy, service).any(|to| to.section_name.as_ref() == section) {
            return Ok(Some(policy));
        }
    }
    Ok(None)
}

/// One on the port beats one on its whole Service.
pub(super) fn of<'a>(
    view: &View<'a>,
    to: &ServicePort,
) -> Result<Option<&'a BackendTLSPolicy>, Unknown> {
    match winner(view, &to.key, to.port.name.as_ref())? {
        None => winner(view, &to.key, None),
        found => Ok(found),
    }
}

impl Settings {
    pub(super) fn of(view: &View, policy: &BackendTLSPolicy) -> Result<Self, Unknown> {
        let (spec, from) = (&policy.spec.validation, (Kind::BackendTLSPolicy, &*key_of(policy).0));
        let Found { all, fault } =
            certificates::authorities(view, from, &spec.ca_certificate_refs, "InvalidKind")?;
        let ca = match (spec.well_known.as_deref(), &spec.ca_certificate_refs[..]) {
            (Some("System"), []) => Ok(None),
            (Some(other), _) => Err((
                "Invalid",
                format!("wellKnownCACertificates must be System, alone, not {other:?}"),
            )),
            (None, _) if all.is_empty() => {
                Err(("NoValidCACertificate", "it has no usable authority".into()))
            }
            (None, _) => Ok(Some(all.into_iter().map(String::as_str).collect())),
        };
        let invalid = |why: String| ("Invalid", why);
        let tls = ca.and_then(|ca| {
            let names = spec
                .subject_alt_names
                .iter()
                .map(|name| AltName::deserialize(Value::from(name.clone())));
            let subject_alt_names =
                names.collect::<Result<_, _>>().map_err(|error| invalid(error.to_string()))?;
            let tls = BackendTls {
                hostname: spec.hostname.clone(),
                subject_alt_names,
                ..BackendTls::default()
            };
            let backends = vec![Backend { tls: Some(tls.clone().into()), ..Backend::default() }];
            let checked = Rule { backends, ..Rule::default() }.validate();
            checked.map_err(|error| invalid(error.to_string().replace("backends[0].tls.", "")))?;
            Ok(BackendTls { ca, ..tls })
        });
        Ok(Self { tls, unresolved: fault })
    }
}

/// The Gateways whose proxies a route leads to a Service.
fn gateways_of(view: &View, service: &Key) -> BTreeSet<Key> {
    let kinds = KINDS.iter().filter(|kind| kind.is_proxied);
    let routes = kinds.flat_map(|kind| view.linked(kind.kind, &Link::Service(service.clone())));
    let granted = routes.filter(|route| {
        grants::refusal(view, (route.kind, &route.key.0), Kind::Service, service) == Ok(None)
    });
    granted.flat_map(|route| accepting_gateways(view, route)).collect()
}

/// Why a policy is not in force on one of its targets.
fn target_fault(
    view: &View,
    policy: &BackendTLSPolicy,
    to: &Reference,
) -> Result<Option<Fault>, Unknown> {
    let (own, section) = (key_of(policy), to.section_name.as_ref());
    let key = to.key(&own.0);
    let exists = view.get::<Service>(&key)?.is_some_and(|service| {
        section.is_none()
            || service.spec.ports.iter().flatten().any(|port| port.name.as_ref() == section)
    });
    if !exists {
        return Ok(Some((
            "TargetNotFound",
            format!("there is no Service {}, or no such port", key.1),
        )));
    }
    let older = winner(view, &key, section)?.map(key_of).filter(|winner| *winner != own);
    Ok(older.map(|(_, name)| ("Conflicted", format!("{name} is older"))))
}

pub(super) fn status(view: &View, entry: &Entry) -> Option<Edit> {
    let policy = entry.object::<BackendTLSPolicy>().ok()?;
    let old = policy.status.as_ref().map_or(&[][..], |status| &status.ancestors);
    let mut faults = BTreeMap::<Key, Option<Fault>>::new();
    for to in policy.spec.target_refs.iter().filter(|to| to.is("", "Service")) {
        let fault = target_fault(view, policy, to).ok()?;
        for gateway in gateways_of(view, &to.key(&entry.key.0)) {
            let known = faults.entry(gateway).or_default();
            *known = known.take().or(fault.clone());
        }
    }
    let own = faults.into_iter().map(|(gateway, fault)| {
        let (invalid, unresolved) = match Settings::of(view, policy) {
            Ok(Settings { tls, unresolved }) => (tls.err(), unresolved),
            Err(Unknown(why)) => (None, Some(("Unresolved", why))),
        };
        let findings = [
            Finding::unless("Accepted", fault.or(invalid)),
            Finding::unless("ResolvedRefs", unresolved),
        ];
        (ancestors::reference("Gateway", gateway), Some(findings))
    });
    let ancestors = ancestors::statuses(view, old, policy.metadata.generation, own);
    let is_same = has_same_entries(old, &ancestors);
    Edit::status(policy, None, &BackendTlsStatus { ancestors }).filter(|_| !is_same)
}
