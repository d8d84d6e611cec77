//! IdentityPolicies: which one guards an object, and what it says. What can't be told is closed.

mod status;

use serde::Deserialize;
use serde_json::json;
use tenbin_site::{Identity, IssuerNetworks, Key as Secret, issuer_url, literal_address, pem};

pub(super) use self::status::status;
use super::certificates;
use crate::{
    index::{Entry, Kind, Link, Name, Unknown},
    kinds::{
        Fault, IdentityPolicy, IdentityTarget, PolicyTarget, SecretKey,
        gateway_api::{GROUP, Gateway, Listener, ListenerSet},
    },
    names::{Key, key_of},
    state::View,
};

const TARGET_KINDS: [Kind; 4] =
    [Kind::Gateway, Kind::ListenerSet, Kind::HTTPRoute, Kind::GRPCRoute];
const SECRET_KEY: &str = "client-secret";
/// Those of the spec, and twice as many that it had before.
const MOST_TARGETS: usize = 48;

/// By its kind alone, so that a slip in the group opens nothing.
fn kind_of(target: &IdentityTarget) -> Option<Kind> {
    TARGET_KINDS.into_iter().find(|kind| kind.name() == target.kind)
}

fn listeners_of(entry: &Entry) -> Option<&[Listener]> {
    match entry.kind {
        Kind::Gateway => Some(&entry.object::<Gateway>().ok()?.spec.listeners),
        Kind::ListenerSet => Some(&entry.object::<ListenerSet>().ok()?.spec.listeners),
        _ => None,
    }
}

/// The listener that a target names. A route is guarded whole.
fn section_of(target: &IdentityTarget) -> Option<&str> {
    target
        .section_name
        .as_deref()
        .filter(|_| matches!(kind_of(target), Some(Kind::Gateway | Kind::ListenerSet)))
}

fn find<'a>(view: &View<'a>, namespace: &str, target: &IdentityTarget) -> Result<&'a Entry, Fault> {
    let IdentityTarget { kind, name, .. } = target;
    let kind = kind_of(target).ok_or_else(|| ("Invalid", format!("it can't guard a {kind}")))?;
    let entry = view.entry(kind, &(namespace.into(), name.clone()));
    let entry = entry.ok_or_else(|| ("TargetNotFound", format!("there is no {kind} {name:?}")))?;
    let Some((section, all)) = section_of(target).zip(listeners_of(entry)) else {
        return Ok(entry);
    };
    match all.iter().find(|listener| listener.name == section) {
        None => Err(("TargetNotFound", format!("{kind} {name} has no listener {section:?}"))),
        Some(it) if it.protocol.starts_with("HTTP") => Ok(entry),
        Some(it) => Err(("Invalid", format!("it can't guard a {} listener", it.protocol))),
    }
}

/// A name that is not found may be a slip for one that the policy had, so it keeps those.
fn targets_in_force(view: &View, policy: &IdentityPolicy) -> Vec<IdentityTarget> {
    let (namespace, own) = (key_of(policy).0, &policy.spec.target_refs);
    let exists = |target: &IdentityTarget| find(view, &namespace, target).is_ok();
    let earlier = policy.status.iter().flat_map(|status| &status.tenbin.target_refs);
    let mut kept: Vec<_> = earlier.filter(|old| !own.contains(old)).collect();
    if !kept.is_empty() && own.iter().all(exists) {
        kept.clear();
    }
    // One that is missing may be applied again, but most are earlier slips.
    kept.sort_by_cached_key(|target| !exists(target));
    own.iter().chain(kept).take(MOST_TARGETS).cloned().collect()
}

/// The oldest policy on an object, or on just that listener of it. One that can't be read is on all of it.
pub(super) fn winner<'a>(
    view: &View<'a>,
    (kind, key): (Kind, &Key),
    section: Option<&str>,
) -> Option<&'a Entry> {
    let target = PolicyTarget { group: GROUP.into(), kind: kind.to_string(), name: key.1.clone() };
    let rivals = view.linked(Kind::IdentityPolicy, &Link::Policy(key.0.clone(), target)).iter();
    let names_it = |it: &IdentityTarget| {
        (kind_of(it), &it.name, section_of(it)) == (Some(kind), &key.1, section)
    };
    let rivals = rivals.filter(|entry| {
        entry.object().map_or(true, |it| targets_in_force(view, it).iter().any(names_it))
    });
    rivals.min_by_key(|entry| (entry.error().is_none(), entry.age())).map(|entry| &**entry)
}

pub(super) enum Flaw {
    Invalid(String),
    Unresolved(Fault),
}

fn unresolved(Unknown(why): Unknown) -> Flaw {
    Flaw::Unresolved(("Unresolved", why))
}

/// Where a pool lets issuers be.
pub(super) fn networks(view: &View, pool: &str) -> Option<Result<IssuerNetworks, Unknown>> {
    Some(view.proxy_pool(pool)?.issuer_networks.clone().map(|mut networks| {
        networks.denied.extend(&view.reserved().public);
        networks
    }))
}

/// What a policy says, for a pool that lets issuers be in these networks.
pub(super) fn settings(
    view: &View,
    policy: &IdentityPolicy,
    networks: Option<&IssuerNetworks>,
) -> Result<Identity, Flaw> {
    let (spec, (namespace, _)) = (&policy.spec, key_of(policy));
    if let Some(field) = spec.unknown.keys().next() {
        return Err(Flaw::Invalid(format!("it has the unknown field {field:?}")));
    }
    if spec
        .target_refs
        .iter()
        .any(|it| it.section_name.is_some() && kind_of(it).is_some() && section_of(it).is_none())
    {
        return Err(Flaw::Invalid(
            "it can't guard one rule of a route; give the rule a route of its own".into(),
        ));
    }
    let mut identity = Identity::deserialize(json!(spec.settings))
        .map_err(|error| Flaw::Invalid(error.to_string()))?;
    let checked =
        Identity { client_secret: Some(Secret("-".into())), ..identity.clone() }.validate();
    checked.map_err(|error| Flaw::Invalid(error.to_string()))?;
    let address = issuer_url(&identity.issuer).ok().as_ref().and_then(literal_address);
    if let Some((address, _)) =
        address.zip(networks).filter(|(address, all)| !all.contains(*address))
    {
        return Err(Flaw::Invalid(format!(
            "the issuer's address {address} is not public, or is the platform's; the administrator may list it in the ProxyPool's signIn.allowedIssuerNetworks"
        )));
    }
    let reference = spec
        .client_secret_ref
        .as_ref()
        .ok_or(Flaw::Invalid("it needs `clientSecretRef`".into()))?;
    let references = spec.ca_certificate_refs.as_deref().unwrap_or_default();
    let authorities = certificates::authorities(
        view,
        (Kind::IdentityPolicy, &namespace),
        references,
        "InvalidKind",
    );
    identity.client_secret = Some(client_secret(view, &namespace, reference)?);
    let authorities = authorities.map_err(unresolved)?;
    authorities.fault.map_or(Ok(()), |fault| Err(Flaw::Unresolved(fault)))?;
    let inline = identity.ca.as_deref().map(pem::certificates);
    if let Some(text) = &inline {
        let roots = tenbin_api::secrets::Secret::new("ca", text.clone()).roots();
        roots.map_err(|error| Flaw::Invalid(error.to_string()))?;
    }
    let all: String = inline.iter().chain(authorities.all).map(String::as_str).collect();
    identity.ca = Some(all).filter(|all| !all.is_empty());
    Ok(identity)
}

fn client_secret(view: &View, namespace: &str, reference: &SecretKey) -> Result<Secret, Flaw> {
    let name = Name { kind: Kind::Secret, key: (namespace.into(), reference.name.clone()) };
    let key = reference.key.as_deref().unwrap_or(SECRET_KEY);
    let found = view.named(&name).map_err(unresolved)?.ok_or_else(|| format!("there is no {name}"));
    let value = found.and_then(|found| found.line(&name, key));
    value.cloned().map_err(|why| Flaw::Unresolved(("InvalidClientSecretRef", why)))
}
