//! The most that a document may hold, and what a site may use of a proxy.

use serde::{Deserialize, Serialize};
use tenbin_slice::fields::{is_default, unquoted};

use crate::Duration;

/// A file, or the body of one push.
pub const DOCUMENT_BYTES: u64 = tenbin_slice::limits::SLICE_BYTES;
pub const SITES: usize = 100_000;
/// As JSON, with its certificates.
pub const SITE_BYTES: usize = 16 << 20;
pub const ADDRESSES: usize = 64;
pub const LISTENERS: usize = 1024;
pub const CERTIFICATES: usize = 64;
/// A site's matches, each once for each hostname and listener of its route.
pub const MATCHES: usize = 200_000;
/// A site's regular expressions, which a request may have to try one by one.
pub const PATTERNS: usize = 1000;
/// The most that one of them counts as, for the work of compiling it.
pub const PATTERN_WEIGHT: usize = 128;
/// What one regular expression compiles to.
pub const PATTERN_BYTES: usize = 128 << 10;
pub const ENDPOINTS: usize = 4096;
/// Of each list of who is let in.
pub const ALLOWED: usize = 10_000;
/// The longest that one sign-in lasts, however often it is renewed.
pub const SESSION_SECONDS: u64 = 30 * 86_400;
pub const SESSION_KEYS: usize = 8;
/// Of any other list in a rule.
pub const ITEMS: usize = 64;
pub const WEIGHT: u32 = 1_000_000;
pub const NAME_BYTES: usize = 1024;
pub const VALUE_BYTES: usize = 4096;
/// The head of a request or of a response.
pub const HEAD_BYTES: u32 = 64 << 10;

/// A site's own limits. Whatever is left out is the proxy's default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Limits {
    /// Of clients, on each proxy.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub connections: Option<u32>,
    /// In progress at once, on each proxy.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub requests: Option<u32>,
    /// In progress at once on one HTTP/2 connection.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub streams: Option<u32>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub head_bytes: Option<u32>,
    /// Of a request's body.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub body_bytes: Option<u64>,
    /// For a TLS handshake, and for a request's head from its first byte.
    #[serde(skip_serializing_if = "is_default")]
    pub head_timeout: Option<Duration>,
    /// For a connection with no request.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_alive_timeout: Option<Duration>,
    /// For the next piece of a request's body, and for either side to take what it is sent.
    #[serde(skip_serializing_if = "is_default")]
    pub stall_timeout: Option<Duration>,
    /// For each attempt to reach an endpoint, with its handshake.
    #[serde(skip_serializing_if = "is_default")]
    pub connect_timeout: Option<Duration>,
    /// For a response's head, where the rule has no `timeouts`.
    #[serde(skip_serializing_if = "is_default")]
    pub response_timeout: Option<Duration>,
    /// For silence both ways in a response's body, a gRPC call or a tunnel.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_timeout: Option<Duration>,
}
