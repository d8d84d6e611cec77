//! Routes of every kind: how they attach to listeners, and the Services that they lead to.

mod status;

use kube::api::ObjectMeta;
use tenbin_slice::Protocol;

pub(super) use self::status::{accepting_gateways, status};
use super::{
    endpoints::{Routing, ServicePort, Share},
    grants,
    listeners::allows_set,
};
use crate::{
    index::{Entry, Kind, Parent, Unknown},
    kinds::{Fault, RouteRecord, gateway_api::*},
    names::Key,
    state::View,
};

/// What every kind of route has.
type Parts<'a> = (&'a ObjectMeta, &'a RouteSpec, &'a Option<RouteStatus>);

pub(super) struct RouteKind {
    pub(super) kind: Kind,
    /// The protocols of the listeners that it attaches to.
    pub(super) listeners: &'static [&'static str],
    /// Of those listeners' ports, and of its backends'.
    pub(super) protocol: Protocol,
    /// Whether it goes into a site, and not into a slice.
    pub(super) is_proxied: bool,
    parts: fn(&Entry) -> Result<Parts<'_>, Unknown>,
}

macro_rules! route_kind {
    ($kind:ident on $listeners:expr, $protocol:ident, is_proxied: $is_proxied:expr) => {
        RouteKind {
            kind: Kind::$kind,
            listeners: &$listeners,
            protocol: Protocol::$protocol,
            is_proxied: $is_proxied,
            parts: |e| e.object().map(|r: &$kind| (&r.metadata, &r.spec.route, &r.status)),
        }
    };
}

pub(super) static KINDS: [RouteKind; 5] = [
    route_kind!(TCPRoute on ["TCP"], Tcp, is_proxied: false),
    route_kind!(UDPRoute on ["UDP"], Udp, is_proxied: false),
    route_kind!(HTTPRoute on ["HTTP", "HTTPS"], Tcp, is_proxied: true),
    route_kind!(GRPCRoute on ["HTTP", "HTTPS"], Tcp, is_proxied: true),
    route_kind!(TLSRoute on ["TLS"], Tcp, is_proxied: true),
];

pub(super) fn kind_of(kind: Kind) -> Option<&'static RouteKind> {
    KINDS.iter().find(|route| route.kind == kind)
}

fn kind_for(protocol: Protocol) -> &'static RouteKind {
    let mut kinds = KINDS.iter().filter(|kind| !kind.is_proxied);
    kinds.find(|kind| kind.protocol == protocol).expect("each protocol has a kind")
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
    let names_it = route.parents().any(|(parent, _)| {
        let is_allowed = || {
            let found = view.get(gateway).ok().flatten();
            found.is_some_and(|found| allows_set(view, found, &parent.key.0))
        };
        matches!(listeners_of(view, &parent), Ok(Some((key, _))) if key == *gateway)
            && (parent.kind == Kind::Gateway || is_allowed())
    });
    names_it.then(|| route.routing(view)).transpose()
}

/// The Gateway that a parent is or belongs to, and if it is a ListenerSet, its listeners.
type ParentListeners<'a> = (Key, Option<&'a [Listener]>);

fn listeners_of<'a>(
    view: &View<'a>,
    parent: &Parent,
) -> Result<Option<ParentListeners<'a>>, Unknown> {
    if parent.kind == Kind::Gateway {
        return Ok(Some((parent.key.clone(), None)));
    }
    let Some(ListenerSet { spec, .. }) = view.get(&parent.key)? else { return Ok(None) };
    let gateway = Parent::named_by(&spec.parent_ref, &parent.key.0);
    Ok(gateway.filter(|it| it.kind == Kind::Gateway).map(|it| (it.key, Some(&spec.listeners[..]))))
}

pub(super) struct Route<'a> {
    pub(super) kind: &'static RouteKind,
    pub(super) key: &'a Key,
    pub(super) generation: Option<i64>,
    pub(super) spec: &'a RouteSpec,
    statuses: &'a [ParentStatus],
}

impl RouteKind {
    pub(super) fn read<'a>(&'static self, entry: &'a Entry) -> Result<Route<'a>, Unknown> {
        let (metadata, spec, status) = (self.parts)(entry)?;
        let statuses = status.as_ref().map_or(&[][..], |status| &status.parents);
        Ok(Route { kind: self, key: &entry.key, generation: metadata.generation, spec, statuses })
    }
}

pub(super) fn weight_of(backend: &Reference) -> u32 {
    const MOST: u32 = tenbin_site::limits::WEIGHT;
    backend.weight.unwrap_or(1).clamp(0, MOST.into()).try_into().unwrap_or(MOST)
}

impl<'a> Route<'a> {
    /// Those that are Gateways or ListenerSets.
    pub(super) fn parents(&self) -> impl Iterator<Item = (Parent, &'a Reference)> {
        self.spec.parent_refs.iter().filter_map(|to| Some((Parent::named_by(to, &self.key.0)?, to)))
    }

    pub(super) fn routing(&self, view: &View<'a>) -> Result<Routing<'a>, Unknown> {
        Ok(Routing { route: Some(self.key.clone()), shares: self.shares(view)? })
    }

    /// The API allows one rule, unless the route is HTTP's or gRPC's.
    pub(super) fn rules(&self) -> &'a [Rule] {
        let has_many = self.kind.listeners.contains(&"HTTP");
        self.spec.rules.get(..1).filter(|_| !has_many).unwrap_or(&self.spec.rules)
    }

    fn shares(&self, view: &View<'a>) -> Result<Vec<Share<'a>>, Unknown> {
        let backends = self.rules().iter().flat_map(|rule| &rule.backend_refs);
        let share = |BackendReference { to, .. }: &BackendReference| {
            let (weight, service) = (weight_of(to).into(), to.key(&self.key.0));
            Ok(Share { weight, service, port: self.resolve(view, to)? })
        };
        backends.map(share).collect()
    }

    pub(super) fn resolve(
        &self,
        view: &View<'a>,
        backend: &Reference,
    ) -> Result<Result<ServicePort<'a>, Fault>, Unknown> {
        let key = backend.key(&self.key.0);
        if !backend.is("", "Service") {
            return Ok(Err(("InvalidKind", format!("{}/{} is not a Service", key.0, key.1))));
        }
        match grants::refusal(view, (self.kind.kind, &self.key.0), Kind::Service, &key)? {
            Some(fault) => Ok(Err(fault)),
            None => ServicePort::find(view, key, self.kind.protocol, backend.port.unwrap_or(0)),
        }
    }
}
