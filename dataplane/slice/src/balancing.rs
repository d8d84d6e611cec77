//! How a listener chooses among its backends, and what it allows each source.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::fields::{is_default, unquoted};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Affinity {
    #[default]
    Flow,
    SourceAddress,
    /// The same, and a backend is its address alone, so listeners with the same hosts agree.
    Client,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::Display,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Balance {
    #[default]
    Maglev,
    /// The backend with the fewest open flows for its weight.
    LeastFlows,
    /// UDP only: the backends take datagrams in turn.
    PerPacket,
}

/// Limits for each IPv4 address and each IPv6 /64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct PerSource {
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub max_flows: Option<u32>,
    /// A second's worth may come at once.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub new_flows_per_second: Option<u32>,
}

/// Routing by the server IDs in connection IDs, in QUIC-LB's plaintext form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Quic {
    /// In bytes.
    #[serde(deserialize_with = "unquoted")]
    pub server_id_length: u8,
}
