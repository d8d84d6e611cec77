//! Takes over slices that an earlier life of the cluster wrote, when an administrator says so.
//!
//! First the claims are made to say what the slice does. The ledger takes the label only once the
//! instances have been made of those, so the first push keeps every flow.

use std::collections::HashSet;

use kube::ResourceExt;
use serde_json::json;
use tenbin_slice::Slice;

use super::claims::{advance, record};
use crate::{
    cluster::{Edit, global},
    fleet::Label,
    kinds::{ADOPT, Claim, Phase, Target},
    leader::View,
    names,
};

fn requests<'a>(view: &'a View) -> impl Iterator<Item = (&'a Target, &'a Label)> {
    let targets = view.snapshot.targets.values().map(|target| &**target);
    let asked = targets.filter(|t| t.annotations().get(ADOPT).is_some_and(|value| value == "true"));
    asked.map(|target| (target, view.topology.label(&target.spec.target_label)))
}

/// Each label once, though two Targets may name it.
pub(super) fn claim(view: &View) -> Vec<Edit> {
    let mut labels = HashSet::new();
    let slices =
        requests(view).filter_map(|(target, label)| Some((target, label.foreign.as_ref()?)));
    let slices = slices.filter(|(_, slice)| labels.insert(&slice.label));
    slices.flat_map(|(target, slice)| inherit(view, target, slice)).collect()
}

fn inherit(view: &View, target: &Target, slice: &Slice) -> Vec<Edit> {
    let (claims, mut edits, mut inherited) = (&view.snapshot.claims, vec![], HashSet::new());
    let elsewhere = claims.values().map(|claim| &claim.spec).filter(|c| c.label != slice.label);
    let elsewhere: HashSet<_> = elsewhere.map(|claim| (claim.owner(), claim.replica)).collect();
    for instance in &slice.instances {
        let Some((key, number)) = names::from_slice(&instance.name) else { continue };
        // While this label was out of sight, the number may have been given to another.
        let replica =
            (number..).find(|&n| !elsewhere.contains(&(key.clone(), n))).unwrap_or(number);
        // The VIP of a Gateway that has not come back rests like any other.
        let is_back = view.snapshot.gateways.get(&key).is_some_and(|gateway| view.serves(gateway));
        for &address in instance.addresses.iter().filter(|&&address| inherited.insert(address)) {
            let claim = Claim {
                address,
                namespace: key.0.clone(),
                gateway: key.1.clone(),
                replica,
                target: target.name_any(),
                label: slice.label.clone(),
                phase: if is_back { Phase::Bound } else { Phase::Released },
                since: view.now.as_second(),
            };
            edits.extend(record(claims.get(&global(&names::claim(address))).map(|c| &**c), claim));
        }
    }
    // A backup's claim is older than the chassis's word.
    let stale = claims.values().filter(|claim| {
        claim.spec.label == slice.label && !inherited.contains(&claim.spec.address)
    });
    edits.extend(stale.filter_map(|claim| advance(view, claim, Phase::Released)));
    edits
}

/// Whether DNS will have every name of the label once it no longer reads them from the slice.
fn is_recorded(view: &View, label: &str) -> bool {
    let instances = view.snapshot.instances.values().filter(|i| i.spec.tenbin.label == label);
    instances.into_iter().all(|object| {
        let served = object.status.as_ref().map(|status| &status.tenbin.served);
        served == Some(&object.spec.tenbin.instance.addresses)
    })
}

/// Call this when every instance is as its claims say.
pub(super) fn finish(view: &View) -> Option<Edit> {
    requests(view).find_map(|(target, label)| match &label.foreign {
        Some(slice) if is_recorded(view, &slice.label) => view.snapshot.ledger().adopt(slice),
        None if label.is_writable() => {
            Some(Edit::patch(target, json!({"metadata": {"annotations": {ADOPT: null}}})))
        }
        _ => None,
    })
}
