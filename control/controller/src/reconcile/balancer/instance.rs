//! Makes one replica's GatewayInstance. A VIP gets into it only by a claim that the API server has
//! accepted, and whatever can't be told is taken from its last good version.

use std::{collections::HashSet, net::IpAddr};

use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::ResourceExt;
use serde_json::json;
use tenbin_slice::{Instance, Listener};

use super::{
    config::Config,
    listeners::{Inputs, Listeners},
    proxies::{self, Proxies, Rollout},
    request::Request,
};
use crate::{
    index::{Kind, Link, Unknown},
    kinds::{
        Claim, Fault, GatewayInstance, InstanceDetails, InstanceSpec, NamedReference, ProxyRecord,
        RouteRecord, Source,
    },
    names::Owner,
    reconcile::{
        Action, Edit,
        backends::Reachability,
        endpoints::{Resolver, internal_addresses},
        proxied::is_proxied,
    },
    state::View,
};

/// What a replica is served with now.
#[derive(Clone, Copy, Default)]
struct LastGood<'a> {
    listeners: &'a [Listener],
    withdraws_when_down: bool,
    source: Option<&'a Source>,
    routes: &'a [RouteRecord],
    proxies: Option<&'a ProxyRecord>,
}

pub(super) struct Built {
    pub(super) edit: Option<Edit>,
    /// Why it is not all that was asked for.
    pub(super) fault: Option<Fault>,
    /// How far its proxies have got, if it has any.
    pub(super) rollout: Rollout,
    /// When it will change with time alone.
    pub(super) due: Option<i64>,
}

pub(super) struct InstanceBuilder<'v, 'a> {
    pub(super) view: &'v View<'a>,
    pub(super) owner: &'v Owner,
    pub(super) request: &'v Request<'a>,
    /// Of the class that it names now.
    pub(super) config: &'v Config,
    /// The labels that this class may use.
    pub(super) labels: Vec<&'a str>,
    pub(super) resolver: Resolver<'v, 'a>,
}

impl<'a> InstanceBuilder<'_, 'a> {
    /// `claims` are those of one replica.
    pub(super) fn build(&self, claims: &[&Claim]) -> Built {
        let Claim { replica, target, label, .. } = claims[0].clone();
        let found = self.last_good(replica);
        let old = found.clone().unwrap_or_default();
        // A replica that is not on a Target of its class keeps the class that it was placed under.
        let is_in_class = self.labels.contains(&label.as_str());
        let earlier = old.source.filter(|_| !is_in_class);
        let earlier = earlier.map(|s| Config::new(self.view, self.owner, self.request, &s.class));
        let config = earlier.as_ref().unwrap_or(self.config);
        let is_known = config.is_certain && (is_in_class || earlier.is_some());
        let misfit = config.misfit(self.request, self.view.label(&label)).filter(|_| is_known);
        let is_certain = is_known && misfit.is_none();

        let addresses: Vec<_> = claims.iter().map(|claim| claim.address).collect();
        let policy_gone_since = config.policy_gone_since;
        let source = match is_certain {
            true => Some(config.source.clone()),
            false => old.source.map(|source| Source { policy_gone_since, ..source.clone() }),
        };
        let recorded = source.as_ref().map(|source| source.uses_node_ports);
        let uses_node_ports =
            recorded.or_else(|| self.leads_to_pods(old.listeners).then_some(false));
        let reach = Reachability::new(self.view, &label, &addresses, uses_node_ports == Some(true));
        let (gateway, last) = (self.owner.key(), (old.listeners, old.proxies));
        let proxies = proxies::choose(self.view, gateway, self.request, last, &reach);
        let inputs = Inputs {
            view: self.view,
            owner: self.owner,
            request: self.request,
            config,
            is_certain,
            last_good: old.listeners,
            routes: old.routes,
            proxies: &proxies,
            uses_node_ports,
            backup_services: source.as_ref().map(|source| &source.backup_services[..]),
        };
        let Listeners { all: listeners, routes, is_partial, fault, endpoint_fault } =
            inputs.listeners(&self.resolver, &reach);
        let fault = match (misfit, fault) {
            (Some((reason, one)), Some((_, other))) => Some((reason, format!("{one}; {other}"))),
            (misfit, fault) => misfit.or(fault),
        };
        let Proxies { record, rollout, backends } =
            if listeners.iter().any(is_proxied) { proxies } else { Proxies::default() };
        // A new VIP would be announced and named with nothing behind it.
        let is_early = rollout.is_pending && backends.is_empty() && old.listeners.is_empty();
        if let (Err(Unknown(why)), true) = (found, is_partial) {
            return Built {
                edit: None,
                fault: fault.or(Some(("Invalid", why))),
                rollout,
                due: config.due(),
            };
        }

        let instance = Instance {
            name: self.owner.in_slice(replica),
            addresses,
            listeners,
            withdraw_when_down: match is_certain {
                true => config.options.withdraws_when_down,
                false => old.withdraws_when_down,
            },
        };
        let kind = Kind::Target.to_string();
        let spec = InstanceSpec {
            dataplane_target_ref: NamedReference { kind, name: target },
            tenbin: InstanceDetails {
                label,
                instance: instance.canonical().into(),
                source,
                routes,
                proxies: record,
            },
        };
        let edit = self.edit(replica, spec).filter(|_| !is_early);
        Built { edit, fault: fault.or(endpoint_fault), rollout, due: config.due() }
    }

    /// For listeners with no record of how they were made: whether they have backends, and no node.
    fn leads_to_pods(&self, listeners: &[Listener]) -> bool {
        let direct = listeners.iter().filter(|listener| !is_proxied(listener));
        let mut backends = direct.flat_map(|listener| &listener.backends).peekable();
        // First, since whoever reads the nodes runs again at each change to one.
        if backends.peek().is_none() {
            return false;
        }
        let nodes = self.view.all::<Node>().flat_map(internal_addresses);
        let nodes: HashSet<IpAddr> = nodes.filter_map(|address| address.parse().ok()).collect();
        backends.all(|backend| !nodes.contains(&backend.address))
    }

    /// From its GatewayInstance, or else a chassis. A new replica starts as its siblings are.
    fn last_good(&self, replica: u32) -> Result<LastGood<'a>, Unknown> {
        let bare = |instance: &'a Instance| LastGood {
            listeners: &instance.listeners,
            withdraws_when_down: instance.withdraw_when_down,
            ..LastGood::default()
        };
        let own = self.view.entry(Kind::GatewayInstance, &self.owner.instance_key(replica));
        if let Some(entry) = own {
            let details = &entry.object::<GatewayInstance>()?.spec.tenbin;
            let (source, routes) = (details.source.as_ref(), &details.routes);
            let proxies = details.proxies.as_ref();
            return Ok(LastGood { source, routes, proxies, ..bare(&details.instance) });
        }
        if let Some(stored) = self.view.stored(self.owner).iter().find(|s| s.number == replica) {
            let unreadable =
                || Unknown("a chassis has a version of it from a later release".into());
            return stored
                .instance
                .readable()
                .map(|instance| bare(instance))
                .ok_or_else(unreadable);
        }
        let sibling =
            self.view.readable::<GatewayInstance>(&Link::Owner(self.owner.clone())).next();
        Ok(sibling.map(|object| bare(&object.spec.tenbin.instance)).unwrap_or_default())
    }

    fn edit(&self, replica: u32, spec: InstanceSpec) -> Option<Edit> {
        let (key, owners) =
            (self.owner.instance_key(replica), Vec::from_iter(self.request.reference.clone()));
        let entry = self.view.entry(Kind::GatewayInstance, &key);
        // Another Gateway's name may have been cut to this one. The creation then fails, and says so.
        let Some(entry) = entry.filter(|e| e.links.contains(&Link::Owner(self.owner.clone())))
        else {
            let mut instance = GatewayInstance::new(&key.1, spec);
            instance.metadata.namespace = Some(key.0);
            instance.metadata.owner_references = Some(owners);
            return Some(Edit::create(&instance));
        };
        // No patch can remove fields that we don't know.
        let Ok(old) = entry.object::<GatewayInstance>() else {
            return Some(Edit::on(entry, Action::Delete));
        };
        let uids = |all: &[_]| all.first().map(|owner: &OwnerReference| owner.uid.clone());
        (old.spec != spec || uids(old.owner_references()) != uids(&owners)).then(|| {
            let mut patch = json!({"metadata": {"ownerReferences": owners}, "spec": spec});
            // It is left out when it is off, and a merge patch keeps what it doesn't name.
            let is_on = spec.tenbin.instance.withdraw_when_down;
            patch["spec"]["tenbin"]["instance"]["withdrawWhenDown"] = is_on.then_some(true).into();
            Edit::patch(old, patch)
        })
    }
}
