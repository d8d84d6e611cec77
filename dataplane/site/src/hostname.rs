//! Hostnames as listeners and routes have them: in lower case, and perhaps after `*.`.

/// Why it can't be a listener's or a route's hostname.
pub fn why_not(hostname: &str) -> Option<&'static str> {
    why_not_precise(hostname.strip_prefix("*.").unwrap_or(hostname))
}

/// The same where no wildcard is allowed.
pub fn why_not_precise(hostname: &str) -> Option<&'static str> {
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.');
    if hostname.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Some("write it in lower case")
    } else if !hostname.is_ascii() {
        Some("write it in Punycode, with xn--")
    } else if !hostname.bytes().all(is_allowed) {
        Some("it takes letters, digits, - and dots, and no scheme, port or path")
    } else if hostname.len() > 253 || hostname.split('.').any(|l| l.is_empty() || l.len() > 63) {
        Some("it takes up to 253 characters, and from 1 to 63 between dots")
    } else {
        None
    }
}

/// Whether every host that `inner` stands for is one that `outer` does. A wildcard stands for one
/// label or more.
pub fn covers(outer: &str, inner: &str) -> bool {
    match outer.strip_prefix('*') {
        Some(suffix) => inner.len() > suffix.len() && inner.ends_with(suffix),
        None => outer == inner,
    }
}

/// Whether some host matches both.
pub fn overlap(one: &str, other: &str) -> bool {
    covers(one, other) || covers(other, one)
}
