//! A route, its matches and its backends.

use http::{HeaderName, Method};
use tenbin_slice::require;

use super::{
    check_hostname, check_name, each, filter::check_filters, identity, site::check_no_file, unique,
};
use crate::{
    AltName, Backend, BackendTls, FilterKind, Invalid, Match, MatchKind, PathKind, PathMatch,
    Route, Rule, ValueMatch, limits,
};

impl Route {
    /// All that does not depend on its site.
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        each("hostnames", &self.hostnames, limits::MATCHES, |name| check_hostname("", name, true))?;
        identity::check(&self.identity)?;
        each("rules", &self.rules, limits::MATCHES, Rule::validate)
    }
}

impl Rule {
    pub fn validate(&self) -> Result<(), Invalid> {
        self.name.iter().try_for_each(|name| check_name("name", name))?;
        each("matches", &self.matches, limits::ITEMS, Match::validate)?;
        check_filters(&self.filters, self)?;
        each("backends", &self.backends, limits::ITEMS, |backend| {
            backend.validate()?;
            check_filters(&backend.filters, self)
        })?;
        let redirects = self.filters.iter().any(|f| f.kind == FilterKind::RequestRedirect);
        require!(!redirects || self.backends.is_empty(), "backends", "can't go with a redirect");
        if let Some((whole, one)) = self.timeouts.request.zip(self.timeouts.backend_request) {
            let fits = whole.0.is_zero() || one <= whole;
            require!(fits, "timeouts.backendRequest", "{one} is longer than `request`, {whole}");
        }
        Ok(())
    }
}

impl Match {
    fn validate(&self) -> Result<(), Invalid> {
        let PathMatch { kind, value } = &self.path;
        check_length("path.value", value)?;
        if *kind != PathKind::RegularExpression {
            check_path("path.value", value)?;
        }
        each("headers", &self.headers, limits::ITEMS, |header| {
            check_header_name("name", &header.name).and_then(|()| header.validate())
        })?;
        each("queryParams", &self.query_params, limits::ITEMS, ValueMatch::validate)?;
        self.method.iter().try_for_each(|method| check_method("method", method))?;
        let Some(grpc) = &self.grpc else { return Ok(()) };
        require!(self.path == PathMatch::default(), "grpc", "takes the place of `path`");
        for (field, name) in [("grpc.service", &grpc.service), ("grpc.method", &grpc.method)] {
            let name = name.as_deref().unwrap_or_default();
            check_length(field, name)?;
            let is_plain = name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._".contains(&b));
            let fits = is_plain || grpc.kind == MatchKind::RegularExpression;
            require!(fits, field, "{name:?} takes only letters, digits, _ and dots");
        }
        Ok(())
    }
}

impl ValueMatch {
    fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name).and_then(|()| check_length("value", &self.value))
    }
}

impl Backend {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require!(self.weight <= limits::WEIGHT, "weight", "must be from 0 to {}", limits::WEIGHT);
        each("endpoints", &self.endpoints, limits::ENDPOINTS, |endpoint| {
            let (address, port) = (endpoint.ip(), endpoint.port());
            let is_host = port != 0 && !address.is_unspecified() && !address.is_multicast();
            require!(is_host, "", "{endpoint} is not a host and its port");
            Ok(())
        })?;
        unique("endpoints", self.endpoints.iter())?;
        self.tls.iter().try_for_each(|tls| tls.validate().map_err(|error| error.under("tls")))
    }
}

impl BackendTls {
    fn validate(&self) -> Result<(), Invalid> {
        check_hostname("hostname", &self.hostname, false)?;
        check_no_file("ca", &self.ca_file)?;
        each("subjectAltNames", &self.subject_alt_names, limits::ITEMS, |name| match name {
            AltName::Hostname { hostname } => check_hostname("hostname", hostname, true),
            AltName::Uri { uri } => check_name("uri", uri),
        })?;
        let own = self.client_certificate.iter().try_for_each(|own| own.validate());
        own.map_err(|error| error.under("clientCertificate"))
    }
}

pub(super) fn check_length(field: &str, text: &str) -> Result<(), Invalid> {
    let most = limits::VALUE_BYTES;
    require!(text.len() <= most, field, "is past the limit of {most} bytes");
    Ok(())
}

/// As a request's path is once it has been normalised, but for its escapes.
pub(super) fn check_path(field: &str, path: &str) -> Result<(), Invalid> {
    require!(path.starts_with('/'), field, "{path:?} must start with /");
    let is_foreign = |c: char| c.is_control() || "?#\\ ".contains(c);
    require!(!path.contains(is_foreign), field, "{path:?} can't have ?, #, \\ or a space");
    let is_dots =
        |segment: &str| matches!(&*segment.to_ascii_lowercase().replace("%2e", "."), "." | "..");
    let is_normal = !path.contains("//") && !path.split('/').any(is_dots);
    require!(is_normal, field, "{path:?} can't have //, /./ or /../");
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|hex| hex != "00" && hex.bytes().all(|b| b.is_ascii_hexdigit()))
    };
    require!(path.split('%').skip(1).all(is_escape), field, "{path:?} has a bad % escape");
    Ok(())
}

pub(super) fn check_header_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_name(field, name)?;
    require!(name.parse::<HeaderName>().is_ok(), field, "{name:?} is not a header's name");
    Ok(())
}

pub(super) fn check_method(field: &str, method: &str) -> Result<(), Invalid> {
    check_name(field, method)?;
    let is_method = method.parse::<Method>().is_ok() && method == method.to_ascii_uppercase();
    require!(is_method, field, "{method:?} is not a method such as GET");
    Ok(())
}
