//! How a listener's backends are probed.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Invalid, Listener, Protocol,
    fields::{constant, equals, is_default},
    require,
};

const INTERVAL_MILLIS: RangeInclusive<u32> = 100..=3_600_000;
const SHORTEST_TIMEOUT_MILLIS: u32 = 10;
const DEFAULT_TIMEOUT_MILLIS: u32 = 1000;
const COUNTS: RangeInclusive<u32> = 1..=100;
const JITTER_PERCENT: RangeInclusive<u32> = 0..=50;
const STATUSES: RangeInclusive<u16> = 200..=599;
const DEFAULT_STATUSES: RangeInclusive<u16> = 200..=399;
/// A request then fits one packet on any path.
const TEXT_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthCheck {
    /// The listener's by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Option<ProbeProtocol>,
    /// By default, the port that the backend serves on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// HTTP only; `/` by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// HTTP only; the address that is probed by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// HTTP only: those that pass. 200 to 399 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub statuses: Option<Vec<u16>>,
    /// UDP only: the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub send: String,
    /// UDP only: what the reply must contain.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: String,
    /// Of `send` and `expect`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoding: Encoding,
    #[serde(default = "constant::<2000>", skip_serializing_if = "equals::<2000>")]
    pub interval_millis: u32,
    /// 1000 by default, or the interval if that is shorter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_millis: Option<u32>,
    /// Passes in a row that bring a backend up.
    #[serde(default = "constant::<2>", skip_serializing_if = "equals::<2>")]
    pub rise: u32,
    /// Failures in a row that take it down.
    #[serde(default = "constant::<3>", skip_serializing_if = "equals::<3>")]
    pub fall: u32,
    /// How far each interval may vary either way.
    #[serde(default = "constant::<10>", skip_serializing_if = "equals::<10>")]
    pub jitter_percent: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_all_down: WhenAllDown,
    /// With the listener's `proxyProtocol`: `false` is for a port that expects no header.
    #[serde(default = "yes", skip_serializing_if = "is_true")]
    pub proxy_header: bool,
}

fn yes() -> bool {
    true
}

fn is_true(value: &bool) -> bool {
    *value
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ProbeProtocol {
    #[serde(alias = "tcp")]
    Tcp,
    #[serde(alias = "http")]
    Http,
    #[serde(alias = "udp")]
    Udp,
}

impl From<Protocol> for ProbeProtocol {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Tcp => Self::Tcp,
            Protocol::Udp => Self::Udp,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Encoding {
    #[default]
    Text,
    Hex,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenAllDown {
    /// A check that fails everywhere is more likely wrong than every backend dead.
    #[default]
    UseAll,
    Refuse,
}

impl HealthCheck {
    pub fn protocol_for(&self, listener: &Listener) -> ProbeProtocol {
        self.protocol.unwrap_or(listener.protocol.into())
    }

    pub fn effective_timeout_millis(&self) -> u32 {
        self.timeout_millis.unwrap_or(self.default_timeout_millis())
    }

    fn default_timeout_millis(&self) -> u32 {
        DEFAULT_TIMEOUT_MILLIS.min(self.interval_millis)
    }

    pub fn passes_status(&self, status: u16) -> bool {
        self.statuses.as_ref().map_or(DEFAULT_STATUSES.contains(&status), |s| s.contains(&status))
    }

    /// The bytes of a valid check's `send` or `expect`.
    pub fn decode(&self, payload: &str) -> Vec<u8> {
        match self.encoding {
            Encoding::Text => payload.into(),
            Encoding::Hex => hex::decode(payload).unwrap_or_default(),
        }
    }

    /// The one spelling of this check, so that equal checks compare equal.
    pub fn canonical(&self, listener: &Listener) -> Self {
        let mut statuses = self.statuses.clone();
        if let Some(statuses) = &mut statuses {
            statuses.sort_unstable();
            statuses.dedup();
        }
        let [send, expect] = [&self.send, &self.expect].map(|text| hex::encode(self.decode(text)));
        let is_blank = send.is_empty() && expect.is_empty();
        let is_served = |port: &u16| listener.backends.iter().all(|b| listener.port_of(b) == *port);
        Self {
            protocol: self.protocol.filter(|&protocol| protocol != listener.protocol.into()),
            port: self.port.filter(|port| !is_served(port)),
            path: self.path.clone().filter(|path| path != "/"),
            host: self.host.clone(),
            statuses: statuses.filter(|listed| !listed.iter().copied().eq(DEFAULT_STATUSES)),
            send,
            expect,
            encoding: if is_blank { Encoding::Text } else { Encoding::Hex },
            timeout_millis: self.timeout_millis.filter(|&t| t != self.default_timeout_millis()),
            ..*self
        }
    }

    pub(crate) fn validate(&self, listener: &Listener) -> Result<(), Invalid> {
        require!(self.port != Some(0), "port", "must be from 1 to 65535");
        let fits = self.proxy_header || listener.proxy_protocol.is_some();
        require!(fits, "proxyHeader", "needs `proxyProtocol` on the listener");
        let timeouts = SHORTEST_TIMEOUT_MILLIS..=self.interval_millis;
        for (field, value, range) in [
            ("intervalMillis", self.interval_millis, INTERVAL_MILLIS),
            ("timeoutMillis", self.effective_timeout_millis(), timeouts),
            ("rise", self.rise, COUNTS),
            ("fall", self.fall, COUNTS),
            ("jitterPercent", self.jitter_percent, JITTER_PERCENT),
        ] {
            let (least, most) = (range.start(), range.end());
            require!(range.contains(&value), field, "{value} is not from {least} to {most}");
        }
        let protocol = self.protocol_for(listener);
        self.check_http(protocol == ProbeProtocol::Http)?;
        self.check_udp(protocol == ProbeProtocol::Udp)
    }

    fn check_http(&self, is_http: bool) -> Result<(), Invalid> {
        for (field, text) in [("path", &self.path), ("host", &self.host)] {
            let Some(text) = text else { continue };
            require!(is_http, field, "needs `protocol: HTTP`");
            // Anything else could end the line, and add a header or a request of its own.
            let is_plain = text.bytes().all(|byte| byte.is_ascii_graphic());
            require!(
                is_plain && (1..=TEXT_BYTES).contains(&text.len()),
                field,
                "must have 1 to {TEXT_BYTES} ASCII characters and no spaces"
            );
        }
        let is_absolute = self.path.as_ref().is_none_or(|path| path.starts_with('/'));
        require!(is_absolute, "path", "must start with /");
        if let Some(statuses) = &self.statuses {
            let field = "statuses";
            require!(is_http, field, "needs `protocol: HTTP`");
            require!(!statuses.is_empty(), field, "is empty; leave it out for 200 to 399");
            let valid = statuses.len() <= STATUSES.len()
                && statuses.iter().all(|status| STATUSES.contains(status));
            require!(valid, field, "must be different numbers from 200 to 599");
        }
        Ok(())
    }

    fn check_udp(&self, is_udp: bool) -> Result<(), Invalid> {
        for (field, payload) in [("send", &self.send), ("expect", &self.expect)] {
            require!(is_udp || payload.is_empty(), field, "needs `protocol: UDP`");
            if self.encoding == Encoding::Hex {
                hex::decode(payload)
                    .map_err(|e| Invalid::new(field, format!("is not hex: {e}")))?;
            }
            let len = self.decode(payload).len();
            require!(len <= TEXT_BYTES, field, "{len} bytes are past the limit of {TEXT_BYTES}");
        }
        Ok(())
    }
}
