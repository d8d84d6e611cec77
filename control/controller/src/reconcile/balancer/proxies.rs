//! Which proxies one replica's HTTP, HTTPS and TLS ports lead to.
//!
//! A proxy gets new connections once it has the Gateway's site. When it should get no more it stays
//! with weight 0, since taking it out of the slice would end those that it has.

use std::net::IpAddr;

use tenbin_slice::{Backend, Listener};

use super::request::Request;
use crate::{
    fleet::{AppliedSites, Membership, SitePlan},
    index::Unknown,
    kinds::{Family, Fault, ProxyRecord, gateway_api::Gateway},
    names::{self, Key},
    reconcile::{backends::Reachability, proxied::is_proxied},
    state::View,
};

#[derive(Clone, Default)]
pub(super) struct Rollout {
    /// A push is under way.
    pub(super) is_pending: bool,
    /// Why new connections don't all meet the site as it should be.
    pub(super) fault: Option<Fault>,
    /// What a proxy has, and can't use.
    pub(super) remark: Option<String>,
}

#[derive(Default)]
pub(super) struct Proxies {
    pub(super) backends: Vec<Backend>,
    pub(super) record: Option<ProxyRecord>,
    pub(super) rollout: Rollout,
}

/// What one proxy has of a site.
enum Holding {
    Current,
    /// It takes pushes, so it is about to be current.
    Behind {
        has_a_version: bool,
    },
    /// It can't be brought up to date.
    Stuck {
        has_a_version: bool,
        fault: Fault,
    },
    /// It has not been read, with the reason if that has been tried.
    Unread(Option<Fault>),
}

/// New connections go to the best that a family has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Good,
    Leaving,
    /// An old version is better than none.
    Outdated,
}

impl Holding {
    fn of(applied: Option<&AppliedSites>, name: &str, plan: &SitePlan, address: IpAddr) -> Self {
        let Some(applied) = applied else { return Self::Unread(None) };
        let blame = |reason, why: &str| (reason, format!("proxy {address}: {why}"));
        let (trouble, held) =
            (applied.trouble.as_ref().map(|why| blame("Pending", why)), applied.digest_of(name));
        let has_a_version = held.is_some();
        // A proxy that can't be told of a challenge or a policy is not to be used while others can.
        let must_be_read = !plan.policies.is_empty()
            || plan.wanted.iter().any(|it| !it.site.challenges.is_empty());
        let refusal = plan.wanted.as_ref().and_then(|wanted| applied.refusal_of(wanted));
        match (&plan.wanted, refusal.map(|why| blame("Invalid", why)).or(trouble)) {
            (_, Some(fault)) if applied.sites.is_none() && must_be_read => {
                Self::Stuck { has_a_version: true, fault }
            }
            (_, trouble) if applied.sites.is_none() => Self::Unread(trouble),
            (None, _) if has_a_version => Self::Current,
            (Some(wanted), _) if held == Some(wanted.digest) => Self::Current,
            (_, Some(fault)) => {
                let is_too_open = held.is_some_and(|digest| plan.too_open.contains(&digest));
                Self::Stuck { has_a_version: has_a_version && !is_too_open, fault }
            }
            (None, None) if plan.doubt.is_some() => {
                Self::Stuck { has_a_version, fault: blame("Pending", "it lacks the site") }
            }
            (_, None) => Self::Behind { has_a_version },
        }
    }

    /// `None` if it must get no new connections.
    fn rank(&self, had_weight: bool) -> Option<Rank> {
        match *self {
            Self::Current => Some(Rank::Good),
            Self::Behind { has_a_version } => (has_a_version && had_weight).then_some(Rank::Good),
            Self::Unread(_) => had_weight.then_some(Rank::Good),
            Self::Stuck { has_a_version, .. } => {
                (has_a_version && had_weight).then_some(Rank::Outdated)
            }
        }
    }

    fn is_pending(&self) -> bool {
        matches!(self, Self::Behind { .. } | Self::Unread(None))
    }

    fn fault(&self) -> Option<Fault> {
        match self {
            Self::Stuck { fault, .. } | Self::Unread(Some(fault)) => Some(fault.clone()),
            _ => None,
        }
    }
}

struct Candidate {
    address: IpAddr,
    holding: Holding,
    rank: Option<Rank>,
}

/// It stays with the pool that it has, until the pool of its class can take over.
pub(super) fn choose(
    view: &View,
    gateway: &Key,
    request: &Request,
    (listeners, record): (&[Listener], Option<&ProxyRecord>),
    reach: &Reachability,
) -> Proxies {
    let last = listeners.iter().find(|listener| is_proxied(listener));
    if last.is_none() && !request.ports.iter().any(|port| port.is_proxied) {
        return Proxies::default();
    }
    let last = last.map_or(&[][..], |listener| &listener.backends);
    let plan = view.site(gateway);
    let from = |pool| Choice { view, gateway, plan: plan?, last, reach }.among(pool);
    let own = request.pool.and_then(from);
    let has_weight = |found: &Proxies| found.backends.iter().any(|backend| backend.weight > 0);
    let former = record
        .filter(|old| Some(&*old.pool) != request.pool && !own.as_ref().is_some_and(has_weight));
    let mut chosen = match (own, former.and_then(|old| from(&old.pool))) {
        (Some(own), Some(former)) => Proxies { rollout: own.rollout, ..former },
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => {
            let rollout = Rollout {
                is_pending: plan.is_none() && request.pool.is_some(),
                ..Rollout::default()
            };
            Proxies { backends: last.into(), record: record.cloned(), rollout }
        }
    };
    if let Some(Unknown(why)) = plan.and_then(|plan| plan.doubt.as_ref()) {
        let is_held = chosen.backends.iter().any(|backend| backend.weight > 0);
        let state = if is_held { "its site stays as it is" } else { "no proxy has its site" };
        chosen.rollout.fault = Some(("Pending", format!("{state}: {why}")));
    }
    chosen
}

struct Choice<'v, 'a> {
    view: &'v View<'a>,
    gateway: &'v Key,
    plan: &'v SitePlan,
    last: &'v [Backend],
    reach: &'v Reachability<'v>,
}

impl Choice<'_, '_> {
    fn among(&self, name: &str) -> Option<Proxies> {
        let (pool, site) = (self.view.proxy_pool(name)?, names::site(self.gateway));
        let (mut candidates, mut rollout) = (vec![], Rollout::default());
        for (&address, &membership) in &pool.members {
            if !self.reach.allows_host(address) {
                continue;
            }
            let applied = self.view.proxy_for(self.gateway, name, address);
            let holding = Holding::of(applied, &site, self.plan, address);
            let had_weight = self.last.iter().any(|old| old.address == address && old.weight > 0);
            let answers = applied.is_some_and(|applied| applied.trouble.is_none());
            let rank = match membership {
                Membership::Active => holding.rank(had_weight),
                // Its address may be a stranger's by now.
                Membership::Left if !answers => None,
                _ => holding.rank(had_weight).map(|rank| rank.max(Rank::Leaving)),
            };
            rollout.is_pending |= holding.is_pending();
            let unusable = applied.and_then(|applied| applied.faults.get(&site));
            rollout.remark =
                rollout.remark.or(unusable.map(|why| format!("a proxy can't use {why}")));
            candidates.push(Candidate { address, holding, rank });
        }

        let mut backends = vec![];
        for family in [Family::IPv4, Family::IPv6] {
            if self.reach.vips.iter().all(|&vip| Family::of(vip) != family) {
                continue;
            }
            let own = || candidates.iter().filter(|it| Family::of(it.address) == family);
            let best = own().filter_map(|candidate| candidate.rank).min();
            for &Candidate { address, rank, .. } in own() {
                let weight = u32::from(rank.is_some() && rank == best);
                if weight > 0 || self.last.iter().any(|old| old.address == address) {
                    backends.push(Backend::new(address, Some(pool.port), weight));
                }
            }
            if !own().any(|candidate| candidate.holding.is_pending() || self.serves(candidate)) {
                let message =
                    format!("ProxyPool {name} has no {family:?} proxy that its chassis may use");
                let why = own().find_map(|candidate| candidate.holding.fault());
                rollout.fault.get_or_insert(why.unwrap_or(("NoResources", message)));
            }
        }
        let record = ProxyRecord { pool: name.into(), definitions: self.plan.definitions.clone() };
        Some(Proxies { backends, record: Some(record), rollout })
    }

    /// Whether it has the site and may be used. For one that can't be read, an earlier leader's word
    /// on this version of the Gateway stands.
    fn serves(&self, Candidate { holding, rank, .. }: &Candidate) -> bool {
        let was_programmed =
            || matches!(self.view.get(self.gateway), Ok(Some(it)) if is_programmed(it));
        rank.is_some()
            && (matches!(holding, Holding::Current)
                || (matches!(holding, Holding::Unread(_)) && was_programmed()))
    }
}

/// Whether its status says so of this version.
pub(super) fn is_programmed(gateway: &Gateway) -> bool {
    let mut conditions = gateway.status.iter().flat_map(|status| &status.conditions);
    conditions.any(|c| {
        c.r#type == "Programmed"
            && c.status == "True"
            && c.observed_generation == gateway.metadata.generation
    })
}
