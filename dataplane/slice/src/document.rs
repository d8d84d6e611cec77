//! The slice as it is written, on disk and in the API.
//!
//! Fields at their default are left out when written. The digest relies on that: a release that
//! adds a field leaves the digests of existing slices alone.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    sync::Arc,
};

use macaddr::MacAddr6;
use serde::{Deserialize, Serialize};
use serde_with::{DisplayFromStr, serde_as};
use utoipa::ToSchema;

use crate::{
    Affinity, Balance, HealthCheck, PerSource, Prefix, Quic, ServerId,
    fields::{constant, equals, is_default, some_written_out, unmapped, unquoted, written_out},
};

pub(crate) const VERSION: u32 = 1;
const TABLE_SIZE: u32 = 16_381;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Slice {
    #[serde(default = "constant::<VERSION>", deserialize_with = "unquoted")]
    pub version: u32,
    pub label: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub generation: u64,
    // Required, so that a file cut short after its first line doesn't read as an empty slice.
    #[serde(deserialize_with = "written_out")]
    pub instances: Vec<Arc<Instance>>,
}

impl Slice {
    pub fn empty(label: impl Into<String>) -> Self {
        Self {
            version: VERSION,
            label: label.into(),
            owner: None,
            generation: 0,
            instances: vec![],
        }
    }

    /// Each listener once for each address of its instance.
    pub fn listeners(&self) -> impl Iterator<Item = (&Arc<Instance>, IpAddr, &Listener)> {
        self.instances.iter().flat_map(|instance| {
            instance.addresses.iter().flat_map(move |&vip| {
                instance.listeners.iter().map(move |listener| (instance, vip, listener))
            })
        })
    }
}

/// One replica of one Gateway.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Instance {
    pub name: String,
    #[schema(value_type = Vec<String>)]
    pub addresses: Vec<IpAddr>,
    #[serde(deserialize_with = "written_out")]
    pub listeners: Vec<Listener>,
    /// Its VIPs are not announced while none of its listeners has a backend that is up.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub withdraw_when_down: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listener {
    pub protocol: Protocol,
    #[serde(deserialize_with = "unquoted")]
    pub port: u16,
    /// The last of a range from `port`. Backends get the port that the client used.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub end_port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forwarding: Forwarding,
    #[serde(deserialize_with = "written_out")]
    pub backends: Vec<Backend>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub reject_weight: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinity: Affinity,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "some_written_out")]
    #[schema(value_type = Option<Vec<String>>)]
    pub allowed_sources: Option<Vec<Prefix>>,
    #[serde(default = "constant::<TABLE_SIZE>", skip_serializing_if = "equals::<TABLE_SIZE>")]
    #[serde(deserialize_with = "unquoted")]
    pub table_size: u32,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub idle_timeout_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub max_flows: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub max_segment_size: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tunnel: Tunnel,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_check: Option<Box<HealthCheck>>,
    /// `nat` only: a header with the client's address starts each stream, datagram and probe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_protocol: Option<ProxyProtocol>,
    /// They get no answer, whatever `allowedSources` says, and their open flows end.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unmapped")]
    #[schema(value_type = Vec<String>)]
    pub denied_sources: Vec<Prefix>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_source: Option<PerSource>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub balance: Balance,
    /// A backend that is new or has recovered reaches its weight over this time.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub slow_start_seconds: Option<u32>,
    /// `nat` only: backends see the client's address, and must send their replies through the chassis.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub preserve_source: bool,
    /// `nat` only: a VIP also uses the backends of the other family.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub translate_family: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quic: Option<Quic>,
}

impl Listener {
    /// The backends that can serve this VIP: those of its family, or with a tunnel or translation all.
    pub fn backends_for(&self, vip: IpAddr) -> impl Iterator<Item = &Backend> {
        let any_family = self.forwarding.is_tunnel() || self.translate_family;
        self.backends.iter().filter(move |b| any_family || b.address.is_ipv4() == vip.is_ipv4())
    }

    /// Whether flows that were opened under one can go on under the other.
    pub fn keeps_flows_as(&self, other: &Self) -> bool {
        let manner = |it: &Self| {
            (it.forwarding == Forwarding::Nat, it.preserve_source, it.balance == Balance::PerPacket)
        };
        manner(self) == manner(other)
    }

    pub fn ports(&self) -> RangeInclusive<u16> {
        self.port..=self.end_port.unwrap_or(self.port)
    }

    /// With `endPort`, the first of the range.
    pub fn port_of(&self, backend: &Backend) -> u16 {
        backend.port.unwrap_or(self.port)
    }

    pub fn endpoint_of(&self, backend: &Backend) -> SocketAddr {
        SocketAddr::new(backend.address, self.port_of(backend))
    }

    pub fn effective_idle_timeout_seconds(&self) -> u32 {
        self.idle_timeout_seconds.unwrap_or(self.protocol.default_idle_timeout_seconds())
    }

    /// The UDP port of the tunnel, in the modes that have one.
    pub fn tunnel_port(&self) -> Option<u16> {
        self.tunnel.port.or(self.forwarding.default_udp_port())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Backend {
    #[schema(value_type = String)]
    pub address: IpAddr,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub port: Option<u16>,
    /// 0 drains the backend.
    #[serde(default = "constant::<1>", skip_serializing_if = "equals::<1>")]
    #[serde(deserialize_with = "unquoted")]
    pub weight: u32,
    /// It gets new flows only while no other backend can.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub backup: bool,
    /// With `quic`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = Option<String>)]
    pub server_id: Option<ServerId>,
}

impl Backend {
    pub fn new(address: IpAddr, port: Option<u16>, weight: u32) -> Self {
        Self { address, port, weight, backup: false, server_id: None }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Deserialize,
    Serialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[repr(u8)]
pub enum Protocol {
    #[serde(alias = "tcp")]
    Tcp = 6,
    #[serde(alias = "udp")]
    Udp = 17,
}

impl Protocol {
    pub(crate) fn default_idle_timeout_seconds(self) -> u32 {
        match self {
            Self::Tcp => 900,
            Self::Udp => 60,
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Deserialize,
    Serialize,
    ToSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Forwarding {
    #[default]
    #[serde(alias = "NAT")]
    Nat,
    #[serde(alias = "L2")]
    L2,
    #[serde(alias = "IPIP")]
    Ipip,
    #[serde(alias = "GRE")]
    Gre,
    #[serde(alias = "GUE")]
    Gue,
    #[serde(alias = "VXLAN")]
    Vxlan,
}

impl Forwarding {
    pub fn is_tunnel(self) -> bool {
        !matches!(self, Self::Nat | Self::L2)
    }

    pub(crate) fn default_udp_port(self) -> Option<u16> {
        match self {
            Self::Gue => Some(6080),
            Self::Vxlan => Some(4789),
            _ => None,
        }
    }
}

/// The header that tells a `nat` backend who the client is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ProxyProtocol {
    V2,
}

/// By hand, so that `true`, `2` and `v1`, which other products take, are all told what to write.
impl<'de> Deserialize<'de> for ProxyProtocol {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        match value.as_str() {
            Some("v2" | "V2") => Ok(Self::V2),
            _ => Err(serde::de::Error::custom("must be `v2`; leave it out for no header")),
        }
    }
}

#[serde_as]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub port: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub vni: Option<u32>,
    /// The address of the backends' VXLAN devices.
    #[serde_as(as = "Option<DisplayFromStr>")]
    #[serde(default, skip_serializing_if = "is_default")]
    #[schema(value_type = Option<String>)]
    pub mac: Option<MacAddr6>,
}

impl Tunnel {
    pub const DEFAULT_VNI: u32 = 1;
    pub const DEFAULT_MAC: MacAddr6 = MacAddr6::new(0x02, 0, 0, 0, 0, 0x01);
}
