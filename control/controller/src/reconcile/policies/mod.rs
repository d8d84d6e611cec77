//! Which policies are in force. One on a Gateway or a Service beats one on its class, field by
//! field, and an override beats every default. At one level the oldest wins, valid or not (GEP-713).

mod fields;
mod lists;
mod options;
mod status;

use tenbin_slice::Prefix;

pub(super) use self::{lists::union, options::Options, status::status};
use crate::{
    index::{Entry, Kind, Link, Unknown},
    kinds::{
        Fault, GatewayPolicy, PolicyRules, PolicySettings, PolicyTarget, TrafficPolicy,
        gateway_api::GROUP,
    },
    names::Owner,
    state::View,
};

const TARGET_KINDS: [&str; 2] = ["", "CycloudNetworkDataplaneTarget"];

fn target(group: &str, kind: &str, name: &str) -> PolicyTarget {
    PolicyTarget { group: group.into(), kind: kind.into(), name: name.into() }
}

/// Of the policies of a kind in a namespace.
fn winner<'a>(
    view: &View<'a>,
    kind: Kind,
    namespace: &str,
    on: &PolicyTarget,
) -> Option<&'a Entry> {
    let rivals = view.linked(kind, &Link::Policy(namespace.into(), on.clone()));
    rivals.iter().map(|entry| &**entry).min_by_key(|entry| entry.age())
}

/// The names of the Targets that a class may use. `None` stands for what is no Target's name.
pub(super) fn targets_of<'a>(view: &View<'a>, class: &str) -> Vec<Option<&'a str>> {
    let found = winner(view, Kind::TrafficPolicy, "", &target(GROUP, "GatewayClass", class));
    match found.map(Entry::object::<TrafficPolicy>) {
        None => vec![],
        Some(Err(_)) => vec![None],
        Some(Ok(policy)) => {
            let all = policy.spec.traffic_config.dataplane_target_refs.iter();
            all.map(|t| TARGET_KINDS.contains(&&*t.kind).then_some(&*t.name)).collect()
        }
    }
}

/// Whether it is the platform's, and names classes alone.
fn is_on_a_class(view: &View, policy: &GatewayPolicy) -> bool {
    policy.metadata.namespace.as_ref() == Some(&view.settings.namespace)
        && policy.spec.target_refs.iter().all(|target| target.kind == "GatewayClass")
}

/// What of a class's `override` protects others, and so holds through a tenant's mistakes.
#[derive(Default)]
pub(super) struct Enforced {
    pub(super) allowed: Option<Vec<Prefix>>,
    pub(super) denied: Vec<Prefix>,
    pub(super) forbids_preserve_source: bool,
}

/// The policies on one Gateway or Service, and on its class.
#[derive(Default)]
pub(super) struct InForce {
    class: PolicyRules,
    own: PolicyRules,
    /// Each as NAMESPACE/NAME.
    pub(super) names: Vec<String>,
    /// A policy has its place and no version to apply, so nothing may be made of the rest.
    pub(super) is_incomplete: bool,
    /// A policy's new version is about to be recorded.
    pub(super) is_changing: bool,
    pub(super) fault: Option<Fault>,
}

impl InForce {
    pub(super) fn find(view: &View, owner: &Owner, class: &str) -> Self {
        let own = match owner {
            Owner::Gateway((_, name)) => target(GROUP, "Gateway", name),
            Owner::Service((_, name)) => target("", "Service", name),
        };
        let mut found = Self::default();
        found.class =
            found.read(view, &view.settings.namespace, &target(GROUP, "GatewayClass", class));
        // The administrator's slip is not the tenant's to mend, while there is a good version.
        found.fault.take_if(|_| !found.is_incomplete);
        found.own = found.read(view, owner.namespace(), &own);
        // Its last good version is from its status, which a tenant may have the right to write.
        for level in [&mut found.own.default, &mut found.own.r#override].into_iter().flatten() {
            level.tenbin.iter_mut().for_each(|it| _ = it.preserve_source.take_if(|is_on| *is_on));
        }
        found
    }

    fn read(&mut self, view: &View, namespace: &str, on: &PolicyTarget) -> PolicyRules {
        let Some(entry) = winner(view, Kind::GatewayPolicy, namespace, on) else {
            return PolicyRules::default();
        };
        let name = format!("{namespace}/{}", entry.key.1);
        let policy = entry.object::<GatewayPolicy>();
        let record = policy.iter().flat_map(|policy| &policy.status).map(|status| &status.tenbin);
        let last_good = record
            .filter(|record| record.target_refs.contains(on))
            .find_map(|record| serde_json::from_str::<PolicyRules>(&record.last_good).ok());
        let error = match policy {
            Err(Unknown(why)) => Some(why),
            Ok(policy) if last_good.as_ref() == Some(&policy.spec.rules) => None,
            Ok(policy) => {
                let error =
                    options::validation_error(&policy.spec.rules, is_on_a_class(view, policy));
                self.is_changing |= error.is_none();
                error.map(|why| format!("policy {name} is not valid: {why}"))
            }
        };
        self.fault = self.fault.take().or(error.map(|message| ("Invalid", message)));
        self.is_incomplete |= last_good.is_none();
        self.names.push(name);
        last_good.unwrap_or_default()
    }

    /// `fields` is what a Service says in its own spec.
    pub(super) fn options(&self, fields: &PolicySettings) -> Options {
        let (class, own) = (&self.class, &self.own);
        let defaults = [&own.default, &class.default].into_iter().flatten();
        let others: Vec<_> = own.r#override.iter().chain([fields]).chain(defaults).collect();
        Options::new(class.r#override.as_ref(), &others)
    }

    pub(super) fn enforced(&self) -> Enforced {
        let Some(enforced) = &self.class.r#override else { return Enforced::default() };
        let options = Options::new(Some(enforced), &[]);
        let preserve_source = enforced.tenbin.as_ref().and_then(|it| it.preserve_source);
        Enforced {
            forbids_preserve_source: preserve_source == Some(false),
            allowed: options.allowed_sources().cloned(),
            denied: options.denied_sources,
        }
    }
}
