//! The statuses of Dataplanes and Targets: what each chassis says, and which hold each label.

use std::{collections::BTreeSet, net::IpAddr};

use kube::ResourceExt;

use super::Edit;
use crate::{
    fleet::{self, Holder, Label},
    index::Link,
    kinds::{
        ADOPT, AddressClaim, Dataplane, DataplaneStatus, Fault, Finding, NamedReference, Target,
        TargetDetails, TargetStatus, stamp,
    },
    state::View,
};

/// VIPs that were released before these count as never used.
const RELEASES_REMEMBERED: usize = 256;

pub(super) fn of_dataplane(view: &View, dataplane: &Dataplane) -> Option<Edit> {
    let seen = &view.observation(&dataplane.name_any())?.status;
    let old = dataplane.status.clone().unwrap_or_default();
    let fault = seen.as_ref().err().map(|why| ("Unreachable", why.clone()));
    let (reachable, generation) =
        (Finding::unless("Reachable", fault), dataplane.metadata.generation);
    let status = DataplaneStatus {
        conditions: stamp(&old.conditions, [reachable.clone()], generation, view.now),
        tenbin: seen.as_deref().map_or(old.tenbin, fleet::summarize),
    };
    let edit = Edit::status(dataplane, dataplane.status.as_ref(), &status)?;
    Some(edit.reporting(dataplane, &old.conditions, &reachable))
}

pub(super) fn of_target(view: &View, target: &Target) -> Option<Edit> {
    let label = view.label(&target.spec.target_label);
    let mut names: Vec<_> = label.holders.iter().map(|holder| holder.chassis.clone()).collect();
    names.sort();
    let ready = Finding::unless("Ready", readiness_fault(label));
    let findings = [ready.clone(), Finding::unless("Consistent", disagreement(label))];
    let old = target.status.as_ref().map_or(&[][..], |status| &status.conditions);
    let reference = |name| NamedReference { kind: "CycloudNetworkDataplane".into(), name };
    let status = TargetStatus {
        conditions: stamp(old, findings, target.metadata.generation, view.now),
        tenbin: TargetDetails { summary: names.join(","), released: released(view, target) },
        target_refs: names.into_iter().map(reference).collect(),
    };
    Some(Edit::status(target, target.status.as_ref(), &status)?.reporting(target, old, &ready))
}

/// A claim is deleted once it has rested, so this is what remembers which VIP has rested longest.
fn released(view: &View, target: &Target) -> Vec<IpAddr> {
    let resting = view.readable::<AddressClaim>(&Link::RestingOn(target.spec.target_label.clone()));
    let mut resting: Vec<_> = resting.map(|claim| (claim.spec.since, claim.spec.address)).collect();
    resting.sort_unstable();
    let is_rested = |vip: &IpAddr| resting.iter().all(|(_, resting)| resting != vip);
    let earlier = target.status.iter().flat_map(|status| &status.tenbin.released).copied();
    let mut all: Vec<_> =
        earlier.filter(is_rested).chain(resting.iter().map(|&(_, vip)| vip)).collect();
    all.split_off(all.len().saturating_sub(RELEASES_REMEMBERED))
}

fn readiness_fault(label: &Label) -> Option<Fault> {
    if let Some(slice) = &label.foreign {
        let message = format!(
            "a chassis has a slice of owner {:?} at generation {}, which this cluster did not \
             write and leaves alone; once the Gateways are back, annotate this Target with \
             {ADOPT}=true",
            slice.owner.as_deref().unwrap_or_default(),
            slice.generation
        );
        return Some(("ForeignSlice", message));
    }
    let fault = |reason, message: &str| Some((reason, message.into()));
    match &label.holders[..] {
        [] => fault("NoChassis", "no chassis holds the label"),
        all if all.iter().any(|holder| holder.is_file_owned) => {
            fault("FileOwned", "a file on a chassis owns the label")
        }
        all if !all.iter().any(|holder| holder.is_reachable) => {
            fault("Unreachable", "no chassis that holds the label answers")
        }
        _ if !label.is_announced() => fault("NotAnnounced", "no chassis announces the label"),
        _ => None,
    }
}

fn disagreement(label: &Label) -> Option<Fault> {
    let ranges =
        |holder: &Holder| holder.vip_ranges.iter().map(|range| range.0).collect::<BTreeSet<_>>();
    let pair = label.holders.windows(2).find(|pair| ranges(&pair[0]) != ranges(&pair[1]))?;
    let (first, second) = (&pair[0].chassis, &pair[1].chassis);
    Some((
        "VipRangesDiffer",
        format!("{first} and {second} have different VIP ranges; only what all have is given out"),
    ))
}
