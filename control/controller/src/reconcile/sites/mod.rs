//! The reconciler that makes a Gateway's site. It writes nothing: the proxies get what it works out.
//!
//! | Module | Decides |
//! |---|---|
//! | `footprint` | The VIPs, labels and pools that the Gateway has |
//! | `routes` | Which routes go into the site |
//! | `rules`, `backends` | What each route becomes |
//! | `guards` | Which parts are behind sign-in |
//! | `budget` | Whose routes give way when the site is too large |

mod backends;
mod budget;
mod footprint;
mod guards;
mod routes;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

use tenbin_site::{ClientCertificates, Digest, Identity, Listener, Protocol, Site};

use self::{backends::Backends, footprint::Footprint, guards::Guards, routes::Routes};
use super::{
    Plan, acme, class,
    listeners::{GatewayListener, Merged},
    owners::{self, Served},
};
use crate::{
    fleet::{SitePlan, WantedName, WantedSite},
    index::{Entry, Kind, Unknown},
    kinds::{Definition, gateway_api::Gateway},
    names::{self, Key, Owner, key_of},
    state::{Output, View},
};

pub(super) fn plan(view: &View, key: &Key) -> Plan {
    let (owner, blank) = (Owner::Gateway(key.clone()), SitePlan::default());
    let Ok(served) = owners::find(view, &owner) else { return Plan::default() };
    let old = view.untracked().proxies.plans.get(key).unwrap_or(&blank);
    let (footprint, mut new) = (Footprint::of(view, &owner), SitePlan::default());
    let mut due = None;
    if let Some(Served::Gateway(gateway)) = served {
        (new, due) = build(view, gateway, &footprint, old);
    }
    new.removals = view.pools_holding(key);
    new.removals.retain(|pool| {
        let is_used = served.is_some() && footprint.leads_to(view, pool);
        !(new.pools.contains(pool) || is_used || footprint.is_foreign)
    });
    Plan {
        is_over: new == blank && view.entry(Kind::Gateway, key).is_none(),
        output: (new != *old).then(|| Output::Site(key.clone(), new.into())),
        due,
        ..Plan::default()
    }
}

/// Also returns when a route that waits may go in.
fn build<'a>(
    view: &View<'a>,
    gateway: &'a Gateway,
    footprint: &Footprint,
    old: &SitePlan,
) -> (SitePlan, Option<i64>) {
    let own_pool = class::pool_of(view, &gateway.spec.gateway_class_name);
    // A class that has lost its pool may be a slip, so the site is kept current where it is.
    let Some(pool) = own_pool.or(footprint.pools.first().copied()) else {
        return Default::default();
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
        return Default::default();
    }

    let served = merged
        .listeners
        .iter()
        .filter(|listener| listener.is_proxied() && listener.holds_its_hosts());
    let missing = || Unknown(format!("there is no ProxyPool {pool:?}"));
    let limits = view.proxy_pool(pool).ok_or_else(missing).and_then(|pool| pool.limits.clone());
    let key = key_of(gateway);
    let guards = Guards::new(view, &key, pool);
    let mut site = Site {
        name: names::site(&key),
        addresses: Some(footprint.vips.iter().copied().collect()),
        listeners: served.filter_map(|served| listener(gateway, served, &guards)).collect(),
        limits: limits.clone().unwrap_or_default(),
        identity: guards.of_gateway(),
        ..Site::default()
    };
    if site.identity.is_none() && view.entry(Kind::Gateway, &key).is_some_and(|it| it.needs_sign_in)
    {
        site.identity = Some(Identity::closed().into());
    }
    let names = wanted_names(&merged, &mut site);
    let backends = Backends::new(view, gateway, footprint, pool);
    let taken = json_len(&site) + guards.reserve(&site);
    let routes = Routes::new(view, (gateway, &merged), (&backends, &guards), old, taken);
    site.routes = routes.all;
    guards::close_unguarded(&mut site, |name| routes.need_sign_in.contains(name));
    let unread = guards.doubt().filter(|_| old.wanted.is_none());
    let policies = guards.finish(&mut site);

    let mut kinds: BTreeSet<_> = routes.verdicts.keys().map(|(kind, _)| *kind).collect();
    kinds.extend(merged.sets.first().map(|_| Kind::ListenerSet));
    kinds.extend(backends.uses_policies().then_some(Kind::BackendTLSPolicy));
    kinds.extend((!policies.is_empty()).then_some(Kind::IdentityPolicy));
    let definition =
        |&kind: &Kind| Definition { kind: kind.to_string(), uid: view.definition(kind).into() };
    let doubt = (footprint.doubt(view, &kinds))
        .or(limits.err())
        .or(merged.doubt)
        .or(routes.doubt)
        .or(unread)
        .or(view.failed_read())
        .or_else(|| {
            let error = site.validate().err().filter(|_| !footprint.vips.is_empty())?;
            Some(Unknown(format!("it is not valid: {error}")))
        });
    let (wanted, definitions) = match doubt {
        Some(_) => {
            let tightened = old.wanted.as_ref().and_then(|old| guards::tightened(&old.site, &site));
            let definitions = footprint.definitions.iter().map(|&it| it.clone()).collect();
            (tightened.map(wanted_site).or(old.wanted.clone()), definitions)
        }
        None => {
            let wanted = (!footprint.vips.is_empty()).then(|| wanted_site(site));
            (wanted, kinds.iter().map(definition).collect())
        }
    };
    let plan = SitePlan {
        pools,
        too_open: too_open(view, old, wanted.as_ref()),
        wanted,
        removals: BTreeSet::new(),
        doubt,
        definitions,
        verdicts: routes.verdicts,
        patterns: routes.patterns,
        policies,
        names,
    };
    (plan, routes.due)
}

fn wanted_site(site: Site) -> WantedSite {
    WantedSite { digest: site.digest(), bytes: json_len(&site), site: site.into() }
}

/// Also gives the site their challenges.
fn wanted_names(merged: &Merged, site: &mut Site) -> Vec<WantedName> {
    let all = merged.listeners.iter().flat_map(|listener| listener.tls.acme.iter().flatten());
    let all: BTreeMap<_, _> = all.rev().map(|name| (&name.subject, name)).collect();
    site.challenges = all.values().filter_map(|name| name.report?.challenge.clone()).collect();
    let wanted = |name: &&acme::Name| WantedName {
        subject: name.subject.clone(),
        payer: name.payer.clone(),
        is_refused: name.refusal.is_some(),
    };
    all.values().map(wanted).collect()
}

/// When a policy comes, every version that a proxy has by then is one too open.
fn too_open(view: &View, old: &SitePlan, new: Option<&WantedSite>) -> BTreeSet<Digest> {
    match old.wanted.as_ref().zip(new).filter(|(_, new)| new.site.identities().next().is_some()) {
        Some((before, new)) if guards::guards_more(&before.site, &new.site) => {
            let proxies = view.untracked().proxies.applied.values();
            proxies
                .filter_map(|proxy| proxy.digest_of(&new.site.name))
                .chain([before.digest])
                .collect()
        }
        Some(_) => old.too_open.clone(),
        None => BTreeSet::new(),
    }
}

/// Whether a proxy that takes pushes has yet to get the Gateway's site.
pub(super) fn is_being_pushed(view: &View, gateway: &Key) -> bool {
    let Some((plan, wanted)) = view.site(gateway).and_then(|it| Some((it, it.wanted.as_ref()?)))
    else {
        return false;
    };
    let name = names::site(gateway);
    plan.pools.iter().any(|pool| {
        let mut members = view.proxy_pool(pool).into_iter().flat_map(|pool| pool.members.keys());
        members.any(|&address| {
            view.proxy_for(gateway, pool, address).is_none_or(|applied| {
                applied.trouble.is_none()
                    && applied.refusal_of(wanted).is_none()
                    && applied.digest_of(&name) != Some(wanted.digest)
            })
        })
    })
}

fn json_len(part: &impl serde::Serialize) -> usize {
    serde_json::to_vec(part).map_or(0, |json| json.len())
}

pub(super) fn route_name(Entry { kind, key: (namespace, name), .. }: &Entry) -> String {
    format!("{kind}/{namespace}/{name}")
}

/// A ListenerSet's may have the names of the Gateway's own.
fn listener_name(listener: &GatewayListener) -> String {
    let ((namespace, set), name) = (&listener.parent.key, &listener.spec.name);
    if listener.is_of_set() { format!("{namespace}/{set}/{name}") } else { name.clone() }
}

fn listener(gateway: &Gateway, listener: &GatewayListener, guards: &Guards) -> Option<Listener> {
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
        acme: false,
        identity: guards.of_listener(listener),
    })
}
