//! GatewayClasses: their status and their finalizer. A class chooses the kind of balancer, and
//! today there is one kind, for TCP and UDP.

use kube::ResourceExt;
use serde_json::json;

use crate::{
    cluster::Edit,
    kinds::{
        Fault, Finding,
        gateway_api::{ClassStatus, Feature, GatewayClass, Reference},
        stamp,
    },
    leader::View,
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

pub(super) fn parameters_fault(reference: Option<&Reference>) -> Option<Fault> {
    reference.map(|_| {
        ("InvalidParameters", "Tenbin takes no parametersRef; use a CycloudGatewayPolicy".into())
    })
}

pub(super) fn plan(view: &View) -> Vec<Edit> {
    let ours = view.snapshot.classes.values().filter(|class| view.is_ours(class));
    ours.filter_map(|class| finalizer(view, class).or_else(|| status(view, class))).collect()
}

fn finalizer(view: &View, class: &GatewayClass) -> Option<Edit> {
    let name = class.name_any();
    let is_used = view.snapshot.gateways.values().any(|g| g.spec.gateway_class_name == name);
    let (held, mut others): (Vec<_>, Vec<_>) =
        class.finalizers().iter().map(String::as_str).partition(|&name| name == FINALIZER);
    match (is_used, !held.is_empty()) {
        (true, false) if class.metadata.deletion_timestamp.is_none() => others.push(FINALIZER),
        (false, true) => {}
        _ => return None,
    }
    Some(Edit::patch(class, json!({"metadata": {"finalizers": others}})))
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
