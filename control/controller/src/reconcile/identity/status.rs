//! What an IdentityPolicy is told (GEP-713). Its ancestors are the Gateways that it has effect on.

use super::{Flaw, find, kind_of, networks, section_of, settings, targets_in_force, winner};
use crate::{
    index::{Entry, Kind, Parent, Unknown},
    kinds::{
        Fault, Finding, IdentityPolicy, IdentityRecord, IdentityStatus, IdentityTarget,
        gateway_api::{ListenerSet, Reference},
        has_same_entries,
    },
    names::{self, Key, Owner},
    reconcile::{
        Edit, Served,
        ancestors::{reference, statuses},
        class, owners,
        routes::accepting_gateways,
        sites::is_being_pushed,
    },
    state::View,
};

/// A Gateway of ours with its pool, or else a target that leads to none.
struct Ancestor<'a> {
    reference: Reference,
    pool: Option<&'a str>,
    fault: Option<Fault>,
}

fn gateways_of(view: &View, target: &Entry) -> Vec<Key> {
    match target.kind {
        Kind::Gateway => vec![target.key.clone()],
        Kind::ListenerSet => {
            let set = target.object::<ListenerSet>().ok();
            let parent = set.and_then(|set| Parent::named_by(&set.spec.parent_ref, &target.key.0));
            Vec::from_iter(parent.map(|parent| parent.key))
        }
        _ => accepting_gateways(view, target),
    }
}

fn ancestors<'a>(
    view: &View<'a>,
    policy: &Entry,
    target: &IdentityTarget,
    is_named: bool,
) -> Vec<Ancestor<'a>> {
    let found = match find(view, &policy.key.0, target) {
        Ok(found) => found,
        Err(_) if !is_named => return vec![],
        Err(fault) => {
            let reference = reference(&target.kind, (policy.key.0.clone(), target.name.clone()));
            return vec![Ancestor { reference, pool: None, fault: Some(fault) }];
        }
    };
    let older =
        kind_of(target).and_then(|kind| winner(view, (kind, &found.key), section_of(target)));
    let conflict = older
        .filter(|it| it.key != policy.key)
        .map(|it| ("Conflicted", format!("{} is older", it.key.1)));
    let ancestor = |key: Key| {
        let Served::Gateway(gateway) = owners::find(view, &Owner::Gateway(key.clone())).ok()??
        else {
            return None;
        };
        let pool = class::pool_of(view, &gateway.spec.gateway_class_name);
        let fault =
            pool.is_none().then(|| ("Invalid", "the Gateway's class has no proxies".into()));
        Some(Ancestor {
            reference: reference("Gateway", key),
            pool,
            fault: fault.or(conflict.clone()),
        })
    };
    gateways_of(view, found).into_iter().filter_map(ancestor).collect()
}

/// Why the proxies don't all enforce this version of it. `None` while that is about to change.
fn rollout(
    view: &View,
    (entry, generation): (&Entry, Option<i64>),
    gateway: &Key,
    issuer: &str,
) -> Option<Option<Fault>> {
    let pending = |why: String| Some(Some(("Pending", why)));
    let Some(plan) = view.site(gateway) else {
        return pending("the Gateway has no HTTP or HTTPS listener".into());
    };
    match plan.policies.get(&entry.key) {
        None => return pending("nothing that it guards is in service".into()),
        Some(planned) if planned.generation != generation => return None,
        Some(planned) if planned.is_too_large => {
            let why = "it lets nobody in: the namespace's policies on the Gateway are too large";
            return Some(Some(("Closed", why.into())));
        }
        Some(_) => {}
    }
    if let Some(Unknown(why)) = &plan.doubt {
        return pending(format!("the Gateway's site is held back: {why}"));
    }
    let Some(wanted) = &plan.wanted else {
        return pending("the Gateway has no address yet".into());
    };
    if wanted.site.listeners.iter().all(|it| it.protocol == tenbin_site::Protocol::Tls) {
        return pending("the Gateway has no HTTP or HTTPS listener".into());
    }
    if is_being_pushed(view, gateway) {
        return None;
    }
    let (site, about_issuer) = (names::site(gateway), format!("issuer {issuer:?}: "));
    let members = plan.pools.iter().flat_map(|pool| {
        view.proxy_pool(pool).into_iter().flat_map(|it| it.listed()).map(move |at| (pool, at))
    });
    let proxies = members.filter_map(|(pool, address)| view.proxy_for(gateway, pool, address));
    let current: Vec<_> =
        proxies.filter(|proxy| proxy.digest_of(&site) == Some(wanted.digest)).collect();
    if current.is_empty() {
        return pending("no proxy has taken it".into());
    }
    let trouble =
        current.iter().find_map(|proxy| proxy.faults.get(&site)?.strip_prefix(&about_issuer));
    Some(trouble.map(|why| ("IssuerFailing", format!("nobody new can sign in: {why}"))))
}

fn findings(
    view: &View,
    entry: &Entry,
    policy: &IdentityPolicy,
    ancestor: Ancestor,
) -> Option<[Finding; 3]> {
    let networks = ancestor.pool.and_then(|pool| networks(view, pool));
    let networks = networks.as_ref();
    let (issuer, invalid, unresolved) =
        match settings(view, policy, networks.and_then(|it| it.as_ref().ok())) {
            Ok(identity) => (identity.issuer, None, None),
            Err(Flaw::Invalid(why)) => (String::new(), Some(("Invalid", why)), None),
            Err(Flaw::Unresolved(fault)) => (String::new(), None, Some(fault)),
        };
    let programmed = match ancestor.fault.clone() {
        Some(fault) => Some(fault),
        None => {
            let platform =
                || networks.and_then(|it| it.clone().err()).or(view.session_keys().err());
            let flaw = invalid
                .clone()
                .or(unresolved.clone())
                .map(|(_, why)| why)
                .or_else(|| platform().map(|it| it.0));
            let rollout = rollout(
                view,
                (entry, policy.metadata.generation),
                &ancestor.reference.key(""),
                &issuer,
            )?;
            rollout.or(flaw.map(|why| ("Closed", format!("it lets nobody in: {why}"))))
        }
    };
    Some([
        Finding::unless("Accepted", ancestor.fault.or(invalid)),
        Finding::unless("ResolvedRefs", unresolved),
        Finding::unless("Programmed", programmed),
    ])
}

pub(crate) fn status(view: &View, entry: &Entry) -> Option<Edit> {
    let policy = entry.object::<IdentityPolicy>().ok()?;
    let (old, target_refs) =
        (policy.status.clone().unwrap_or_default(), targets_in_force(view, policy));
    let mut found = Vec::<Ancestor>::new();
    for new in target_refs
        .iter()
        .flat_map(|it| ancestors(view, entry, it, policy.spec.target_refs.contains(it)))
    {
        match found.iter_mut().find(|known| known.reference == new.reference) {
            Some(known) => known.fault = known.fault.take().or(new.fault),
            None => found.push(new),
        }
    }
    let own = found.into_iter().map(|it| (it.reference.clone(), findings(view, entry, policy, it)));
    let ancestors = statuses(view, &old.ancestors, policy.metadata.generation, own);
    let tenbin = IdentityRecord { target_refs };
    let is_same = tenbin == old.tenbin && has_same_entries(&old.ancestors, &ancestors);
    Edit::status(policy, None, &IdentityStatus { ancestors, tenbin }).filter(|_| !is_same)
}
