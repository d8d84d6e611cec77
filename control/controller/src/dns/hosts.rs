//! Which addresses each name has.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use hickory_proto::rr::Name;
use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::{Key, Snapshot},
    fleet::{Label, Topology},
    kinds::Phase,
    names,
};

/// How long after one part of a rebuilt fleet the next may be applied.
const REBUILD_SECONDS: i64 = 5;

pub(crate) type Hosts = BTreeMap<Name, BTreeSet<IpAddr>>;

/// A zone made of half a fleet would take the other half's names from the secondaries.
fn knows_fleet(snapshot: &Snapshot, topology: &Topology, now: Timestamp) -> bool {
    let dataplanes = snapshot.dataplanes.values().map(|object| &object.metadata);
    let parts = dataplanes.chain(snapshot.targets.values().map(|object| &object.metadata));
    let mut ages =
        parts.filter_map(|meta| Some(now.duration_since(meta.creation_timestamp.as_ref()?.0)));
    let is_being_rebuilt = topology.labels.values().any(|label| label.is_foreign)
        && ages.any(|age| age.as_secs() < REBUILD_SECONDS);
    let has_targets = topology.labels.keys().any(|label| snapshot.has_target_for(label));
    has_targets && !is_being_rebuilt && !topology.lacks_slices
}

/// Every VIP that a chassis has been given and that is not retiring.
fn vips<'a>(snapshot: &Snapshot, topology: &'a Topology) -> Vec<(Key, &'a Label, IpAddr)> {
    let mut vips = vec![];
    for claim in snapshot.claims.values().map(|object| &object.spec) {
        let (gateway, label) = (claim.owner(), topology.label(&claim.label));
        let instance = snapshot.instances.get(&names::instance_object(&gateway, claim.replica));
        let status = instance.and_then(|instance| instance.status.as_ref());
        let is_served = status.is_some_and(|status| status.tenbin.served.contains(&claim.address));
        // Where a slice awaits adoption, its word counts and not a backup's.
        if claim.phase == Phase::Bound && is_served && label.foreign.is_none() {
            vips.push((gateway, label, claim.address));
        }
    }
    for label in topology.labels.values() {
        for instance in label.foreign.iter().flat_map(|slice| &slice.instances) {
            let Some((gateway, _)) = names::from_slice(&instance.name) else { continue };
            vips.extend(
                instance.addresses.iter().map(|&address| (gateway.clone(), label, address)),
            );
        }
    }
    vips
}

/// Each Gateway's VIPs that some chassis announces, or all of a family if none is known to be.
pub(crate) fn of(
    snapshot: &Snapshot,
    topology: &Topology,
    zone: &Name,
    now: Timestamp,
) -> Option<Hosts> {
    knows_fleet(snapshot, topology, now).then_some(())?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (gateway, label, address) in vips(snapshot, topology) {
        groups
            .entry((gateway, address.is_ipv4()))
            .or_default()
            .push((address, label.is_announced()));
    }
    let mut hosts = Hosts::new();
    for ((gateway, _), vips) in groups {
        let Some(host) = names::host(&gateway, zone) else { continue };
        let any_is_up = vips.iter().any(|&(_, is_up)| is_up);
        let answers = vips.into_iter().filter(|&(_, is_up)| is_up == any_is_up);
        hosts.entry(host).or_default().extend(answers.map(|(address, _)| address));
    }
    Some(hosts)
}
