//! How a listener chooses among its backends, and what it allows each source.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use crate::{fields::is_default, limits::SERVER_ID_BYTES};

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
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_flows: Option<u32>,
    /// A second's worth may come at once.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new_flows_per_second: Option<u32>,
}

/// Routing by the server IDs in connection IDs, in QUIC-LB's plaintext form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Quic {
    /// In bytes.
    pub server_id_length: u8,
}

/// What a backend puts after the first byte of its QUIC connection IDs. It is written in hex.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, DeserializeFromStr, SerializeDisplay,
)]
pub struct ServerId {
    len: u8,
    bytes: [u8; SERVER_ID_BYTES],
}

impl ServerId {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl FromStr for ServerId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut bytes, len) = ([0; _], text.len() / 2);
        let room = bytes.get_mut(..len).filter(|room| !room.is_empty());
        let decoded = room.and_then(|room| hex::decode_to_slice(text, room).ok());
        let len = decoded.and(len.try_into().ok()).ok_or_else(|| {
            format!("{text:?} is not 1 to {SERVER_ID_BYTES} bytes in hex, such as \"0a01\"")
        })?;
        Ok(Self { len, bytes })
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.as_bytes()))
    }
}
