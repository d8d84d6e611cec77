//! Which of a Gateway's listeners are valid, and what may attach to each.

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{KINDS, RouteKind};
use crate::{
    index::Entry,
    kinds::{
        Fault,
        gateway_api::{GROUP, Gateway, Listener, Reference},
    },
    names::global,
    state::View,
};

/// One listener of a Gateway that we serve.
pub(crate) struct GatewayListener<'a> {
    pub(crate) spec: &'a Listener,
    /// The kind of route for its protocol.
    natural: Option<&'static RouteKind>,
    /// The same, unless `allowedRoutes` leaves it out.
    pub(crate) allowed: Option<&'static RouteKind>,
    pub(crate) conflict: Option<Fault>,
    pub(crate) odd_kinds: Option<Fault>,
}

impl<'a> GatewayListener<'a> {
    pub(crate) fn all(gateway: &'a Gateway) -> Vec<Self> {
        let specs = &gateway.spec.listeners;
        specs.iter().map(|spec| Self::new(spec, specs)).collect()
    }

    fn new(spec: &'a Listener, all: &[Listener]) -> Self {
        // A class for HTTP would take the others.
        let natural = KINDS.iter().find(|kind| kind.protocol.to_string() == spec.protocol);
        let shares_port = |other: &&Listener| {
            other.port == spec.port && (other.protocol == "UDP") == (spec.protocol == "UDP")
        };
        let conflict = (natural.is_some() && all.iter().filter(shares_port).count() > 1)
            .then(|| ("ProtocolConflict", format!("another listener has port {}", spec.port)));

        let kinds = &spec.allowed_routes.kinds;
        let fits = |kind: &Reference| natural.is_some_and(|own| kind.is(GROUP, &own.kind.name()));
        let odd_kinds = kinds.iter().find(|kind| !fits(kind)).map(|odd| {
            let kind = odd.kind.as_deref().unwrap_or_default();
            ("InvalidRouteKinds", format!("a {kind} can't attach to it"))
        });
        let allowed = natural.filter(|_| kinds.is_empty() || kinds.iter().any(fits));
        Self { spec, natural, allowed, conflict, odd_kinds }
    }

    /// Why it is not accepted.
    pub(crate) fn fault(&self) -> Option<Fault> {
        let protocol = &self.spec.protocol;
        match self.natural {
            None => {
                Some(("UnsupportedProtocol", format!("this class has TCP and UDP, not {protocol}")))
            }
            Some(_) => self.conflict.clone().map(|(_, message)| ("PortUnavailable", message)),
        }
    }
}

pub(super) fn is_named(listener: &Listener, parent: &Reference) -> bool {
    parent.section_name.as_ref().is_none_or(|name| *name == listener.name)
        && parent.port.is_none_or(|port| port == listener.port)
}

/// Whether the listener takes routes from this one's namespace.
pub(super) fn admits(view: &View, listener: &Listener, own_namespace: &str, route: &Entry) -> bool {
    let (rule, namespace) = (&listener.allowed_routes.namespaces, &route.key.0);
    let is_selected = || {
        let selector = Selector::try_from(rule.selector.clone()?).ok()?;
        Some(selector.matches(view.get::<Namespace>(&global(namespace)).ok()??.labels()))
    };
    match rule.from.as_deref() {
        None | Some("Same") => namespace == own_namespace,
        Some("All") => true,
        Some("Selector") => is_selected() == Some(true),
        Some(_) => false,
    }
}
