//! The life of a VIP. Its claim is bound; then retiring, while DNS forgets it and its flows drain;
//! then released, until no chassis has it. What replaces it is in service before it retires.

use std::{cmp::Reverse, collections::HashSet, net::IpAddr};

use serde_json::json;

use super::placement::{Placement, Replica};
use crate::{
    fleet::SliceState,
    index::{Kind, Link, Unknown},
    kinds::{AddressClaim, Claim, Family, GatewayInstance, Phase},
    names::{self, Owner},
    reconcile::{Action, Edit, Plan, instances, records},
    state::View,
};

/// `place` is a Target, its label, and the replica's number.
pub(crate) fn new_claim(
    view: &View,
    owner: &Owner,
    (target, label, replica): (&str, &str, u32),
    address: IpAddr,
    phase: Phase,
) -> Claim {
    let (namespace, gateway) = (owner.namespace().into(), owner.qualified_name());
    let (target, label, since) = (target.into(), label.into(), view.now.as_second());
    let owner_definition = records::definition(view, owner);
    Claim { address, namespace, gateway, replica, target, label, phase, since, owner_definition }
}

/// Creates a claim or rewrites it, unless it says as much already.
pub(crate) fn record(old: Option<&AddressClaim>, claim: Claim) -> Option<Edit> {
    match old {
        None => {
            let edit =
                Edit::create(&AddressClaim::new(&names::claim(claim.address), claim.clone()));
            Some(Edit { reserves: Some(claim.into()), ..edit })
        }
        Some(old) => {
            let since = if old.spec.phase == claim.phase { old.spec.since } else { claim.since };
            let claim = Claim { since, ..claim };
            (claim != old.spec).then(|| Edit::patch(old, json!({"spec": claim})))
        }
    }
}

pub(crate) fn advance(view: &View, claim: &AddressClaim, phase: Phase) -> Option<Edit> {
    record(Some(claim), Claim { phase, since: view.now.as_second(), ..claim.spec.clone() })
}

/// One owner's.
pub(super) struct Claims<'v, 'a> {
    view: &'v View<'a>,
    owner: &'v Owner,
    /// The bound ones first, and the oldest first.
    objects: Vec<&'a AddressClaim>,
}

impl<'v, 'a> Claims<'v, 'a> {
    pub(super) fn read(view: &'v View<'a>, owner: &'v Owner) -> Result<Self, Unknown> {
        let entries = view.linked(Kind::AddressClaim, &Link::Owner(owner.clone())).iter();
        let mut objects: Vec<&AddressClaim> =
            entries.map(|e| e.object()).collect::<Result<_, _>>()?;
        objects.sort_by_key(|claim| (claim.spec.phase, claim.spec.since));
        Ok(Self { view, owner, objects })
    }

    pub(super) fn specs(&self) -> Vec<&'a Claim> {
        self.objects.iter().map(|claim| &claim.spec).collect()
    }

    /// Makes a claim again for each VIP that an instance or a chassis still has. `published` is
    /// `None` if the owner is gone.
    pub(super) fn restore(&self, published: Option<&[IpAddr]>) -> Vec<Edit> {
        let (view, owner) = (self.view, self.owner);
        let objects = view.readable::<GatewayInstance>(&Link::Owner(owner.clone()));
        let objects = objects.map(|object| &object.spec.tenbin).filter_map(|details| {
            let (_, number) = Owner::from_slice(&details.instance.name)?;
            Some((details.label.as_str(), number, &details.instance.addresses[..]))
        });
        let stored = view.stored(owner).into_iter().filter(|replica| !replica.is_foreign);
        let replicas = objects.chain(stored.map(|r| (r.label, r.number, r.instance.addresses())));
        let (mut edits, mut seen) = (vec![], HashSet::new());
        for (label, number, addresses) in replicas {
            let is_unclaimed =
                |&vip: &IpAddr| view.linked(Kind::AddressClaim, &Link::Address(vip)).is_empty();
            for &vip in addresses.iter().filter(|vip| is_unclaimed(vip) && seen.insert(**vip)) {
                // If it turns out to be needed, it is bound again like any that is retiring.
                let phase = published.map_or(Phase::Released, |published| {
                    if published.contains(&vip) { Phase::Bound } else { Phase::Retiring }
                });
                let place = (view.target_of(label).unwrap_or_default(), label, number);
                edits.extend(record(None, new_claim(view, owner, place, vip, phase)));
            }
        }
        edits
    }

    /// Notes which CRD the owner is of, on the claims that no placement has seen to.
    pub(super) fn note_definition(&self) -> Vec<Edit> {
        let note = |&claim: &&AddressClaim| {
            let owner_definition = records::definition(self.view, self.owner);
            record(Some(claim), Claim { owner_definition, ..claim.spec.clone() })
        };
        self.objects
            .iter()
            .filter(|claim| claim.spec.phase == Phase::Bound)
            .filter_map(note)
            .collect()
    }

    fn is_in_service(&self, replica: &Replica) -> bool {
        replica.addresses.iter().all(|&vip| {
            let claim = self.objects.iter().find(|claim| claim.spec.address == vip);
            claim.is_some_and(|claim| instances::has_served(self.view, &claim.spec, &[]))
                && replica.site.label.announces(vip)
        })
    }

    /// Moves the claims towards a placement.
    pub(super) fn follow(&self, placement: &Placement, asked: &[IpAddr]) -> Vec<Edit> {
        let (view, mut others, mut edits) = (self.view, self.objects.clone(), vec![]);
        for Replica { number, site, addresses } in &placement.replicas {
            for &vip in addresses {
                let claim = new_claim(
                    view,
                    self.owner,
                    (site.target, site.name, *number),
                    vip,
                    Phase::Bound,
                );
                edits.extend(record(
                    others.extract_if(.., |old| old.spec.address == vip).next(),
                    claim,
                ));
            }
        }
        others.retain(|claim| claim.spec.phase == Phase::Bound);
        let is_replaced = placement.is_whole
            && edits.is_empty()
            && placement.replicas.iter().all(|replica| self.is_in_service(replica));
        if !is_replaced {
            // At its limit it keeps one VIP of each family, or the new one could never come.
            others.retain(|c| {
                Some(&*c.spec.label) == placement.crowded && !asked.contains(&c.spec.address)
            });
            others.sort_by_key(|c| {
                Reverse((instances::has_served(view, &c.spec, &[]), c.spec.since))
            });
            let mut families = HashSet::new();
            others.retain(|claim| !families.insert(Family::of(claim.spec.address)));
        }
        edits.extend(others.into_iter().filter_map(|claim| advance(view, claim, Phase::Retiring)));
        edits
    }

    /// Releases what has drained or has lost its owner, and frees what has rested. It leaves alone
    /// the claims that the plan edits already.
    pub(super) fn expire(&self, is_owned: bool, plan: &mut Plan) {
        let (view, settings) = (self.view, self.view.settings);
        for &object in &self.objects {
            let (claim, key) = (&object.spec, names::key_of(object));
            if plan.edits.iter().any(|edit| edit.kind == Kind::AddressClaim && edit.key == key) {
                continue;
            }
            let drain = if claim.phase == Phase::Retiring { settings.drain_seconds } else { 0 };
            let due = claim.since.saturating_add(settings.ttl_seconds + drain + 1);
            let edit = match claim.phase {
                Phase::Bound => advance(view, object, Phase::Released).filter(|_| !is_owned),
                // It left DNS when it began to retire.
                Phase::Retiring if !is_owned => {
                    record(Some(object), Claim { phase: Phase::Released, ..claim.clone() })
                }
                _ if view.now.as_second() < due => {
                    plan.wake_by(Some(due));
                    None
                }
                Phase::Retiring => advance(view, object, Phase::Released),
                Phase::Released => {
                    self.is_dropped(claim).then(|| Edit::new(object, Action::Delete))
                }
            };
            plan.edits.extend(edit);
        }
    }

    /// Whether no instance has the VIP, and every chassis of its label is known to be without it.
    fn is_dropped(&self, claim: &Claim) -> bool {
        let mut holders = self.view.label(&claim.label).holders.iter();
        // A site that stays as it is may have the VIP, and would get the next owner's requests.
        let is_in_site = matches!(self.owner, Owner::Gateway(key)
            if self.view.site(key).is_some_and(|site| site.doubt.is_some()));
        !is_in_site
            && self.view.linked(Kind::GatewayInstance, &Link::Address(claim.address)).is_empty()
            && holders.all(|holder| holder.is_reachable && holder.slice == SliceState::Current)
            && !self.view.untracked().fleet.has_vip(claim.address)
    }
}
