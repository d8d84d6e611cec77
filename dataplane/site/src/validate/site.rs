//! A site, its listeners and its limits.

use std::{collections::HashMap, path::PathBuf};

use tenbin_slice::require;

use super::{check_hostname, check_name, each, identity, unique};
use crate::{
    Certificate, Invalid, Limits, Listener, Match, Protocol, Route, SessionKey, Site, limits,
};

impl Site {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        if let Some(addresses) = &self.addresses {
            require!(!addresses.is_empty(), "addresses", "is empty; leave it out to take any");
            each("addresses", addresses, limits::ADDRESSES, |address| {
                require!(!address.is_unspecified(), "", "leave `addresses` out to take any");
                Ok(())
            })?;
            unique("addresses", addresses.iter().map(|address| address.to_canonical()))?;
        }
        each("listeners", &self.listeners, limits::LISTENERS, Listener::validate)?;
        unique("listeners", self.listeners.iter().map(|listener| &listener.name))?;
        self.check_ports()?;
        each("routes", &self.routes, limits::MATCHES, |route| self.check_route(route))?;
        unique("routes", self.routes.iter().map(|route| &route.name))?;
        self.limits.validate().map_err(|error| error.under("limits"))?;
        each("trustedProxies", &self.trusted_proxies, limits::ENDPOINTS, |_| Ok(()))?;
        identity::check(&self.identity)?;
        each("sessionKeys", &self.session_keys, limits::SESSION_KEYS, SessionKey::validate)?;
        each("challenges", &self.challenges, limits::ENDPOINTS, |challenge| {
            check_hostname("hostname", &challenge.hostname, false)?;
            check_name("token", &challenge.token)?;
            check_name("keyAuthorization", &challenge.key_authorization)
        })?;
        self.check_size()
    }

    fn check_ports(&self) -> Result<(), Invalid> {
        let (mut ports, mut hosts) = (HashMap::new(), HashMap::new());
        for (index, listener) in self.listeners.iter().enumerate() {
            let (field, port) = (format_args!("listeners[{index}]"), listener.port);
            let first: &Listener = ports.entry(port).or_insert(listener);
            let (name, protocol) = (&first.name, first.protocol);
            let fits = (protocol == Protocol::Http) == (listener.protocol == Protocol::Http);
            require!(fits, field, "listener {name:?} has port {port} for {protocol}");
            if let Some(other) = hosts.insert((port, &listener.hostname), &listener.name) {
                let reason = format_args!("listener {other:?} has the same port and hostname");
                return Err(Invalid::new(field, reason));
            }
        }
        Ok(())
    }

    fn check_route(&self, route: &Route) -> Result<(), Invalid> {
        if let Some(names) = &route.listeners {
            require!(!names.is_empty(), "listeners", "is empty; leave it out to take all");
            each("listeners", names, limits::LISTENERS, |name| {
                let exists = self.listeners.iter().any(|listener| listener.name == *name);
                require!(exists, "", "the site has no listener {name:?}");
                Ok(())
            })?;
        }
        let is_stream = |on: &&Listener| on.protocol == Protocol::Tls && route.is_on(on);
        if let Some(stream) =
            route.identity.as_ref().and_then(|_| self.listeners.iter().find(is_stream))
        {
            let reason = format_args!(
                "can't guard the TLS listener {:?}; give the route `listeners`",
                stream.name
            );
            return Err(Invalid::new("identity", reason));
        }
        route.validate()
    }

    fn check_size(&self) -> Result<(), Invalid> {
        let routes = || self.routes.iter();
        let matches: usize = routes().map(|route| route.count_matches(self.listeners.len())).sum();
        let patterns = routes().flat_map(Route::patterns).count();
        let most = limits::MATCHES;
        let counted = "each once for each hostname and listener";
        require!(matches <= most, "routes", "{matches} matches, {counted}, are past {most}");
        let most = limits::PATTERNS;
        require!(patterns <= most, "routes", "{patterns} regular expressions are past {most}");
        let most = limits::SITE_BYTES;
        require!(self.json().len() <= most, "", "is past the limit of {} MiB", most >> 20);
        Ok(())
    }
}

impl Route {
    /// What it counts towards [`limits::MATCHES`], in a site with this many listeners.
    pub fn count_matches(&self, listeners: usize) -> usize {
        let copies =
            self.hostnames.len().max(1) * self.listeners.as_ref().map_or(listeners, Vec::len);
        copies * self.rules.iter().map(|rule| rule.matches.len().max(1)).sum::<usize>()
    }

    /// Its regular expressions.
    pub fn patterns(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().flat_map(|rule| &rule.matches).flat_map(Match::patterns)
    }
}

impl Listener {
    pub fn validate(&self) -> Result<(), Invalid> {
        check_name("name", &self.name)?;
        require!(self.port != 0, "port", "must be from 1 to 65535");
        self.hostname.iter().try_for_each(|name| check_hostname("hostname", name, true))?;
        let can_guard = self.identity.is_none() || self.protocol != Protocol::Tls;
        require!(can_guard, "identity", "goes with HTTP or HTTPS");
        identity::check(&self.identity)?;
        if self.invalid {
            let is_bare = !self.terminates_tls() && self.client_certificates.is_none();
            require!(
                is_bare && self.protocol != Protocol::Http,
                "invalid",
                "goes with HTTPS or TLS, and no certificates"
            );
            return Ok(());
        }
        match (&self.certificates, self.protocol) {
            (_, Protocol::Http) if self.acme => {
                return Err(Invalid::new("acme", "goes with HTTPS or TLS"));
            }
            (None, Protocol::Https) if !self.acme => {
                return Err(Invalid::new("", "HTTPS needs `certificates` or `acme`"));
            }
            (Some(_), Protocol::Http) => {
                return Err(Invalid::new("certificates", "goes with HTTPS or TLS"));
            }
            (Some(pairs), _) => {
                require!(!pairs.is_empty(), "certificates", "is empty");
                each("certificates", pairs, limits::CERTIFICATES, Certificate::validate)?;
            }
            (None, _) => {}
        }
        let Some(clients) = &self.client_certificates else { return Ok(()) };
        require!(self.terminates_tls(), "clientCertificates", "goes with `certificates` or `acme`");
        check_no_file("clientCertificates.ca", &clients.ca_file)?;
        require!(clients.ca.is_some(), "clientCertificates", "needs `ca` or `caFile`");
        Ok(())
    }
}

impl Certificate {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        check_no_file("certificate", &self.certificate_file)?;
        check_no_file("key", &self.key_file)?;
        require!(self.certificate.is_some(), "", "needs `certificate` or `certificateFile`");
        require!(self.key.is_some(), "", "needs `key` or `keyFile`");
        Ok(())
    }
}

/// Reading a file has put the contents in its place by now.
pub(super) fn check_no_file(field: &str, file: &Option<PathBuf>) -> Result<(), Invalid> {
    let place = format_args!("{field}File");
    require!(file.is_none(), place, "a push may name no file; put its contents in `{field}`");
    Ok(())
}

impl Limits {
    pub fn validate(&self) -> Result<(), Invalid> {
        for (field, value, least, most) in [
            ("connections", self.connections, 1, u32::MAX),
            ("requests", self.requests, 1, u32::MAX),
            ("streams", self.streams, 1, 1000),
            ("headBytes", self.head_bytes, 1024, limits::HEAD_BYTES),
        ] {
            let fits = value.is_none_or(|value| (least..=most).contains(&value));
            require!(fits, field, "must be from {least} to {most}");
        }
        for (field, timeout) in [
            ("headTimeout", self.head_timeout),
            ("keepAliveTimeout", self.keep_alive_timeout),
            ("stallTimeout", self.stall_timeout),
            ("connectTimeout", self.connect_timeout),
            ("responseTimeout", self.response_timeout),
            ("idleTimeout", self.idle_timeout),
        ] {
            require!(timeout.is_none_or(|timeout| !timeout.0.is_zero()), field, "can't be zero");
        }
        Ok(())
    }
}
