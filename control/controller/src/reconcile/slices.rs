//! What each label should hold, under a generation that is in the ledger before any chassis has it.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use super::{Edit, Plan};
use crate::{
    fleet::{Contents, Desired, DesiredPools, DesiredSlices, StoredInstance},
    index::{Kind, Link, ledger},
    kinds::{AddressClaim, GatewayInstance, Phase},
    names::Owner,
    state::{Output, View},
};

pub(super) fn contents(view: &View, name: &str) -> Plan {
    let (label, old) = (view.label(name), view.untracked().contents.get(name));
    let new = (label.is_managed && label.is_writable()).then(|| {
        let objects = view.readable::<GatewayInstance>(&Link::Label(name.into()));
        let instances = objects.map(|object| object.spec.tenbin.instance.clone()).collect();
        let mut contents =
            Contents { instances, is_partial: label.awaits_reading(), ..Contents::default() };
        judge_the_rest(view, name, &mut contents);
        contents
    });
    // A removal that has been carried out is not worth a generation.
    let is_same = match (old, &new) {
        (Some(old), Some(new)) => {
            (&old.instances, &old.orphans, old.is_partial)
                == (&new.instances, &new.orphans, new.is_partial)
                && new.removals.is_subset(&old.removals)
        }
        (old, new) => old.is_none() && new.is_none(),
    };
    Plan { output: (!is_same).then(|| Output::Contents(name.into(), new)), ..Plan::default() }
}

/// What a chassis has with no GatewayInstance behind it stays, unless its claims say that it is over.
fn judge_the_rest(view: &View, label: &str, contents: &mut Contents) {
    let Contents { instances, orphans, removals, .. } = contents;
    let mut judged: HashSet<_> = instances.iter().map(|instance| &instance.name).collect();
    let slices = view.applied_under(label);
    for (name, stored) in slices.iter().flat_map(|applied| applied.slice.instances.iter()) {
        if !judged.insert(name) {
            continue;
        }
        if is_given_up(view, label, name, stored) {
            removals.insert(name.clone());
        } else {
            orphans.extend(stored.readable().cloned());
        }
    }
}

/// Whether each of its VIPs has been released, or is another instance's. A VIP with no claim shows
/// only that something was lost.
fn is_given_up(view: &View, label: &str, name: &str, stored: &StoredInstance) -> bool {
    let Some((owner, replica)) = Owner::from_slice(name) else { return true };
    stored.addresses().iter().all(|&vip| {
        let claim = view.linked(Kind::AddressClaim, &Link::Address(vip)).first();
        claim.and_then(|entry| entry.object().ok()).is_some_and(|AddressClaim { spec, .. }| {
            spec.phase == Phase::Released
                || (Owner::of(spec), spec.replica, &*spec.label) != (owner.clone(), replica, label)
        })
    })
}

/// Gives each label and pool that has changed its next generation.
pub(super) fn publish(view: &View) -> Plan {
    let ledger = view.ledger();
    let Some((object, owner)) = ledger.object().zip(ledger.owner()) else {
        let (name, namespace) = (Some(ledger::NAME.into()), Some(view.settings.namespace.clone()));
        let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
        return Plan::of([Edit::create(&ConfigMap { metadata, ..ConfigMap::default() })]);
    };
    let (state, mut changed) = (view.untracked(), vec![]);
    // `is_current` says whether what was pushed under this owner and generation will do.
    let mut generation = |key: String, is_current: &dyn Fn(u64) -> bool| {
        let generation = ledger.generation(&key);
        if is_current(generation) {
            return generation;
        }
        changed.push(key);
        generation + 1
    };
    let (mut slices, mut pools) = (DesiredSlices::new(), DesiredPools::new());
    for (label, contents) in view.contents() {
        let old = state.slices.get(label).filter(|old| {
            old.owner == owner && (old.contents == *contents || contents.restates(&old.contents))
        });
        let is_current = |now| contents.is_partial || old.is_some_and(|old| old.generation == now);
        let (generation, contents) = (generation(label.clone(), &is_current), contents.clone());
        slices.insert(label.clone(), Desired { owner: owner.clone(), generation, contents });
    }
    for (pool, contents) in view.pool_contents() {
        // A removal that has been carried out is not worth a generation.
        let old = state.proxies.desired.get(pool).filter(|Desired { contents: old, .. }| {
            *old == contents
                || (old.sites == contents.sites && contents.removals.is_subset(&old.removals))
        });
        let is_current = |now| old.is_some_and(|old| (&old.owner, old.generation) == (&owner, now));
        let generation = generation(ledger::pool_key(pool), &is_current);
        pools.insert(pool.clone(), Desired { owner: owner.clone(), generation, contents });
    }
    let edit = (!changed.is_empty()).then(|| Edit::patch(object, ledger.advancing(&changed)));
    let is_news = (&slices, &pools) != (&state.slices, &state.proxies.desired);
    Plan { output: is_news.then_some(Output::Desired(slices, pools)), ..Plan::of(edit) }
}
