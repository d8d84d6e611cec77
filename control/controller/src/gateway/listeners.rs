//! Which of a Gateway's listeners are valid, and what may attach to each.

use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use tenbin_slice::Protocol;

use super::routes::{Route, route_kind};
use crate::{
    cluster::global,
    kinds::{
        Fault,
        gateway_api::{GROUP, Listener, Reference},
    },
    leader::View,
};

/// One listener of a Gateway that we serve.
pub(super) struct GatewayListener<'a> {
    pub(super) spec: &'a Listener,
    /// `None` if it is not valid.
    pub(super) protocol: Option<Protocol>,
    /// The one kind that may attach.
    pub(super) kind: Option<&'static str>,
    pub(super) unsupported: Option<Fault>,
    pub(super) conflict: Option<Fault>,
    pub(super) odd_kinds: Option<Fault>,
    /// The oldest first, which gets the traffic.
    pub(super) routes: Vec<usize>,
}

impl<'a> GatewayListener<'a> {
    pub(super) fn new(spec: &'a Listener, all: &[Listener]) -> Self {
        // A class for HTTP would take the others.
        let protocol =
            [Protocol::Tcp, Protocol::Udp].into_iter().find(|p| p.to_string() == spec.protocol);
        let unsupported = protocol.is_none().then(|| {
            ("UnsupportedProtocol", format!("this class has TCP and UDP, not {}", spec.protocol))
        });
        let shares_port = |other: &&Listener| {
            other.port == spec.port && (other.protocol == "UDP") == (spec.protocol == "UDP")
        };
        let conflict = (protocol.is_some() && all.iter().filter(shares_port).count() > 1)
            .then(|| ("ProtocolConflict", format!("another listener has port {}", spec.port)));

        let (kinds, natural) = (&spec.allowed_routes.kinds, protocol.map(route_kind));
        let fits = |kind: &Reference| natural.is_some_and(|natural| kind.is(GROUP, natural));
        let odd = kinds
            .iter()
            .find(|kind| !fits(kind))
            .map(|kind| kind.kind.as_deref().unwrap_or_default());
        let odd_kinds =
            odd.map(|kind| ("InvalidRouteKinds", format!("a {kind} can't attach to it")));
        let kind = natural.filter(|_| kinds.is_empty() || kinds.iter().any(fits));
        Self {
            spec,
            protocol: protocol.filter(|_| conflict.is_none()),
            kind,
            unsupported,
            conflict,
            odd_kinds,
            routes: vec![],
        }
    }

    pub(super) fn is_named_by(&self, parent: &Reference) -> bool {
        parent.section_name.as_ref().is_none_or(|name| *name == self.spec.name)
            && parent.port.is_none_or(|port| port == self.spec.port)
    }

    pub(super) fn allows(&self, route: &Route, own_namespace: &str, view: &View) -> bool {
        let (rule, namespace) = (&self.spec.allowed_routes.namespaces, &route.key.0);
        let is_selected = || {
            let selector = Selector::try_from(rule.selector.clone()?).ok()?;
            Some(selector.matches(view.snapshot.namespaces.get(&global(namespace))?.labels()))
        };
        self.kind == Some(route_kind(route.protocol))
            && match rule.from.as_deref() {
                None | Some("Same") => namespace == own_namespace,
                Some("All") => true,
                Some("Selector") => is_selected() == Some(true),
                Some(_) => false,
            }
    }
}
