//! From a port of a Service to the addresses that serve it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    rc::Rc,
};

use k8s_openapi::api::{
    core::v1::{self, Node, ServiceSpec},
    discovery::v1::{Endpoint, EndpointSlice},
};
use kube::ResourceExt;
use tenbin_slice::Protocol;

use crate::{
    index::{Kind, Link, Unknown},
    kinds::{Fault, Service},
    names::Key,
    state::View,
};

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

/// Where a listener's new flows go.
pub(super) struct Routing<'a> {
    /// A Service's own listeners have none.
    pub(super) route: Option<Key>,
    pub(super) shares: Vec<Share<'a>>,
}

/// A part of a listener's new flows, and where it goes.
pub(super) struct Share<'a> {
    pub(super) weight: u64,
    /// As it is named, whether or not it exists.
    pub(super) service: Key,
    pub(super) port: Result<ServicePort<'a>, Fault>,
}

pub(super) struct ServicePort<'a> {
    pub(super) key: Key,
    pub(super) spec: &'a ServiceSpec,
    pub(super) port: &'a v1::ServicePort,
}

pub(super) fn protocol_of(port: &v1::ServicePort) -> &str {
    port.protocol.as_deref().unwrap_or("TCP")
}

impl<'a> ServicePort<'a> {
    pub(super) fn find(
        view: &View<'a>,
        key: Key,
        protocol: Protocol,
        number: i64,
    ) -> Result<Result<Self, Fault>, Unknown> {
        let (name, protocol) = (format!("{}/{}", key.0, key.1), protocol.to_string());
        let Some(Service { spec, .. }) = view.get(&key)? else {
            return Ok(Err(("BackendNotFound", format!("there is no Service {name}"))));
        };
        if spec.type_.as_deref() == Some("ExternalName") {
            return Ok(Err(("InvalidKind", format!("Service {name} is an ExternalName"))));
        }
        let mut ports = spec.ports.iter().flatten();
        let port =
            ports.find(|port| i64::from(port.port) == number && protocol_of(port) == protocol);
        let missing =
            || ("BackendNotFound", format!("Service {name} has no {protocol} port {number}"));
        Ok(port.map(|port| Self { key, spec, port }).ok_or_else(missing))
    }
}

/// It remembers what it has found, since many listeners may lead to one large Service.
pub(super) struct Resolver<'v, 'a> {
    view: &'v View<'a>,
    /// By Service, port name and use of node ports.
    resolved: RefCell<HashMap<(Key, String, bool), Endpoints>>,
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

pub(super) fn internal_addresses(node: &Node) -> impl Iterator<Item = &str> {
    let addresses = node.status.iter().flat_map(|status| &status.addresses).flatten();
    addresses.filter(|address| address.type_ == "InternalIP").map(|address| &*address.address)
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

impl<'v, 'a> Resolver<'v, 'a> {
    pub(super) fn new(view: &'v View<'a>) -> Self {
        Self { view, resolved: RefCell::default() }
    }

    /// With the port that each serves on.
    fn members(&self, key: &Key, port_name: &str) -> Result<Vec<(&'a Endpoint, u16)>, Unknown> {
        let mut members = vec![];
        for entry in self.view.linked(Kind::EndpointSlice, &Link::Service(key.clone())) {
            let slice = entry.object::<EndpointSlice>()?;
            let mut ports = slice.ports.iter().flatten();
            let port = ports.find(|port| port.name.as_deref().unwrap_or_default() == port_name);
            if let Some(port @ 1..) = port.and_then(|port| u16::try_from(port.port?).ok()) {
                members.extend(slice.endpoints.iter().map(|endpoint| (endpoint, port)));
            }
        }
        Ok(members)
    }

    /// A node is as ready as the best endpoint that it leads to.
    fn nodes(&self, spec: &ServiceSpec, members: &[(&Endpoint, u16)]) -> Vec<(&'a str, Readiness)> {
        let is_local = spec.external_traffic_policy.as_deref() == Some("Local");
        let mut best = HashMap::new();
        for &(member, _) in members {
            let node = is_local.then_some(&member.node_name);
            let known = best.entry(node).or_insert(Readiness::Unready);
            *known = readiness(member).min(*known);
        }
        let mut nodes = vec![];
        for node in self.view.all::<Node>() {
            let behind = best.get(&is_local.then_some(&node.metadata.name));
            let Some(&behind) = behind.filter(|_| !node.labels().contains_key(EXCLUDED_NODE))
            else {
                continue;
            };
            nodes.extend(internal_addresses(node).map(|a| (a, behind.max(node_readiness(node)))));
        }
        nodes
    }

    pub(super) fn endpoints(
        &self,
        ServicePort { key, spec, port }: &ServicePort,
        uses_node_ports: bool,
    ) -> Result<Result<Endpoints, Fault>, Unknown> {
        let node_port = port.node_port.and_then(|port| port.try_into().ok());
        if uses_node_ports && node_port.is_none() {
            let message = format!("Service {}/{} has no node port", key.0, key.1);
            return Ok(Err(("BackendNotFound", message)));
        }
        let index = (key.clone(), port.name.clone().unwrap_or_default(), uses_node_ports);
        if let Some(known) = self.resolved.borrow().get(&index) {
            return Ok(Ok(known.clone()));
        }
        let members = self.members(key, &index.1)?;
        // A node would pass the connection on, perhaps with the chassis's address as its source.
        let is_proxy = |&(member, port): &(&Endpoint, u16)| {
            let mut addresses = member.addresses.iter().filter_map(|address| address.parse().ok());
            addresses
                .any(|ip| self.view.proxy_addresses().contains(SocketAddr::new(ip, port), true))
        };
        if uses_node_ports && members.iter().any(is_proxy) {
            return Ok(Err((
                "RefNotPermitted",
                format!("Service {}/{} leads to a proxy", key.0, key.1),
            )));
        }
        let endpoints = match node_port.filter(|_| uses_node_ports) {
            Some(port) => sorted(self.nodes(spec, &members).into_iter().map(|(a, r)| (a, port, r))),
            None => sorted(members.into_iter().filter_map(|(member, port)| {
                Some((member.addresses.first()?.as_str(), port, readiness(member)))
            })),
        };
        self.resolved.borrow_mut().insert(index, endpoints.clone());
        Ok(Ok(endpoints))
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
