//! What becomes of a site's keys that have nothing after them.

use tenbin_slice::{Warning, blank_keys};

use crate::Sites;

/// By the last keys of the path. The first that fits counts.
const CONSEQUENCES: &[(&str, &str)] = &[
    ("clientCertificates", "clients need no certificate"),
    ("tls", "the backend is reached without TLS"),
    ("clientCertificate", "the backend is shown no certificate"),
    ("subjectAltNames", "the backend's certificate is checked only for `hostname`"),
    ("issuerNetworks", "an issuer may be anywhere"),
    ("scopes", "only `openid` is asked for"),
    ("trustedProxies", "no client's X-Forwarded-For is kept"),
    ("routes", "the site has no routes"),
    ("hostnames", "the route takes any host"),
    ("matches", "the rule takes every request"),
    ("filters", "no filter is applied"),
    ("backends", "the rule has no backend"),
    ("endpoints", "the backend's share of the requests gets 503"),
    ("percent", "every request is mirrored, unless `fraction` is set"),
    ("fraction", "every request is mirrored, unless `percent` is set"),
    ("owner", "the sites have no owner"),
];

impl Sites {
    /// One for each key with nothing after it, in the text of sites or a patch that has been parsed.
    pub fn warnings(text: &str) -> Vec<Warning> {
        blank_keys(text, CONSEQUENCES)
    }
}
