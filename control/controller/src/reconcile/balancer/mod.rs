//! The reconciler of one Gateway, or one Service of type LoadBalancer.
//!
//! | Module | Decides |
//! |---|---|
//! | `gateway`, `service` | The [`Request`] that each kind makes, and its status |
//! | `config` | The settings that its class and policies give it |
//! | `placement`, `pool` | Targets and VIPs |
//! | `claims` | How a VIP is taken, retired, released and restored |
//! | `instance`, `listeners` | Each replica's GatewayInstance |
//! | `ranges` | Which port ranges fit among a replica's listeners |
//! | `proxies` | Which proxies a replica leads to |
//! | `outcome` | Whether it is in service |
//! | `sets` | What a Gateway's ListenerSets are told |

pub(super) mod claims;
mod config;
mod gateway;
mod instance;
mod listeners;
mod outcome;
mod placement;
mod pool;
mod proxies;
mod ranges;
mod request;
mod service;
pub(super) mod sets;

pub(super) use self::outcome::service_of;
use self::{
    claims::Claims,
    config::Config,
    instance::InstanceBuilder,
    outcome::Progress,
    placement::{Scheduler, Sites, by_replica},
    pool::Pool,
    request::Request,
};
use super::{
    Action, Edit, Plan, Refusals, class,
    endpoints::Resolver,
    owners::{self, Served},
};
use crate::{
    index::{Kind, Link, Unknown},
    kinds::{Claim, Fault, Phase},
    names::Owner,
    state::View,
};

pub(super) fn plan(view: &View, owner: &Owner, refusals: &Refusals) -> Plan {
    let planned = owners::find(view, owner).and_then(|served| {
        let claims = Claims::read(view, owner)?;
        Ok(match served {
            Some(served) => serve(view, owner, served, &claims, refusals),
            None => release(view, owner, &claims),
        })
    });
    planned.unwrap_or_default()
}

/// For an owner that is gone, or is no longer ours.
fn release(view: &View, owner: &Owner, claims: &Claims) -> Plan {
    let mut plan = Plan::of(claims.restore(None));
    if plan.edits.is_empty() {
        claims.expire(false, &mut plan);
        plan.edits.extend(unwanted_instances(view, owner, &claims.specs()));
    }
    let is_there = match owner {
        Owner::Gateway(key) => view.entry(Kind::Gateway, key).is_some(),
        Owner::Service(key) => {
            let found = view.get(key).ok().flatten();
            plan.edits.extend(found.and_then(|found| service::withdraw(view, found)));
            found.is_some_and(|found| found.spec.type_.as_deref() == Some("LoadBalancer"))
        }
    };
    plan.is_over = !is_there && plan.edits.is_empty() && claims.specs().is_empty();
    plan
}

fn unwanted_instances(view: &View, owner: &Owner, claims: &[&Claim]) -> Vec<Edit> {
    let wanted: Vec<_> = by_replica(claims).into_keys().map(|n| owner.instance_key(n)).collect();
    let all = view.linked(Kind::GatewayInstance, &Link::Owner(owner.clone())).iter();
    // What can't be read may have VIPs whose claims are lost too.
    let is_accounted = |link: &Link| {
        !matches!(link, Link::Address(_)) || !view.linked(Kind::AddressClaim, link).is_empty()
    };
    let unwanted = all.filter(|e| !wanted.contains(&e.key) && e.links.iter().all(is_accounted));
    unwanted.map(|entry| Edit::on(entry, Action::Delete)).collect()
}

fn serve<'a>(
    view: &View<'a>,
    owner: &Owner,
    served: Served<'a>,
    claims: &Claims<'_, 'a>,
    refusals: &Refusals,
) -> Plan {
    let mut request = match served {
        Served::Gateway(gateway) => gateway::request(view, gateway),
        Served::Service(service, _) => service::request(service),
    };
    let nameless = || ("Invalid", "its DNS name is that of one of the zone's name servers".into());
    request.refusal = class::fault(view, served.class())
        .or(request.refusal)
        .or_else(|| owner.host(view.settings).is_none().then(nameless));

    let published = served.published();
    let mut plan = Plan::of(claims.restore(Some(&published)));
    let lacks_claims = !plan.edits.is_empty();
    let mut progress =
        Progress { refusal: request.refusal.clone(), lacks_claims, ..Progress::default() };
    if !lacks_claims {
        plan = converge(view, (owner, served), &request, claims, &mut progress);
    }
    progress.is_changing |= !plan.edits.is_empty();
    progress.fault = plan.edits.iter().find_map(|e| refusal(view, e, refusals)).or(progress.fault);
    if !lacks_claims {
        claims.expire(true, &mut plan);
    }

    let outcome = progress.outcome(view, &claims.specs(), &published);
    plan.edits.extend(outcome.and_then(|outcome| match served {
        Served::Gateway(gateway) => gateway::status(view, gateway, outcome),
        Served::Service(service, _) => service::status(view, service, outcome),
    }));
    plan
}

/// Why an edit can't be made.
fn refusal(view: &View, edit: &Edit, refusals: &Refusals) -> Option<Fault> {
    match view.require(edit.kind) {
        Err(Unknown(why)) => Some(("Pending", why)),
        Ok(()) => refusals.get(&edit.object()).cloned(),
    }
}

/// The edits to its instances, and then to its claims: what is in service comes before what is new.
fn converge<'a>(
    view: &View<'a>,
    (owner, served): (&Owner, Served<'a>),
    request: &Request<'a>,
    claims: &Claims<'_, 'a>,
    progress: &mut Progress,
) -> Plan {
    let (specs, sites) = (claims.specs(), Sites::of(view, served.class()));
    let config = Config::new(view, owner, request, served.class());
    progress.is_changing = config.is_changing;
    progress.note(config.fault.clone());
    progress.remark = config.unused_backup(owner, request);

    let mut moves = vec![];
    let keeps_vips =
        request.is_site_frozen && specs.iter().any(|claim| claim.phase == Phase::Bound);
    if config.is_certain && request.refusal.is_none() && !keeps_vips {
        let (asked, familiar) = (&request.addresses, served.status_addresses());
        let (options, optional_family) = (&config.options, request.optional_family);
        let needed =
            asked.len().max(options.replicas * options.families.as_ref().map_or(1, Vec::len));
        let pool = Pool {
            view,
            owner,
            claims: &specs,
            asked,
            familiar,
            needed,
            taken: vec![],
            crowded: None,
        };
        let placement = Scheduler { pool, sites: &sites, options, optional_family }.place();
        moves = claims.follow(&placement, asked);
        progress.note(placement.fault);
        progress.shortfall = placement.shortfall;
    }

    let (labels, resolver) =
        (sites.all.iter().map(|site| site.name).collect(), Resolver::new(view));
    let builder = InstanceBuilder { view, owner, request, config: &config, labels, resolver };
    let mut plan = Plan { due: config.due(), ..Plan::of(unwanted_instances(view, owner, &specs)) };
    for held in by_replica(&specs).values() {
        let built = builder.build(held);
        plan.edits.extend(built.edit);
        plan.wake_by(built.due);
        progress.note(built.fault);
        progress.rollouts.insert(held[0].replica, built.rollout);
    }
    progress.note(request.fault.clone());
    plan.edits.extend(if moves.is_empty() { claims.note_definition() } else { moves });
    plan
}
