//! Heads as they come from either version of HTTP, with what their framing said.

use http::{Method, StatusCode};
use tenbin_route::{Request, Response};

use crate::failure::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Length {
    /// `Content-Length`, which the answer to HEAD has without a body.
    pub declared: Option<u64>,
    /// Nothing follows the head.
    pub is_empty: bool,
}

impl Length {
    pub(crate) const NONE: Self = Self { declared: None, is_empty: true };

    pub(crate) fn of(bytes: u64) -> Self {
        Self { declared: Some(bytes), is_empty: bytes == 0 }
    }

    /// For a response that has this length by its fields.
    pub(crate) fn for_response(self, method: &Method, status: StatusCode) -> Self {
        match status.as_u16() {
            100..200 | 204 => Self::NONE,
            304 => Self { is_empty: true, ..self },
            _ => Self { is_empty: self.is_empty || method == Method::HEAD, ..self },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Version {
    #[strum(to_string = "HTTP/1.0")]
    Http10,
    #[strum(to_string = "HTTP/1.1")]
    Http11,
    #[strum(to_string = "HTTP/2")]
    Http2,
}

/// Its request has no hop-by-hop fields.
#[derive(Clone, Debug)]
pub struct RequestHead {
    pub request: Request,
    pub length: Length,
    pub(crate) version: Version,
    /// Its size.
    pub bytes: usize,
    pub(crate) keeps_alive: bool,
    pub(crate) takes_trailers: bool,
    /// The protocols that the client asks to switch to.
    pub(crate) upgrade: Option<Vec<u8>>,
}

/// Its response has no hop-by-hop fields.
#[derive(Debug)]
pub struct ResponseHead {
    pub response: Response,
    pub length: Length,
    pub(crate) keeps_alive: bool,
    /// With 101, the protocol that was switched to.
    pub(crate) upgrade: Option<Vec<u8>>,
}

impl From<(Response, Length)> for ResponseHead {
    fn from((response, length): (Response, Length)) -> Self {
        Self { response, length, keeps_alive: true, upgrade: None }
    }
}

pub(crate) fn check_method(method: Method) -> Result<Method, Failure> {
    if method == Method::CONNECT { Err(Failure::CONNECT) } else { Ok(method) }
}

/// Several that agree count as one (RFC 9110, 8.6).
pub(crate) fn content_length<'a>(
    mut values: impl Iterator<Item = &'a [u8]>,
) -> Result<Option<u64>, &'static str> {
    let number = |value: &[u8]| {
        let digits = str::from_utf8(value).ok().filter(|_| value.iter().all(u8::is_ascii_digit));
        digits.and_then(|digits| digits.parse().ok()).ok_or("Content-Length is not a number")
    };
    let first = values.next().map(number).transpose()?;
    let agree = values.all(|other| number(other).ok() == first);
    agree.then_some(first).ok_or("there are two Content-Length fields that differ")
}
