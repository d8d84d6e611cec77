//! How far a Gateway or a Service has got, in terms that fit both.

use std::{collections::BTreeMap, net::IpAddr};

use tenbin_slice::Forwarding;

use super::proxies::Rollout;
use crate::{
    kinds::{Claim, Fault, Finding, Phase},
    reconcile::{instances, owners::SCHEDULED},
    state::View,
};

#[derive(Default)]
pub(super) struct Progress {
    /// Why it is not accepted.
    pub(super) refusal: Option<Fault>,
    /// Why it is not served as it asks to be.
    pub(super) fault: Option<Fault>,
    /// Why it has fewer replicas than it asks for.
    pub(super) shortfall: Option<Fault>,
    /// Its policies, its claims or its instances are about to be written.
    pub(super) is_changing: bool,
    /// Some of its claims have been lost, so its status is all that lists those VIPs.
    pub(super) lacks_claims: bool,
    /// What may be a mistake, though it is served as it asks to be.
    pub(super) remark: Option<String>,
    /// By replica.
    pub(super) rollouts: BTreeMap<u32, Rollout>,
}

pub(super) struct Vip {
    pub(super) address: IpAddr,
    pub(super) forwarding: Option<Forwarding>,
}

pub(super) struct Outcome {
    pub(super) refusal: Option<Fault>,
    pub(super) programmed: Finding,
    pub(super) scheduled: Finding,
    /// Those that a chassis has announced, and that are not retiring.
    pub(super) vips: Vec<Vip>,
}

impl Progress {
    /// Keeps the first fault.
    pub(super) fn note(&mut self, fault: Option<Fault>) {
        self.fault = self.fault.take().or(fault);
    }

    /// `None` while a change is under way: a status that would last a few milliseconds is not
    /// worth its write.
    pub(super) fn outcome(
        self,
        view: &View,
        claims: &[&Claim],
        published: &[IpAddr],
    ) -> Option<Outcome> {
        let mut bound: Vec<_> =
            claims.iter().copied().filter(|c| c.phase == Phase::Bound).collect();
        bound.sort_by_key(|claim| (claim.replica, claim.address));
        let refused = self.refusal.clone().map(|(_, message)| ("Invalid", message));
        let fault = match refused.or(self.fault.clone()) {
            None => self.service_fault(view, &bound)?,
            fault => fault,
        };
        let vips: Vec<_> = if self.lacks_claims {
            published.iter().map(|&address| Vip { address, forwarding: None }).collect()
        } else {
            let served = bound.iter().filter(|claim| instances::has_served(view, claim, published));
            served
                .map(|claim| Vip { address: claim.address, forwarding: forwarding(view, claim) })
                .collect()
        };
        let unplaced =
            (bound.is_empty() && vips.is_empty()).then(|| ("Pending", "it has no Target".into()));
        let mut programmed = Finding::unless("Programmed", fault);
        if programmed.holds {
            let withdrawn = vips.iter().find(|vip| view.is_withdrawn(vip.address)).map(|vip| {
                format!("{} is withdrawn, since none of its backends is up", vip.address)
            });
            let rollout = self.rollouts.into_values().find_map(|it| it.remark);
            programmed.message = withdrawn.or(rollout).or(self.remark).unwrap_or_default();
        }
        Some(Outcome {
            refusal: self.refusal,
            programmed,
            scheduled: Finding::unless(SCHEDULED, self.shortfall.or(unplaced)),
            vips,
        })
    }

    /// `None` for as long as that is open. One replica in service is enough.
    fn service_fault(&self, view: &View, bound: &[&Claim]) -> Option<Option<Fault>> {
        let outcomes = bound.iter().map(|claim| match self.rollouts.get(&claim.replica) {
            Some(Rollout { fault: Some(fault), .. }) => Some(Err(fault.clone())),
            Some(Rollout { is_pending: true, .. }) => None,
            _ => service_of(view, claim),
        });
        let outcomes = outcomes.collect::<Option<Vec<_>>>().filter(|_| !self.is_changing)?;
        let mut faults = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        Some(match faults.clone().find(|(reason, _)| *reason == "Invalid") {
            None if outcomes.iter().any(Result::is_ok) => None,
            refusal => Some(refusal.or(faults.next()).or(self.shortfall.as_ref())?.clone()),
        })
    }
}

fn forwarding(view: &View, claim: &Claim) -> Option<Forwarding> {
    Some(instances::of(view, claim)?.spec.tenbin.instance.listeners.first()?.forwarding)
}

/// Whether a VIP carries traffic, or `None` while a push is under way.
pub(crate) fn service_of(view: &View, claim: &Claim) -> Option<Result<(), Fault>> {
    let instance = instances::of(view, claim)?;
    let status = instance.status.as_ref()?;
    let current = status.conditions.iter();
    let mut current = current.filter(|c| c.observed_generation == instance.metadata.generation);
    let synced = current.find(|condition| condition.r#type == "Synced")?;
    if synced.status != "True" {
        let reason = if synced.reason == "Refused" { "Invalid" } else { "Pending" };
        return Some(Err((reason, synced.message.clone())));
    }
    if !view.label(&claim.label).announces(claim.address) {
        let message = format!("no chassis of Target {} announces {}", claim.target, claim.address);
        return Some(Err(("Pending", message)));
    }
    status.tenbin.served.contains(&claim.address).then_some(Ok(()))
}
