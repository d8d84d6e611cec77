//! What an owner's claims and instances remember of it, for when its own object is gone or in doubt.

use crate::{
    index::{Kind, Link},
    kinds::{AddressClaim, Claim, GatewayInstance, Phase},
    names::Owner,
    state::View,
};

/// What a claim records of its owner's kind. A Service's has no CRD to lose.
pub(super) fn definition(view: &View, owner: &Owner) -> Option<String> {
    let uid = view.definition(Kind::Gateway);
    (matches!(owner, Owner::Gateway(_)) && !uid.is_empty()).then(|| uid.into())
}

fn bound_claims<'a>(view: &View<'a>, owner: &Owner) -> impl Iterator<Item = &'a Claim> + use<'a> {
    let claims = view.readable::<AddressClaim>(&Link::Owner(owner.clone()));
    claims.map(|claim| &claim.spec).filter(|claim| claim.phase == Phase::Bound)
}

/// Whether it has a bound VIP, or has lost its claims and may have had one.
pub(super) fn is_in_service(view: &View, owner: &Owner) -> bool {
    let has = |kind| !view.linked(kind, &Link::Owner(owner.clone())).is_empty();
    let is_stored =
        || has(Kind::GatewayInstance) || view.stored(owner).iter().any(|r| !r.is_foreign);
    bound_claims(view, owner).next().is_some() || (!has(Kind::AddressClaim) && is_stored())
}

pub(super) fn went_with_its_crd(view: &View, owner: &Owner) -> bool {
    let mut recorded = bound_claims(view, owner).flat_map(|claim| &claim.owner_definition);
    recorded.any(|uid| uid != view.definition(Kind::Gateway))
}

/// The classes that its instances were made under.
pub(super) fn recorded_classes<'a>(view: &View<'a>, owner: &Owner) -> Vec<&'a str> {
    let instances = view.readable::<GatewayInstance>(&Link::Owner(owner.clone()));
    instances.flat_map(|object| &object.spec.tenbin.source).map(|source| &*source.class).collect()
}
