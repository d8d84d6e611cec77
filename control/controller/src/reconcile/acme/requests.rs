//! The reconciler that tells the ACME client of one Gateway's names: whether a challenge could be
//! answered, and whether every proxy has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use tenbin_acme::{Addresses, Authority, CertificateRequest};
use tenbin_slice::{Listener, Protocol};

use super::{is_in_zone, settings};
use crate::{
    fleet::{AcmeSettings, SitePlan},
    index::{Link, Unknown},
    kinds::{AddressClaim, Phase, gateway_api::Gateway},
    names::{self, Key, Owner},
    reconcile::{Plan, balancer::service_of, instances, proxied::is_proxied},
    state::{Output, View},
};

/// Where an authority sends its challenges.
pub(crate) const PORT: u16 = 80;

pub(crate) fn plan(view: &View, key: &Key) -> Plan {
    let site = view.site(key).filter(|site| site.names.iter().any(|name| !name.is_refused));
    let settings = site.and_then(|_| settings(view, view.get::<Gateway>(key).ok()??).ok());
    let mut new = BTreeMap::new();
    if let Some((site, settings)) = site.zip(settings) {
        let (authority, unusable) = authority(view, settings);
        let path = unusable.map_or_else(|| ChallengePath::of(view, key, site, settings), Err);
        let has_it = path.as_ref().is_ok_and(|path| path.is_current);
        let challenges =
            site.wanted.iter().filter(|_| has_it).flat_map(|wanted| &wanted.site.challenges);
        for name in site.names.iter().filter(|name| !name.is_refused) {
            let hostname = &name.subject.hostname;
            let listed = path.as_ref().map(|path| path.vips.clone()).unwrap_or_default();
            let request = CertificateRequest {
                authority: authority.clone(),
                payer: name.payer.clone(),
                is_shared: is_in_zone(view, hostname),
                addresses: Addresses { listed, has_this_machine: false },
                obstacle: path.as_ref().err().cloned(),
                published: challenges
                    .clone()
                    .find(|it| it.hostname == *hostname)
                    .map(|it| it.token.clone()),
            };
            new.insert(name.subject.clone(), request);
        }
    }
    let is_news =
        view.untracked().managed.requests.get(key).map_or(!new.is_empty(), |old| *old != new);
    Plan {
        is_over: site.is_none(),
        output: is_news.then(|| Output::CertificateRequests(key.clone(), new)),
        ..Plan::default()
    }
}

/// With why it can't be used, if its external account is missing.
fn authority(view: &View, settings: &AcmeSettings) -> (Arc<Authority>, Option<String>) {
    match bound(view, settings) {
        Ok(authority) => (authority.into(), None),
        Err(why) => (settings.unbound().clone().into(), Some(why)),
    }
}

pub(crate) fn bound(view: &View, settings: &AcmeSettings) -> Result<Authority, String> {
    let Some(name) = &settings.external_account else { return Ok(settings.unbound().clone()) };
    let found = view
        .named(name)
        .map_err(|Unknown(why)| why)
        .and_then(|it| it.ok_or(format!("there is no {name}")));
    let account =
        found.and_then(|found| Ok((found.line(name, "key-id")?, found.line(name, "hmac-key")?)));
    let bound =
        account.and_then(|account| settings.bound_to(account).map_err(|error| error.to_string()));
    bound.map_err(|why| {
        format!("the administrator must mend the platform's external account: {why}")
    })
}

/// Where a challenge would be answered.
struct ChallengePath {
    vips: BTreeSet<IpAddr>,
    /// Every proxy that gets new connections there has the site as it should be.
    is_current: bool,
}

impl ChallengePath {
    fn of(
        view: &View,
        key: &Key,
        site: &SitePlan,
        settings: &AcmeSettings,
    ) -> Result<Self, String> {
        let not_yet = || "the Gateway is not in service yet".to_owned();
        site.doubt
            .iter()
            .try_for_each(|Unknown(why)| Err(format!("the Gateway's site is held back: {why}")))?;
        let (wanted, name) = (site.wanted.as_ref().ok_or_else(not_yet)?, names::site(key));
        if wanted
            .site
            .listeners
            .iter()
            .any(|it| it.port == PORT && it.protocol != tenbin_site::Protocol::Http)
        {
            return Err(format!(
                "the authority asks in plain HTTP on port {PORT}, where a listener has TLS"
            ));
        }
        let mut path = Self { vips: BTreeSet::new(), is_current: true };
        let claims = view.readable::<AddressClaim>(&Link::Owner(Owner::Gateway(key.clone())));
        for claim in claims.map(|claim| &claim.spec).filter(|claim| claim.phase != Phase::Released)
        {
            let service = service_of(view, claim);
            path.is_current &= service.is_some() || claim.phase != Phase::Bound;
            let Some(object) =
                instances::of(view, claim).filter(|_| !matches!(service, Some(Err(_))))
            else {
                continue;
            };
            let details = &object.spec.tenbin;
            let has_served =
                object.status.as_ref().is_some_and(|it| it.tenbin.served.contains(&claim.address));
            let port = details
                .instance
                .listeners
                .iter()
                .find(|it| (it.protocol, it.port) == (Protocol::Tcp, PORT));
            let Some(port) = port.filter(|_| has_served) else { continue };
            check_port(port, settings)?;
            let of_family =
                port.backends.iter().filter(|it| it.address.is_ipv4() == claim.address.is_ipv4());
            let mut proxies = of_family.filter(|it| it.weight > 0).peekable();
            if let Some((record, _)) = details.proxies.as_ref().zip(proxies.peek()) {
                path.vips.insert(claim.address);
                path.is_current &= proxies.all(|it| {
                    view.proxy_for(key, &record.pool, it.address).and_then(|it| it.digest_of(&name))
                        == Some(wanted.digest)
                });
            }
        }
        if path.vips.is_empty() { Err(not_yet()) } else { Ok(path) }
    }
}

fn check_port(port: &Listener, settings: &AcmeSettings) -> Result<(), String> {
    if !is_proxied(port) {
        return Err(format!("the authority asks on port {PORT}, which a TCP listener has"));
    }
    let Some(allowed) = &port.allowed_sources else { return Ok(()) };
    let admits_it = match &settings.sources[..] {
        [] => allowed.iter().any(|it| it.0.prefix_len() == 0),
        sources => sources.iter().all(|source| allowed.iter().any(|it| it.0.contains(&source.0))),
    };
    admits_it.then_some(()).ok_or(format!("allowedSources keeps the authority from port {PORT}"))
}
