//! Which Gateways and Services are ours to serve.

use std::net::IpAddr;

use super::class;
use crate::{
    index::{Kind, Link, Unknown},
    kinds::{
        AddressClaim, CLASS_PREFIX, Claim, Condition, Phase, Service,
        gateway_api::{Gateway, GatewayClass},
        is_true,
    },
    names::{Owner, global, key_of},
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
pub(super) fn find<'a>(view: &View<'a>, owner: &Owner) -> Result<Option<Served<'a>>, Unknown> {
    match owner {
        Owner::Service(key) => Ok(view.get(key)?.and_then(|found| Served::service(view, found))),
        Owner::Gateway(key) => match view.get(key)? {
            Some(found) => Ok(Served::gateway(view, found)),
            None if went_with_its_crd(view, owner) => Err(Unknown("it went with its CRD".into())),
            None => Ok(None),
        },
    }
}

/// What a claim records of its owner's kind. A Service's has no CRD to lose.
pub(super) fn definition(view: &View, owner: &Owner) -> Option<String> {
    let uid = view.definition(Kind::Gateway);
    (matches!(owner, Owner::Gateway(_)) && !uid.is_empty()).then(|| uid.into())
}

fn bound_claims<'a>(view: &View<'a>, owner: &Owner) -> impl Iterator<Item = &'a Claim> + use<'a> {
    let claims = view.readable::<AddressClaim>(&Link::Owner(owner.clone()));
    claims.map(|claim| &claim.spec).filter(|claim| claim.phase == Phase::Bound)
}

fn went_with_its_crd(view: &View, owner: &Owner) -> bool {
    let mut recorded = bound_claims(view, owner).flat_map(|claim| &claim.owner_definition);
    recorded.any(|uid| uid != view.definition(Kind::Gateway))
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
            served.has_our_status()
                || bound_claims(view, &Owner::Gateway(key_of(gateway))).next().is_some()
        };
        let is_ours = is_our_class(view, served.class()).unwrap_or_else(was_ours);
        (is_ours && gateway.metadata.deletion_timestamp.is_none()).then_some(served)
    }

    pub(crate) fn service(view: &View<'a>, service: &'a Service) -> Option<Self> {
        let Service { metadata, spec, .. } = service;
        let class = match &spec.load_balancer_class {
            Some(class) => class.strip_prefix(CLASS_PREFIX)?,
            None => view.settings.default_service_class.as_deref()?,
        };
        let is_ours = spec.type_.as_deref() == Some("LoadBalancer")
            && metadata.deletion_timestamp.is_none()
            && is_our_class(view, class) != Some(false);
        is_ours.then_some(Self::Service(service, class))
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
