//! Which Gateways and Services are ours to serve.

use std::net::IpAddr;

use super::class;
use crate::{
    index::{Link, Unknown},
    kinds::{
        AddressClaim, CLASS_PREFIX, Condition, Phase, Service,
        gateway_api::{Gateway, GatewayClass},
        is_true,
    },
    names::{Key, Owner, global, key_of},
    state::View,
};

/// Whether every replica has a Target. Every status that we write has this condition.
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
pub(crate) fn find<'a>(view: &View<'a>, owner: &Owner) -> Result<Option<Served<'a>>, Unknown> {
    Ok(match owner {
        Owner::Gateway(key) => gateway(view, key)?.map(Served::Gateway),
        Owner::Service(key) => view
            .get(key)?
            .and_then(|service| Some(Served::Service(service, class_of_service(view, service)?))),
    })
}

/// `None` if there is no such class to ask.
fn is_our_class(view: &View, name: &str) -> Option<bool> {
    let found = view.get::<GatewayClass>(&global(name)).ok()??;
    Some(class::is_ours(view, found))
}

pub(super) fn gateway<'a>(view: &View<'a>, key: &Key) -> Result<Option<&'a Gateway>, Unknown> {
    let is_served = |&gateway: &&'a Gateway| {
        // A class that doesn't exist may be a slip of the keyboard, so what was ours stays ours.
        let was_ours = || {
            let mut claims =
                view.readable::<AddressClaim>(&Link::Owner(Owner::Gateway(key_of(gateway))));
            Served::Gateway(gateway).has_our_status()
                || claims.any(|claim| claim.spec.phase == Phase::Bound)
        };
        gateway.metadata.deletion_timestamp.is_none()
            && is_our_class(view, &gateway.spec.gateway_class_name).unwrap_or_else(was_ours)
    };
    Ok(view.get(key)?.filter(is_served))
}

fn class_of_service<'a>(
    view: &View<'a>,
    Service { metadata, spec, .. }: &'a Service,
) -> Option<&'a str> {
    let class = match &spec.load_balancer_class {
        Some(class) => class.strip_prefix(CLASS_PREFIX),
        None => view.settings.default_service_class.as_deref(),
    };
    let wants_one =
        spec.type_.as_deref() == Some("LoadBalancer") && metadata.deletion_timestamp.is_none();
    class.filter(|class| wants_one && is_our_class(view, class) != Some(false))
}

impl<'a> Served<'a> {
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

    pub(super) fn has_our_status(self) -> bool {
        self.conditions().iter().any(|condition| condition.r#type == SCHEDULED)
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
        if self.has_our_status() { self.status_addresses() } else { vec![] }
    }
}
