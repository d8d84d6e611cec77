//! From a reference to a Service to the addresses that serve it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    rc::Rc,
};

use k8s_openapi::api::{
    core::v1::{Node, ServicePort, ServiceSpec},
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::ResourceExt;

use super::routes::{Route, route_kind};
use crate::{
    cluster::Key,
    kinds::{
        Fault,
        gateway_api::{GROUP, Reference},
    },
    leader::View,
};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const EXCLUDED_NODE: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// From best to worst. Only the best that a Service has get new flows, unless they are `Unready`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Readiness {
    Ready,
    /// Terminating, but still answering.
    Serving,
    Unready,
}

/// The readiest first.
pub(super) type Members = Rc<[(Readiness, SocketAddr)]>;

#[derive(Clone, Default)]
pub(super) struct Endpoints {
    pub(super) v4: Members,
    pub(super) v6: Members,
}

pub(super) struct Services<'a> {
    view: &'a View<'a>,
    slices: HashMap<(&'a str, &'a str), Vec<&'a EndpointSlice>>,
    /// By Service, port name and use of node ports: many routes may name one large Service.
    resolved: RefCell<HashMap<(Key, &'a str, bool), Endpoints>>,
}

struct ResolvedService<'a> {
    key: Key,
    spec: &'a ServiceSpec,
    port: &'a ServicePort,
}

/// Absent means ready: hand-made endpoints have no conditions.
fn readiness(endpoint: &Endpoint) -> Readiness {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    match (conditions.ready.unwrap_or(true), conditions.terminating.unwrap_or(false)) {
        (true, false) => Readiness::Ready,
        (ready, true) if conditions.serving.unwrap_or(ready) => Readiness::Serving,
        _ => Readiness::Unready,
    }
}

fn node_readiness(node: &Node) -> Readiness {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    let is_ready =
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
    if is_ready && node.metadata.deletion_timestamp.is_none() {
        Readiness::Ready
    } else {
        Readiness::Unready
    }
}

impl<'a> Services<'a> {
    pub(super) fn new(view: &'a View<'a>) -> Self {
        let mut slices = HashMap::<_, Vec<_>>::new();
        for ((namespace, _), slice) in view.snapshot.endpoint_slices.iter() {
            if let Some(service) = slice.labels().get(SERVICE_NAME) {
                slices.entry((namespace.as_str(), service.as_str())).or_default().push(&**slice);
            }
        }
        Self { view, slices, resolved: RefCell::default() }
    }

    fn is_granted(&self, route: &Route, (namespace, name): &Key) -> bool {
        let grants = self.view.snapshot.grants.range((namespace.clone(), String::new())..);
        grants.take_while(|((own, _), _)| own == namespace).any(|(_, grant)| {
            let is_from = |from: &Reference| {
                from.is(GROUP, route_kind(route.protocol))
                    && from.namespace.as_ref() == Some(&route.key.0)
            };
            let is_to = |to: &Reference| {
                to.is("", "Service") && to.name.as_ref().is_none_or(|only| only == name)
            };
            grant.spec.from.iter().any(is_from) && grant.spec.to.iter().any(is_to)
        })
    }

    /// The grant comes before the Service, so that a tenant can't learn what another has.
    fn find(&self, route: &Route, backend: &Reference) -> Result<ResolvedService<'a>, Fault> {
        let key = backend.key(&route.key.0);
        let name = format_args!("{}/{}", key.0, key.1);
        if !backend.is("", "Service") {
            return Err(("InvalidKind", format!("{name} is not a Service")));
        }
        if key.0 != route.key.0 && !self.is_granted(route, &key) {
            return Err(("RefNotPermitted", format!("no ReferenceGrant allows Service {name}")));
        }
        let spec = self.view.snapshot.services.get(&key).and_then(|service| service.spec.as_ref());
        let spec =
            spec.ok_or_else(|| ("BackendNotFound", format!("there is no Service {name}")))?;
        if spec.type_.as_deref() == Some("ExternalName") {
            return Err(("InvalidKind", format!("Service {name} is an ExternalName")));
        }
        let protocol = route.protocol.to_string();
        let port = spec.ports.iter().flatten().find(|port| {
            Some(port.port.into()) == backend.port
                && port.protocol.as_deref().unwrap_or("TCP") == protocol
        });
        let missing = || {
            (
                "BackendNotFound",
                format!("Service {name} has no {protocol} port {}", backend.port.unwrap_or(0)),
            )
        };
        Ok(ResolvedService { port: port.ok_or_else(missing)?, key, spec })
    }

    pub(super) fn first_fault(&self, route: &Route) -> Option<Fault> {
        route.backends().find_map(|backend| self.find(route, backend).err())
    }

    /// With the port that each serves on.
    fn members(&self, key: &Key, port_name: &str) -> Vec<(&'a Endpoint, u16)> {
        let of_slice = |slice: &'a EndpointSlice| {
            let mut ports = slice.ports.iter().flatten();
            let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == port_name)?;
            let port = u16::try_from(port.port?).ok().filter(|&port| port > 0)?;
            Some(slice.endpoints.iter().map(move |endpoint| (endpoint, port)))
        };
        let slices = self.slices.get(&(key.0.as_str(), key.1.as_str())).into_iter().flatten();
        slices.copied().filter_map(of_slice).flatten().collect()
    }

    /// A node is as ready as the best endpoint that it leads to.
    fn nodes(&self, spec: &ServiceSpec, members: &[(&Endpoint, u16)]) -> Vec<(&'a str, Readiness)> {
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        let mut best = HashMap::new();
        for &(member, _) in members {
            let node = member.node_name.as_ref().filter(|_| is_local);
            let known = best.entry(node).or_insert(Readiness::Unready);
            *known = readiness(member).min(*known);
        }
        let mut nodes = vec![];
        for ((_, name), node) in self.view.snapshot.nodes.iter() {
            let behind = best.get(&is_local.then_some(name));
            let Some(&behind) = behind.filter(|_| !node.labels().contains_key(EXCLUDED_NODE))
            else {
                continue;
            };
            let addresses = node.status.iter().flat_map(|status| &status.addresses).flatten();
            let internal = addresses.filter(|address| address.type_ == "InternalIP");
            nodes.extend(internal.map(|a| (a.address.as_str(), behind.max(node_readiness(node)))));
        }
        nodes
    }

    pub(super) fn endpoints(
        &self,
        route: &Route,
        backend: &Reference,
        uses_node_ports: bool,
    ) -> Result<Endpoints, Fault> {
        let ResolvedService { key, spec, port } = self.find(route, backend)?;
        let node_port = port.node_port.and_then(|port| port.try_into().ok());
        if uses_node_ports && node_port.is_none() {
            return Err((
                "BackendNotFound",
                format!("Service {}/{} has no node port", key.0, key.1),
            ));
        }
        let resolve = |(key, port_name, _): &(Key, &str, bool)| {
            let members = self.members(key, port_name);
            match node_port.filter(|_| uses_node_ports) {
                Some(port) => {
                    sorted(self.nodes(spec, &members).into_iter().map(|(a, r)| (a, port, r)))
                }
                None => sorted(members.into_iter().filter_map(|(member, port)| {
                    Some((member.addresses.first()?.as_str(), port, readiness(member)))
                })),
            }
        };
        let index = (key, port.name.as_deref().unwrap_or_default(), uses_node_ports);
        Ok(self.resolved.borrow_mut().entry(index).or_insert_with_key(resolve).clone())
    }
}

fn sorted<'a>(found: impl Iterator<Item = (&'a str, u16, Readiness)>) -> Endpoints {
    let mut best = BTreeMap::new();
    for (address, port, readiness) in found {
        let Ok(address) = address.parse() else { continue };
        // One endpoint is in two slices for a moment while it moves between them.
        let known = best.entry(SocketAddr::new(address, port)).or_insert(readiness);
        *known = readiness.min(*known);
    }
    let mut members: Vec<_> = best.into_iter().map(|(address, ready)| (ready, address)).collect();
    members.sort_unstable();
    let (v4, v6): (Vec<_>, Vec<_>) = members.into_iter().partition(|(_, a)| a.is_ipv4());
    Endpoints { v4: v4.into(), v6: v6.into() }
}
