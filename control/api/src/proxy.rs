//! The types of a proxy's API, and its client.

use std::collections::BTreeMap;

use reqwest::Method;
use serde::{Deserialize, Serialize};
pub use tenbin_route::{BackendShare, Explanation, Fault, Question};
pub use tenbin_site::HEALTH_PATH;
use tenbin_site::{Digest, Patch, Sites};

use crate::{
    Client, Condition, CredentialStatus, Error,
    client::{DRY_RUN, json},
    features,
};

/// Where `tenbin-proxy` serves the CLI with the default `state_dir`.
pub const DEFAULT_SOCKET: &str = "/var/lib/tenbin-proxy/api.sock";

/// Those of this release: sites may have `identity`, and `acme` and `challenges`; a write takes `dryRun`.
pub const FEATURES: [&str; 3] = ["identity", "acme", features::DRY_RUN];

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
    /// For a write's `ifPushes`. It counts from the start, and also those that changed nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pushes: Option<u64>,
    /// Absent without `[api]`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<CredentialStatus>,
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

/// What a writer needs in order to send only the sites that differ.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Digests {
    #[serde(flatten)]
    pub written: Written,
    /// By name.
    pub sites: BTreeMap<String, Digest>,
}

/// Talks to one proxy.
#[derive(Clone)]
pub struct ProxyClient(pub Client);

impl ProxyClient {
    pub async fn status(&self) -> Result<Status, Error> {
        self.0.status_as().await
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

    /// Answers as [`put`](Self::put) would, and changes nothing.
    pub async fn dry_run(&self, sites: &Sites, condition: &Condition) -> Result<Written, Error> {
        json(self.0.write(Method::PUT, &["sites"], condition).query(&DRY_RUN).json(sites)).await
    }

    pub async fn patch(&self, patch: &Patch, condition: &Condition) -> Result<Written, Error> {
        json(self.0.write(Method::PATCH, &["sites"], condition).json(patch)).await
    }

    pub async fn explain(&self, question: &Question) -> Result<Explanation, Error> {
        let request = self.0.request(Method::POST, &["explain"]).json(question);
        json(request.timeout(self.0.status_timeout())).await
    }
}
