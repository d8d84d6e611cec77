//! What sign-in needs to know of a request.

use std::borrow::Cow;

use arc_swap::ArcSwap;
use http::Method;
use tenbin_route::{Found, OWN_PATHS, Request, Router, is_for_the_proxy};
use tenbin_site::{KeyRing, Listener, Protocol, hostname::covers, unix_seconds};

use crate::{Cookies, cookies::Jar, keys::Keys};

pub struct Visit<'a> {
    pub router: &'a Router,
    /// Its place in the site.
    pub listener: usize,
    /// `None` if no rule takes the request.
    pub found: Option<Found<'a>>,
    /// Before any filter, and without the proxy's cookies.
    pub request: &'a Request,
    pub cookies: &'a Cookies,
    /// For a site that has no keys of its own.
    pub proxy_keys: &'a ArcSwap<KeyRing>,
}

fn origin(is_secure: bool, host: &str, port: Option<u16>) -> String {
    let (scheme, usual) = if is_secure { ("https", 443) } else { ("http", 80) };
    match port.filter(|&port| port != usual) {
        Some(port) => format!("{scheme}://{host}:{port}"),
        None => format!("{scheme}://{host}"),
    }
}

impl Visit<'_> {
    fn is_secure(&self) -> bool {
        self.router.site.listeners[self.listener].protocol != Protocol::Http
    }

    #[inline]
    pub(crate) fn is_for_the_proxy(&self) -> bool {
        is_for_the_proxy(&self.router.site, self.listener, self.request)
    }

    /// As a browser writes it.
    pub(crate) fn origin(&self) -> String {
        let port =
            self.request.authority().rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        origin(self.is_secure(), self.request.host(), port)
    }

    /// Where the site serves this request over TLS, if it came without. A listener that lacks its
    /// certificate may have no routes yet, so it counts if it has the usual port or names the host.
    pub(crate) fn secure_origin(&self) -> Option<String> {
        let (listeners, host) = (self.router.site.listeners.iter().zip(0..), self.request.host());
        let serves = |&(listener, place): &(&Listener, usize)| {
            let has_route = match listener.invalid {
                true => listener.port == 443 || listener.hostname.is_some(),
                false => self.found.is_none() || self.router.find(place, self.request).is_ok(),
            };
            listener.protocol == Protocol::Https
                && listener.hostname.as_ref().is_none_or(|own| covers(own, host))
                && has_route
        };
        let secure = listeners.filter(|it| !self.is_secure() && serves(it)).map(|(it, _)| it);
        Some(origin(true, host, Some(secure.min_by_key(|it| (it.invalid, it.port != 443))?.port)))
    }

    pub(crate) fn bearer_token(&self) -> Option<&str> {
        let value = str::from_utf8(self.request.fields.get("authorization")?).ok()?;
        let (scheme, token) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    }

    fn is_websocket(&self) -> bool {
        self.request.fields.get("sec-websocket-key").is_some()
    }

    /// Whether a person is looking at the answer. Browsers say so only over TLS.
    pub(crate) fn wants_page(&self) -> bool {
        let fields = &self.request.fields;
        let is_navigation = match fields.get("sec-fetch-mode") {
            Some(mode) => mode == b"navigate",
            None => {
                fields.items("accept").any(|kind| kind.starts_with(b"text/html"))
                    && fields.get("x-requested-with").is_none()
            }
        };
        is_navigation && !self.is_websocket() && !self.request.is_grpc()
    }

    /// Whether a redirect to the issuer would lose nothing.
    pub(crate) fn can_be_redirected(&self) -> bool {
        let is_read = matches!(self.request.method, Method::GET | Method::HEAD);
        is_read && self.wants_page() && self.bearer_token().is_none()
    }

    pub(crate) fn is_cross_origin(&self) -> bool {
        let fields = &self.request.fields;
        match fields.get("sec-fetch-site") {
            Some(site) => !matches!(site, b"same-origin" | b"none"),
            None => fields.get("origin").is_some_and(|theirs| theirs != self.origin().as_bytes()),
        }
    }

    /// Whether another origin's page is acting with the user's cookie. `SameSite` doesn't stop one
    /// under the same domain, as every tenant's given name is.
    #[inline]
    pub(crate) fn is_forged(&self) -> bool {
        (!self.request.method.is_safe() || self.is_websocket())
            && self.is_cross_origin()
            && !self.found.is_some_and(|found| found.trusts_origin(self.request))
    }
}

/// A visit, with what it takes to read and to set its cookies.
pub(crate) struct Context<'a> {
    pub(crate) visit: &'a Visit<'a>,
    pub(crate) origin: String,
    pub(crate) jar: Jar<'a>,
    pub(crate) keys: Keys<'a>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(visit: &'a Visit<'a>) -> Self {
        let site = &visit.router.site;
        let all = match &site.session_keys[..] {
            [] => Cow::Owned(visit.proxy_keys.load().for_site(&site.name)),
            own => Cow::Borrowed(own),
        };
        let keys = Keys {
            all,
            site: &site.name,
            place: (visit.request.host(), visit.is_secure()),
            now: unix_seconds(),
        };
        Self {
            visit,
            origin: visit.origin(),
            jar: Jar { cookies: visit.cookies, is_secure: visit.is_secure() },
            keys,
        }
    }

    /// The request's path and query. The path is normalised, so it starts with one slash.
    pub(crate) fn target(&self) -> String {
        [self.visit.request.path(), self.visit.request.query()].concat()
    }

    pub(crate) fn callback(&self) -> String {
        format!("{}{OWN_PATHS}callback", self.origin)
    }
}
