//! Which Gateways and Services are ours to serve.

use std::net::IpAddr;

use super::{
    class,
    records::{is_in_service, recorded_classes, went_with_its_crd},
};
use crate::{
    index::Unknown,
    kinds::{
        CLASS_PREFIX, Condition, Service,
        gateway_api::{Gateway, GatewayClass},
        is_true,
    },
    names::{Owner, global, key_of},
    state::View,
};

/// Whether every replica has a Target. A status whose addresses are ours has this condition.
pub(super) const SCHEDULED: &str = "tenbin.example/Scheduled";
/// A Service's counterpart of a Gateway's `Programmed`.
pub(super) const SERVICE_PROGRAMMED: &str = "tenbin.example/Programmed";

/// An owner's object, with the name of its GatewayClass.
#[derive(Clone, Copy)]
pub(crate) enum Served<'a> {
    Gateway(&'a Gateway),
    Service(&'a Service, &'a str),
}

/// `Ok(None)` if it is gone, or is certainly not ours.
pub(super) fn find<'a>(view: &View<'a>, owner: &Owner) -> Result<Option<Served<'a>>, Unknown> {
    let (served, class) = match owner {
        Owner::Gateway(key) => match view.get::<Gateway>(key)? {
            Some(found) => (Served::gateway(view, found), class_of_gateway(found)),
            None if went_with_its_crd(view, owner) => {
                return Err(Unknown("it went with its CRD".into()));
            }
            None => return Ok(None),
        },
        Owner::Service(key) => match view.get::<Service>(key)? {
            Some(found) => (Served::service(view, found), class_of_service(view, found)),
            None => return Ok(None),
        },
    };
    match class {
        Some(class) if served.is_none() && is_disowned(view, owner, class) => {
            Err(Unknown(format!("GatewayClass {class} is another controller's now")))
        }
        _ => Ok(served),
    }
}

pub(super) fn has_our_status(conditions: &[Condition]) -> bool {
    conditions.iter().any(|condition| condition.r#type == SCHEDULED)
}

/// Whether it is in service and has not itself been moved to the other controller's class that it
/// names. Then a `controllerName` or our own flag has changed, which may be a slip.
fn is_disowned(view: &View, owner: &Owner, class: &str) -> bool {
    let was_moved = || {
        let earlier = recorded_classes(view, owner);
        !earlier.is_empty()
            && earlier.iter().all(|&own| own != class && is_our_class(view, own) != Some(false))
    };
    is_in_service(view, owner) && !was_moved()
}

/// `None` if it asks for no load balancer.
fn class_of_gateway(gateway: &Gateway) -> Option<&str> {
    gateway.metadata.deletion_timestamp.is_none().then_some(&gateway.spec.gateway_class_name)
}

/// `None` if it asks for no load balancer of ours.
fn class_of_service<'a>(view: &View<'a>, service: &'a Service) -> Option<&'a str> {
    let Service { metadata, spec, .. } = service;
    if spec.type_.as_deref() != Some("LoadBalancer") || metadata.deletion_timestamp.is_some() {
        return None;
    }
    // The flag may only have been forgotten, so what is in service stays.
    let earlier = || {
        let owner = Owner::Service(key_of(service));
        let class = || recorded_classes(view, &owner).first().copied().unwrap_or_default();
        is_in_service(view, &owner).then(class)
    };
    match &spec.load_balancer_class {
        Some(class) => class.strip_prefix(CLASS_PREFIX),
        None => view.settings.default_service_class.as_deref().or_else(earlier),
    }
}

/// `None` if there is no such class to ask.
fn is_our_class(view: &View, name: &str) -> Option<bool> {
    let found = view.get::<GatewayClass>(&global(name)).ok()??;
    Some(class::is_ours(view, found))
}

impl<'a> Served<'a> {
    pub(crate) fn gateway(view: &View, gateway: &'a Gateway) -> Option<Self> {
        let served = Self::Gateway(gateway);
        // A class that doesn't exist may be a slip of the keyboard, so what was ours stays ours.
        let was_ours = || {
            has_our_status(served.conditions())
                || is_in_service(view, &Owner::Gateway(key_of(gateway)))
        };
        is_our_class(view, class_of_gateway(gateway)?).unwrap_or_else(was_ours).then_some(served)
    }

    pub(crate) fn service(view: &View<'a>, service: &'a Service) -> Option<Self> {
        let class = class_of_service(view, service)?;
        (is_our_class(view, class) != Some(false)).then_some(Self::Service(service, class))
    }

    pub(super) fn class(self) -> &'a str {
        match self {
            Self::Gateway(gateway) => &gateway.spec.gateway_class_name,
            Self::Service(_, class) => class,
        }
    }

    pub(crate) fn is_programmed(self) -> bool {
        let kind = if matches!(self, Self::Gateway(_)) { "Programmed" } else { SERVICE_PROGRAMMED };
        is_true(self.conditions(), kind)
    }

    pub(super) fn conditions(self) -> &'a [Condition] {
        match self {
            Self::Gateway(gateway) => gateway.status.as_ref().map_or(&[], |s| &s.conditions),
            Self::Service(service, _) => &service.status.conditions,
        }
    }

    /// The addresses in its status, whoever wrote them.
    pub(super) fn status_addresses(self) -> Vec<IpAddr> {
        match self {
            Self::Gateway(gateway) => {
                let listed = gateway.status.iter().flat_map(|status| &status.addresses);
                listed.filter_map(|address| address.value.parse().ok()).collect()
            }
            Self::Service(service, _) => {
                let listed = service.status.load_balancer.ingress.iter().flatten();
                listed.filter_map(|ingress| ingress.ip.as_ref()?.parse().ok()).collect()
            }
        }
    }

    /// The VIPs that we have told it are in service.
    pub(super) fn published(self) -> Vec<IpAddr> {
        if has_our_status(self.conditions()) { self.status_addresses() } else { vec![] }
    }
}
