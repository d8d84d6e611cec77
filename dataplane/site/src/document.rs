//! Sites as they are written, on disk and in the API.
//!
//! Fields at their default are left out when written. The digest relies on that: a release that
//! adds a field leaves the digests of existing sites alone.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use tenbin_slice::{
    Prefix,
    fields::{constant, equals, is_default, some_written_out, unquoted, written_out},
};

use crate::{
    BackendTls, Certificate, ClientCertificates, Duration, Filter, Identity, IssuerNetworks,
    Limits, Match, SessionKey, acme::Challenge, identity::never_null,
};

pub(crate) const VERSION: u32 = 1;

/// All that one proxy serves.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Sites {
    #[serde(default = "constant::<VERSION>", deserialize_with = "unquoted")]
    pub version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub generation: u64,
    // Required, so that a file cut short doesn't read as one with no sites.
    #[serde(deserialize_with = "written_out")]
    pub sites: Vec<Arc<Site>>,
}

impl Default for Sites {
    fn default() -> Self {
        Self { version: VERSION, owner: None, generation: 0, sites: vec![] }
    }
}

/// A change to the sites, which is made whole or not at all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Patch {
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub generation: u64,
    /// Sites to add, or to replace by name.
    #[serde(skip_serializing_if = "is_default")]
    pub upsert: Vec<Arc<Site>>,
    /// Names of sites. One that is already gone is no error.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Site {
    pub name: String,
    /// The destinations of its connections. `None` takes those that no other site has.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "some_written_out")]
    pub addresses: Option<Vec<IpAddr>>,
    #[serde(deserialize_with = "written_out")]
    pub listeners: Vec<Listener>,
    /// Of two that match equally well, the first wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<Route>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// Clients, such as a CDN, whose `X-Forwarded-For` is kept and added to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trusted_proxies: Vec<Prefix>,
    /// For every request, besides that of its listener and that of its route.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "never_null")]
    pub identity: Option<Box<Identity>>,
    /// With none, the proxy's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub session_keys: Vec<SessionKey>,
    /// With none, an issuer may be anywhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub issuer_networks: Option<IssuerNetworks>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub challenges: Vec<Challenge>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    #[serde(deserialize_with = "unquoted")]
    pub port: u16,
    pub protocol: Protocol,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    /// A `TLS` listener with none passes its connections through.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "some_written_out")]
    pub certificates: Option<Vec<Certificate>>,
    /// The proxy orders certificates. Any `certificates` serve the names that have none.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub acme: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub client_certificates: Option<ClientCertificates>,
    /// Stands for one whose certificates could not be resolved. It refuses handshakes, and so keeps
    /// its hosts from a less specific listener.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub invalid: bool,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "never_null")]
    pub identity: Option<Box<Identity>>,
}

impl Listener {
    pub fn terminates_tls(&self) -> bool {
        self.acme || self.certificates.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    #[serde(alias = "http")]
    Http,
    #[serde(alias = "https")]
    Https,
    /// A stream of bytes, routed by its server name.
    #[serde(alias = "tls")]
    Tls,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub name: String,
    /// Names of the site's listeners; `None` for all.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "some_written_out")]
    pub listeners: Option<Vec<String>>,
    /// Empty for any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostnames: Vec<String>,
    /// A `TLS` listener uses only the first rule's backends.
    #[serde(deserialize_with = "written_out")]
    pub rules: Vec<Rule>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "never_null")]
    pub identity: Option<Box<Identity>>,
}

impl Route {
    pub fn is_on(&self, listener: &Listener) -> bool {
        self.listeners.as_ref().is_none_or(|names| names.contains(&listener.name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Any one of them will do. With none, every request matches.
    #[serde(skip_serializing_if = "is_default")]
    pub matches: Vec<Match>,
    #[serde(skip_serializing_if = "is_default")]
    pub filters: Vec<Filter>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeouts: Timeouts,
    /// With none that has weight, and no redirect, requests get 500.
    #[serde(skip_serializing_if = "is_default")]
    pub backends: Vec<Backend>,
}

/// Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Timeouts {
    /// From the request's head to the end of its response.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<Duration>,
    /// The same for each attempt at a backend.
    #[serde(skip_serializing_if = "is_default")]
    pub backend_request: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Backend {
    /// With none, its share of the requests gets 503.
    #[serde(skip_serializing_if = "is_default")]
    pub endpoints: Vec<SocketAddr>,
    #[serde(skip_serializing_if = "equals::<1>", deserialize_with = "unquoted")]
    pub weight: u32,
    /// Stands for a reference that could not be resolved: its share of the requests gets 500.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub invalid: bool,
    /// By default HTTP/2 for gRPC, and HTTP/1.1 for the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: Option<BackendProtocol>,
    #[serde(skip_serializing_if = "is_default")]
    pub tls: Option<Box<BackendTls>>,
    /// They come after the rule's.
    #[serde(skip_serializing_if = "is_default")]
    pub filters: Vec<Filter>,
}

impl Default for Backend {
    fn default() -> Self {
        Self {
            endpoints: vec![],
            weight: 1,
            invalid: false,
            protocol: None,
            tls: None,
            filters: vec![],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum BackendProtocol {
    #[serde(alias = "http1")]
    Http1,
    /// Without `tls` it is h2c, with prior knowledge.
    #[serde(alias = "http2")]
    Http2,
}
