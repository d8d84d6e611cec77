//! What a site has of ACME: the challenges to answer, and the names that a listener needs.

use serde::{Deserialize, Serialize};

use crate::hostname::covers;

/// Of HTTP-01 (RFC 8555, 8.3).
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Challenge {
    pub hostname: String,
    pub token: String,
    pub key_authorization: String,
}

impl Challenge {
    /// A token follows it.
    pub const PATH: &str = "/.well-known/acme-challenge/";
}

/// The names that a route with these hostnames is served under, on a listener with that one. `None`
/// stands for any.
pub fn served_names<'a>(listener: Option<&'a str>, route: &'a [String]) -> Vec<Option<&'a str>> {
    let narrower = |name: &'a String| match listener {
        Some(own) if covers(name, own) => Some(own),
        _ => listener.is_none_or(|own| covers(own, name)).then_some(name.as_str()),
    };
    if route.is_empty() {
        vec![listener]
    } else {
        route.iter().filter_map(narrower).map(Some).collect()
    }
}

/// Why HTTP-01 can't prove a hostname.
pub fn why_not_provable(hostname: &str) -> Option<&'static str> {
    let last = hostname.rsplit('.').next().unwrap_or_default();
    if hostname.starts_with('*') {
        Some(
            "HTTP-01 can't prove a wildcard; list the names in a route's hostnames, or bring a certificate",
        )
    } else if last.bytes().all(|byte| byte.is_ascii_digit()) {
        Some("it is an address, and certificates are ordered only for names")
    } else if hostname.split('.').any(|l| l.contains('_') || l.starts_with('-') || l.ends_with('-'))
    {
        Some("a certificate's name may have no underscore, and no hyphen beside a dot")
    } else {
        None
    }
}
