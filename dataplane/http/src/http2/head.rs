//! HTTP/2's heads, to and from the `http` crate's types.

use bytes::Bytes;
use h2::RecvStream;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, header};
use tenbin_route::{
    Fields, Request, Response,
    forwarded::{REQUEST_ID, remove_hop_by_hop},
};
use tenbin_site::Scheme;

use crate::{
    failure::Failure,
    http1::head::MOST_FIELDS,
    message::{Length, RequestHead, ResponseHead, Version, check_method, content_length},
};

/// As HTTP/1.1 would write them.
fn size(map: &HeaderMap) -> usize {
    map.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}

pub(crate) fn fields(map: &HeaderMap) -> Fields {
    let mut fields = Fields::with_capacity(map.len(), 32 * map.len());
    map.iter().for_each(|(name, value)| fields.add(name, value));
    fields
}

pub(crate) fn header_map(fields: &Fields) -> HeaderMap {
    let mut map = HeaderMap::with_capacity(fields.len() + 2);
    // One allocation for all the values.
    let mut values = Vec::with_capacity(fields.iter().map(|(_, value)| value.len()).sum());
    fields.iter().for_each(|(_, value)| values.extend_from_slice(value));
    let mut values = Bytes::from(values);
    for (name, value) in fields.iter() {
        let Ok(mut value) = HeaderValue::from_maybe_shared(values.split_to(value.len())) else {
            continue;
        };
        if name == REQUEST_ID.as_bytes() {
            // It never comes again, and would only push others out of HPACK's table.
            value.set_sensitive(true);
            map.append(const { HeaderName::from_static(REQUEST_ID) }, value);
        } else if let Ok(name) = HeaderName::from_lowercase(name) {
            map.append(name, value);
        }
    }
    map
}

fn length(fields: &Fields, is_empty: bool) -> Result<Length, &'static str> {
    Ok(Length { declared: content_length(fields.all("content-length"))?, is_empty })
}

pub(crate) fn read_request(from: &http::Request<RecvStream>) -> Result<RequestHead, Failure> {
    let (method, uri) = (check_method(from.method().clone())?, from.uri());
    let mut hosts = from.headers().get_all(header::HOST).iter().map(HeaderValue::as_bytes);
    let authority = uri.authority().map(|authority| authority.as_str().as_bytes());
    let authority = match (authority, hosts.next(), hosts.next()) {
        (Some(one), Some(other), None) if one.eq_ignore_ascii_case(other) => one,
        (Some(one), None, _) | (None, Some(one), None) => one,
        _ => return Err(Failure::bad_request("a request needs one :authority, and no other Host")),
    };
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    let bytes = authority.len() + target.len() + size(from.headers());

    let mut fields = fields(from.headers());
    // HTTP/1.1 takes only one (RFC 9113, 8.2.3).
    fields.join("cookie", "; ");
    if fields.len() > MOST_FIELDS {
        return Err(Failure::LARGE_HEAD);
    }
    let length = length(&fields, from.body().is_end_stream()).map_err(Failure::bad_request)?;
    let takes_trailers = fields.get("te").is_some();
    remove_hop_by_hop(&mut fields);
    let request = Request::new(method, authority, target.as_bytes(), fields)?;
    let version = Version::Http2;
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

/// `is_empty` is whether its stream has ended.
pub(crate) fn read_response(
    from: &http::response::Parts,
    method: &Method,
    is_empty: bool,
) -> Result<ResponseHead, Failure> {
    let mut fields = fields(&from.headers);
    let length = length(&fields, is_empty).map_err(Failure::bad_response)?;
    let length = match length.declared {
        None if is_empty && method != Method::HEAD && from.status != 304 => Length::of(0),
        _ => length,
    };
    remove_hop_by_hop(&mut fields);
    Ok((Response { status: from.status, fields }, length.for_response(method, from.status)).into())
}

fn with_length(fields: &Fields, length: Length) -> HeaderMap {
    let mut map = header_map(fields);
    length.declared.map(|bytes| map.append(header::CONTENT_LENGTH, bytes.into()));
    map
}

pub(crate) fn write_request(
    head: &RequestHead,
    scheme: Scheme,
) -> Result<http::Request<()>, Failure> {
    let (request, mut written) = (&head.request, http::Request::new(()));
    let uri = [scheme.name(), "://", request.authority(), request.path(), request.query()].concat();
    let unfit = Failure::bad_request("the target can't be sent in HTTP/2");
    *written.uri_mut() = Uri::try_from(uri).or(Err(unfit))?;
    *written.method_mut() = request.method.clone();
    *written.headers_mut() = with_length(&request.fields, head.length);
    if head.takes_trailers {
        written.headers_mut().insert(header::TE, HeaderValue::from_static("trailers"));
    }
    Ok(written)
}

pub(crate) fn write_response(head: &ResponseHead) -> http::Response<()> {
    let mut written = http::Response::new(());
    *written.status_mut() = head.response.status;
    *written.headers_mut() = with_length(&head.response.fields, head.length);
    written
}
