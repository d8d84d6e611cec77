//! From references to certificates, their keys, and authorities.

use tenbin_site::Certificate;

use super::grants::{self, Referrer};
use crate::{
    index::{Kind, Material, Name, Unknown},
    kinds::{
        Fault,
        gateway_api::{Gateway, Reference},
    },
    names::key_of,
    state::View,
};

/// With a fault it may still have a last good version.
type Resolved<T> = Result<Result<T, (Fault, Option<T>)>, Unknown>;

/// What a list of references leads to. Those that are good are used without the others.
pub(super) struct Found<T> {
    pub(super) all: Vec<T>,
    pub(super) fault: Option<Fault>,
}

/// It goes on past an `Unknown`, so that all are read at once.
fn gather<T>(each: impl Iterator<Item = Resolved<T>>) -> Result<Found<T>, Unknown> {
    let mut found = Found { all: vec![], fault: None };
    for one in each.collect::<Vec<_>>() {
        match one? {
            Ok(one) => found.all.push(one),
            Err((fault, last_good)) => {
                found.all.extend(last_good);
                found.fault.get_or_insert(fault);
            }
        }
    }
    Ok(found)
}

/// `reasons` are for a reference of none of the `kinds`, and for one to no usable object.
fn resolve<'a, T>(
    view: &View<'a>,
    (from, reference): (Referrer, &Reference),
    kinds: &[Kind],
    [odd_kind, unusable]: [&'static str; 2],
    part: impl Fn(&'a Material) -> (&'a Result<T, String>, Option<&'a T>),
) -> Resolved<&'a T> {
    let key = reference.key(from.1);
    let Some(&kind) = kinds.iter().find(|kind| reference.is("", &kind.name())) else {
        return Ok(Err(((odd_kind, format!("{}/{} is not a {}", key.0, key.1, kinds[0])), None)));
    };
    if let Some(fault) = grants::refusal(view, from, kind, &key)? {
        return Ok(Err((fault, None)));
    }
    let name = Name { kind, key };
    Ok(match view.named(&name)?.map(part) {
        Some((Ok(part), _)) => Ok(part),
        Some((Err(why), None)) => Err(((unusable, why.clone()), None)),
        Some((Err(why), kept)) => {
            Err(((unusable, format!("{why}; the last good one stays")), kept))
        }
        None => Err(((unusable, format!("there is no {name}")), None)),
    })
}

pub(super) fn pairs<'a>(
    view: &View<'a>,
    from: Referrer,
    references: &[Reference],
    reason: &'static str,
) -> Result<Found<&'a Certificate>, Unknown> {
    let pair = |to| {
        resolve(view, (from, to), &[Kind::Secret], [reason; 2], |found| {
            (&found.pair, found.last_good_pair.as_ref())
        })
    };
    gather(references.iter().map(pair))
}

/// `odd_kind` is the reason for a reference to neither a ConfigMap nor a Secret.
pub(super) fn authorities<'a>(
    view: &View<'a>,
    from: Referrer,
    references: &[Reference],
    odd_kind: &'static str,
) -> Result<Found<&'a String>, Unknown> {
    let (kinds, reasons) = ([Kind::ConfigMap, Kind::Secret], [odd_kind, "InvalidCACertificateRef"]);
    gather(
        references
            .iter()
            .map(|to| resolve(view, (from, to), &kinds, reasons, |found| (&found.ca, None))),
    )
}

/// What a Gateway shows to its backends.
pub(super) fn of_client<'a>(
    view: &View<'a>,
    gateway: &Gateway,
) -> Result<Found<&'a Certificate>, Unknown> {
    let reference = gateway.spec.tls.backend.client_certificate_ref.as_slice();
    pairs(view, (Kind::Gateway, &key_of(gateway).0), reference, "InvalidClientCertificateRef")
}
