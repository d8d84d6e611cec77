//! A chassis, its labels and its peers.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use serde::{Deserialize, Serialize};
use tenbin_slice::{Prefix, fields::is_default};
use utoipa::ToSchema;

use crate::{DrainedBackend, UnservedListener, backends::is_recent};

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub version: String,
    /// What the chassis can do that not every release can. The first release lists none.
    #[serde(default)]
    pub features: Vec<String>,
    pub labels: Vec<LabelStatus>,
    pub peers: Vec<PeerStatus>,
    /// The first release lists none.
    #[serde(default)]
    pub ports: Vec<PortStatus>,
    /// The busiest worker's share of time spent on packets, from 0 to 1, over about five minutes.
    pub load: f64,
    /// How near the chassis is to the nearest of its limits on listeners, backends and tables,
    /// from 0 to 1.
    pub fullness: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drained_backends: Vec<DrainedBackend>,
    /// Of its API and its metrics.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub listens: Vec<SocketAddr>,
    /// Absent without `[api]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<CredentialStatus>,
}

/// The API's own certificate, and the files that it and the tokens come from.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialStatus {
    /// In milliseconds since 1970.
    pub certificate_expires_at: u64,
    /// How long it was issued for.
    pub certificate_lifetime_seconds: u64,
    /// Why the files are not what is in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Status {
    /// For one of the [`features`](crate::features).
    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature == name)
    }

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
    /// For a write's `ifPushes`. It counts from the start, and also those that changed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pushes: Option<u64>,
    /// `announced` only if it is so in every family.
    pub state: LabelState,
    pub reason: String,
    /// One for each address family in which the label has a VIP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub families: Vec<FamilyStatus>,
    /// The first 1,000 of those that `withdrawWhenDown` keeps from being announced, by address.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn_vips: Vec<WithdrawnVip>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn_vip_count: usize,
    /// The first 20 of its listeners that have no healthy backend, by VIP.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unserved_listeners: Vec<UnservedListener>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unserved_listener_count: usize,
    /// Since a `nat` backend last left a handshake unanswered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_since_unanswered: Option<u32>,
    /// The peers that hold it too, as this chassis last heard of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_holders: Vec<Holder>,
    /// Whether a peer would take the label over with nothing lost. Absent without peers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare: Option<SpareStatus>,
    /// Absent from a release that tells its peers none of this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<LabelSync>,
}

impl LabelStatus {
    pub fn family(&self, family: Family) -> Option<&FamilyStatus> {
        self.families.iter().find(|status| status.family == family)
    }

    /// Whether a handshake has gone unanswered in the last two minutes.
    pub fn is_unanswered(&self) -> bool {
        is_recent(self.seconds_since_unanswered)
    }

    /// The label's own state stands in for a family that is not listed.
    pub fn state_in(&self, family: Family) -> LabelState {
        self.family(family).map_or(self.state, |status| status.state)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    #[strum(to_string = "IPv4")]
    Ipv4,
    #[strum(to_string = "IPv6")]
    Ipv6,
}

impl Family {
    /// In the order of `family as usize`.
    pub const ALL: [Self; 2] = [Self::Ipv4, Self::Ipv6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::Ipv4 } else { Self::Ipv6 }
    }

    /// As metrics and JSON spell it.
    pub fn name(self) -> &'static str {
        ["ipv4", "ipv6"][self as usize]
    }
}

/// A label's VIPs of one address family.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FamilyStatus {
    pub family: Family,
    pub state: LabelState,
    pub reason: String,
    /// Listeners with a health check that no backend has been passing steadily.
    pub listeners_in_doubt: usize,
    /// With `answer_neighbours`: the chassis that answers ARP or NDP, as far as this one can hear.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct WithdrawnVip {
    #[schema(value_type = String)]
    pub address: IpAddr,
    /// One of those that have it.
    pub instance: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub name: String,
    pub digest: String,
    /// Otherwise the digest is the last that it told of.
    pub in_touch: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct SpareStatus {
    pub ready: bool,
    pub reason: String,
}

/// What a label's other holders need to know of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSync {
    /// Absent without a slice, or if a file owns it.
    pub version: Option<SliceVersion>,
    /// Whether a push brought the slice, here or to a peer, since the chassis was last out of touch.
    pub freshly_pushed: bool,
    /// A drain is waiting for the peers to hear of it.
    pub drain_pending: bool,
    /// Each peer that holds the label and is being read, by name, with why this chassis lacks
    /// some of its flows, or null.
    pub flows_from: BTreeMap<String, Option<String>>,
    /// The first 128 VIPs with `withdrawWhenDown` for which this chassis finds no backend up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub down_vips: Vec<IpAddr>,
    #[serde(skip_serializing_if = "is_default")]
    pub down_vip_count: usize,
}

/// A version vector: it says which of two slices was written after the other, with no clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct SliceVersion {
    /// For each process that wrote the slice lately, the Lamport time of its last write.
    pub writes: BTreeMap<String, u64>,
    /// Grows with each write that has `takeover`.
    pub takeovers: u64,
    /// The last write was a patch without `If-Match` to a slice that may have been out of date.
    pub blind: bool,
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
    /// Announced in the lower band, since it may be out of date or a peer serves it better. Or
    /// announced in only one of its families.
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct PortStatus {
    pub interface: String,
    /// Whether any of its devices is.
    pub up: bool,
    pub bond: bool,
    /// Its device, or its bond's members.
    pub devices: Vec<DeviceStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceStatus {
    pub name: String,
    pub driver: String,
    /// Whether it has a link, and in a bond whether LACP lets it carry traffic.
    pub up: bool,
    pub reason: String,
    pub speed_mbps: Option<u32>,
    /// After a reset or a stalled transmit queue.
    pub restarts: u64,
    /// The system and the port that a bond's member hears.
    pub lacp_partner: Option<String>,
}

/// The slice after a write.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
pub struct Written {
    pub label: String,
    pub digest: String,
    pub owner: Option<String>,
    pub generation: u64,
    /// About a body in YAML, such as a key with nothing after it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    /// All of the chassis's if there are none.
    pub labels: Vec<String>,
    /// Drains even a label whose spare is not ready.
    pub force: bool,
    /// In place of labels: hosts to take out of every listener, or to put back.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<String>>)]
    pub backends: Option<Vec<IpAddr>>,
}
