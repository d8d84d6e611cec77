//! Makes one replica's GatewayInstance. A VIP gets into it only by a claim that the API server has
//! accepted.

use kube::{Resource, ResourceExt};
use serde_json::json;
use tenbin_slice::{Instance, Listener, Protocol, limits::BACKENDS_PER_LISTENER};

use super::{
    backends::{self, MOST_BACKENDS, Reachability, RouteBackends},
    listeners::GatewayListener,
    options::Options,
    routes::Routes,
    services::Services,
};
use crate::{
    cluster::{Edit, Key},
    kinds::{
        Claim, Fault, GatewayInstance, InstanceDetails, InstanceSpec, NamedReference,
        gateway_api::Gateway,
    },
    leader::View,
    names,
};

pub(super) struct InstanceBuilder<'a> {
    pub(super) view: &'a View<'a>,
    pub(super) key: &'a Key,
    pub(super) gateway: &'a Gateway,
    pub(super) options: &'a Options,
    pub(super) listeners: &'a [GatewayListener<'a>],
}

impl InstanceBuilder<'_> {
    /// `claims` are those of one replica.
    pub(super) fn instance(
        &self,
        claims: &[&Claim],
        services: &Services,
        routes: &mut Routes,
    ) -> (Option<Edit>, Option<Fault>) {
        let Claim { replica, target, label, .. } = claims[0].clone();
        let addresses: Vec<_> = claims.iter().map(|claim| claim.address).collect();
        let topology = &self.view.topology;
        let reach = Reachability { topology, label: topology.label(&label), vips: &addresses };
        let (listeners, fault) = self.listeners(replica, &reach, services, routes);

        let instance = Instance { name: names::in_slice(self.key, replica), addresses, listeners };
        let kind = "CycloudNetworkDataplaneTarget".into();
        let spec = InstanceSpec {
            dataplane_target_ref: NamedReference { kind, name: target },
            tenbin: InstanceDetails { label, instance: instance.canonical().into() },
        };
        (self.edit(replica, spec), fault)
    }

    fn listeners(
        &self,
        replica: u32,
        reach: &Reachability,
        services: &Services,
        routes: &mut Routes,
    ) -> (Vec<Listener>, Option<Fault>) {
        let (mut fault, mut planned) = (None, vec![]);
        for served in self.listeners {
            let Some((protocol, port)) = served.protocol.zip(served.spec.port.try_into().ok())
            else {
                continue;
            };
            let listener = self.options.listener(protocol, port).map_err(str::to_owned);
            let listener =
                listener.and_then(|l| reach.label.missing_feature(&l).map_or(Ok(l), Err));
            let listener = listener.map_err(|why| {
                let message =
                    format!("its policy doesn't fit listener {}: {why}", served.spec.name);
                fault.get_or_insert(("Invalid", message));
            });
            let Some(listener) = listener.ok().or_else(|| self.last_good(replica, protocol, port))
            else {
                continue;
            };
            let (route, node_ports) =
                (served.routes.first().copied(), self.options.uses_node_ports);
            let demand = route.map(|route| {
                RouteBackends::new(
                    routes.get(route),
                    listener.forwarding,
                    node_ports,
                    services,
                    reach,
                )
            });
            planned.push((listener, route, demand.unwrap_or_default()));
        }

        let cap = backends::cap(planned.iter().map(|(.., demand)| demand));
        let too_large = cap.map(|cap| {
            let message = format!(
                "it is past the limit of {BACKENDS_PER_LISTENER} endpoints a listener or \
                 {MOST_BACKENDS} in all, so only {cap} of each Service are used"
            );
            ("Invalid", message)
        });
        let listeners = planned.into_iter().map(|(mut listener, route, demand)| {
            let fault = demand.fill(&mut listener, cap.unwrap_or(usize::MAX), reach);
            route.into_iter().for_each(|route| routes.record_fault(route, fault.clone()));
            listener
        });
        (listeners.collect(), fault.or(too_large))
    }

    /// The settings that a listener is served with now, without its backends.
    fn last_good(&self, replica: u32, protocol: Protocol, port: u16) -> Option<Listener> {
        let listeners = &self.view.instance(self.key, replica)?.spec.tenbin.instance.listeners;
        let old = listeners.iter().find(|old| (old.protocol, old.port) == (protocol, port))?;
        Some(Listener { backends: vec![], reject_weight: 0, ..old.clone() })
    }

    fn edit(&self, replica: u32, spec: InstanceSpec) -> Option<Edit> {
        let owners = || Vec::from_iter(self.gateway.owner_ref(&()));
        let Some(old) = self.view.instance(self.key, replica) else {
            let (namespace, name) = names::instance_object(self.key, replica);
            let mut instance = GatewayInstance::new(&name, spec);
            instance.metadata.namespace = Some(namespace);
            instance.metadata.owner_references = Some(owners());
            return Some(Edit::create(&instance));
        };
        let owner = old.owner_references().first().map(|owner| &owner.uid);
        (old.spec != spec || owner != self.gateway.metadata.uid.as_ref()).then(|| {
            Edit::patch(old, json!({"metadata": {"ownerReferences": owners()}, "spec": spec}))
        })
    }
}
