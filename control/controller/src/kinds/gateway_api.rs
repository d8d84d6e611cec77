//! The fields of Gateway API v1 that the controller uses.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;
pub(crate) use super::{routes::*, tls::*};

pub(crate) const GROUP: &str = "gateway.networking.k8s.io";

/// For test clusters that lack the real ones.
pub(crate) fn definitions() -> Vec<CustomResourceDefinition> {
    let mut all = vec![
        GatewayClass::crd(),
        Gateway::crd(),
        TCPRoute::crd(),
        UDPRoute::crd(),
        HTTPRoute::crd(),
        GRPCRoute::crd(),
        TLSRoute::crd(),
        ListenerSet::crd(),
        BackendTLSPolicy::crd(),
        ReferenceGrant::crd(),
    ];
    let approval =
        [("api-approved.kubernetes.io".into(), "unapproved, a stand-in for tests".into())];
    all.iter_mut().for_each(|crd| crd.metadata.annotations = Some(approval.clone().into()));
    all
}

/// Every kind of reference that Gateway API has. Absent fields stay absent, since other
/// controllers' entries in a status must be written back as they were.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Reference {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) section_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) port: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) weight: Option<i64>,
}

impl Reference {
    /// Whether it is to this group and kind, which are also its defaults.
    pub(crate) fn is(&self, group: &str, kind: &str) -> bool {
        self.group.as_deref().is_none_or(|own| own == group)
            && self.kind.as_deref().is_none_or(|own| own == kind)
    }

    pub(crate) fn key(&self, own_namespace: &str) -> (String, String) {
        (
            self.namespace.as_deref().unwrap_or(own_namespace).into(),
            self.name.clone().unwrap_or_default(),
        )
    }
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "GatewayClass",
    status = "ClassStatus"
)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassSpec {
    pub(crate) controller_name: String,
    pub(crate) parameters_ref: Option<Reference>,
    pub(crate) description: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClassStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) supported_features: Vec<Feature>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Feature {
    pub(crate) name: String,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "Gateway",
    namespaced,
    status = "GatewayStatus"
)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GatewaySpec {
    pub(crate) gateway_class_name: String,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) infrastructure: Infrastructure,
    pub(crate) allowed_listeners: AllowedListeners,
    pub(crate) tls: GatewayTls,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AllowedListeners {
    pub(crate) namespaces: Namespaces,
}

impl AllowedListeners {
    pub(crate) fn are_any(&self) -> bool {
        self.namespaces.from.as_ref().is_some_and(|from| from != "None")
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Infrastructure {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) parameters_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Address {
    pub(crate) r#type: Option<String>,
    pub(crate) value: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Listener {
    pub(crate) name: String,
    pub(crate) protocol: String,
    pub(crate) port: i64,
    pub(crate) hostname: Option<String>,
    pub(crate) tls: ListenerTls,
    pub(crate) allowed_routes: AllowedRoutes,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AllowedRoutes {
    pub(crate) kinds: Vec<Reference>,
    pub(crate) namespaces: Namespaces,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Namespaces {
    pub(crate) from: Option<String>,
    pub(crate) selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GatewayStatus {
    pub(crate) attached_listener_sets: Option<i64>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerStatus {
    pub(crate) name: String,
    pub(crate) attached_routes: i64,
    pub(crate) supported_kinds: Vec<Reference>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gateway.networking.k8s.io",
    version = "v1",
    kind = "ListenerSet",
    namespaced,
    status = "ListenerSetStatus"
)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ListenerSetSpec {
    pub(crate) parent_ref: Reference,
    pub(crate) listeners: Vec<Listener>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ListenerSetStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) listeners: Vec<ListenerStatus>,
}

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[kube(group = "gateway.networking.k8s.io", version = "v1", kind = "ReferenceGrant", namespaced)]
#[serde(default)]
pub(crate) struct GrantSpec {
    pub(crate) from: Vec<Reference>,
    pub(crate) to: Vec<Reference>,
}
