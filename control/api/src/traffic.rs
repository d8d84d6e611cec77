//! Questions about what a chassis is forwarding, and their answers.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};
use tenbin_slice::{Forwarding, Prefix, Protocol, ProxyProtocol, fields::is_default};
use utoipa::{IntoParams, ToSchema};

use crate::{ListenerSettings, UnfinishedHandshakes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct Place {
    #[schema(value_type = String)]
    pub address: IpAddr,
    pub port: u16,
}

impl From<SocketAddr> for Place {
    fn from(socket: SocketAddr) -> Self {
        Self { address: socket.ip(), port: socket.port() }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        SocketAddr::new(self.address, self.port).fmt(f)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ListenerQuery {
    pub label: Option<String>,
    pub instance: Option<String>,
    #[param(value_type = Option<String>)]
    pub vip: Option<IpAddr>,
    pub port: Option<u16>,
    /// Only listeners with a backend at this address or in this prefix.
    #[param(value_type = Option<String>)]
    pub backend: Option<Prefix>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ListenerStatus {
    pub label: String,
    pub instance: String,
    pub protocol: Protocol,
    pub vip: Place,
    pub forwarding: Forwarding,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy_protocol: Option<ProxyProtocol>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub settings: ListenerSettings,
    pub counts: Counts,
    /// Left out of `/v1/traffic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backends: Option<Vec<BackendStatus>>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    #[serde(flatten)]
    pub place: Place,
    pub weight: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub backup: bool,
    /// How much of its weight it has reached, during a slow start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slow_start_percent: Option<u32>,
    pub health: Health,
    /// What the latest probe found.
    pub reason: String,
    /// An operator has taken its host out of every listener.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    pub takes_new_flows: bool,
    pub counts: Counts,
    /// Only for TCP in `nat`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfinished_handshakes: Option<UnfinishedHandshakes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    /// Its listener has no health check.
    Unchecked,
    Unprobed,
    Up,
    Down,
}

/// "In" is from clients; "out" is to them, which only `nat` sees.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub packets_in: u64,
    pub bytes_in: u64,
    pub packets_out: u64,
    pub bytes_out: u64,
    pub new_flows: u64,
    /// Those that are open now, with the copies of peers' flows.
    pub flows: u64,
    /// Those that have closed, and are still in the flow table.
    #[serde(default)]
    pub closed_flows: u64,
}

/// Counters since the start.
#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub uptime_seconds: f64,
    /// For each worker.
    pub busy_seconds: Vec<f64>,
    pub received: u64,
    pub dropped: BTreeMap<String, u64>,
    pub listeners: Vec<ListenerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FlowQuery {
    pub label: Option<String>,
    pub protocol: Option<Protocol>,
    #[param(value_type = Option<String>)]
    pub vip: Option<IpAddr>,
    /// The VIP's.
    pub port: Option<u16>,
    /// An address or a prefix.
    #[param(value_type = Option<String>)]
    pub client: Option<Prefix>,
    /// An address or a prefix.
    #[param(value_type = Option<String>)]
    pub backend: Option<Prefix>,
    /// 1,000 by default, and at most 100,000.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flows {
    pub flows: Vec<Flow>,
    /// Whether more matched than the limit.
    pub truncated: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    pub label: String,
    pub protocol: Protocol,
    pub client: Place,
    pub vip: Place,
    pub backend: Place,
    /// What the backend takes for the client, in `nat`.
    pub nat: Option<Place>,
    /// `opening`, `answered`, `young`, `established`, `clientFinished`, `backendFinished`, `reset`
    /// or `closed`.
    pub phase: String,
    /// Whether a peer renewed the flow last.
    pub synced: bool,
    pub expires_in_seconds: u32,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, IntoParams)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub struct CaptureQuery {
    #[param(value_type = String)]
    pub vip: IpAddr,
    /// Records, of which a forwarded packet makes two. 1,000 by default, and at most 1,000,000.
    pub packets: Option<usize>,
    /// 10 by default, and at most 600.
    pub seconds: Option<u64>,
    /// Bytes of each frame; all by default.
    pub snap_length: Option<u16>,
}
