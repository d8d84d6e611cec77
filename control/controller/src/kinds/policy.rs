//! The two kinds of policy.

use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_with::skip_serializing_none;
use strum::VariantArray;
use tenbin_slice::{Forwarding, limits};

use super::{Condition, NamedReference, gateway_api::Reference};

/// A Gateway's status has room for its hostname and this many pairs of addresses.
pub(crate) const MOST_REPLICAS: usize = 7;
/// In the status of any policy.
pub(crate) const MOST_ANCESTORS: usize = 16;
/// In one list. A policy holds two, and its status a copy of both.
pub(crate) const MOST_DENIED_SOURCES: usize = 1024;
pub(crate) const MOST_PORT_RANGES: usize = 64;
pub(crate) const MOST_BACKUP_SERVICES: usize = 16;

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
        let tenbin = self.tenbin.iter().flat_map(ListenerSettings::unknown_fields);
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
    /// `sourceAddress` sends all of a client's flows to one backend. `client` does so across listeners.
    #[schemars(extend("enum" = ["flow", "sourceAddress", "client"]))]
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
    /// Prefixes that get no answer. Those of a class's `override` are denied besides any others.
    #[schemars(length(max = MOST_DENIED_SOURCES), inner(length(max = 49)))]
    pub(crate) denied_sources: Option<Vec<String>>,
    pub(crate) per_source: Option<PerSourceSettings>,
    /// `maglev` by default. `perPacket` applies to UDP listeners alone.
    #[schemars(extend("enum" = ["maglev", "leastFlows", "perPacket"]))]
    pub(crate) balance: Option<String>,
    /// A backend that is new or has recovered reaches its weight over this time. 0 is at once.
    #[schemars(range(min = 0, max = limits::SLOW_START_SECONDS))]
    pub(crate) slow_start_seconds: Option<i64>,
    /// Services, as NAME or NAMESPACE/NAME, that get new flows only while no other can.
    #[schemars(length(max = MOST_BACKUP_SERVICES), inner(length(max = 127)))]
    pub(crate) backup_services: Option<Vec<String>>,
    #[schemars(length(max = MOST_PORT_RANGES))]
    pub(crate) port_ranges: Option<Vec<PortRange>>,
    /// A VIP may use endpoints of the other address family. `nat` only.
    pub(crate) translate_family: Option<bool>,
    /// `nat` keeps the client's address. Only a policy on a class may turn it on.
    pub(crate) preserve_source: Option<bool>,
    pub(crate) quic: Option<QuicSettings>,
    /// A VIP is not announced while none of its listeners has a backend that is up.
    pub(crate) withdraw_when_down: Option<bool>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

impl ListenerSettings {
    fn unknown_fields(&self) -> impl Iterator<Item = &String> {
        let ranges = self.port_ranges.iter().flatten().map(|range| &range.unknown);
        let per_source = self.per_source.iter().map(|limits| &limits.unknown);
        let nested = ranges.chain(per_source).chain(self.quic.iter().map(|quic| &quic.unknown));
        self.unknown.keys().chain(nested.flat_map(Map::keys))
    }
}

/// Limits for each IPv4 address and each IPv6 /64, on each listener. 0 is no limit.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PerSourceSettings {
    #[schemars(range(min = 0, max = u32::MAX))]
    pub(crate) max_flows: Option<i64>,
    #[schemars(range(min = 0, max = limits::NEW_FLOWS_PER_SECOND))]
    pub(crate) new_flows_per_second: Option<i64>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// The listener on `port` also takes the ports up to `endPort`. Backends get the one that the client used.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PortRange {
    /// Both by default.
    #[schemars(extend("enum" = ["TCP", "UDP"]))]
    pub(crate) protocol: Option<String>,
    #[schemars(range(min = 1, max = u16::MAX))]
    pub(crate) port: Option<i64>,
    #[schemars(range(min = 1, max = u16::MAX))]
    pub(crate) end_port: Option<i64>,
    #[serde(flatten)]
    pub(crate) unknown: UnknownFields,
}

/// UDP listeners route by the server ID in QUIC connection IDs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QuicSettings {
    /// An endpoint's ID is this many of the last bytes of its address. 0 turns it off.
    #[schemars(range(min = 0, max = limits::SERVER_ID_BYTES))]
    pub(crate) server_id_length: Option<i64>,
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
