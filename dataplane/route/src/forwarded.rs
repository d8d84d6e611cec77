//! The fields that end at the proxy, and those that only the proxy may set.

use std::net::IpAddr;

use tenbin_site::Scheme;
use tenbin_slice::Prefix;

use crate::{Fields, Request};

pub const REQUEST_ID: &str = "x-request-id";
const LOOP: &str = "cdn-loop";
const FOR: &str = "x-forwarded-for";

/// What a backend is told of the client.
pub struct Client<'a> {
    pub address: IpAddr,
    /// The address as text, which a connection works out once.
    pub address_text: &'a str,
    pub scheme: Scheme,
    /// One that was verified, as RFC 9440 writes it.
    pub certificate: Option<&'a str>,
}

#[inline]
fn is_hop_by_hop(name: &[u8]) -> bool {
    matches!(
        name,
        b"connection"
            | b"keep-alive"
            | b"proxy-connection"
            | b"te"
            | b"transfer-encoding"
            | b"upgrade"
            | b"http2-settings"
            | b"content-length"
    )
}

/// Takes out those that describe one connection (RFC 9110, 7.6.1), and those that frame the body:
/// each side writes its own.
pub fn remove_hop_by_hop(fields: &mut Fields) {
    let is_usual = |item: &&[u8]| {
        [&b"keep-alive"[..], b"close"].iter().any(|usual| item.eq_ignore_ascii_case(usual))
    };
    let named = fields.items("connection").filter(|item| !is_usual(item));
    let mut named: Vec<_> = named.map(<[u8]>::to_ascii_lowercase).collect();
    named.sort_unstable();
    let is_named = |name: &[u8]| named.binary_search_by(|other| other[..].cmp(name)).is_ok();
    fields.retain(|name| !is_hop_by_hop(name) && !is_named(name));
}

/// CGI and its heirs give `X_Real.IP` the same variable as `X-Real-IP`.
#[inline]
fn is_ours(name: &[u8]) -> bool {
    let starts_with = |ours: &str| {
        let plain = |byte: &u8| if byte.is_ascii_alphanumeric() { *byte } else { b'-' };
        name.get(..ours.len()).is_some_and(|start| start.iter().map(plain).eq(ours.bytes()))
    };
    let is = |ours: &str| name.len() == ours.len() && starts_with(ours);
    match name.first() {
        Some(b'x') => starts_with("x-forwarded-") || is("x-real-ip") || is(REQUEST_ID),
        Some(b't') => starts_with("tenbin-"),
        Some(b'c') => is("client-cert") || is("client-cert-chain"),
        // Programs take `Proxy` for the variable HTTP_PROXY.
        _ => matches!(name, b"forwarded" | b"proxy" | b"host"),
    }
}

/// For a request's trailers, which some backends merge into its head.
pub fn clean_trailers(fields: &mut Fields) {
    fields.retain(|name| !is_hop_by_hop(name) && !is_ours(name));
}

/// Replaces whatever the client says of itself with what the proxy knows.
pub fn vouch(request: &mut Request, client: &Client, trusted: &[Prefix], id: &str) {
    let fields = &mut request.fields;
    let is_trusted = Prefix::any_contains(trusted, client.address);
    fields.retain(|name| !is_ours(name) || is_trusted && name == FOR.as_bytes());
    fields.add(FOR, client.address_text);
    if is_trusted {
        fields.join(FOR, ", ");
    }
    fields.add("x-forwarded-proto", client.scheme.name());
    fields.add(REQUEST_ID, id);
    if let Some(certificate) = client.certificate {
        fields.add("client-cert", certificate);
    }
}

/// How many times the request has been through a Tenbin proxy, by its `CDN-Loop` (RFC 8586).
/// `Via` would do, but some servers stop compressing when they see it.
pub fn hops(request: &Request) -> usize {
    request.fields.items(LOOP).filter(|&item| item == b"tenbin").count()
}

/// After the filters, so that none can hide a loop.
pub fn count_hop(request: &mut Request, hops_before: usize) {
    for _ in hops(request)..=hops_before {
        request.fields.add(LOOP, "tenbin");
    }
}
