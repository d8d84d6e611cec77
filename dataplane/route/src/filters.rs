//! The filters of a rule or of a backend, ready for use.

use http::StatusCode;
use tenbin_site::{Filter, Fraction, Header, HeaderModifier, PathModifier, Redirect, Scheme};

use crate::{Backend, Fields, Request, Response, cors::Cors, path, rule::TlsSettings};

#[derive(Default)]
pub(crate) struct Filters {
    pub(crate) request_headers: HeaderModifier,
    pub(crate) response_headers: HeaderModifier,
    /// The new `Host`.
    pub(crate) authority: Option<String>,
    pub(crate) path: Option<PathModifier>,
    pub(crate) redirect: Option<Redirect>,
    pub(crate) cors: Option<Cors>,
    pub(crate) mirrors: Vec<(Fraction, Backend)>,
}

impl Filters {
    pub(crate) fn new<'a>(list: &'a [Filter], tls: &mut TlsSettings<'a>) -> Option<Box<Self>> {
        let mut all = list.first().map(|_| Box::<Self>::default())?;
        for filter in list {
            if let Some(headers) = &filter.request_header_modifier {
                all.request_headers = in_lower_case(headers);
                let hosts = all.request_headers.set.extract_if(.., |header| header.name == "host");
                all.authority = hosts.last().map(|host| host.value).or(all.authority);
            }
            if let Some(headers) = &filter.response_header_modifier {
                all.response_headers = in_lower_case(headers);
            }
            if let Some(rewrite) = &filter.url_rewrite {
                all.authority = rewrite.hostname.clone().or(all.authority);
                all.path = rewrite.path.as_ref().map(normalised);
            }
            if let Some(to) = filter.request_redirect.as_deref() {
                let path = to.path.as_ref().map(normalised);
                all.redirect = Some(Redirect { path, ..to.clone() });
            }
            if let Some(mirror) = &filter.request_mirror {
                all.mirrors.push((mirror.share(), Backend::new(&mirror.backend, tls)));
            }
            all.cors = filter.cors.as_deref().map(Cors::new).or(all.cors);
        }
        Some(all)
    }
}

fn in_lower_case(from: &HeaderModifier) -> HeaderModifier {
    let headers = |list: &[Header]| {
        let lower = |Header { name, value }: &Header| Header {
            name: name.to_ascii_lowercase(),
            value: value.trim_ascii().into(),
        };
        list.iter().map(lower).collect()
    };
    let remove = from.remove.iter().map(|name| name.to_ascii_lowercase()).collect();
    HeaderModifier { set: headers(&from.set), add: headers(&from.add), remove }
}

fn normalised(from: &PathModifier) -> PathModifier {
    // Of those that pass validation, only an empty one is no path.
    let normal = |text: &String| path::normalised(text.as_bytes()).unwrap_or_else(|_| "/".into());
    PathModifier {
        kind: from.kind,
        replace_full_path: from.replace_full_path.as_ref().map(normal),
        replace_prefix_match: from.replace_prefix_match.as_ref().map(normal),
    }
}

pub(crate) fn modify_headers(modifier: &HeaderModifier, fields: &mut Fields) {
    modifier.remove.iter().for_each(|name| fields.remove(name));
    modifier.set.iter().for_each(|header| fields.set(&header.name, &header.value));
    modifier.add.iter().for_each(|header| fields.add(&header.name, &header.value));
}

/// `prefix_len` is how much of the path its rule matched.
pub(crate) fn modified_path(modifier: &PathModifier, path: &str, prefix_len: usize) -> String {
    match (&modifier.replace_full_path, &modifier.replace_prefix_match) {
        (Some(whole), _) => whole.clone(),
        (_, prefix) => {
            let prefix = prefix.as_deref().unwrap_or_default().trim_end_matches('/');
            let path = [prefix, &path[prefix_len..]].concat();
            if path.is_empty() { "/".into() } else { path }
        }
    }
}

/// For a request that came with this scheme to this port.
pub(crate) fn redirect(
    to: &Redirect,
    request: &Request,
    prefix_len: usize,
    (scheme, port): (Scheme, u16),
) -> Response {
    let port = to.port.or(to.scheme.map(Scheme::default_port)).unwrap_or(port);
    let scheme = to.scheme.unwrap_or(scheme);
    let port = if port == scheme.default_port() { String::new() } else { format!(":{port}") };
    let host = to.hostname.as_deref().unwrap_or(request.host());
    let path = to.path.as_ref().map(|path| modified_path(path, request.path(), prefix_len));
    let (path, query) = (path.as_deref().unwrap_or(request.path()), request.query());
    let status = u16::try_from(to.status_code).ok().and_then(|code| code.try_into().ok());
    let mut response = Response::new(status.unwrap_or(StatusCode::FOUND));
    response.fields.add("location", format!("{}://{host}{port}{path}{query}", scheme.name()));
    response
}
