//! The reconciler that makes a Gateway's site. It writes nothing: the proxies get what it works out.
//!
//! | Module | Decides |
//! |---|---|
//! | `footprint` | The VIPs, labels and pools that the Gateway has |
//! | `routes` | Which routes go into the site |
//! | `rules`, `backends` | What each route becomes |
//! | `budget` | Whose routes give way when the site is too large |

mod backends;
mod budget;
mod footprint;
mod routes;
mod rules;

use std::collections::BTreeSet;

use tenbin_site::{ClientCertificates, Listener, Protocol, Site};

use self::{backends::Backends, footprint::Footprint, routes::Routes};
use super::{
    Plan, class,
    listeners::{GatewayListener, Merged},
    owners::{self, Served},
};
use crate::{
    fleet::{SitePlan, WantedSite},
    index::{Kind, Unknown},
    kinds::{Definition, gateway_api::Gateway},
    names::{self, Key, Owner, key_of},
    state::{Output, View},
};

pub(super) fn plan(view: &View, key: &Key) -> Plan {
    let (owner, blank) = (Owner::Gateway(key.clone()), SitePlan::default());
    let Ok(served) = owners::find(view, &owner) else { return Plan::default() };
    let old = view.untracked().proxies.plans.get(key).unwrap_or(&blank);
    let (footprint, mut new) = (Footprint::of(view, &owner), SitePlan::default());
    if let Some(Served::Gateway(gateway)) = served {
        new = build(view, gateway, &footprint, old);
    }
    new.removals = view.pools_holding(key);
    new.removals.retain(|pool| {
        let is_used = served.is_some() && footprint.leads_to(view, pool);
        !(new.pools.contains(pool) || is_used || footprint.is_foreign)
    });
    Plan {
        is_over: new == blank && view.entry(Kind::Gateway, key).is_none(),
        output: (new != *old).then(|| Output::Site(key.clone(), new.into())),
        ..Plan::default()
    }
}

fn build<'a>(
    view: &View<'a>,
    gateway: &'a Gateway,
    footprint: &Footprint,
    old: &SitePlan,
) -> SitePlan {
    let own_pool = class::pool_of(view, &gateway.spec.gateway_class_name);
    // A class that has lost its pool may be a slip, so the site is kept current where it is.
    let Some(pool) = own_pool.or(footprint.pools.first().copied()) else {
        return SitePlan::default();
    };
    let merged = Merged::new(view, gateway, true);
    let is_wanted = merged.listeners.iter().any(GatewayListener::is_proxied);
    let pools: BTreeSet<_> = own_pool
        .filter(|_| is_wanted)
        .iter()
        .chain(&footprint.pools)
        .map(|&it| it.into())
        .collect();
    if pools.is_empty() {
        return SitePlan::default();
    }

    let served = merged
        .listeners
        .iter()
        .filter(|listener| listener.is_proxied() && listener.holds_its_hosts());
    let missing = || Unknown(format!("there is no ProxyPool {pool:?}"));
    let limits = view.proxy_pool(pool).ok_or_else(missing).and_then(|pool| pool.limits.clone());
    let mut site = Site {
        name: names::site(&key_of(gateway)),
        addresses: Some(footprint.vips.iter().copied().collect()),
        listeners: served.filter_map(|served| listener(gateway, served)).collect(),
        limits: limits.clone().unwrap_or_default(),
        ..Site::default()
    };
    let backends = Backends::new(view, gateway, footprint, pool);
    let routes = Routes::new(view, (gateway, &merged), &backends, old, json_len(&site));
    site.routes = routes.all;

    let mut kinds: BTreeSet<_> = routes.verdicts.keys().map(|(kind, _)| *kind).collect();
    kinds.extend(merged.sets.first().map(|_| Kind::ListenerSet));
    kinds.extend(backends.uses_policies().then_some(Kind::BackendTLSPolicy));
    let definition =
        |&kind: &Kind| Definition { kind: kind.to_string(), uid: view.definition(kind).into() };
    let doubt = (footprint.doubt(view, &kinds))
        .or(limits.err())
        .or(merged.doubt)
        .or(routes.doubt)
        .or(view.failed_read())
        .or_else(|| {
            let error = site.validate().err().filter(|_| !footprint.vips.is_empty())?;
            Some(Unknown(format!("it is not valid: {error}")))
        });
    let (wanted, definitions) = match doubt {
        Some(_) => {
            (old.wanted.clone(), footprint.definitions.iter().map(|&it| it.clone()).collect())
        }
        None => {
            let wanted =
                || WantedSite { digest: site.digest(), bytes: json_len(&site), site: site.into() };
            ((!footprint.vips.is_empty()).then(wanted), kinds.iter().map(definition).collect())
        }
    };
    SitePlan {
        pools,
        wanted,
        removals: BTreeSet::new(),
        doubt,
        definitions,
        verdicts: routes.verdicts,
        patterns: routes.patterns,
    }
}

fn json_len(part: &impl serde::Serialize) -> usize {
    serde_json::to_vec(part).map_or(0, |json| json.len())
}

/// A ListenerSet's may have the names of the Gateway's own.
fn listener_name(listener: &GatewayListener) -> String {
    let ((namespace, set), name) = (&listener.parent.key, &listener.spec.name);
    if listener.is_of_set() { format!("{namespace}/{set}/{name}") } else { name.clone() }
}

fn listener(gateway: &Gateway, listener: &GatewayListener) -> Option<Listener> {
    let (spec, invalid, none) = (listener.spec, !listener.is_usable(), Default::default());
    let tls = if invalid { &none } else { &listener.tls };
    let clients =
        gateway.spec.tls.frontend.on(spec.port).filter(|_| !tls.client_authorities.is_empty());
    Some(Listener {
        name: listener_name(listener),
        port: listener.port()?.1,
        protocol: [Protocol::Http, Protocol::Https, Protocol::Tls]
            .into_iter()
            .find(|it| it.to_string() == spec.protocol)?,
        hostname: spec.hostname.clone(),
        certificates: (!tls.certificates.is_empty())
            .then(|| tls.certificates.iter().map(|&it| it.clone()).collect()),
        client_certificates: clients.map(|clients| ClientCertificates {
            ca: Some(tls.client_authorities.iter().map(|ca| ca.as_str()).collect()),
            optional: clients.is_optional(),
            ..ClientCertificates::default()
        }),
        invalid,
    })
}
