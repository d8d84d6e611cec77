//! The resources. Those named Cycloud follow the published design of CyberAgent's Cycloud Load
//! Balancing, and what Tenbin adds to them is under `tenbin`.
//!
//! A field that a tenant writes has a type that takes whatever the API server does: one object that
//! didn't parse would stop the watch on all of its kind.

mod conditions;
mod fleet;
pub(crate) mod gateway_api;
mod instance;
mod policy;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub(crate) use self::{conditions::*, fleet::*, instance::*, policy::*};

pub(crate) fn definitions() -> Vec<CustomResourceDefinition> {
    vec![
        Dataplane::crd(),
        Target::crd(),
        TrafficPolicy::crd(),
        GatewayPolicy::crd(),
        GatewayInstance::crd(),
        AddressClaim::crd(),
    ]
}
