//! What a policy is told, and the record of it that Gateways and Services go by.

use serde_json::json;

use super::{TARGET_KINDS, is_on_a_class, options, winner};
use crate::{
    index::{Entry, Kind, Object, Unknown},
    kinds::{
        AncestorStatus, Fault, Finding, GatewayPolicy, MOST_ANCESTORS, PolicyRecord, PolicyStatus,
        PolicyTarget, TrafficPolicy,
        gateway_api::{GROUP, Reference},
        has_same_entries, stamp,
    },
    names::{Key, Owner, global},
    reconcile::{Edit, class, owners},
    state::View,
};

/// Those of the spec, and twice as many that it had before.
const MOST_TARGETS: usize = 3 * MOST_ANCESTORS;

pub(crate) trait Policy: Object {
    fn targets(&self) -> &[PolicyTarget];
    fn status(&self) -> Option<&PolicyStatus>;
    /// What to record as its last good version.
    fn validate(&self, view: &View) -> Result<String, Fault>;
}

impl Policy for GatewayPolicy {
    fn targets(&self) -> &[PolicyTarget] {
        &self.spec.target_refs
    }

    fn status(&self) -> Option<&PolicyStatus> {
        self.status.as_ref()
    }

    fn validate(&self, view: &View) -> Result<String, Fault> {
        let error = options::validation_error(&self.spec.rules, is_on_a_class(view, self));
        error.map_or_else(|| Ok(json!(self.spec.rules).to_string()), |why| Err(("Invalid", why)))
    }
}

impl Policy for TrafficPolicy {
    fn targets(&self) -> &[PolicyTarget] {
        &self.spec.target_refs
    }

    fn status(&self) -> Option<&PolicyStatus> {
        self.status.as_ref()
    }

    fn validate(&self, view: &View) -> Result<String, Fault> {
        const EFFECT: &str = "so no Gateway moves off the Target that it is on";
        for target in &self.spec.traffic_config.dataplane_target_refs {
            let (kind, name) = (&target.kind, &target.name);
            if !TARGET_KINDS.contains(&kind.as_str()) {
                return Err((
                    "Invalid",
                    format!("dataplaneTargetRefs has the kind {kind:?}, {EFFECT}"),
                ));
            }
            if !view.targets().contains_key(name) {
                return Err(("TargetNotFound", format!("there is no Target {name:?}, {EFFECT}")));
            }
        }
        Ok(String::new())
    }
}

/// The object that a policy in this namespace names.
fn subject(view: &View, namespace: &str, target: &PolicyTarget) -> Result<(Kind, Key), Fault> {
    let (own, key) = (&view.settings.namespace, (namespace.into(), target.name.clone()));
    match (target.group.as_str(), target.kind.as_str(), namespace) {
        // Otherwise any tenant could change the defaults of all.
        (GROUP, "GatewayClass", _) if !["", own].contains(&namespace) => {
            Err(("Invalid", format!("a policy on a class must be in namespace {own}")))
        }
        (GROUP, "GatewayClass", _) => Ok((Kind::GatewayClass, global(&target.name))),
        (GROUP, "Gateway", _) if !namespace.is_empty() => Ok((Kind::Gateway, key)),
        ("", "Service", _) if !namespace.is_empty() => Ok((Kind::Service, key)),
        (group, kind, _) => {
            Err(("Invalid", format!("it can't apply to a {kind} of group {group:?}")))
        }
    }
}

/// Whether the target is ours, and not another controller's.
fn resolve(view: &View, namespace: &str, target: &PolicyTarget) -> Result<bool, Fault> {
    let (kind, key) = subject(view, namespace, target)?;
    let Some(entry) = view.entry(kind, &key) else {
        return Err(("TargetNotFound", format!("there is no {kind} {:?}", target.name)));
    };
    let is_ours: Result<_, Unknown> = match kind {
        Kind::GatewayClass => entry.object().map(|found| class::is_ours(view, found)),
        Kind::Gateway => owners::find(view, &Owner::Gateway(key)).map(|found| found.is_some()),
        _ => owners::find(view, &Owner::Service(key)).map(|found| found.is_some()),
    };
    Ok(is_ours.unwrap_or(true))
}

/// A name that is not found may be a slip for one that the policy had, so it keeps those.
fn targets_in_force(
    view: &View,
    namespace: &str,
    policy: &impl Policy,
    is_valid: bool,
) -> Vec<PolicyTarget> {
    let exists = |target: &PolicyTarget| resolve(view, namespace, target).is_ok();
    let is_astray = !policy.targets().iter().all(exists);
    let earlier = policy.status().into_iter().flat_map(|status| &status.tenbin.target_refs);
    let mut kept: Vec<_> = earlier.filter(|_| is_astray || !is_valid).collect();
    // One that is missing may be applied again, but most are earlier slips.
    kept.sort_by_cached_key(|target| !exists(target));
    let mut targets = vec![];
    for target in policy.targets().iter().chain(kept) {
        if !targets.contains(target) && targets.len() < MOST_TARGETS {
            targets.push(target.clone());
        }
    }
    targets
}

pub(crate) fn status<P: Policy>(view: &View, entry: &Entry) -> Option<Edit> {
    let (policy, namespace) = (entry.object::<P>().ok()?, &entry.key.0);
    let (old, ours) =
        (policy.status().cloned().unwrap_or_default(), &view.settings.controller_name);
    let version = policy.validate(view);
    let target_refs = targets_in_force(view, namespace, policy, version.is_ok());
    let mut ancestors: Vec<_> =
        old.ancestors.iter().filter(|a| a.controller_name != *ours).cloned().collect();
    for target in &target_refs {
        let fault = match resolve(view, namespace, target) {
            Ok(false) => continue,
            Err(_) if !policy.targets().contains(target) => continue,
            Err(fault) => Some(fault),
            Ok(true) => version.clone().err().or_else(|| {
                let older = winner(view, P::KIND, namespace, target).filter(|w| w.key != entry.key);
                older.map(|winner| ("Conflicted", format!("{} is older", winner.key.1)))
            }),
        };
        let PolicyTarget { group, kind, name } = target.clone();
        let (group, kind, name) = (Some(group), Some(kind), Some(name));
        let ancestor_ref = Reference { group, kind, name, ..Reference::default() };
        let is_same =
            |a: &&AncestorStatus| a.controller_name == *ours && a.ancestor_ref == ancestor_ref;
        let before = old.ancestors.iter().find(is_same).map_or(&[][..], |a| &a.conditions);
        let accepted = Finding::unless("Accepted", fault);
        let conditions = stamp(before, [accepted], policy.meta().generation, view.now);
        ancestors.push(AncestorStatus { ancestor_ref, controller_name: ours.clone(), conditions });
    }
    ancestors.truncate(MOST_ANCESTORS);
    let last_good = version.unwrap_or_else(|_| old.tenbin.last_good.clone());
    let tenbin = PolicyRecord { target_refs, last_good };
    let is_same = tenbin == old.tenbin && has_same_entries(&old.ancestors, &ancestors);
    Edit::status(policy, None, &PolicyStatus { ancestors, tenbin }).filter(|_| !is_same)
}
