//! Which policies win. One on a Gateway beats one on its class, field by field, and at one level the
//! oldest wins (GEP-713).

use std::{collections::HashMap, rc::Rc};

use kube::ResourceExt;

use super::options::Options;
use crate::{
    cluster::{Edit, Key, Kind, global},
    kinds::{
        AncestorStatus, Fault, Finding, GatewayPolicy, PolicyStatus, PolicyTarget, TrafficPolicy,
        gateway_api::{GROUP, Gateway, Reference},
        has_same_entries, stamp,
    },
    leader::View,
};

const MOST_ANCESTORS: usize = 16;

trait Policy: Kind {
    fn targets(&self) -> &[PolicyTarget];
    fn status(&self) -> Option<&PolicyStatus>;
    fn validation_error(&self) -> Option<String>;
}

impl Policy for GatewayPolicy {
    fn targets(&self) -> &[PolicyTarget] {
        &self.spec.target_refs
    }

    fn status(&self) -> Option<&PolicyStatus> {
        self.status.as_ref()
    }

    fn validation_error(&self) -> Option<String> {
        Options::new(&[self.spec.default.as_ref()?]).validation_error()
    }
}

impl Policy for TrafficPolicy {
    fn targets(&self) -> &[PolicyTarget] {
        &self.spec.target_refs
    }

    fn status(&self) -> Option<&PolicyStatus> {
        self.status.as_ref()
    }

    fn validation_error(&self) -> Option<String> {
        let targets = &self.spec.traffic_config.dataplane_target_refs;
        let odd = targets
            .iter()
            .find(|target| !["", "CycloudNetworkDataplaneTarget"].contains(&target.kind.as_str()));
        odd.map(|target| format!("dataplaneTargetRefs has the kind {:?}", target.kind))
    }
}

/// A Gateway's key, or a class's, which has no namespace.
type Winners<'a, P> = HashMap<Key, &'a P>;

/// `Ok(None)` for a target that is another controller's.
fn resolve(view: &View, policy: &impl Policy, target: &PolicyTarget) -> Result<Option<Key>, Fault> {
    let namespace = policy.namespace();
    let missing = || ("TargetNotFound", format!("there is no {} {:?}", target.kind, target.name));
    match (target.group.as_str(), target.kind.as_str(), namespace) {
        (GROUP, "Gateway", Some(namespace)) => {
            let key = (namespace, target.name.clone());
            let gateway = view.snapshot.gateways.get(&key).ok_or_else(missing)?;
            Ok(view.serves(gateway).then_some(key))
        }
        // Otherwise any tenant could change the defaults of all.
        (GROUP, "GatewayClass", Some(namespace)) if namespace != view.settings.namespace => Err((
            "Invalid",
            format!("a policy on a class must be in namespace {}", view.settings.namespace),
        )),
        (GROUP, "GatewayClass", _) => Ok(view
            .is_ours(view.class_named(&target.name).ok_or_else(missing)?)
            .then(|| global(&target.name))),
        _ => Err((
            "Invalid",
            format!("it can't apply to a {} of group {:?}", target.kind, target.group),
        )),
    }
}

fn resolve_conflicts<'a, P: Policy>(
    view: &View,
    policies: impl Iterator<Item = &'a P>,
    edits: &mut Vec<Edit>,
) -> Winners<'a, P> {
    let mut policies: Vec<_> = policies.map(|policy| (policy, policy.validation_error())).collect();
    policies.sort_by_key(|(policy, validation_error)| {
        (validation_error.is_some(), policy.creation_timestamp())
    });
    let (mut winners, ours) = (Winners::<P>::new(), &view.settings.controller_name);
    for (policy, validation_error) in policies {
        let old = policy.status().cloned().unwrap_or_default();
        let mut ancestors: Vec<_> =
            old.ancestors.iter().filter(|a| a.controller_name != *ours).cloned().collect();
        for (index, target) in policy.targets().iter().enumerate() {
            let fault = match (resolve(view, policy, target), &validation_error) {
                _ if policy.targets()[..index].contains(target) => continue,
                (Ok(None), _) => continue,
                (Err(fault), _) => Some(fault),
                // It holds its place: a slip in `allowedSources` must not let everyone in.
                (Ok(Some(key)), Some(validation_error)) => {
                    winners.entry(key).or_insert(policy);
                    Some(("Invalid", validation_error.clone()))
                }
                (Ok(Some(key)), None) => {
                    let winner = *winners.entry(key).or_insert(policy);
                    (!std::ptr::eq(winner, policy))
                        .then(|| ("Conflicted", format!("{} is older", winner.name_any())))
                }
            };
            let PolicyTarget { group, kind, name } = target.clone();
            let ancestor_ref = Reference {
                group: Some(group),
                kind: Some(kind),
                name: Some(name),
                ..Reference::default()
            };
            let before = old
                .ancestors
                .iter()
                .find(|a| a.controller_name == *ours && a.ancestor_ref == ancestor_ref);
            let before = before.map_or(&[][..], |ancestor| &ancestor.conditions);
            let conditions = stamp(
                before,
                [Finding::unless("Accepted", fault)],
                policy.meta().generation,
                view.now,
            );
            ancestors.push(AncestorStatus {
                ancestor_ref,
                controller_name: ours.clone(),
                conditions,
            });
        }
        ancestors.truncate(MOST_ANCESTORS);
        if !has_same_entries(&old.ancestors, &ancestors) {
            edits.extend(Edit::status(policy, None, &PolicyStatus { ancestors }));
        }
    }
    winners
}

pub(super) struct Policies<'a> {
    of_gateways: Winners<'a, GatewayPolicy>,
    of_traffic: Winners<'a, TrafficPolicy>,
    /// By the most specific of what has a policy.
    options: HashMap<Key, Rc<Options>>,
    edits: Vec<Edit>,
}

impl<'a> Policies<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        let (snapshot, mut edits) = (&view.snapshot, vec![]);
        let of_gateways = resolve_conflicts(
            view,
            snapshot.gateway_policies.values().map(AsRef::as_ref),
            &mut edits,
        );
        let of_traffic = resolve_conflicts(
            view,
            snapshot.traffic_policies.values().map(AsRef::as_ref),
            &mut edits,
        );
        Self { of_gateways, of_traffic, options: HashMap::new(), edits }
    }

    pub(super) fn options_for(&mut self, key: &Key, gateway: &Gateway) -> Rc<Options> {
        let class = &global(&gateway.spec.gateway_class_name);
        let merge = || {
            let levels = [key, class].map(|key| self.of_gateways.get(key)?.spec.default.as_ref());
            Options::new(&levels.into_iter().flatten().collect::<Vec<_>>()).into()
        };
        let specific = if self.of_gateways.contains_key(key) { key } else { class };
        self.options.entry(specific.clone()).or_insert_with(merge).clone()
    }

    pub(super) fn targets_for(&self, gateway: &Gateway) -> Vec<&'a str> {
        let policy = self.of_traffic.get(&global(&gateway.spec.gateway_class_name));
        let targets = policy.iter().flat_map(|p| &p.spec.traffic_config.dataplane_target_refs);
        targets.map(|target| target.name.as_str()).collect()
    }

    pub(super) fn statuses(self) -> Vec<Edit> {
        self.edits
    }
}
