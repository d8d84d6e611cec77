//! A chassis, its labels and its peers.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tenbin_slice::Prefix;
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub version: String,
    pub labels: Vec<LabelStatus>,
    pub peers: Vec<PeerStatus>,
    /// The busiest worker's share of time spent on packets, from 0 to 1, over about five minutes.
    pub load: f64,
    /// How near the chassis is to the nearest of its limits on listeners, backends and tables,
    /// from 0 to 1.
    pub fullness: f64,
}

impl Status {
    pub fn label(&self, name: &str) -> Option<&LabelStatus> {
        self.labels.iter().find(|label| label.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelStatus {
    pub name: String,
    pub preference: u16,
    #[schema(value_type = Vec<String>)]
    pub vip_ranges: Vec<Prefix>,
    #[schema(value_type = Option<Vec<String>>)]
    pub backend_ranges: Option<Vec<Prefix>>,
    #[schema(value_type = Vec<String>)]
    pub nat_addresses: Vec<IpAddr>,
    pub digest: String,
    pub owner: Option<String>,
    pub generation: u64,
    pub instances: usize,
    /// Whether a file on the chassis owns the label, so that pushes are refused.
    pub file_owned: bool,
    /// Whether the chassis takes its slice and its flows to be current.
    pub confirmed: bool,
    /// When a push last vouched for this slice, here or on a peer, in milliseconds since 1970. A
    /// restart forgets it.
    pub pushed_at: Option<u64>,
    pub state: LabelState,
    pub reason: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    ToSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LabelState {
    /// It has no slice.
    Empty,
    /// Announced in the lower band, since it may be out of date.
    Unconfirmed,
    Announced,
    /// Announced in the lower band, since it was told to be.
    Draining,
    Withdrawn,
}

impl LabelState {
    /// Whether the chassis takes the label's traffic when no better one does.
    pub fn has_routes(self) -> bool {
        matches!(self, Self::Unconfirmed | Self::Announced | Self::Draining)
    }
}

/// The stream of flows from one peer.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerStatus {
    pub url: String,
    /// Once it has answered.
    pub name: Option<String>,
    /// Whether the bulk copy is complete and changes are arriving.
    pub in_sync: bool,
    /// How much later than usual the stream is; absent while there is none.
    pub lag_millis: Option<u32>,
    pub reason: String,
}

/// The slice after a write.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct Written {
    pub label: String,
    pub digest: String,
    pub owner: Option<String>,
    pub generation: u64,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// All of the chassis's if there are none.
    pub labels: Vec<String>,
    /// Drains even a label that no peer announces.
    pub force: bool,
}
