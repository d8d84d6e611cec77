//! Takes over slices and sites that an earlier life of the cluster wrote, when an administrator says so.
//!
//! First the claims are made to say what the slice does. The ledger takes the label only once the
//! instances have been made of those, so the first push keeps every flow.

use std::collections::HashSet;

use kube::ResourceExt;
use serde_json::json;
use tenbin_api::proxy::Written;

use super::{
    Edit, Plan,
    balancer::claims::{advance, new_claim, record},
    instances, owners,
};
use crate::{
    fleet::StoredSlice,
    index::{Link, Object, ledger::pool_key},
    kinds::{ADOPT, AddressClaim, Phase, ProxyPool, Target},
    names::Owner,
    state::View,
};

/// One Target or pool at a time, since two may name one label, and there is one ledger.
pub(super) fn plan(view: &View) -> Plan {
    let targets = view.all::<Target>().filter(is_asked).map(|target| next_step(view, target));
    let pools = view.all().filter(is_asked).map(|pool| Vec::from_iter(take_pool(view, pool)));
    Plan::of(targets.chain(pools).find(|edits| !edits.is_empty()).unwrap_or_default())
}

fn is_asked(object: &&impl Object) -> bool {
    object.annotations().get(ADOPT).is_some_and(|value| value == "true")
}

fn done(object: &impl Object) -> Edit {
    Edit::patch(object, json!({"metadata": {"annotations": {ADOPT: null}}}))
}

/// The ledger has room for one other owner, so its proxies are pushed to before the next one's.
fn take_pool(view: &View, pool: &ProxyPool) -> Option<Edit> {
    let (name, ledger) = (pool.name_any(), view.ledger());
    let members = view.proxy_pool(&name)?.members.keys();
    let proxies: Vec<_> =
        members.map(|&address| view.proxy(&name, address)).collect::<Option<_>>()?;
    let written = proxies.iter().flat_map(|proxy| &proxy.written);
    let is_left = |it: &&Written| {
        ledger.is_foreign_proxy(&name, it) || (it.owner.is_some() && it.owner != ledger.owner())
    };
    let Some(newest) = written.filter(is_left).max_by_key(|written| written.generation) else {
        return proxies.iter().any(|proxy| proxy.written.is_some()).then(|| done(pool));
    };
    let patch = ledger.adopting(&pool_key(&name), &newest.owner, newest.generation);
    let object = ledger.object().filter(|_| ledger.is_foreign_proxy(&name, newest))?;
    Some(Edit::patch(object, patch))
}

fn next_step(view: &View, target: &Target) -> Vec<Edit> {
    let name = &target.spec.target_label;
    let label = view.label(name);
    let Some(slice) = &label.foreign else {
        return Vec::from_iter(label.is_writable().then(|| done(target)));
    };
    let mut edits = inherit(view, target, slice);
    if edits.is_empty() && is_recorded(view, name) {
        let ledger = view.ledger();
        let patch = ledger.adopting(name, &slice.owner, slice.generation);
        edits.extend(ledger.object().map(|object| Edit::patch(object, patch)));
    }
    edits
}

fn inherit(view: &View, target: &Target, slice: &StoredSlice) -> Vec<Edit> {
    let (label, mut edits, mut inherited) = (&target.spec.target_label, vec![], HashSet::new());
    for (name, instance) in slice.instances.iter() {
        let Some((owner, number)) = Owner::from_slice(name) else { continue };
        // While this label was out of sight, the number may have been given to another.
        let own = view.readable::<AddressClaim>(&Link::Owner(owner.clone()));
        let elsewhere: Vec<_> =
            own.filter(|c| c.spec.label != *label).map(|c| c.spec.replica).collect();
        let replica = (number..=u32::MAX).find(|n| !elsewhere.contains(n)).unwrap_or(number);
        // The VIP of a Gateway that has not come back rests like any other.
        let is_gone = matches!(owners::find(view, &owner), Ok(None));
        let phase = if is_gone { Phase::Released } else { Phase::Bound };
        for &vip in instance.addresses().iter().filter(|&&vip| inherited.insert(vip)) {
            let claim = new_claim(view, &owner, (&target.name_any(), label, replica), vip, phase);
            edits.extend(record(view.readable(&Link::Address(vip)).next(), claim));
        }
    }
    // A backup's claim is older than the chassis's word.
    let stale = view
        .all::<AddressClaim>()
        .filter(|claim| claim.spec.label == *label && !inherited.contains(&claim.spec.address));
    edits.extend(stale.filter_map(|claim| advance(view, claim, Phase::Released)));
    edits
}

/// Whether DNS will have every name of the label once it no longer reads them from the slice.
fn is_recorded(view: &View, label: &str) -> bool {
    let claims = view.all::<AddressClaim>().map(|claim| &claim.spec);
    let mut bound = claims.filter(|claim| claim.label == label && claim.phase == Phase::Bound);
    bound.all(|claim| instances::has_served(view, claim, &[]))
}
