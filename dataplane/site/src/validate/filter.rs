//! Filters.

use http::HeaderValue;
use tenbin_slice::require;

use super::{
    check_hostname, each,
    rule::{check_header_name, check_length, check_method, check_path},
};
use crate::{
    Cors, Filter, FilterKind, Header, HeaderModifier, Invalid, Mirror, PathKind, PathModifier,
    PathModifierKind, Redirect, Rule, limits,
};

/// Setting one of these could make the two sides disagree on where a message ends.
const FRAMING: [&str; 7] = [
    "connection",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

pub(super) fn check_filters(filters: &[Filter], rule: &Rule) -> Result<(), Invalid> {
    let mut kinds = vec![];
    each("filters", filters, limits::ITEMS, |filter| {
        let kind = filter.kind;
        let may_repeat = kind == FilterKind::RequestMirror;
        require!(may_repeat || !kinds.contains(&kind), "type", "{kind} can be given only once");
        kinds.push(kind);
        filter.validate(rule)
    })?;
    let has_both =
        [FilterKind::RequestRedirect, FilterKind::UrlRewrite].map(|k| kinds.contains(&k));
    require!(has_both != [true; 2], "filters", "takes RequestRedirect or URLRewrite, not both");
    Ok(())
}

impl Filter {
    fn validate(&self, rule: &Rule) -> Result<(), Invalid> {
        use FilterKind::*;
        let request = self.request_header_modifier.as_ref().map(|headers| headers.validate());
        let response = self.response_header_modifier.as_ref().map(|headers| headers.validate());
        let mirror = self.request_mirror.as_ref().map(|mirror| mirror.validate());
        let redirect = self.request_redirect.as_ref().map(|redirect| redirect.validate(rule));
        let rewrite = self.url_rewrite.as_ref().map(|to| check_url(&to.hostname, &to.path, rule));
        for (kind, field, checked) in [
            (RequestHeaderModifier, "requestHeaderModifier", request),
            (ResponseHeaderModifier, "responseHeaderModifier", response),
            (RequestMirror, "requestMirror", mirror),
            (RequestRedirect, "requestRedirect", redirect),
            (UrlRewrite, "urlRewrite", rewrite),
            (Cors, "cors", self.cors.as_ref().map(|cors| cors.validate())),
        ] {
            match checked {
                Some(checked) if kind == self.kind => checked.map_err(|e| e.under(field))?,
                Some(_) => return Err(Invalid::new(field, format_args!("goes with type {kind}"))),
                None => {
                    require!(kind != self.kind, "", "type {kind} needs `{field}`");
                }
            }
        }
        Ok(())
    }
}

impl HeaderModifier {
    fn validate(&self) -> Result<(), Invalid> {
        each("set", &self.set, limits::ITEMS, Header::validate)?;
        each("add", &self.add, limits::ITEMS, |header| {
            require!(!header.name.eq_ignore_ascii_case("host"), "name", "Host can only be set");
            header.validate()
        })?;
        each("remove", &self.remove, limits::ITEMS, |name| check_header_name("", name))
    }
}

impl Header {
    fn validate(&self) -> Result<(), Invalid> {
        let Self { name, value } = self;
        check_header_name("name", name)?;
        let is_framing = FRAMING.iter().any(|framing| name.eq_ignore_ascii_case(framing));
        require!(!is_framing, "name", "only the proxy may set {name}");
        check_length("value", value)?;
        let is_text = HeaderValue::from_bytes(value.as_bytes()).is_ok();
        require!(is_text, "value", "has a line break or another control character");
        let is_host = !value.contains('@') && value.parse::<http::uri::Authority>().is_ok();
        require!(is_host || !name.eq_ignore_ascii_case("host"), "value", "is not a host");
        Ok(())
    }
}

impl Mirror {
    fn validate(&self) -> Result<(), Invalid> {
        let has_both = self.percent.is_some() && self.fraction.is_some();
        require!(!has_both, "", "takes `percent` or `fraction`, not both");
        let share = self.share();
        let fits = share.denominator > 0 && share.numerator <= share.denominator;
        require!(fits, "", "can copy from none to all of the requests");
        require!(self.backend.filters.is_empty(), "backend.filters", "a mirror takes none");
        self.backend.validate().map_err(|error| error.under("backend"))
    }
}

impl Redirect {
    fn validate(&self, rule: &Rule) -> Result<(), Invalid> {
        let is_known = [301, 302, 303, 307, 308].contains(&self.status_code);
        require!(is_known, "statusCode", "must be 301, 302, 303, 307 or 308");
        require!(self.port != Some(0), "port", "must be from 1 to 65535");
        check_url(&self.hostname, &self.path, rule)
    }
}

fn check_url(
    hostname: &Option<String>,
    path: &Option<PathModifier>,
    rule: &Rule,
) -> Result<(), Invalid> {
    hostname.iter().try_for_each(|name| check_hostname("hostname", name, false))?;
    let Some(path) = path else { return Ok(()) };
    let (field, value, other) = match path.kind {
        PathModifierKind::ReplaceFullPath => {
            ("path.replaceFullPath", &path.replace_full_path, &path.replace_prefix_match)
        }
        PathModifierKind::ReplacePrefixMatch => {
            let mut kinds = rule.matches.iter().map(|one| (one.path.kind, one.grpc.is_some()));
            let has_prefixes = kinds.all(|kind| kind == (PathKind::PathPrefix, false));
            require!(has_prefixes, "path", "ReplacePrefixMatch needs matches of type PathPrefix");
            ("path.replacePrefixMatch", &path.replace_prefix_match, &path.replace_full_path)
        }
    };
    require!(other.is_none(), "path", "takes only the field that its type names");
    match value.as_deref() {
        None => Err(Invalid::new(field, "is missing")),
        Some("") => Ok(()),
        Some(value) => check_length(field, value).and_then(|()| check_path(field, value)),
    }
}

impl Cors {
    fn validate(&self) -> Result<(), Invalid> {
        each("allowOrigins", &self.allow_origins, limits::ITEMS, |origin| {
            check_length("", origin)?;
            let host = ["http://", "https://"].iter().find_map(|s| origin.strip_prefix(s));
            let is_host = |host: &str| {
                !host.is_empty() && !host.contains(['/', '?', '#', '@', ' ']) && host.is_ascii()
            };
            let fits = origin == "*" || host.is_some_and(is_host);
            require!(fits, "", "{origin:?} is not an origin such as https://app.example");
            Ok(())
        })?;
        each("allowMethods", &self.allow_methods, limits::ITEMS, |name| check_method("", name))?;
        each("allowHeaders", &self.allow_headers, limits::ITEMS, |n| check_header_name("", n))?;
        each("exposeHeaders", &self.expose_headers, limits::ITEMS, |n| check_header_name("", n))
    }
}
