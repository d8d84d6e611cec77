//! Who must sign in where, and who is then let in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    path::PathBuf,
    sync::LazyLock,
};

use serde::{Deserialize, Deserializer, Serialize};
use tenbin_slice::{
    Prefix,
    fields::{is_default, some_written_out, unquoted},
};
use url::{Host, Url};

use crate::{Duration, Key, Match, PathKind, PathMatch, Route, Rule, Site, limits};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Identity {
    #[serde(skip_serializing_if = "is_default")]
    pub issuer: String,
    #[serde(skip_serializing_if = "is_default")]
    pub client_id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub client_secret: Option<Key>,
    #[serde(skip_serializing_if = "is_default")]
    pub client_secret_file: Option<PathBuf>,
    /// With neither this nor `caFile`, the machine's own authorities.
    #[serde(skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Allow,
    /// Prefixes of paths to which this policy doesn't apply.
    #[serde(skip_serializing_if = "is_default")]
    pub open_paths: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub session_lifetime: Option<Duration>,
    /// Besides `openid`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "some_written_out")]
    pub scopes: Option<Vec<String>>,
    /// More for the authorization request.
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub groups_claim: Option<String>,
    /// For an issuer that never sends `email_verified`.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub assume_verified_emails: bool,
    /// That a bearer token may be for, besides the client.
    #[serde(skip_serializing_if = "is_default")]
    pub audiences: Vec<String>,
    /// Stands for a policy that can't be used. It lets nobody in.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "unquoted")]
    pub invalid: bool,
}

/// Any one entry will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allow {
    #[serde(skip_serializing_if = "is_default")]
    pub emails: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub domains: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
}

impl Identity {
    pub fn closed() -> Self {
        Self { invalid: true, ..Self::default() }
    }
}

/// `identity:` with nothing under it is a policy that lacks its fields, and not the lack of one.
pub(crate) fn never_null<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<Box<Identity>>, D::Error> {
    Ok(Some(Option::deserialize(from)?.unwrap_or_default()))
}

/// What has an `identity`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guarded {
    Site,
    /// By its place in the site, as is a route.
    Listener(usize),
    Route(usize),
}

impl Site {
    pub fn identities(&self) -> impl Iterator<Item = (Guarded, &Identity)> {
        let listeners = self.listeners.iter().zip(0..);
        let listeners = listeners.map(|(one, at)| (Guarded::Listener(at), &one.identity));
        let routes = self.routes.iter().zip(0..).map(|(r, at)| (Guarded::Route(at), &r.identity));
        let all = [(Guarded::Site, &self.identity)].into_iter().chain(listeners).chain(routes);
        all.filter_map(|(part, identity)| Some((part, identity.as_deref()?)))
    }

    /// Such as `route "web"`.
    pub fn describe(&self, part: Guarded) -> String {
        match part {
            Guarded::Site => "the site".into(),
            Guarded::Listener(at) => format!("listener {:?}", self.listeners[at].name),
            Guarded::Route(at) => format!("route {:?}", self.routes[at].name),
        }
    }
}

impl Route {
    /// The one expression that a [closed](Self::closed) route has.
    pub const ANY_PATH: &str = ".*";

    /// It stands in for a route behind sign-in whose matches can't be used, since an open route
    /// would get its requests otherwise. It keeps its exact paths, beats every prefix on its hosts,
    /// and answers 500.
    pub fn closed(&self) -> Self {
        let own = self.rules.iter().flat_map(|rule| &rule.matches).map(|it| &it.path);
        let exact: BTreeSet<_> =
            own.filter(|path| path.kind == PathKind::Exact).map(|path| &*path.value).collect();
        let paths = exact.into_iter().map(|value| (PathKind::Exact, value));
        let matches: Vec<_> = (paths.chain([(PathKind::RegularExpression, Self::ANY_PATH)]))
            .map(|(kind, value)| PathMatch { kind, value: value.into() })
            .map(|path| Match { path, ..Match::default() })
            .collect();
        let rule = |matches: &[Match]| Rule { matches: matches.into(), ..Rule::default() };
        Self { rules: matches.chunks(limits::ITEMS).map(rule).collect(), ..self.clone() }
    }
}

/// An issuer's URL, or one of its endpoints'.
pub fn issuer_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).or(Err("is not a URL such as https://login.example"))?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        _ => literal_address(&url).is_some_and(|address| address.is_loopback()),
    };
    if text.len() > 2 * limits::NAME_BYTES {
        Err("is too long")
    } else if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback) {
        Err("must start with https://")
    } else if !url.username().is_empty() || url.password().is_some() || url.fragment().is_some() {
        Err("may have no user, password or fragment")
    } else {
        Ok(url)
    }
}

/// Its host, unless that is a name.
pub fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
    }
}

/// Where the issuers of a site may be, whose author is not the proxy's administrator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct IssuerNetworks {
    /// They beat all else.
    #[serde(skip_serializing_if = "is_default")]
    pub allowed: Vec<Prefix>,
    /// Besides those that are not public.
    #[serde(skip_serializing_if = "is_default")]
    pub denied: Vec<Prefix>,
}

/// What IANA's special-purpose registries don't call globally reachable, with multicast. In IPv6
/// that is also all outside 2000::/3, and the ranges that embed an IPv4 address.
static NOT_PUBLIC: LazyLock<Vec<Prefix>> = LazyLock::new(|| {
    let all = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
               192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
               198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
               ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    all.split(' ').map(|prefix| prefix.parse().expect("a prefix")).collect()
});

impl IssuerNetworks {
    pub fn contains(&self, address: IpAddr) -> bool {
        let among = |prefixes| Prefix::any_contains(prefixes, address.to_canonical());
        among(&self.allowed) || !(among(&self.denied) || among(&NOT_PUBLIC))
    }
}
