//! The names in [`Status::features`](crate::Status::features): what a controller or a peer may
//! depend on, and not every release has.

use tenbin_slice::Listener;

/// A listener may have `proxyProtocol`.
pub const PROXY_PROTOCOL: &str = "proxyProtocol";

/// All that this release has.
pub const ALL: &[&str] = &[PROXY_PROTOCOL];

/// A feature that the listener uses, and that is not among those `offered`.
pub fn lacking(listener: &Listener, offered: &[String]) -> Option<&'static str> {
    let used = listener.proxy_protocol.map(|_| PROXY_PROTOCOL);
    used.filter(|&feature| offered.iter().all(|name| name != feature))
}
