//! The kinds that only the controller writes.

use std::{net::IpAddr, sync::Arc};

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use tenbin_slice::Protocol;

use super::{Condition, NamedReference};

/// One replica of a Gateway or a Service. Only the controller writes these.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "network.loadbalancing.cycloud.jp",
    version = "v1",
    kind = "GatewayInstance",
    namespaced,
    category = "tenbin",
    status = "InstanceStatus",
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.dataplaneTargetRef.name"}"#,
    printcolumn = r#"{"name": "Addresses", "type": "string", "jsonPath": ".spec.tenbin.instance.addresses"}"#,
    printcolumn = r#"{"name": "Synced", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Synced')].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct InstanceSpec {
    pub(crate) dataplane_target_ref: NamedReference,
    pub(crate) tenbin: InstanceDetails,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct InstanceDetails {
    pub(crate) label: String,
    /// As in a slice.
    #[schemars(schema_with = "any_object")]
    pub(crate) instance: Arc<tenbin_slice::Instance>,
    #[serde(default)]
    pub(crate) source: Option<Source>,
    #[serde(default)]
    pub(crate) routes: Vec<RouteRecord>,
    #[serde(default)]
    pub(crate) proxies: Option<ProxyRecord>,
}

/// Where an instance's HTTP, HTTPS and TLS ports lead.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ProxyRecord {
    /// The ProxyPool.
    pub(crate) pool: String,
    /// The kinds that its site is made of.
    pub(crate) definitions: Vec<Definition>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema)]
pub(crate) struct Definition {
    pub(crate) kind: String,
    /// Of its CRD, which tells objects that were deleted from those that went with it.
    pub(crate) uid: String,
}

/// The route that has a listener's traffic.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct RouteRecord {
    #[schemars(with = "String")]
    pub(crate) protocol: Protocol,
    #[schemars(with = "i32")]
    pub(crate) port: u16,
    pub(crate) namespace: String,
    pub(crate) name: String,
    /// The UID of its CRD, which tells a route that was deleted from one that went with it.
    pub(crate) definition: String,
}

/// What an instance's settings were made from. They stay while any of it is in doubt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Source {
    /// The GatewayClass.
    pub(crate) class: String,
    /// Each as NAMESPACE/NAME.
    pub(crate) policies: Vec<String>,
    /// The UID of their CRD, which tells a policy that was deleted from one that went with it.
    pub(crate) policy_definition: String,
    pub(crate) uses_node_ports: bool,
    pub(crate) backup_services: Vec<String>,
    /// Since when one of the policies has been gone, in seconds since 1970.
    pub(crate) policy_gone_since: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct InstanceStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) tenbin: InstanceProgress,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct InstanceProgress {
    /// The addresses that some chassis has announced.
    #[schemars(with = "Vec<String>")]
    pub(crate) served: Vec<IpAddr>,
    pub(crate) chassis: Vec<ChassisState>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct ChassisState {
    pub(crate) name: String,
    pub(crate) state: SyncState,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub(crate) enum SyncState {
    Synced,
    Pending,
    Refused,
    // It answers, but pushes to it fail or hang.
    Failing,
    Unreachable,
}

/// A VIP that is given out. It is named after the address, so no two can exist. Only the controller
/// writes these.
#[derive(CustomResource, Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "tenbin.example",
    version = "v1",
    kind = "AddressClaim",
    category = "tenbin",
    printcolumn = r#"{"name": "Namespace", "type": "string", "jsonPath": ".spec.namespace"}"#,
    printcolumn = r#"{"name": "Gateway", "type": "string", "jsonPath": ".spec.gateway"}"#,
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.target"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".spec.phase"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub(crate) struct Claim {
    #[schemars(with = "String")]
    pub(crate) address: IpAddr,
    pub(crate) namespace: String,
    /// The name of a Gateway, or service/NAME.
    pub(crate) gateway: String,
    #[schemars(with = "i32")]
    pub(crate) replica: u32,
    pub(crate) target: String,
    pub(crate) label: String,
    pub(crate) phase: Phase,
    /// When the phase began, in seconds since 1970.
    pub(crate) since: i64,
    /// The UID of the Gateway's CRD, which tells a Gateway that was deleted from one that went with it.
    #[serde(default, rename = "ownerDefinition")]
    pub(crate) owner_definition: Option<String>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, JsonSchema,
)]
pub(crate) enum Phase {
    // In DNS, once a chassis has announced it.
    Bound,
    // Out of DNS, and still forwarded.
    Retiring,
    // In no instance, and resting.
    Released,
}

pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
