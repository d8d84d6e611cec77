//! The two kinds of policy.

use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;
use strum::VariantArray;
use tenbin_slice::Forwarding;

use super::{Condition, NamedReference, gateway_api::Reference};

/// A Gateway's status has room for its hostname and this many pairs of addresses.
pub(crate) const MOST_REPLICAS: usize = 7;
/// In the status of any policy.
pub(crate) const MOST_ANCESTORS: usize = 16;

/// Gives GatewayClasses their Targets.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trafficcontrol.network.loadbalancing.cycloud.jp",
    version = "v1",
    kind = "ClusterCycloudNetworkDataplaneTrafficPolicy",
    root = "TrafficPolicy",
    shortname = "trafficpolicy",
    category = "tenbin",
    status = "PolicyStatus",
    label("gateway.networking.k8s.io/policy", "Direct"),
    printcolumn = r#"{"name": "Class", "type": "string", "jsonPath": ".spec.targetRefs[0].name"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.ancestors[0].conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TrafficPolicySpec {
    #[schemars(length(min = 1, max = 16))]
    pub(crate) target_refs: Vec<PolicyTarget>,
    pub(crate) traffic_config: TrafficConfig,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TrafficConfig {
    pub(crate) dataplane_target_refs: Vec<NamedReference>,
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema,
)]
pub(crate) struct PolicyTarget {
    pub(crate) group: String,
    pub(crate) kind: String,
    pub(crate) name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct PolicyStatus {
    pub(crate) ancestors: Vec<AncestorStatus>,
    pub(crate) tenbin: PolicyRecord,
}

/// What is in force. It is recorded here before it is used, so a mistake in the spec can't lose it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PolicyRecord {
    /// Those of the spec and, while one of them is not found, those that it had before.
    pub(crate) target_refs: Vec<PolicyTarget>,
    /// The last valid `default` and `override` of a CycloudGatewayPolicy, as JSON.
    pub(crate) last_good: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AncestorStatus {
    pub(crate) ancestor_ref: Reference,
    pub(crate) controller_name: String,
    pub(crate) conditions: Vec<Condition>,
}

/// Settings for Gateways and Services in its namespace, or in the controller's namespace for a GatewayClass.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "loadbalancing.cycloud.jp",
    version = "v1",
    kind = "CycloudGatewayPolicy",
    root = "GatewayPolicy",
    namespaced,
    shortname = "gatewaypolicy",
    category = "tenbin",
    status = "PolicyStatus",
    label("gateway.networking.k8s.io/policy", "Inherited"),
    printcolumn = r#"{"name": "Target", "type": "string", "jsonPath": ".spec.targetRefs[0].name"}"#,
    printcolumn = r#"{"name": "Replicas", "type": "integer", "jsonPath": ".spec.default.network.replicas"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.ancestors[0].conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GatewayPolicySpec {
    #[schemars(length(min = 1, max = 16))]
    pub(crate) target_refs: Vec<PolicyTarget>,
    #[serde(flatten)]
    pub(crate) rules: PolicyRules,
}

/// Fields that are misspelt, or of a later release. The API server must keep them, and they make the
/// policy invalid: to drop one could open what it was meant to close.
pub(super) type UnknownFields = Map<String, Value>;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct PolicyRules {
    pub(crate) default: Option<PolicySettings>,
    /// Beats every `default`, field by field. One on a class also beats one on a Gateway.
    pub(crate) r#override: Option<PolicySettings>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct PolicySettings {
    pub(crate) network: Option<NetworkSettings>,
    pub(crate) tenbin: Option<ListenerSettings>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

impl PolicySettings {
    pub(crate) fn unknown_field(&self) -> Option<&String> {
        let network = self.network.iter().flat_map(|network| network.unknown.keys());
        let tenbin = self.tenbin.iter().flat_map(|tenbin| tenbin.unknown.keys());
        self.unknown.keys().chain(network).chain(tenbin).next()
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct NetworkSettings {
    /// Instances, each on a Target of its own and with its own VIPs. 1 by default.
    #[schemars(range(min = 1, max = MOST_REPLICAS))]
    pub(crate) replicas: Option<i64>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListenerSettings {
    /// `nat` by default. The others need backends that are set up for them.
    #[schemars(extend("enum" = Forwarding::VARIANTS))]
    pub(crate) forwarding: Option<String>,
    /// `v2` tells backends the client's address in a PROXY header, which they must expect. `nat` only.
    #[schemars(extend("enum" = ["v2", "none"]))]
    pub(crate) proxy_protocol: Option<String>,
    /// `sourceAddress` sends all of a client's flows to one backend.
    #[schemars(extend("enum" = ["flow", "sourceAddress"]))]
    pub(crate) affinity: Option<String>,
    /// Prefixes that may connect.
    #[schemars(length(min = 1, max = 128), inner(length(max = 49)))]
    pub(crate) allowed_sources: Option<Vec<String>>,
    #[schemars(range(min = 1, max = 86_400))]
    pub(crate) idle_timeout_seconds: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "super::health_check::schema")]
    pub(crate) health_check: Option<Value>,
    /// By default IPv4, or IPv6 where a label has nothing else.
    #[schemars(length(min = 1, max = 2))]
    pub(crate) families: Option<Vec<Family>>,
    /// `nodePorts` is for clusters whose pods the chassis can't reach.
    #[schemars(extend("enum" = ["endpoints", "nodePorts"]))]
    pub(crate) backends: Option<String>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize, JsonSchema,
)]
pub(crate) enum Family {
    IPv4,
    IPv6,
}

impl Family {
    pub(crate) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::IPv4 } else { Self::IPv6 }
    }
}
