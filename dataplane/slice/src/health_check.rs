//! How a listener's backends are probed.

use std::ops::RangeInclusive;

use rustls_pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Invalid, Listener, Protocol,
    fields::{constant, equals, is_default, unquoted},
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
/// Room for a few certificates. Each probe reads them anew.
const CA_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct HealthCheck {
    /// The listener's by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Option<ProbeProtocol>,
    /// By default, the port that the backend serves on.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub port: Option<u16>,
    /// HTTP and HTTPS; `/` by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// HTTP, HTTPS and GRPC, and with TLS the server name too. The address that is probed by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// HTTP and HTTPS: those that pass. 200 to 399 by default.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub statuses: Option<Vec<u16>>,
    /// TCP and UDP: the request.
    #[serde(default, skip_serializing_if = "is_default")]
    pub send: String,
    /// What the reply must contain, or for HTTP and HTTPS its body. Not for GRPC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expect: String,
    /// Of `send` and `expect`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub encoding: Encoding,
    #[serde(default = "constant::<2000>", skip_serializing_if = "equals::<2000>")]
    #[serde(deserialize_with = "unquoted")]
    pub interval_millis: u32,
    /// 1000 by default, or the interval if that is shorter.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub timeout_millis: Option<u32>,
    /// Passes in a row that bring a backend up.
    #[serde(default = "constant::<2>", skip_serializing_if = "equals::<2>")]
    #[serde(deserialize_with = "unquoted")]
    pub rise: u32,
    /// Failures in a row that take it down.
    #[serde(default = "constant::<3>", skip_serializing_if = "equals::<3>")]
    #[serde(deserialize_with = "unquoted")]
    pub fall: u32,
    /// How far each interval may vary either way.
    #[serde(default = "constant::<10>", skip_serializing_if = "equals::<10>")]
    #[serde(deserialize_with = "unquoted")]
    pub jitter_percent: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub when_all_down: WhenAllDown,
    /// With the listener's `proxyProtocol`: `false` is for a port that expects no header.
    #[serde(default = "yes", skip_serializing_if = "is_true", deserialize_with = "unquoted")]
    pub proxy_header: bool,
    /// GRPC only: the service to ask about. By default, the server as a whole.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service: String,
    /// GRPC only: whether to use TLS.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub tls: bool,
    /// With TLS: the certificate must be valid for `host`.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub verify: bool,
    /// With `verify`: the certificates to trust, in PEM. The chassis's own by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    /// UDP only: with `false`, it is enough that the host is alive and the port not unreachable.
    #[serde(default = "yes", skip_serializing_if = "is_true", deserialize_with = "unquoted")]
    pub expect_reply: bool,
    /// With `expectReply: false`: a TCP port at which the host accepts or refuses connections.
    /// By default, the number of the UDP port.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub liveness_port: Option<u16>,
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
    #[serde(alias = "https")]
    Https,
    #[serde(alias = "grpc", alias = "gRPC")]
    Grpc,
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

    pub fn uses_tls(&self) -> bool {
        self.tls || self.protocol == Some(ProbeProtocol::Https)
    }

    /// `host` without a port, and without the brackets of an IPv6 address.
    pub fn server_name(&self) -> Option<&str> {
        let host = self.host.as_deref()?;
        let with_port = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let name = with_port.map_or(host, |(name, _)| name);
        Some(name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name))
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
        let is_probed = |port: &u16| self.port.map_or_else(|| is_served(port), |own| own == *port);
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
            service: self.service.clone(),
            ca: self.ca.clone(),
            liveness_port: self.liveness_port.filter(|port| !is_probed(port)),
            ..*self
        }
    }

    pub(crate) fn validate(&self, listener: &Listener) -> Result<(), Invalid> {
        for (field, port) in [("port", self.port), ("livenessPort", self.liveness_port)] {
            require!(port != Some(0), field, "must be from 1 to 65535");
        }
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
        self.check_fields_fit(protocol)?;
        self.check_http()?;
        self.check_server_name(protocol)?;
        self.check_ca()?;
        self.check_payloads()
    }

    fn check_fields_fit(&self, protocol: ProbeProtocol) -> Result<(), Invalid> {
        use ProbeProtocol::*;
        let http = (matches!(protocol, Http | Https), "`protocol: HTTP` or `HTTPS`");
        let named = (http.0 || protocol == Grpc, "`protocol: HTTP`, `HTTPS` or `GRPC`");
        let raw = (matches!(protocol, Tcp | Udp), "`protocol: UDP` or `TCP`");
        let grpc = (protocol == Grpc, "`protocol: GRPC`");
        let tls = (self.uses_tls(), "`protocol: HTTPS`, or `GRPC` with `tls: true`");
        let silent = (!self.expect_reply, "`expectReply: false`");
        for (field, is_set, (fits, needed)) in [
            ("path", self.path.is_some(), http),
            ("statuses", self.statuses.is_some(), http),
            ("host", self.host.is_some(), named),
            ("send", !self.send.is_empty(), raw),
            ("expect", !self.expect.is_empty(), (protocol != Grpc, "another protocol than GRPC")),
            ("service", !self.service.is_empty(), grpc),
            ("tls", self.tls, grpc),
            ("verify", self.verify, tls),
            ("ca", self.ca.is_some(), (self.verify, "`verify: true`")),
            ("expectReply", !self.expect_reply, (protocol == Udp, "`protocol: UDP`")),
            ("livenessPort", self.liveness_port.is_some(), silent),
        ] {
            require!(fits || !is_set, field, "needs {needed}");
        }
        let fits = self.expect_reply || self.expect.is_empty();
        require!(fits, "expect", "can't go with `expectReply: false`");
        Ok(())
    }

    fn check_server_name(&self, protocol: ProbeProtocol) -> Result<(), Invalid> {
        let is_parsed = matches!(protocol, ProbeProtocol::Https | ProbeProtocol::Grpc);
        let (Some(host), Some(name), true) = (&self.host, self.server_name(), is_parsed) else {
            return Ok(());
        };
        require!(
            ServerName::try_from(name).is_ok() && name.contains(':') == host.starts_with('['),
            "host",
            "must be a DNS name, an IPv4 address or an IPv6 address in brackets, and perhaps a port"
        );
        Ok(())
    }

    fn check_ca(&self) -> Result<(), Invalid> {
        let Some(pem) = &self.ca else { return Ok(()) };
        let (field, len) = ("ca", pem.len());
        require!(len <= CA_BYTES, field, "{len} bytes are past the limit of {CA_BYTES}");
        let has_key = pem.contains("PRIVATE KEY-----");
        require!(!has_key, field, "has a private key, which anyone who reads the slice would see");
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
        require!(!certificates.is_empty(), field, "must be certificates in PEM, not a file's name");
        for (number, certificate) in (1..).zip(certificates) {
            let is_sound = certificate.is_ok_and(|c| webpki::anchor_from_trusted_cert(&c).is_ok());
            require!(is_sound, field, "certificate {number} is malformed");
        }
        Ok(())
    }

    fn check_http(&self) -> Result<(), Invalid> {
        let service = Some(&self.service).filter(|service| !service.is_empty());
        for (field, text) in
            [("path", self.path.as_ref()), ("host", self.host.as_ref()), ("service", service)]
        {
            let Some(text) = text else { continue };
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
            require!(!statuses.is_empty(), field, "is empty; leave it out for 200 to 399");
            let valid = statuses.len() <= STATUSES.len()
                && statuses.iter().all(|status| STATUSES.contains(status));
            require!(valid, field, "must be different numbers from 200 to 599");
        }
        Ok(())
    }

    fn check_payloads(&self) -> Result<(), Invalid> {
        for (field, payload) in [("send", &self.send), ("expect", &self.expect)] {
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
