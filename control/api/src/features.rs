//! The names in [`Status::features`](crate::Status::features): what a controller or a peer may
//! depend on, and not every release has.

/// A listener may have `proxyProtocol`.
pub const PROXY_PROTOCOL: &str = "proxyProtocol";

/// All that this release has.
pub const ALL: &[&str] = &[PROXY_PROTOCOL];
