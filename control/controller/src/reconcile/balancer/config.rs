//! The settings that a class and its policies give a Gateway or a Service, if they can be told.

use serde_json::json;
use tenbin_slice::{Instance, Prefix};

use super::request::Request;
use crate::{
    fleet::Label,
    index::{Kind, Link},
    kinds::{Fault, GatewayInstance, InstanceDetails, Source},
    names::Owner,
    reconcile::{
        backends::Selection,
        class,
        policies::{Enforced, InForce, Options, union},
    },
    state::View,
};

/// Over all of an instance's listeners, each of which has a copy of the list. It keeps the instance
/// within what etcd takes, and to a small part of its label's slice.
pub(super) const MOST_DENIED_IN_ALL: usize = 8192;
/// How long a policy's lists of sources outlast it. Its Gateway, or another policy, may be next in the
/// same `kubectl delete` or `replace`.
const GRACE_SECONDS: i64 = 5;

pub(super) struct Config {
    pub(super) options: Options,
    pub(super) source: Source,
    /// Whether `options` may be used. Otherwise the last good settings stay.
    pub(super) is_certain: bool,
    /// It holds even then, or a tenant could shed it with a mistake.
    pub(super) enforced: Enforced,
    /// Set for as long as its guard outlasts a policy that has gone.
    pub(super) policy_gone_since: Option<i64>,
    pub(super) is_changing: bool,
    pub(super) fault: Option<Fault>,
}

impl Config {
    pub(super) fn new(view: &View, owner: &Owner, request: &Request, class: &str) -> Self {
        let policies = InForce::find(view, owner, class);
        let mut options = policies.options(&request.fields);
        // That port speaks for one Service, and would fail the nodes of its backups.
        let fits = options.uses_node_ports && options.backup_services.is_empty();
        if let Some(port) = request.health_check_node_port.filter(|_| fits) {
            let check =
                json!({"protocol": "HTTP", "port": port, "path": "/healthz", "proxyHeader": false});
            let mut fields = request.fields.clone();
            fields.tenbin.get_or_insert_default().health_check = Some(check);
            options = policies.options(&fields);
        }
        options.has_proxies = request.ports.iter().any(|port| port.is_proxied);
        let is_known = !policies.is_incomplete && class::fault(view, class).is_none();
        let lost = is_known.then(|| lost_policy(view, owner, &policies.names, &options)).flatten();
        let definition = view.definition(Kind::GatewayPolicy);
        let policy_gone_since = guard_gone_since(view, owner, (class, &policies.names), &options)
            .filter(|since| {
                is_known && lost.is_none() && view.now.as_second() < since + GRACE_SECONDS
            });
        Self {
            is_certain: is_known && lost.is_none() && policy_gone_since.is_none(),
            policy_gone_since,
            enforced: policies.enforced(),
            is_changing: policies.is_changing || policy_gone_since.is_some(),
            fault: policies.fault.or(lost.map(|message| ("Invalid", message))),
            source: Source {
                class: class.into(),
                policy_definition: if policies.names.is_empty() { "" } else { definition }.into(),
                policies: policies.names,
                uses_node_ports: options.uses_node_ports,
                backup_services: options.backup_services.clone(),
                policy_gone_since: None,
            },
            options,
        }
    }

    /// Why a replica on this label can't have the options, whatever each listener makes of them.
    pub(super) fn misfit(&self, request: &Request, label: &Label) -> Option<Fault> {
        let (denied, ports) = (self.options.denied_sources.len(), request.ports.len());
        let too_many = (denied * ports > MOST_DENIED_IN_ALL).then(|| {
            format!(
                "{denied} deniedSources on each of {ports} ports are past the limit of \
                 {MOST_DENIED_IN_ALL} in all"
            )
        });
        let why = too_many.or_else(|| self.options.missing_instance_feature(label))?;
        Some(("Invalid", format!("its policy doesn't fit: {why}")))
    }

    /// A backup whose name is misspelt would take its share of the traffic like any other Service.
    pub(super) fn unused_backup(&self, owner: &Owner, request: &Request) -> Option<String> {
        let routings = request.ports.iter().filter_map(|port| port.routing.as_ref().ok()?.as_ref());
        let routed = routings.filter(|it| it.route.is_some()).flat_map(|it| &it.shares);
        let routed = Vec::from_iter(routed.map(|share| &share.service));
        let Options { uses_node_ports, ref backup_services, .. } = self.options;
        let selection =
            Selection { namespace: owner.namespace(), uses_node_ports, backup_services };
        let (namespace, name) =
            selection.backups().find(|backup| !routed.is_empty() && !routed.contains(&backup))?;
        Some(format!("backupServices names {namespace}/{name}, which none of its routes has"))
    }

    /// When it will change with time alone.
    pub(super) fn due(&self) -> Option<i64> {
        self.policy_gone_since.map(|since| since + GRACE_SECONDS)
    }
}

/// Since when an instance of this class has had a guard from a policy that is no longer in force.
fn guard_gone_since(
    view: &View,
    owner: &Owner,
    (class, in_force): (&str, &[String]),
    options: &Options,
) -> Option<i64> {
    let since = |object: &GatewayInstance| {
        let InstanceDetails { source, instance, .. } = &object.spec.tenbin;
        let source = source.as_ref().filter(|source| source.class == class)?;
        let has_gone = source.policies.iter().any(|name| !in_force.contains(name));
        (has_gone && admits_more(options, instance))
            .then(|| source.policy_gone_since.unwrap_or(view.now.as_second()))
    };
    view.readable(&Link::Owner(owner.clone())).filter_map(since).min()
}

/// A policy that was deleted was meant to go. One that went with its CRD or its cluster was not.
fn lost_policy(
    view: &View,
    owner: &Owner,
    in_force: &[String],
    options: &Options,
) -> Option<String> {
    let objects: Vec<&GatewayInstance> = view.readable(&Link::Owner(owner.clone())).collect();
    let sources: Vec<_> = objects.iter().flat_map(|object| &object.spec.tenbin.source).collect();
    if sources.is_empty() {
        let stored = view.stored(owner);
        let on_chassis = stored.first().and_then(|replica| replica.instance.readable());
        let last = objects.first().map(|object| &object.spec.tenbin.instance).or(on_chassis)?;
        let message = "it was last served to fewer sources than are allowed now, and the reason \
                       for that is lost; apply its allowedSources or deniedSources again";
        return admits_more(options, last).then(|| message.into());
    }
    let definition = view.definition(Kind::GatewayPolicy);
    let older = sources.iter().filter(|source| source.policy_definition != definition);
    let missing =
        older.flat_map(|source| &source.policies).find(|name| !in_force.contains(name))?;
    Some(format!("policy {missing} went with its CRD; apply it again"))
}

fn admits_more(options: &Options, last: &Instance) -> bool {
    let covers = |old: &Vec<Prefix>, new: &Vec<Prefix>| {
        new.iter().all(|new| old.iter().any(|old| old.0.contains(&new.0)))
    };
    let mut guards = last.listeners.iter().flat_map(|listener| &listener.allowed_sources);
    let denied = &options.denied_sources;
    let is_lifted = |old: &Vec<Prefix>| !old.is_empty() && union(old, denied) != *denied;
    guards.any(|old| options.allowed_sources().is_none_or(|new| !covers(old, new)))
        || last.listeners.iter().any(|listener| is_lifted(&listener.denied_sources))
}
