//! What is known of the chassis, kept current with the topics that each change touches.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
};

use super::topic::{Changes, Topic};
use crate::{
    fleet::{AppliedSlice, AppliedSlices, Observation, Observations, Topology},
    index::{Index, Kind},
    names::global,
};

#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) observations: Observations,
    /// Only the leader has any.
    pub(crate) applied: AppliedSlices,
    pub(crate) topology: Topology,
    /// How many of the applied slices' instances have each address.
    vips: HashMap<IpAddr, usize>,
}

impl Fleet {
    /// Whether any chassis is known to have the address.
    pub(crate) fn has_vip(&self, address: IpAddr) -> bool {
        self.vips.contains_key(&address)
    }

    /// Returns whether that is news.
    pub(super) fn observe(
        &mut self,
        chassis: String,
        seen: Observation,
        changes: &mut Changes,
    ) -> bool {
        let is_news = self.observations.get(&chassis) != Some(&seen);
        if is_news {
            changes.touch(Topic::Chassis(&chassis));
            self.observations.insert(chassis, seen);
        }
        is_news
    }

    /// Whether the chassis holds the label, and what it has there is ours.
    pub(super) fn is_ours(&self, (chassis, label): &(String, String)) -> bool {
        let label = self.topology.label(label);
        !label.is_foreign && label.holders.iter().any(|holder| holder.chassis == *chassis)
    }

    /// `place` is a chassis and a label.
    pub(super) fn set_applied(
        &mut self,
        place: (String, String),
        applied: Option<AppliedSlice>,
        changes: &mut Changes,
    ) {
        let (blank, old) = (AppliedSlice::default(), self.applied.remove(&place));
        let [old, new] = [&old, &applied].map(|applied| applied.as_ref().unwrap_or(&blank));
        for (name, instance) in new.slice.beyond(&old.slice) {
            changes.touch_stored(name);
            instance.addresses().iter().for_each(|&vip| *self.vips.entry(vip).or_default() += 1);
        }
        for (name, instance) in old.slice.beyond(&new.slice) {
            changes.touch_stored(name);
            for vip in instance.addresses() {
                let count = self.vips.remove(vip).unwrap_or(0);
                self.vips.extend((count > 1).then(|| (*vip, count - 1)));
            }
        }
        old.refused().chain(new.refused()).for_each(|name| changes.touch_stored(name));
        changes.touch(Topic::StoredUnder(&place.1));
        self.applied.extend(applied.map(|applied| (place, applied)));
    }

    /// Forgets the slices of the places that are not `is_kept`.
    pub(super) fn retain_applied(
        &mut self,
        is_kept: impl Fn(&Self, &(String, String)) -> bool,
        changes: &mut Changes,
    ) {
        let places = self.applied.keys().filter(|place| !is_kept(self, place));
        for place in places.cloned().collect::<Vec<_>>() {
            self.set_applied(place, None, changes);
        }
    }

    /// Works the topology out again. It is small.
    pub(super) fn refresh(&mut self, index: &Index, changes: &mut Changes) {
        let dataplanes = index.table(Kind::Dataplane);
        if index.is_complete() {
            self.observations.retain(|chassis, _| dataplanes.get(&global(chassis)).is_some());
        }
        let new = Topology::new(index, &self.observations, &self.applied);
        let old = std::mem::replace(&mut self.topology, new);
        let new = &self.topology;
        for name in old.labels.keys().chain(new.labels.keys()).collect::<BTreeSet<_>>() {
            let (before, now) = (old.label(name), new.label(name));
            if before != now {
                changes.touch_label(name);
            }
            if before.foreign != now.foreign {
                let slices = before.foreign.iter().chain(&now.foreign);
                slices
                    .flat_map(|slice| slice.instances.keys())
                    .for_each(|n| changes.touch_stored(n));
            }
        }
        for &vip in old.withdrawn.symmetric_difference(&new.withdrawn) {
            changes.touch(Topic::Withdrawn(vip));
        }
        for (has_changed, topic) in [
            (old.targets != new.targets, Topic::Targets),
            (old.reserved != new.reserved, Topic::Reserved),
        ] {
            if has_changed {
                changes.touch(topic);
            }
        }
        self.retain_applied(Self::is_ours, changes);
    }
}
