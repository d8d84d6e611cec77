//! Whether an object may refer to one in another namespace.

use crate::{
    index::{Kind, Link, Unknown},
    kinds::{
        Fault,
        gateway_api::{GROUP, Reference, ReferenceGrant},
    },
    names::Key,
    state::View,
};

/// The kind and the namespace of the object that has a reference.
pub(super) type Referrer<'a> = (Kind, &'a str);

/// Why it may not. This comes before any look at the object, so that a tenant can't learn what
/// another has.
pub(super) fn refusal(
    view: &View,
    (from_kind, from_namespace): Referrer,
    kind: Kind,
    (namespace, name): &Key,
) -> Result<Option<Fault>, Unknown> {
    if namespace == from_namespace {
        return Ok(None);
    }
    let is_from = |from: &Reference| {
        from.is(GROUP, &from_kind.name()) && from.namespace.as_deref() == Some(from_namespace)
    };
    let is_to = |to: &Reference| {
        to.is("", &kind.name()) && to.name.as_ref().is_none_or(|only| only == name)
    };
    let mut otherwise = view.require(Kind::ReferenceGrant);
    for entry in view.linked(Kind::ReferenceGrant, &Link::Namespace(namespace.clone())) {
        match entry.object() {
            Ok(ReferenceGrant { spec, .. }) => {
                if spec.from.iter().any(is_from) && spec.to.iter().any(is_to) {
                    return Ok(None);
                }
            }
            Err(_) => otherwise = Err(Unknown(format!("a grant in {namespace} can't be read"))),
        }
    }
    let message = format!("no ReferenceGrant allows {kind} {namespace}/{name}");
    otherwise.map(|()| Some(("RefNotPermitted", message)))
}
