//! Takes over slices that an earlier life of the cluster wrote, when an administrator says so.
//!
//! First the claims are made to say what the slice does. The ledger takes the label only once the
//! instances have been made of those, so the first push keeps every flow.

use std::collections::HashSet;

use kube::ResourceExt;
use serde_json::json;

use super::{
    Edit, Plan,
    balancer::claims::{advance, new_claim, record},
    instances, owners,
};
use crate::{
    fleet::StoredSlice,
    index::Link,
    kinds::{ADOPT, AddressClaim, Phase, Target},
    names::Owner,
    state::View,
};

/// One Target at a time, since two may name one label, and there is one ledger.
pub(super) fn plan(view: &View) -> Plan {
    let is_asked = |t: &&Target| t.annotations().get(ADOPT).is_some_and(|value| value == "true");
    let mut steps = view.all::<Target>().filter(is_asked).map(|target| next_step(view, target));
    Plan::of(steps.find(|edits| !edits.is_empty()).unwrap_or_default())
}

fn next_step(view: &View, target: &Target) -> Vec<Edit> {
    let name = &target.spec.target_label;
    let label = view.label(name);
    let Some(slice) = &label.foreign else {
        let done = || Edit::patch(target, json!({"metadata": {"annotations": {ADOPT: null}}}));
        return Vec::from_iter(label.is_writable().then(done));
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
