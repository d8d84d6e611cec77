//! Which listeners are valid, and what may attach to each.

mod merge;
mod status;
mod tls;

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use tenbin_site::hostname;
use tenbin_slice::Protocol;

pub(super) use self::merge::{MOST_PORTS, Merged, allows_set};
use self::tls::Termination;
use super::routes::{KINDS, Route, RouteKind};
use crate::{
    index::{Entry, Kind, Link, Parent, Unknown},
    kinds::{
        Fault,
        gateway_api::{GROUP, Listener, Namespaces, Reference},
    },
    names::global,
    state::View,
};

/// One listener of a Gateway that we serve, or of one of its ListenerSets.
pub(super) struct GatewayListener<'a> {
    pub(super) parent: Parent,
    pub(super) spec: &'a Listener,
    /// The kinds of route for its protocol, if its class has that.
    natural: Vec<&'static RouteKind>,
    /// The same, but for those that `allowedRoutes` leaves out.
    pub(super) allowed: Vec<&'static RouteKind>,
    odd_kinds: Option<Fault>,
    /// Why it is not accepted, by itself.
    refusal: Option<Fault>,
    conflict: Option<Fault>,
    pub(super) tls: Termination<'a>,
}

impl<'a> GatewayListener<'a> {
    pub(super) fn new(parent: &Parent, spec: &'a Listener, has_proxies: bool) -> Self {
        let (protocol, kinds) = (&spec.protocol, &spec.allowed_routes.kinds);
        let is_natural = |kind: &&RouteKind| {
            kind.listeners.contains(&protocol.as_str()) && (has_proxies || !kind.is_proxied)
        };
        let natural: Vec<_> = KINDS.iter().filter(is_natural).collect();
        let names = |kind: &Reference, own: &RouteKind| kind.is(GROUP, &own.kind.name());
        let odd = kinds.iter().find(|kind| !natural.iter().any(|own| names(kind, own)));
        let odd_kinds = odd.map(|odd| {
            let kind = odd.kind.as_deref().unwrap_or_default();
            ("InvalidRouteKinds", format!("a {kind} can't attach to it"))
        });
        let mut allowed = natural.clone();
        allowed.retain(|own| kinds.is_empty() || kinds.iter().any(|kind| names(kind, own)));
        let refusal = match natural.first() {
            None => {
                let own = if has_proxies { "HTTP, HTTPS, TLS, TCP and UDP" } else { "TCP and UDP" };
                Some(("UnsupportedProtocol", format!("this class has {own}, not {protocol}")))
            }
            Some(kind) => unsupported_value(spec)
                .filter(|_| kind.is_proxied)
                .map(|why| ("UnsupportedValue", why)),
        };
        let (parent, tls) = (parent.clone(), Termination::default());
        Self { parent, spec, natural, allowed, odd_kinds, refusal, conflict: None, tls }
    }

    /// Why it is not accepted.
    pub(super) fn fault(&self) -> Option<Fault> {
        let conflict = self.conflict.clone().map(|(reason, message)| {
            (if self.is_of_set() { reason } else { "PortUnavailable" }, message)
        });
        self.refusal.clone().or(conflict).or_else(|| self.tls.refusal.clone())
    }

    /// Whether it is accepted, and has the certificates that it needs.
    pub(super) fn is_usable(&self) -> bool {
        self.fault().is_none() && self.tls.unusable.is_none()
    }

    /// Whether all that it lacks is its first certificate from the platform.
    pub(super) fn awaits_certificate(&self) -> bool {
        let mut names = self.tls.acme.iter().flatten();
        self.fault().is_none()
            && self.tls.certificates.is_empty()
            && names.any(|name| name.refusal.is_none())
    }

    /// Whether nothing is wrong with it, but perhaps for its certificates.
    pub(super) fn holds_its_hosts(&self) -> bool {
        self.refusal.is_none() && self.conflict.is_none()
    }

    pub(super) fn is_of_set(&self) -> bool {
        self.parent.kind == Kind::ListenerSet
    }

    pub(super) fn is_supported(&self) -> bool {
        !self.natural.is_empty()
    }

    pub(super) fn is_proxied(&self) -> bool {
        self.natural.iter().any(|kind| kind.is_proxied)
    }

    /// What the chassis listen on for it.
    pub(super) fn port(&self) -> Option<(Protocol, u16)> {
        Some((self.natural.first()?.protocol, self.spec.port.try_into().ok()?))
    }

    pub(super) fn is_passthrough(&self) -> bool {
        is_passthrough(self.spec)
    }

    /// Why one of its references is not resolved.
    pub(super) fn unresolved(&self) -> Option<Fault> {
        self.tls.unresolved.clone().or_else(|| self.odd_kinds.clone())
    }

    pub(super) fn is_named(&self, parent: &Reference) -> bool {
        parent.section_name.as_ref().is_none_or(|name| *name == self.spec.name)
            && parent.port.is_none_or(|port| port == self.spec.port)
    }

    /// Whether it takes routes of this one's kind and namespace.
    pub(super) fn admits(&self, view: &View, route: &Entry) -> bool {
        let rule = &self.spec.allowed_routes.namespaces;
        self.allowed.iter().any(|allowed| allowed.kind == route.kind)
            && selects(view, (rule, "Same"), &self.parent.key.0, &route.key.0)
    }

    pub(super) fn shares_a_host(&self, route: &Route) -> bool {
        let (own, theirs) = (self.spec.hostname.as_ref(), &route.spec.hostnames);
        theirs.is_empty()
            || own.is_none_or(|own| theirs.iter().any(|it| hostname::overlap(own, it)))
    }

    /// Its routes, the oldest first. One that can't be read counts if the listener admits it.
    pub(super) fn attached(&self, view: &View<'a>) -> Vec<(&'a Entry, Result<Route<'a>, Unknown>)> {
        let names_it = |route: &Route| {
            route.parents().any(|(parent, to)| parent == self.parent && self.is_named(to))
                && self.shares_a_host(route)
        };
        let (link, mut attached) = (Link::Parent(self.parent.clone()), vec![]);
        for kind in &self.allowed {
            let admitted = view.linked(kind.kind, &link).iter().filter(|e| self.admits(view, e));
            let routes = admitted.map(|entry| (&**entry, kind.read(entry)));
            attached.extend(routes.filter(|(_, route)| route.as_ref().map_or(true, names_it)));
        }
        attached.sort_by_key(|&(entry, _)| entry.age());
        attached
    }
}

fn is_passthrough(spec: &Listener) -> bool {
    spec.tls.mode.as_deref() == Some("Passthrough")
}

/// What Gateway API's own CRDs don't all keep out.
fn unsupported_value(spec: &Listener) -> Option<String> {
    if let Some((name, why)) = spec.hostname.as_ref().and_then(|n| Some((n, hostname::why_not(n)?)))
    {
        return Some(format!("{name:?} is not a hostname: {why}"));
    }
    if !(1..=u16::MAX.into()).contains(&spec.port) {
        return Some(format!("{} is not a port", spec.port));
    }
    (is_passthrough(spec) && spec.protocol != "TLS")
        .then(|| "only TLS can be passed through".into())
}

/// Whether a rule of an object in namespace `own` lets in one from `other`. It comes with its default.
fn selects(view: &View, (rule, default): (&Namespaces, &str), own: &str, other: &str) -> bool {
    let is_selected = || {
        let selector = Selector::try_from(rule.selector.clone()?).ok()?;
        Some(selector.matches(view.get::<Namespace>(&global(other)).ok()??.labels()))
    };
    match rule.from.as_deref().unwrap_or(default) {
        "Same" => other == own,
        "All" => true,
        "Selector" => is_selected() == Some(true),
        _ => false,
    }
}
