//! The administrator's kinds for chassis and their labels.

use std::net::IpAddr;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

/// On a Target or a ProxyPool, tells the controller to take over the slices or sites that it finds.
pub(crate) const ADOPT: &str = "tenbin.example/adopt";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub(crate) struct NamedReference {
    #[serde(default)]
    pub(crate) kind: String,
    pub(crate) name: String,
}

/// One chassis.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trafficcontrol.network.loadbalancing.cycloud.jp",
    version = "v1",
    kind = "CycloudNetworkDataplane",
    root = "Dataplane",
    shortname = "dataplane",
    category = "tenbin",
    status = "DataplaneStatus",
    printcolumn = r#"{"name": "Endpoint", "type": "string", "jsonPath": ".spec.endpoint"}"#,
    printcolumn = r#"{"name": "Reachable", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Reachable')].status"}"#,
    printcolumn = r#"{"name": "Labels", "type": "string", "jsonPath": ".status.tenbin.summary"}"#,
    printcolumn = r#"{"name": "Version", "type": "string", "jsonPath": ".status.tenbin.version"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub(crate) struct DataplaneSpec {
    /// The URL of the chassis's API.
    #[schemars(pattern(r"^https://"))]
    pub(crate) endpoint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DataplaneStatus {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) tenbin: LastKnown,
}

/// What the chassis said when it was last reached.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LastKnown {
    pub(crate) version: String,
    /// What it can do that not every release can.
    pub(crate) features: Vec<String>,
    pub(crate) summary: String,
    pub(crate) labels: Vec<KnownLabel>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct KnownLabel {
    pub(crate) name: String,
    pub(crate) preference: i64,
    pub(crate) state: String,
    pub(crate) vip_ranges: Vec<String>,
    pub(crate) backend_ranges: Option<Vec<String>>,
    #[schemars(with = "Vec<String>")]
    pub(crate) nat_addresses: Vec<IpAddr>,
}

/// A label, as a place for instances.
#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "trafficcontrol.network.loadbalancing.cycloud.jp",
    version = "v1",
    kind = "CycloudNetworkDataplaneTarget",
    root = "Target",
    shortname = "dataplanetarget",
    category = "tenbin",
    status = "TargetStatus",
    printcolumn = r#"{"name": "Label", "type": "string", "jsonPath": ".spec.targetLabel"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].reason"}"#,
    printcolumn = r#"{"name": "Consistent", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Consistent')].status"}"#,
    printcolumn = r#"{"name": "Chassis", "type": "string", "jsonPath": ".status.tenbin.summary"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TargetSpec {
    /// The name of a label in the chassis's files.
    #[schemars(pattern(r"^[A-Za-z0-9][-A-Za-z0-9_.]{0,62}$"))]
    pub(crate) target_label: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct TargetStatus {
    /// The chassis that hold the label.
    pub(crate) target_refs: Vec<NamedReference>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) tenbin: TargetDetails,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub(crate) struct TargetDetails {
    pub(crate) summary: String,
    /// The VIPs that were released most recently, the earliest first. They are given out last.
    #[schemars(with = "Vec<String>")]
    pub(crate) released: Vec<IpAddr>,
}
