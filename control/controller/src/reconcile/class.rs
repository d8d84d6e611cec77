//! GatewayClasses: their status and their finalizer. A class chooses the kind of balancer, and
//! today there is one kind, for TCP and UDP.

use kube::{ResourceExt, core::FinalizerExt};
use serde_json::json;

use super::Edit;
use crate::{
    index::{Kind, Link, Unknown},
    kinds::{
        Fault, Finding,
        gateway_api::{ClassStatus, Feature, GatewayClass, Reference},
        stamp,
    },
    names::global,
    state::View,
};

const FINALIZER: &str = "gateway-exists-finalizer.gateway.networking.k8s.io";
/// In order.
const FEATURES: [&str; 6] = [
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayStaticAddresses",
    "ReferenceGrant",
    "TCPRoute",
    "UDPRoute",
];

pub(super) fn is_ours(view: &View, class: &GatewayClass) -> bool {
    class.spec.controller_name == view.settings.controller_name
}

pub(super) fn parameters_fault(reference: Option<&Reference>) -> Option<Fault> {
    reference.map(|_| {
        ("InvalidParameters", "Tenbin takes no parametersRef; use a CycloudGatewayPolicy".into())
    })
}

/// Why nothing can be served as the class of this name says.
pub(super) fn fault(view: &View, name: &str) -> Option<Fault> {
    match view.get::<GatewayClass>(&global(name)) {
        Ok(Some(class)) => parameters_fault(class.spec.parameters_ref.as_ref()),
        Ok(None) => Some(("InvalidParameters", format!("there is no GatewayClass {name:?}"))),
        Err(Unknown(why)) => Some(("InvalidParameters", why)),
    }
}

pub(super) fn plan(view: &View, class: &GatewayClass) -> Option<Edit> {
    is_ours(view, class).then(|| finalizer(view, class).or_else(|| status(view, class)))?
}

fn finalizer(view: &View, class: &GatewayClass) -> Option<Edit> {
    let is_used = !view.linked(Kind::Gateway, &Link::Class(class.name_any())).is_empty();
    let mut edited = class.clone();
    let has_changed = match is_used {
        true => class.metadata.deletion_timestamp.is_none() && edited.add_finalizer(FINALIZER),
        false => edited.remove_finalizer(FINALIZER),
    };
    has_changed
        .then(|| Edit::patch(class, json!({"metadata": {"finalizers": edited.finalizers()}})))
}

fn status(view: &View, class: &GatewayClass) -> Option<Edit> {
    let old = class.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let accepted =
        Finding::unless("Accepted", parameters_fault(class.spec.parameters_ref.as_ref()));
    let status = ClassStatus {
        conditions: stamp(old, [accepted], class.metadata.generation, view.now),
        supported_features: FEATURES.map(|name| Feature { name: name.into() }).into(),
    };
    Edit::status(class, class.status.as_ref(), &status)
}
