//! From a route's reference to a backend of a site.

use std::{cell::Cell, net::SocketAddr};

use tenbin_site::{Backend, BackendProtocol, BackendTls, Certificate};

use super::footprint::Footprint;
use crate::{
    index::{Kind, Unknown},
    kinds::{
        Fault, PolicySettings,
        gateway_api::{Gateway, Reference},
    },
    names::{Owner, key_of},
    reconcile::{
        backend_tls::{self, Settings},
        backends::Reachability,
        certificates::{self, Found},
        endpoints::{Endpoints, Readiness, Resolver, ServicePort},
        policies::InForce,
        routes::Route,
    },
    state::View,
};

/// How a route uses its backends.
#[derive(Clone, Copy)]
pub(super) struct Usage {
    /// The client's own TLS goes through, so no policy applies.
    pub(super) is_passthrough: bool,
    pub(super) most_endpoints: usize,
}

/// One Gateway's.
pub(super) struct Backends<'v, 'a> {
    view: &'v View<'a>,
    resolver: Resolver<'v, 'a>,
    /// A proxy may go only where each of the Gateway's chassis may.
    reach: Vec<Reachability<'a>>,
    uses_node_ports: bool,
    prefers_v6: bool,
    client: Result<Found<&'a Certificate>, Unknown>,
    uses_policies: Cell<bool>,
}

impl<'v, 'a> Backends<'v, 'a> {
    pub(super) fn new(
        view: &'v View<'a>,
        gateway: &Gateway,
        footprint: &Footprint,
        pool: &str,
    ) -> Self {
        let uses_node_ports = footprint.uses_node_ports.unwrap_or_else(|| {
            let owner = Owner::Gateway(key_of(gateway));
            let policies = InForce::find(view, &owner, &gateway.spec.gateway_class_name);
            policies.options(&PolicySettings::default()).uses_node_ports
        });
        let reach = footprint
            .labels
            .iter()
            .map(|label| Reachability::new(view, label, &[], uses_node_ports));
        // IPv4 addresses sort first.
        let first = view.proxy_pool(pool).and_then(|pool| pool.members.keys().next());
        Self {
            view,
            resolver: Resolver::new(view),
            reach: reach.collect(),
            uses_node_ports,
            prefers_v6: first.is_some_and(|address| address.is_ipv6()),
            client: certificates::of_client(view, gateway),
            uses_policies: Cell::new(false),
        }
    }

    /// Whether any so far has had a BackendTLSPolicy.
    pub(super) fn uses_policies(&self) -> bool {
        self.uses_policies.get()
    }

    /// With what is wrong with it. One that can't be used is `invalid`, and keeps its share.
    pub(super) fn resolve(
        &self,
        route: &Route<'a>,
        reference: &Reference,
        usage: Usage,
    ) -> Result<(Backend, Option<Fault>), Unknown> {
        let invalid = |fault| Ok((Backend { invalid: true, ..Backend::default() }, Some(fault)));
        let port = match route.resolve(self.view, reference)? {
            Ok(port) => port,
            Err(fault) => return invalid(fault),
        };
        let tls = if usage.is_passthrough { Ok(None) } else { self.tls(&port)? };
        let parts = tls.and_then(|tls| Ok((protocol(route.kind.kind, &port, tls.is_some())?, tls)));
        match (parts, self.resolver.endpoints(&port, self.uses_node_ports)?) {
            (Err(fault), _) | (_, Err(fault)) => invalid(fault),
            (Ok((protocol, tls)), Ok(all)) => {
                let (endpoints, fault) = self.usable(all, usage.most_endpoints);
                Ok((
                    Backend { endpoints, protocol, tls: tls.map(Box::new), ..Backend::default() },
                    fault,
                ))
            }
        }
    }

    fn tls(&self, port: &ServicePort) -> Result<Result<Option<BackendTls>, Fault>, Unknown> {
        let Some(policy) = backend_tls::of(self.view, port)? else { return Ok(Ok(None)) };
        self.uses_policies.set(true);
        let (settings, client) =
            (Settings::of(self.view, policy)?, self.client.as_ref().map_err(Clone::clone)?);
        let why = match (settings.tls, &client.fault) {
            (Ok(tls), None) => {
                let client_certificate = client.all.first().map(|&own| own.clone());
                return Ok(Ok(Some(BackendTls { client_certificate, ..tls })));
            }
            (Err((_, why)), _) => {
                format!("BackendTLSPolicy {} is not valid: {why}", key_of(policy).1)
            }
            (_, Some(_)) => "the Gateway's client certificate is not valid".into(),
        };
        Ok(Err(("InvalidBackendTLS", why)))
    }

    /// The readiest of one family, since both would count each pod twice; and why one is left out.
    fn usable(
        &self,
        Endpoints { v4, v6 }: Endpoints,
        most: usize,
    ) -> (Vec<SocketAddr>, Option<Fault>) {
        let members = if v4.is_empty() || (self.prefers_v6 && !v6.is_empty()) { v6 } else { v4 };
        let (mut usable, mut best, mut fault) = (vec![], None, None);
        for &(readiness, endpoint) in members.iter().take(most) {
            if let Some(refusal) = self.reach.iter().find_map(|reach| reach.refusal(endpoint)) {
                fault.get_or_insert(refusal);
            } else if *best.get_or_insert(readiness) == readiness && readiness != Readiness::Unready
            {
                usable.push(endpoint);
            }
        }
        let too_many =
            || ("TooManyEndpoints", format!("only {most} endpoints of each Service are used"));
        (usable, fault.or((members.len() > most).then(too_many)))
    }
}

fn protocol(kind: Kind, to: &ServicePort, has_tls: bool) -> Result<Option<BackendProtocol>, Fault> {
    let named = to.port.app_protocol.as_deref().unwrap_or_default();
    let unfit = |why| {
        Err((
            "UnsupportedProtocol",
            format!("Service {}/{} has appProtocol {named}, {why}", to.key.0, to.key.1),
        ))
    };
    match (kind, named) {
        (Kind::TLSRoute, _) => Ok(None),
        (Kind::GRPCRoute, "kubernetes.io/ws" | "kubernetes.io/wss") => {
            unfit("which can't carry gRPC")
        }
        (_, "kubernetes.io/wss") if !has_tls => unfit("which needs a BackendTLSPolicy"),
        (_, "kubernetes.io/ws" | "kubernetes.io/wss") => Ok(Some(BackendProtocol::Http1)),
        (Kind::GRPCRoute, _) | (_, "kubernetes.io/h2c") => Ok(Some(BackendProtocol::Http2)),
        _ => Ok(None),
    }
}
