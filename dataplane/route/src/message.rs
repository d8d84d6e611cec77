//! The heads of requests and responses, whatever version of HTTP brought them.

use std::net::Ipv6Addr;

use http::{Method, StatusCode};

use crate::{Fields, path};

/// What is wrong with a message. It quotes none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed(pub &'static str);

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// What the backend gets as `Host`: in lower case, and with the client's port if it gave one.
    pub(crate) authority: String,
    /// How much of the authority is the host, without a trailing dot.
    host_len: usize,
    /// Normalised.
    pub(crate) path: String,
    /// Empty, or with its `?`.
    query: String,
    pub(crate) lenient_path: Option<String>,
    /// Without `Host`.
    pub fields: Fields,
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: StatusCode,
    pub fields: Fields,
}

impl Response {
    pub fn new(status: StatusCode) -> Self {
        Self { status, fields: Fields::default() }
    }
}

impl Request {
    /// `target` is a path and perhaps a query.
    pub fn new(
        method: Method,
        authority: &[u8],
        target: &[u8],
        fields: Fields,
    ) -> Result<Self, Malformed> {
        if target.iter().any(|&byte| byte <= b' ' || byte == 0x7f || byte == b'#') {
            return Err(Malformed("the target has a space, a control character or a #"));
        }
        let (path, raw_query) =
            target.split_at(target.iter().position(|&byte| byte == b'?').unwrap_or(target.len()));
        let path = path::normalised(path)?;
        let mut query = String::with_capacity(raw_query.len());
        for &byte in raw_query {
            match byte {
                b'"' | b'<' | b'>' | 0x80.. => path::push_escaped(&mut query, byte),
                _ => query.push(byte.into()),
            }
        }
        let authority = str::from_utf8(authority).map_err(|_| BAD_HOST)?.to_ascii_lowercase();
        let (host_len, lenient_path) = (host_len(&authority)?, path::lenient_reading(&path)?);
        Ok(Self { method, authority, host_len, path, query, lenient_path, fields })
    }

    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn host(&self) -> &str {
        &self.authority[..self.host_len]
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// Empty, or with its `?`.
    pub fn query(&self) -> &str {
        &self.query
    }

    pub(crate) fn set_authority(&mut self, authority: &str) {
        self.host_len = host_len(authority).unwrap_or(authority.len());
        authority.clone_into(&mut self.authority);
    }

    /// gRPC-Web is ordinary HTTP.
    pub fn is_grpc(&self) -> bool {
        let kind = self.fields.get("content-type");
        let rest = kind.and_then(|kind| kind.strip_prefix(b"application/grpc"));
        rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
    }
}

const BAD_HOST: Malformed = Malformed("the host is not a name or an address");

fn host_len(authority: &str) -> Result<usize, Malformed> {
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        _ => (authority, ""),
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => {
            let mut last = b'.';
            let is_allowed = |byte: u8| match (std::mem::replace(&mut last, byte), byte) {
                (before, b'.') => before != b'.',
                _ => byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'),
            };
            name.len() <= 253 && name.bytes().all(is_allowed) && last != b'.'
        }
    };
    let is_port = port.len() <= 5 && port.bytes().all(|byte| byte.is_ascii_digit());
    (is_host && is_port).then_some(name.len()).ok_or(BAD_HOST)
}
