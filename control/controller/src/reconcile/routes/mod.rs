//! Routes of every kind: how they attach to listeners, and the Services that they lead to.

pub(super) mod listeners;
mod status;

use kube::api::ObjectMeta;
use tenbin_slice::Protocol;

pub(super) use self::status::status;
use super::endpoints::{Routing, ServicePort, Share};
use crate::{
    index::{Entry, Kind, Link, Unknown},
    kinds::{
        Fault, RouteRecord,
        gateway_api::{
            GROUP, Listener, ParentStatus, Reference, ReferenceGrant, RouteSpec, RouteStatus,
            TCPRoute, UDPRoute,
        },
    },
    names::Key,
    state::View,
};

const MOST_WEIGHT: i64 = 1_000_000;

/// What every kind of route has.
type Parts<'a> = (&'a ObjectMeta, &'a RouteSpec, &'a Option<RouteStatus>);

pub(super) struct RouteKind {
    pub(super) kind: Kind,
    /// Of the listeners that it attaches to, and of its backends' ports.
    pub(super) protocol: Protocol,
    parts: fn(&Entry) -> Result<Parts<'_>, Unknown>,
}

pub(super) static KINDS: [RouteKind; 2] = [
    RouteKind {
        kind: Kind::TCPRoute,
        protocol: Protocol::Tcp,
        parts: |e| e.object().map(|r: &TCPRoute| (&r.metadata, &r.spec.route, &r.status)),
    },
    RouteKind {
        kind: Kind::UDPRoute,
        protocol: Protocol::Udp,
        parts: |e| e.object().map(|r: &UDPRoute| (&r.metadata, &r.spec.route, &r.status)),
    },
];

pub(super) fn kind_of(kind: Kind) -> Option<&'static RouteKind> {
    KINDS.iter().find(|route| route.kind == kind)
}

fn kind_for(protocol: Protocol) -> &'static RouteKind {
    KINDS.iter().find(|kind| kind.protocol == protocol).expect("each protocol has a kind")
}

/// The UID of the CRD of a protocol's routes.
pub(super) fn definition<'a>(view: &View<'a>, protocol: Protocol) -> &'a str {
    view.definition(kind_for(protocol).kind)
}

/// Where a route leads now, unless it is gone or no longer names the Gateway.
pub(super) fn recorded<'a>(
    view: &View<'a>,
    gateway: &Key,
    record: &RouteRecord,
) -> Result<Option<Routing<'a>>, Unknown> {
    let kind = kind_for(record.protocol);
    let Some(entry) = view.entry(kind.kind, &(record.namespace.clone(), record.name.clone()))
    else {
        return view.require(kind.kind).map(|()| None);
    };
    let route = kind.read(entry)?;
    let names_it = route.parents().any(|(key, _)| key == *gateway);
    names_it.then(|| route.routing(view)).transpose()
}

pub(super) struct Route<'a> {
    kind: &'static RouteKind,
    key: &'a Key,
    generation: Option<i64>,
    spec: &'a RouteSpec,
    statuses: &'a [ParentStatus],
}

impl RouteKind {
    fn read<'a>(&'static self, entry: &'a Entry) -> Result<Route<'a>, Unknown> {
        let (metadata, spec, status) = (self.parts)(entry)?;
        let statuses = status.as_ref().map_or(&[][..], |status| &status.parents);
        Ok(Route { kind: self, key: &entry.key, generation: metadata.generation, spec, statuses })
    }

    /// The routes on one listener of a Gateway. The first, which is the oldest, gets the traffic.
    /// One that can't be read counts if the listener admits its namespace.
    pub(super) fn attached<'a>(
        &'static self,
        view: &View<'a>,
        gateway: &Key,
        listener: &Listener,
    ) -> Vec<Result<Route<'a>, Unknown>> {
        let all = view.linked(self.kind, &Link::Parent(gateway.clone())).iter();
        let admits = |entry: &&_| listeners::admits(view, listener, &gateway.0, entry);
        let mut admitted: Vec<_> = all.map(|entry| &**entry).filter(admits).collect();
        admitted.sort_by_key(|entry| entry.age());
        let names_it = |route: &Route| {
            route
                .parents()
                .any(|(key, parent)| key == *gateway && listeners::is_named(listener, parent))
        };
        let routes = admitted.into_iter().map(|entry| self.read(entry));
        routes.filter(|route| route.as_ref().map_or(true, names_it)).collect()
    }
}

impl<'a> Route<'a> {
    /// Those that are Gateways.
    fn parents(&self) -> impl Iterator<Item = (Key, &'a Reference)> {
        let gateways = self.spec.parent_refs.iter().filter(|parent| parent.is(GROUP, "Gateway"));
        gateways.map(|parent| (parent.key(&self.key.0), parent))
    }

    pub(super) fn routing(&self, view: &View<'a>) -> Result<Routing<'a>, Unknown> {
        Ok(Routing { route: Some(self.key.clone()), shares: self.shares(view)? })
    }

    /// The API allows one rule.
    fn shares(&self, view: &View<'a>) -> Result<Vec<Share<'a>>, Unknown> {
        let backends = self.spec.rules.iter().take(1).flat_map(|rule| &rule.backend_refs);
        let share = |backend: &Reference| {
            let weight = backend.weight.unwrap_or(1).clamp(0, MOST_WEIGHT).cast_unsigned();
            Ok(Share { weight, port: self.resolve(view, backend)? })
        };
        backends.map(|backend| share(&backend.to)).collect()
    }

    /// The grant comes before the Service, so that a tenant can't learn what another has.
    fn resolve(
        &self,
        view: &View<'a>,
        backend: &Reference,
    ) -> Result<Result<ServicePort<'a>, Fault>, Unknown> {
        let key = backend.key(&self.key.0);
        let name = format_args!("{}/{}", key.0, key.1);
        if !backend.is("", "Service") {
            return Ok(Err(("InvalidKind", format!("{name} is not a Service"))));
        }
        if key.0 != self.key.0 && !self.is_granted(view, &key)? {
            return Ok(Err((
                "RefNotPermitted",
                format!("no ReferenceGrant allows Service {name}"),
            )));
        }
        ServicePort::find(view, key, self.kind.protocol, backend.port.unwrap_or(0))
    }

    fn is_granted(&self, view: &View, (namespace, name): &Key) -> Result<bool, Unknown> {
        let is_from = |from: &Reference| {
            from.is(GROUP, &self.kind.kind.name()) && from.namespace.as_ref() == Some(&self.key.0)
        };
        let is_to = |to: &Reference| {
            to.is("", "Service") && to.name.as_ref().is_none_or(|only| only == name)
        };
        let mut otherwise = view.require(Kind::ReferenceGrant);
        for entry in view.linked(Kind::ReferenceGrant, &Link::Namespace(namespace.clone())) {
            match entry.object() {
                Ok(ReferenceGrant { spec, .. }) => {
                    if spec.from.iter().any(is_from) && spec.to.iter().any(is_to) {
                        return Ok(true);
                    }
                }
                Err(_) => otherwise = Err(Unknown(format!("a grant in {namespace} can't be read"))),
            }
        }
        otherwise.map(|()| false)
    }
}
