//! The types of a proxy's API, and its client.

use std::{collections::BTreeMap, net::SocketAddr};

use reqwest::Method;
use serde::{Deserialize, Serialize};
use tenbin_site::{Digest, Patch, Sites};

use crate::{
    Client, Condition, Error,
    client::{STATUS_TIMEOUT, json},
};

/// Where `tenbin-proxy` serves the CLI with the default `state_dir`.
pub const DEFAULT_SOCKET: &str = "/var/lib/tenbin-proxy/api.sock";
/// What a proxy answers to a PROXY header with the command LOCAL, and beside its metrics: 200 while
/// it has its sites and is not stopping, and otherwise 503.
pub const HEALTH_PATH: &str = "/healthz";

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub version: String,
    /// What the proxy can do that not every release can.
    pub features: Vec<String>,
    pub state: State,
    #[serde(flatten)]
    pub written: Written,
    /// Whether a file on the proxy owns the sites, so that pushes are refused.
    pub file_owned: bool,
    pub sites: usize,
    /// The first thousand.
    pub faults: Vec<Fault>,
    pub connections: u32,
    pub requests: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// It was never given its sites, and fails its health check.
    Empty,
    Serving,
    /// It fails its health check, and lets requests finish.
    Stopping,
}

/// The sites after a write.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Written {
    pub digest: Digest,
    pub owner: Option<String>,
    pub generation: u64,
}

/// A listener or a route that can't be used as it is written, while the rest of its site is.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Fault {
    pub site: String,
    /// Such as `listener "https"`.
    pub part: String,
    pub reason: String,
}

/// What a writer needs in order to send only the sites that differ.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Digests {
    #[serde(flatten)]
    pub written: Written,
    /// By name.
    pub sites: BTreeMap<String, Digest>,
}

/// A request that is only imagined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// With the scheme `http`, `https` or `tls`.
    pub url: String,
    /// `GET` by default.
    #[serde(default)]
    pub method: Option<String>,
    /// Each as `Name: value`.
    #[serde(default)]
    pub headers: Vec<String>,
    /// What the URL's host resolves to. It may be left out if only one site could be meant.
    #[serde(default)]
    pub address: Option<std::net::IpAddr>,
}

/// Which rule takes a request, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Explanation {
    pub site: Option<String>,
    pub listener: Option<String>,
    /// As it is matched and sent on.
    pub path: Option<String>,
    /// The rules for this host in their order of precedence, up to a hundred.
    pub rules: Vec<RuleVerdict>,
    /// What the client gets, in a sentence.
    pub outcome: String,
    pub backends: Vec<BackendShare>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct RuleVerdict {
    pub route: String,
    /// Its name, or else its place from 0.
    pub rule: String,
    /// The match in words.
    pub matches: String,
    pub wins: bool,
    /// Why it wins, loses or doesn't match.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct BackendShare {
    pub weight: u32,
    pub endpoints: Vec<SocketAddr>,
}

/// Talks to one proxy.
#[derive(Clone)]
pub struct ProxyClient(pub Client);

impl ProxyClient {
    pub async fn status(&self) -> Result<Status, Error> {
        json(self.0.request(Method::GET, &["status"]).timeout(STATUS_TIMEOUT)).await
    }

    /// With no keys.
    pub async fn sites(&self) -> Result<Sites, Error> {
        self.0.get("sites", ()).await
    }

    pub async fn digests(&self) -> Result<Digests, Error> {
        self.0.get("digests", ()).await
    }

    pub async fn put(&self, sites: &Sites, condition: &Condition) -> Result<Written, Error> {
        json(self.0.write(Method::PUT, &["sites"], condition).json(sites)).await
    }

    pub async fn patch(&self, patch: &Patch, condition: &Condition) -> Result<Written, Error> {
        json(self.0.write(Method::PATCH, &["sites"], condition).json(patch)).await
    }

    pub async fn explain(&self, question: &Question) -> Result<Explanation, Error> {
        let request = self.0.request(Method::POST, &["explain"]).json(question);
        json(request.timeout(STATUS_TIMEOUT)).await
    }
}
