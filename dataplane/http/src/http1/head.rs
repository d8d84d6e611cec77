//! HTTP/1.1's heads (RFC 9112). Each is written afresh, so nothing odd in one is passed on.

use std::{mem::MaybeUninit, net::SocketAddr};

use http::{Method, StatusCode};
use httparse::{Header, ParserConfig, Status};
use tenbin_route::{Fields, Request, Response, forwarded::remove_hop_by_hop};

use super::framing::{Decoder, Encoder};
use crate::{
    failure::Failure,
    message::{Length, RequestHead, ResponseHead, Version, check_method, content_length},
};

pub(crate) const MOST_FIELDS: usize = 256;

pub(super) fn fields(headers: &[Header], bytes: usize) -> Fields {
    let mut fields = Fields::with_capacity(headers.len(), bytes);
    headers.iter().for_each(|header| fields.add(header.name, header.value));
    fields
}

/// `None` with neither of the fields that frame a body.
fn length(fields: &Fields, version: Version) -> Result<Option<Length>, &'static str> {
    let declared = content_length(fields.all("content-length"))?;
    if fields.get("transfer-encoding").is_none() {
        return Ok(declared.map(Length::of));
    }
    let mut codings = fields.all("transfer-encoding");
    let is_chunked = codings.next().is_some_and(|coding| coding.eq_ignore_ascii_case(b"chunked"));
    match (declared, version) {
        (Some(_), _) => Err("it has both Content-Length and Transfer-Encoding"),
        (_, Version::Http10) => Err("HTTP/1.0 has no Transfer-Encoding"),
        _ if !is_chunked || codings.next().is_some() => Err(ONLY_CHUNKED),
        _ => Ok(Some(Length { declared: None, is_empty: false })),
    }
}

const ONLY_CHUNKED: &str = Failure::CODING.details;

fn version(minor: Option<u8>) -> Version {
    if minor == Some(0) { Version::Http10 } else { Version::Http11 }
}

fn keeps_alive(fields: &Fields, version: Version) -> bool {
    !fields.has_item("connection", "close")
        && (version == Version::Http11 || fields.has_item("connection", "keep-alive"))
}

/// `None` until the whole of it has come. A request with no host is for `destination`.
pub fn parse_request(
    input: &[u8],
    destination: SocketAddr,
) -> Result<Option<RequestHead>, Failure> {
    let (mut room, mut parsed) =
        ([MaybeUninit::uninit(); MOST_FIELDS], httparse::Request::new(&mut []));
    let bytes = match parsed.parse_with_uninit_headers(input, &mut room) {
        Ok(Status::Complete(bytes)) => bytes,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Failure::LARGE_HEAD),
        Err(_) => return Err(Failure::bad_request("the head is not HTTP/1.1")),
    };
    let method = Method::from_bytes(parsed.method.unwrap_or_default().as_bytes());
    let method = check_method(method.or(Err(Failure::bad_request("the method is malformed")))?)?;
    let (version, mut fields) = (version(parsed.version), fields(parsed.headers, bytes));
    let length = match length(&fields, version) {
        Err(ONLY_CHUNKED) if ends_in_chunked(&fields) => return Err(Failure::CODING),
        length => length.map_err(Failure::bad_request)?.unwrap_or(Length::NONE),
    };

    let mut hosts = parsed.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    let fallback;
    let host = match (hosts.next(), hosts.next(), version) {
        (Some(host), None, _) => host.value,
        (None, _, Version::Http10) => {
            fallback = destination.to_string();
            fallback.as_bytes()
        }
        _ => return Err(Failure::bad_request("a request needs exactly one Host")),
    };
    let target = parsed.path.unwrap_or_default();
    let absolute = absolute_form(target);
    let (authority, target) = match &absolute {
        Some((authority, target)) => (authority.as_bytes(), target.as_str()),
        None => (host, target),
    };

    let may_upgrade = version == Version::Http11 && length.is_empty;
    let upgrade = fields.get("upgrade").filter(|_| may_upgrade).and_then(|_| upgrade(&fields));
    let (keeps_alive, takes_trailers) =
        (keeps_alive(&fields, version), fields.has_item("te", "trailers"));
    remove_hop_by_hop(&mut fields);
    let request = Request::new(method, authority, target.as_bytes(), fields)?;
    Ok(Some(RequestHead { request, length, version, bytes, keeps_alive, takes_trailers, upgrade }))
}

/// Then the request is well formed, and only not supported.
fn ends_in_chunked(fields: &Fields) -> bool {
    let codings: Vec<_> = fields.items("transfer-encoding").collect();
    let first = codings.iter().position(|coding| coding.eq_ignore_ascii_case(b"chunked"));
    first.is_some_and(|first| first > 0 && first + 1 == codings.len())
}

/// Its authority, which beats `Host`, and the rest.
fn absolute_form(target: &str) -> Option<(&str, String)> {
    let (scheme, rest) =
        Some(target).filter(|target| !target.starts_with('/'))?.split_once("://")?;
    ["http", "https"].iter().find(|known| scheme.eq_ignore_ascii_case(known))?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Some((authority, format!("/{}", rest.strip_prefix('/').unwrap_or(rest))))
}

/// A tunnel that carried HTTP would take requests past the routes, so those offers are dropped.
fn upgrade(fields: &Fields) -> Option<Vec<u8>> {
    let carries_http = |offer: &[u8]| {
        let name = offer.split(|&byte| byte == b'/').next().unwrap_or_default();
        ["h2c", "h2", "http", "tls"].iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
    };
    let offers: Vec<_> = fields.items("upgrade").filter(|offer| !carries_http(offer)).collect();
    (!offers.is_empty() && fields.has_item("connection", "upgrade"))
        .then(|| offers.join(&b", "[..]))
}

/// With its size and its body's framing, once the whole of it has come.
pub fn parse_response(
    input: &[u8],
    method: &Method,
) -> Result<Option<(ResponseHead, usize, Decoder)>, Failure> {
    let malformed = Failure::bad_response("the backend's answer is not HTTP/1.1");
    let (mut room, mut parsed) =
        ([MaybeUninit::uninit(); MOST_FIELDS], httparse::Response::new(&mut []));
    let parser = ParserConfig::default();
    let bytes = match parser.parse_response_with_uninit_headers(&mut parsed, input, &mut room) {
        Ok(Status::Complete(bytes)) => bytes,
        Ok(Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Failure::LARGE_ANSWER),
        Err(_) => return Err(malformed),
    };
    let status = StatusCode::from_u16(parsed.code.unwrap_or_default()).or(Err(malformed))?;
    let (version, mut fields) = (version(parsed.version), fields(parsed.headers, bytes));
    let framed = length(&fields, version).map_err(Failure::bad_response)?;
    let length =
        framed.unwrap_or(Length { declared: None, is_empty: false }).for_response(method, status);
    let is_open_ended = framed.is_none() && !length.is_empty;
    let decoder = if is_open_ended { Decoder::UntilClose } else { Decoder::new(length) };

    let keeps_alive = keeps_alive(&fields, version) && !is_open_ended;
    let switches = status == StatusCode::SWITCHING_PROTOCOLS;
    let upgrade = switches.then(|| fields.get("upgrade").unwrap_or_default().to_vec());
    remove_hop_by_hop(&mut fields);
    let head = ResponseHead { response: Response { status, fields }, length, keeps_alive, upgrade };
    Ok(Some((head, bytes, decoder)))
}

fn put<const N: usize>(out: &mut Vec<u8>, parts: [&[u8]; N]) {
    parts.into_iter().for_each(|part| out.extend_from_slice(part));
}

/// The fields that are the proxy's own, and the empty line.
fn end_head(out: &mut Vec<u8>, length: Length, upgrade: Option<&[u8]>, may_chunk: bool) -> Encoder {
    if let Some(protocols) = upgrade {
        put(out, [b"connection: upgrade\r\nupgrade: ", protocols, b"\r\n"]);
    }
    let encoder = match length.declared {
        Some(bytes) => {
            put(out, [b"content-length: ", itoa::Buffer::new().format(bytes).as_bytes(), b"\r\n"]);
            Encoder::Plain
        }
        None if length.is_empty => Encoder::Plain,
        None if may_chunk => {
            put(out, [b"transfer-encoding: chunked\r\n"]);
            Encoder::Chunked
        }
        None => Encoder::UntilClose,
    };
    put(out, [b"\r\n"]);
    encoder
}

pub fn write_request(out: &mut Vec<u8>, head: &RequestHead) -> Encoder {
    let RequestHead { request, length, .. } = head;
    let [method, path, query, host] =
        [request.method.as_str(), request.path(), request.query(), request.authority()]
            .map(str::as_bytes);
    put(out, [method, b" ", path, query, b" HTTP/1.1\r\nhost: ", host, b"\r\n"]);
    request.fields.write(out);
    // Some servers refuse these methods without a length.
    let needs_length = matches!(request.method, Method::POST | Method::PUT | Method::PATCH);
    let length = if length.is_empty && needs_length { Length::of(0) } else { *length };
    end_head(out, length, head.upgrade.as_deref(), true)
}

/// `keeps_alive` is whether another request may follow.
pub(crate) fn write_response(
    out: &mut Vec<u8>,
    head: &ResponseHead,
    client: Version,
    keeps_alive: bool,
) -> Encoder {
    let Response { status, fields } = &head.response;
    let reason = status.canonical_reason().unwrap_or_default();
    put(out, [b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
    fields.write(out);
    match (keeps_alive, client) {
        _ if status.is_informational() => {}
        (false, _) => put(out, [b"connection: close\r\n"]),
        (true, Version::Http10) => put(out, [b"connection: keep-alive\r\n"]),
        (true, _) => {}
    }
    end_head(out, head.length, head.upgrade.as_deref(), client != Version::Http10)
}
