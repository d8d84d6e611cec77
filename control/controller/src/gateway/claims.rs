//! The life of a VIP. Its claim is bound; then retiring, while DNS forgets it and its flows drain;
//! then released, until no chassis has it. What replaces it is in service before it retires.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    net::IpAddr,
};

use serde_json::json;

use super::placement::{Placement, Replica};
use crate::{
    cluster::{Action, Edit, Key},
    kinds::{AddressClaim, Claim, Phase},
    leader::View,
    names,
};

pub(super) struct Claims<'a> {
    view: &'a View<'a>,
    by_gateway: HashMap<Key, Vec<&'a AddressClaim>>,
    /// The Gateways that are still ours.
    kept: HashSet<&'a Key>,
    /// Addresses that are being bound again.
    revived: HashSet<IpAddr>,
    edits: Vec<Edit>,
}

/// The claims that each replica's instance is made of. If two leaders have given one number to two
/// labels, the first in the list stands.
pub(super) fn by_replica<'a>(claims: &[&'a Claim]) -> BTreeMap<u32, Vec<&'a Claim>> {
    let mut replicas = BTreeMap::<_, Vec<&Claim>>::new();
    for claim in claims.iter().filter(|claim| claim.phase != Phase::Released) {
        let held = replicas.entry(claim.replica).or_default();
        if held.first().is_none_or(|first| first.label == claim.label) {
            held.push(claim);
        }
    }
    replicas
}

/// Creates a claim or rewrites it, unless it says as much already.
pub(super) fn record(old: Option<&AddressClaim>, claim: Claim) -> Option<Edit> {
    match old {
        None => Some(Edit::create(&AddressClaim::new(&names::claim(claim.address), claim))),
        Some(old) if claim == Claim { since: claim.since, ..old.spec.clone() } => None,
        Some(old) => Some(Edit::patch(old, json!({"spec": claim}))),
    }
}

pub(super) fn advance(view: &View, claim: &AddressClaim, phase: Phase) -> Option<Edit> {
    record(Some(claim), Claim { phase, since: view.now.as_second(), ..claim.spec.clone() })
}

impl<'a> Claims<'a> {
    pub(super) fn new(view: &'a View) -> Self {
        let mut all: Vec<_> = view.snapshot.claims.values().collect();
        all.sort_by_key(|claim| (claim.spec.phase, claim.spec.since));
        let mut by_gateway = HashMap::<_, Vec<_>>::new();
        for claim in all {
            by_gateway.entry(claim.spec.owner()).or_default().push(&**claim);
        }
        Self { view, by_gateway, kept: HashSet::new(), revived: HashSet::new(), edits: vec![] }
    }

    /// Returns a Gateway's claims: the bound ones first, and the oldest first.
    pub(super) fn keep(&mut self, gateway: &'a Key) -> Vec<&'a Claim> {
        self.kept.insert(gateway);
        self.by_gateway.get(gateway).into_iter().flatten().map(|claim| &claim.spec).collect()
    }

    fn is_in_service(&self, gateway: &Key, replica: &Replica) -> bool {
        let status = self.view.instance(gateway, replica.number).and_then(|i| i.status.as_ref());
        let served = status.map_or(&[][..], |status| &status.tenbin.served);
        replica.site.label.is_announced() && replica.addresses.iter().all(|a| served.contains(a))
    }

    /// Moves a Gateway's claims towards a placement, and says whether that takes a write.
    pub(super) fn follow(&mut self, gateway: &Key, placement: &Placement) -> bool {
        let mut others = self.by_gateway.get(gateway).cloned().unwrap_or_default();
        let before = self.edits.len();
        for Replica { number, site, addresses } in &placement.replicas {
            for &address in addresses {
                let claim = Claim {
                    address,
                    namespace: gateway.0.clone(),
                    gateway: gateway.1.clone(),
                    replica: *number,
                    target: site.target.into(),
                    label: site.name.into(),
                    phase: Phase::Bound,
                    since: self.view.now.as_second(),
                };
                let old = others.extract_if(.., |old| old.spec.address == address).next();
                self.revived.extend(old.filter(|o| o.spec.phase != Phase::Bound).map(|_| address));
                self.edits.extend(record(old, claim));
            }
        }
        let mut replicas = placement.replicas.iter();
        if placement.is_whole && replicas.all(|replica| self.is_in_service(gateway, replica)) {
            let replaced = others.into_iter().filter(|claim| claim.spec.phase == Phase::Bound);
            self.edits.extend(replaced.filter_map(|c| advance(self.view, c, Phase::Retiring)));
        }
        self.edits.len() > before
    }

    /// Releases what has drained or has lost its Gateway, and frees what has rested.
    pub(super) fn finish(self) -> Vec<Edit> {
        let (view, settings) = (self.view, self.view.settings);
        let next_step = |object: &AddressClaim| {
            let (claim, gateway) = (&object.spec, object.spec.owner());
            let past_ttl = view.now.as_second() - claim.since - settings.ttl_seconds;
            match claim.phase {
                Phase::Released => {
                    let instance = view.instance(&gateway, claim.replica);
                    let wanted = instance.map(|object| &object.spec.tenbin.instance.addresses);
                    let has_rested = past_ttl > 0
                        && wanted.is_none_or(|wanted| !wanted.contains(&claim.address))
                        && view.is_dropped(claim.address, &claim.label);
                    has_rested.then(|| Edit::new(object, Action::Delete))
                }
                _ if !self.kept.contains(&gateway) => advance(view, object, Phase::Released),
                Phase::Retiring if past_ttl > settings.drain_seconds => {
                    advance(view, object, Phase::Released)
                }
                _ => None,
            }
        };
        let idle =
            view.snapshot.claims.values().filter(|c| !self.revived.contains(&c.spec.address));
        let steps: Vec<_> = idle.filter_map(|claim| next_step(claim)).collect();
        self.edits.into_iter().chain(steps).collect()
    }
}
