//! What `tenbin explain` asks.

use std::net::IpAddr;

use http::{HeaderName, HeaderValue, Method, Uri};
use serde::{Deserialize, Serialize};

use crate::Fields;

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
    pub address: Option<IpAddr>,
}

impl Question {
    /// The URL, whether it has TLS, its port, the method and the headers.
    pub(super) fn parse(&self) -> Result<(Uri, bool, u16, Method, Fields), String> {
        let not_a_url = || format!("{:?} is not a URL such as https://shop.example/", self.url);
        let url: Uri = self.url.parse().map_err(|_| not_a_url())?;
        let (is_tls, port) = match url.scheme_str() {
            Some("http" | "ws") => (false, 80),
            Some("https" | "wss" | "tls") => (true, 443),
            _ => return Err(not_a_url()),
        };
        let method = self.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
        let method = method.parse().map_err(|_| format!("{method:?} is not a method"))?;
        let mut fields = Fields::default();
        for header in &self.headers {
            let parts = header.split_once(':').and_then(|(name, value)| {
                Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            let (name, value) = parts.ok_or_else(|| format!("{header:?} is not `Name: value`"))?;
            fields.add(name, value);
        }
        Ok((url.clone(), is_tls, url.port_u16().unwrap_or(port), method, fields))
    }
}
