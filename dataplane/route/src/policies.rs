//! Which of a site's policies for sign-in a request must pass.

use tenbin_site::{Guarded, Site, hostname::covers};

use crate::{Found, Request, path};

/// The callback, signing out and the keys are under it.
pub const OWN_PATHS: &str = "/.tenbin/";

/// Whether it is for one of the proxy's own paths, on a host that has a policy somewhere.
#[inline]
pub fn is_for_the_proxy(site: &Site, listener: usize, request: &Request) -> bool {
    let is_on_host = |(part, _)| match part {
        Guarded::Site => true,
        Guarded::Listener(place) => place == listener,
        Guarded::Route(place) => {
            let (route, host) = (&site.routes[place], request.host());
            route.is_on(&site.listeners[listener])
                && (route.hostnames.is_empty() || route.hostnames.iter().any(|it| covers(it, host)))
        }
    };
    request.path().starts_with(OWN_PATHS) && site.identities().any(is_on_host)
}

/// The parts of a site whose `identity` applies to a request, the outermost first.
#[inline]
pub fn guards(listener: usize, found: Option<&Found>) -> impl Iterator<Item = Guarded> + use<> {
    let route = found.map(|found| Guarded::Route(found.place));
    [Guarded::Site, Guarded::Listener(listener)].into_iter().chain(route)
}

/// A policy's `openPaths`: normalised, and with no slash at the end.
#[derive(Default)]
pub struct OpenPaths(Vec<String>);

impl OpenPaths {
    pub fn new(prefixes: &[String]) -> Self {
        let normalised = prefixes.iter().filter_map(|one| path::normalised(one.as_bytes()).ok());
        Self(normalised.map(|prefix| prefix.trim_end_matches('/').into()).collect())
    }

    /// However a backend may read its path.
    #[inline]
    pub fn contains(&self, request: &Request) -> bool {
        let has = |path: &str| {
            let mut rests = self.0.iter().filter_map(|prefix| path.strip_prefix(prefix.as_str()));
            rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        has(request.path()) && request.lenient_path.as_deref().is_none_or(has)
    }
}
