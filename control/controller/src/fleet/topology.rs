//! Each label, as all of its holders together make it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use tenbin_api::{LabelStatus, features};
use tenbin_slice::{Listener, Prefix, Slice};

use super::{Observation, Observations, summarize};
use crate::{cluster::Snapshot, kinds::KnownLabel};

#[derive(Clone, Default)]
pub(crate) struct Holder {
    pub(crate) chassis: String,
    pub(crate) features: Vec<String>,
    pub(crate) preference: i64,
    pub(crate) vip_ranges: Vec<Prefix>,
    pub(crate) backend_ranges: Option<Vec<Prefix>>,
    pub(crate) is_reachable: bool,
    pub(crate) has_routes: bool,
    pub(crate) is_busy: bool,
    pub(crate) is_full: bool,
    pub(crate) is_file_owned: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Label {
    /// The most preferred first. One that can't be reached keeps its last known labels.
    pub(crate) holders: Vec<Holder>,
    /// Some chassis has a slice that is not ours, so the label is left alone.
    pub(crate) is_foreign: bool,
    /// The newest such slice, if the label has a Target. Others may be another cluster's.
    pub(crate) foreign: Option<Arc<Slice>>,
}

impl Label {
    pub(crate) fn leader(&self) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.has_routes).or(self.holders.first())
    }

    pub(crate) fn is_announced(&self) -> bool {
        self.holders.iter().any(|holder| holder.has_routes)
    }

    pub(crate) fn is_writable(&self) -> bool {
        !self.is_foreign
            && self.holders.iter().any(|holder| holder.is_reachable)
            && !self.holders.iter().any(|holder| holder.is_file_owned)
    }

    pub(crate) fn takes_new_instances(&self) -> bool {
        self.is_writable()
            && !self.leader().is_some_and(|leader| leader.is_busy)
            && !self.holders.iter().any(|holder| holder.is_full)
    }

    /// Every holder must agree.
    pub(crate) fn has_vip(&self, address: IpAddr) -> bool {
        !self.holders.is_empty()
            && self.holders.iter().all(|h| Prefix::any_contains(&h.vip_ranges, address))
    }

    /// Why it can't have a listener with these settings. A spare counts, since it may take over.
    pub(crate) fn missing_feature(&self, listener: &Listener) -> Option<String> {
        self.holders.iter().find_map(|Holder { chassis, features, .. }| {
            let feature = features::lacking(listener, features)?;
            Some(format!("chassis {chassis} must be upgraded before it can take `{feature}`"))
        })
    }

    pub(crate) fn allows_backend(&self, address: IpAddr) -> bool {
        self.holders
            .iter()
            .flat_map(|h| &h.backend_ranges)
            .all(|ranges| Prefix::any_contains(ranges, address))
    }
}

#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) labels: BTreeMap<String, Label>,
    pub(crate) observations: Observations,
    /// Some foreign slice has yet to be read.
    pub(crate) lacks_slices: bool,
    nat_addresses: BTreeSet<IpAddr>,
    vip_ranges: Vec<Prefix>,
}

impl Topology {
    /// `None` until every chassis has answered or failed to.
    pub(crate) fn new(snapshot: &Snapshot, observations: Observations) -> Option<Self> {
        let mut topology = Self::default();
        for ((_, chassis), dataplane) in snapshot.dataplanes.iter() {
            let seen = observations.get(chassis)?;
            let stored = || dataplane.status.clone().unwrap_or_default().tenbin;
            let known = seen.status.as_deref().map_or_else(|_| stored(), summarize);
            for label in known.labels {
                topology.add(snapshot, (chassis, &known.features), seen, label);
            }
        }
        for label in topology.labels.values_mut() {
            label.holders.sort_by_key(|holder| -holder.preference);
        }
        Some(Self { observations, ..topology })
    }

    fn add(
        &mut self,
        snapshot: &Snapshot,
        (chassis, features): (&str, &[String]),
        seen: &Observation,
        known: KnownLabel,
    ) {
        let parse =
            |texts: &Vec<String>| texts.iter().filter_map(|text| text.parse().ok()).collect();
        let live = seen.label(&known.name);
        let holder = Holder {
            chassis: chassis.into(),
            features: features.into(),
            preference: known.preference,
            vip_ranges: parse(&known.vip_ranges),
            backend_ranges: known.backend_ranges.as_ref().map(parse),
            is_reachable: live.is_some(),
            has_routes: live.is_some_and(|live| live.state.has_routes()),
            is_busy: seen.is_busy,
            is_full: seen.is_full,
            is_file_owned: live.is_some_and(|live| live.file_owned),
        };
        self.nat_addresses.extend(known.nat_addresses);
        let new_ranges = holder.vip_ranges.iter().filter(|range| !self.vip_ranges.contains(range));
        self.vip_ranges.extend(new_ranges.collect::<Vec<_>>());

        // The ledger is asked afresh, since it may have been restored after the poll.
        let slice = seen.foreign.get(&known.name).filter(|s| !snapshot.ledger().has_adopted(s));
        let is_foreign = live.map_or(slice.is_some(), |live| is_foreign(snapshot, live));
        self.lacks_slices |= is_foreign && slice.is_none() && snapshot.has_target_for(&known.name);
        let label = self.labels.entry(known.name).or_default();
        label.holders.push(holder);
        if is_foreign {
            let slices = label.foreign.iter().chain(slice);
            label.foreign = slices.max_by_key(|slice| slice.generation).cloned();
            label.is_foreign = true;
        }
    }

    /// It has no holders if no chassis has it.
    pub(crate) fn label(&self, name: &str) -> &Label {
        static UNHELD: Label = Label { holders: vec![], is_foreign: false, foreign: None };
        self.labels.get(name).unwrap_or(&UNHELD)
    }

    /// Whether an address is the fleet's own, and so can be nobody's backend.
    pub(crate) fn reserves(&self, address: IpAddr) -> bool {
        self.nat_addresses.contains(&address) || Prefix::any_contains(&self.vip_ranges, address)
    }
}

pub(super) fn is_foreign(snapshot: &Snapshot, label: &LabelStatus) -> bool {
    !label.file_owned && !snapshot.ledger().accounts_for(label)
}
