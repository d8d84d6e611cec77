//! A Service, with the conditions that every other kind has here.

use k8s_openapi::api::core::v1::{self, LoadBalancerStatus, ServiceSpec};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::Condition;

/// What a `loadBalancerClass` has before the name of a GatewayClass.
pub(crate) const CLASS_PREFIX: &str = "tenbin.example/";
/// Annotations that ask for addresses, with commas between them. The first that is set counts.
pub(crate) const ASKED_ADDRESSES: [&str; 3] = [
    "tenbin.example/addresses",
    "metallb.io/loadBalancerIPs",
    "metallb.universe.tf/loadBalancerIPs",
];
/// The annotation that `loadBalancerSourceRanges` replaced. Kubernetes still honours it.
pub(crate) const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
/// On what was made for a Gateway: the labels and annotations that it was given from there, as JSON.
pub(crate) const PROPAGATED: &str = "tenbin.example/propagated";

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = v1::Service)]
#[serde(default)]
pub(crate) struct Service {
    pub(crate) metadata: ObjectMeta,
    pub(crate) spec: ServiceSpec,
    pub(crate) status: ServiceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServiceStatus {
    pub(crate) load_balancer: LoadBalancerStatus,
    pub(crate) conditions: Vec<Condition>,
}
