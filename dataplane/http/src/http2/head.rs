//! HTTP/2's heads (RFC 9113, 8). A field that HTTP/1.1 would read otherwise makes a head malformed.

use http::{Method, StatusCode};
use tenbin_route::{Fields, Request, Response, forwarded::remove_hop_by_hop};
use tenbin_site::Scheme;

use super::{
    frame::Code,
    hpack::{self, Decoder, encode},
};
use crate::{
    failure::Failure,
    http1::head::MOST_FIELDS,
    message::{Length, RequestHead, ResponseHead, Version, check_method, content_length},
};

/// A few bytes can stand for a large field again and again. Past this, none of it is worth decoding.
const MOST_DECODED: usize = 1 << 20;
const PSEUDO: &str = "the pseudo-header fields are wrong";

/// A header block, decoded.
pub(super) struct Block {
    pseudo: Fields,
    fields: Fields,
    /// As HTTP/1.1 would write it. Fields past the limit are left out.
    pub(super) bytes: usize,
    is_too_large: bool,
    fault: Option<&'static str>,
}

fn is_name(name: &[u8]) -> bool {
    let is_symbol =
        |byte| matches!(byte, b'!' | b'#'..=b'\'' | b'*' | b'+' | b'.' | b'^'..=b'`' | b'|' | b'~');
    !name.is_empty()
        && name
            .iter()
            .all(|&byte| matches!(byte, b'a'..=b'z' | b'-' | b'0'..=b'9') || is_symbol(byte))
}

fn is_value(value: &[u8]) -> bool {
    // With no early exit it is a few vector instructions.
    value.iter().fold(true, |is_text, &byte| is_text & (byte == b'\t' || !byte.is_ascii_control()))
}

impl Block {
    pub(super) fn decode(decoder: &mut Decoder, block: &[u8], limit: usize) -> Result<Self, Code> {
        let (pseudo, fields) = (Fields::with_capacity(0, 0), Fields::with_capacity(8, 256));
        let (mut all, mut decoded) =
            (Self { pseudo, fields, bytes: 0, is_too_large: false, fault: None }, 0);
        let take = |name: &[u8], value: &[u8]| {
            all.bytes += name.len() + value.len() + ": \r\n".len();
            all.is_too_large = all.bytes > limit;
            if !all.is_too_large && all.fault.is_none() {
                all.fault = all.add(name, value).err();
            }
            decoded += name.len() + value.len() + hpack::OVERHEAD;
            (decoded <= MOST_DECODED).then_some(())
        };
        decoder.decode(block, take).ok_or(Code::COMPRESSION_ERROR)?;
        // HTTP/1.1 takes only one (RFC 9113, 8.2.3).
        all.fields.join("cookie", "; ");
        all.is_too_large |= all.fields.len() > MOST_FIELDS;
        Ok(all)
    }

    fn add(&mut self, name: &[u8], value: &[u8]) -> Result<(), &'static str> {
        match name {
            _ if !is_value(value) => return Err("a field's value has a control character"),
            [b':', ..] if self.fields.is_empty() => self.pseudo.add(name, value),
            _ if !is_name(name) => return Err("a field's name is malformed or out of place"),
            b"connection" | b"keep-alive" | b"proxy-connection" | b"transfer-encoding"
            | b"upgrade" => {
                return Err("HTTP/2 has no fields for the connection");
            }
            b"te" if !value.eq_ignore_ascii_case(b"trailers") => {
                return Err("TE can only be trailers");
            }
            _ => self.fields.add(name, value.trim_ascii()),
        }
        Ok(())
    }

    pub(super) fn has_pseudo_fields(&self) -> bool {
        !self.pseudo.is_empty()
    }

    pub(super) fn into_trailers(self) -> Option<Fields> {
        (self.pseudo.is_empty() && self.fault.is_none() && !self.is_too_large)
            .then_some(self.fields)
    }

    pub(super) fn into_request(self, is_end: bool) -> Result<RequestHead, Failure> {
        let Self { pseudo, mut fields, bytes, is_too_large, fault } = self;
        if let Some(failure) =
            fault.map(Failure::bad_request).or(is_too_large.then_some(Failure::LARGE_HEAD))
        {
            return Err(failure);
        }
        let wrong = Failure::bad_request(PSEUDO);
        let method = pseudo.get(":method").and_then(|method| Method::from_bytes(method).ok());
        let (method, named) = (check_method(method.ok_or(wrong)?)?, pseudo.get(":authority"));
        let is_complete =
            pseudo.get(":scheme").is_some() && pseudo.len() == 3 + usize::from(named.is_some());
        let target = pseudo.get(":path").filter(|_| is_complete).ok_or(wrong)?;
        let host = fields.get("host").map(Vec::from);
        let authority = match (named, host.as_deref(), fields.all("host").nth(1)) {
            (Some(one), Some(other), None) if one.eq_ignore_ascii_case(other) => one,
            (Some(one), None, _) | (None, Some(one), None) => one,
            _ => {
                return Err(Failure::bad_request(
                    "a request needs one :authority, and no other Host",
                ));
            }
        };
        let declared =
            content_length(fields.all("content-length")).map_err(Failure::bad_request)?;
        if is_end && declared.is_some_and(|bytes| bytes > 0) {
            return Err(Failure::bad_request("the body is shorter than its Content-Length"));
        }
        let (length, takes_trailers) =
            (Length { declared, is_empty: is_end }, fields.get("te").is_some());
        remove_hop_by_hop(&mut fields);
        let (request, version) = (Request::new(method, authority, target, fields)?, Version::Http2);
        Ok(RequestHead {
            request,
            length,
            version,
            bytes,
            keeps_alive: true,
            takes_trailers,
            upgrade: None,
        })
    }

    pub(super) fn into_response(
        self,
        method: &Method,
        is_end: bool,
    ) -> Result<ResponseHead, Failure> {
        let Self { pseudo, mut fields, is_too_large, fault, .. } = self;
        if let Some(failure) =
            fault.map(Failure::bad_response).or(is_too_large.then_some(Failure::LARGE_ANSWER))
        {
            return Err(failure);
        }
        let status = pseudo.get(":status").and_then(|status| StatusCode::from_bytes(status).ok());
        let is_possible =
            |status: &StatusCode| !status.is_informational() || *status != 101 && !is_end;
        let status = status.filter(|status| pseudo.len() == 1 && is_possible(status));
        let status = status.ok_or(Failure::bad_response(PSEUDO))?;
        let declared =
            content_length(fields.all("content-length")).map_err(Failure::bad_response)?;
        let length = match (Length { declared, is_empty: false }).for_response(method, status) {
            Length { is_empty: false, declared: Some(1..) } if is_end => {
                return Err(Failure::INCOMPLETE);
            }
            Length { is_empty: false, .. } if is_end => Length::of(0),
            length => length,
        };
        remove_hop_by_hop(&mut fields);
        Ok((Response { status, fields }, length).into())
    }
}

pub(super) fn encode_fields(out: &mut Vec<u8>, fields: &Fields, length: Option<u64>) {
    fields.iter().for_each(|(name, value)| encode(out, name, value));
    if let Some(bytes) = length {
        encode(out, b"content-length", itoa::Buffer::new().format(bytes).as_bytes());
    }
}

pub(super) fn encode_request(out: &mut Vec<u8>, head: &RequestHead, scheme: Scheme) {
    let request = &head.request;
    encode(out, b":method", request.method.as_str().as_bytes());
    encode(out, b":scheme", scheme.name().as_bytes());
    encode(out, b":authority", request.authority().as_bytes());
    encode(out, b":path", [request.path(), request.query()].concat().as_bytes());
    encode_fields(out, &request.fields, head.length.declared);
    if head.takes_trailers {
        encode(out, b"te", b"trailers");
    }
}

pub(super) fn encode_response(out: &mut Vec<u8>, head: &ResponseHead) {
    encode(out, b":status", head.response.status.as_str().as_bytes());
    encode_fields(out, &head.response.fields, head.length.declared);
}
