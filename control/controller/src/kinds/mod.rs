//! The resources. Those named Cycloud follow the published design of CyberAgent's Cycloud Load
//! Balancing, and what Tenbin adds to them is under `tenbin`.
//!
//! Gateway API's types and `Condition` are our own, and take whatever the API server does. Those of
//! the `gateway-api` crate lack TCPRoute and UDPRoute v1, and `k8s-openapi`'s times stop short of
//! what another writer may put in a status.

mod conditions;
mod fleet;
pub(crate) mod gateway_api;
mod health_check;
mod identity;
mod instance;
mod policy;
mod pool;
mod routes;
mod service;
mod tls;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub(crate) use self::{
    conditions::*, fleet::*, identity::*, instance::*, policy::*, pool::*, service::*,
};

pub(crate) fn definitions() -> Vec<CustomResourceDefinition> {
    vec![
        Dataplane::crd(),
        Target::crd(),
        TrafficPolicy::crd(),
        GatewayPolicy::crd(),
        GatewayInstance::crd(),
        AddressClaim::crd(),
        ProxyPool::crd(),
        IdentityPolicy::crd(),
    ]
}
