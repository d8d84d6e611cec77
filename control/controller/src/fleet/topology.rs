//! Each label, as all of its holders together make it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use tenbin_api::{LabelStatus, features};
use tenbin_site::IssuerNetworks;
use tenbin_slice::{Instance, Listener, Prefix};

use super::{AppliedSlice, AppliedSlices, Observation, Observations, StoredSlice, summarize};
use crate::{
    index::{Index, ledger::Ledger},
    kinds::{Dataplane, Family, KnownLabel, Target},
    names::key_of,
};

/// Whether the leader knows what a chassis has under a label.
#[derive(Clone, PartialEq)]
pub(crate) enum SliceState {
    Unread,
    Current,
    /// Why reading or pushing fails.
    Failing(String),
}

#[derive(Clone, PartialEq)]
pub(crate) struct Holder {
    pub(crate) chassis: String,
    features: Vec<String>,
    preference: i64,
    pub(crate) vip_ranges: Vec<Prefix>,
    backend_ranges: Option<Vec<Prefix>>,
    /// For each family.
    has_nat_address: [bool; 2],
    pub(crate) is_reachable: bool,
    has_routes: bool,
    /// For each family.
    announces: [bool; 2],
    is_busy: bool,
    is_full: bool,
    pub(crate) is_file_owned: bool,
    pub(crate) slice: SliceState,
}

impl Holder {
    pub(crate) fn announces(&self, address: IpAddr) -> bool {
        self.announces[Family::of(address) as usize]
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Label {
    /// The most preferred first. One that can't be reached keeps its last known labels.
    pub(crate) holders: Vec<Holder>,
    /// It has a Target, or has had one and is still ours to empty.
    pub(crate) is_managed: bool,
    /// Some chassis has a slice that is not ours, so the label is left alone.
    pub(crate) is_foreign: bool,
    /// The newest such slice, if the label has a Target. Others may be another cluster's.
    pub(crate) foreign: Option<Arc<StoredSlice>>,
}

impl Label {
    pub(crate) fn leader(&self) -> Option<&Holder> {
        self.holders.iter().find(|holder| holder.has_routes).or(self.holders.first())
    }

    pub(crate) fn is_announced(&self) -> bool {
        self.holders.iter().any(|holder| holder.has_routes)
    }

    pub(crate) fn announces(&self, address: IpAddr) -> bool {
        self.holders.iter().any(|holder| holder.announces(address))
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.holders.iter().any(|holder| holder.is_reachable)
    }

    pub(crate) fn is_writable(&self) -> bool {
        !self.is_foreign
            && self.is_reachable()
            && !self.holders.iter().any(|holder| holder.is_file_owned)
    }

    /// Whether it is ours to write, and a holder that answers has yet to be read.
    pub(crate) fn awaits_reading(&self) -> bool {
        let is_unread = |holder: &Holder| holder.is_reachable && holder.slice == SliceState::Unread;
        self.is_managed && self.is_writable() && self.holders.iter().any(is_unread)
    }

    /// A VIP is free only if no chassis has it, so some slice must have been read.
    pub(crate) fn gives_out_vips(&self) -> bool {
        self.is_writable() && self.holders.iter().any(|holder| holder.slice == SliceState::Current)
    }

    pub(crate) fn takes_new_instances(&self) -> bool {
        self.gives_out_vips()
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
        self.first_lacking(|offered| features::lacking(listener, offered))
    }

    pub(crate) fn missing_feature_in(&self, instance: &Instance) -> Option<String> {
        self.first_lacking(|offered| features::lacking_in(instance, offered))
    }

    fn first_lacking(&self, lacking: impl Fn(&[String]) -> Option<&'static str>) -> Option<String> {
        self.holders.iter().find_map(|Holder { chassis, features, .. }| {
            let feature = lacking(features)?;
            Some(format!("chassis {chassis} must be upgraded before it can take `{feature}`"))
        })
    }

    pub(crate) fn has_nat_address(&self, family: Family) -> bool {
        self.holders.iter().all(|holder| holder.has_nat_address[family as usize])
    }

    pub(crate) fn allows_backend(&self, address: IpAddr) -> bool {
        self.holders
            .iter()
            .flat_map(|h| &h.backend_ranges)
            .all(|ranges| Prefix::any_contains(ranges, address))
    }
}

/// The addresses that are the fleet's own, and so can be nobody's backend.
#[derive(Default, PartialEq)]
pub(crate) struct Reserved {
    nat_addresses: BTreeSet<IpAddr>,
    vip_ranges: Vec<Prefix>,
    /// Those of them that are public, with the public ranges of backends. No issuer may be there.
    pub(crate) public: Vec<Prefix>,
}

impl Reserved {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.nat_addresses.contains(&address) || Prefix::any_contains(&self.vip_ranges, address)
    }
}

#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) labels: BTreeMap<String, Label>,
    /// Each Target's label.
    pub(crate) targets: BTreeMap<String, String>,
    pub(crate) reserved: Reserved,
    /// The VIPs that every holder with routes has withdrawn. They are not in [`Label`], or one
    /// tenant's backends could wake the reconcilers of all.
    pub(crate) withdrawn: BTreeSet<IpAddr>,
    /// Some chassis has yet to answer or fail to, or some foreign slice has yet to be read.
    pub(crate) is_partial: bool,
}

impl Topology {
    pub(crate) fn new(index: &Index, observations: &Observations, applied: &AppliedSlices) -> Self {
        let targets = index.all::<Target>().map(|t| (key_of(t).1, t.spec.target_label.clone()));
        let (mut topology, ledger) =
            (Self { targets: targets.collect(), ..Self::default() }, index.ledger());
        let unasked = Observation::of_failure(String::new(), BTreeMap::new());
        for dataplane in index.all::<Dataplane>() {
            let (_, chassis) = key_of(dataplane);
            topology.is_partial |= !observations.contains_key(&chassis);
            let seen = observations.get(&chassis).unwrap_or(&unasked);
            let stored = || dataplane.status.clone().unwrap_or_default().tenbin;
            let known = seen.status.as_deref().map_or_else(|_| stored(), summarize);
            for label in &known.labels {
                let slice = applied.get(&(chassis.clone(), label.name.clone()));
                let holder = holder(&chassis, &known.features, label, seen, slice);
                topology.add(&ledger, holder, label, seen);
            }
        }
        for (name, label) in &mut topology.labels {
            label.holders.sort_by_key(|holder| -holder.preference);
            let routed = label.holders.iter().filter(|holder| holder.has_routes);
            let statuses = routed.filter_map(|it| observations.get(&it.chassis)?.label(name));
            let lists =
                statuses.map(|it| it.withdrawn_vips.iter().map(|vip| vip.address).collect());
            topology
                .withdrawn
                .extend(lists.reduce(|all: BTreeSet<_>, own| &all & &own).into_iter().flatten());
        }
        topology
    }

    fn add(&mut self, ledger: &Ledger, holder: Holder, known: &KnownLabel, seen: &Observation) {
        let (name, reserved) = (&known.name, &mut self.reserved);
        reserved.nat_addresses.extend(&known.nat_addresses);
        let ranges = holder.vip_ranges.iter().filter(|range| !reserved.vip_ranges.contains(range));
        reserved.vip_ranges.extend(ranges.collect::<Vec<_>>());
        let hosts = known.nat_addresses.iter().map(|&address| Prefix(address.into()));
        let backends = holder.backend_ranges.iter().flatten().copied();
        for own in holder.vip_ranges.iter().copied().chain(hosts).chain(backends) {
            if IssuerNetworks::default().contains(own.0.addr()) && !reserved.public.contains(&own) {
                reserved.public.push(own);
            }
        }

        // The ledger is asked afresh, since it may have been restored after the poll.
        let slice = seen.foreign.get(name).filter(|s| !ledger.knows(name, &s.owner, s.generation));
        let is_foreign = seen.label(name).map_or(slice.is_some(), |live| ledger.is_foreign(live));
        let has_target = self.target_of(name).is_some();
        self.is_partial |= is_foreign && slice.is_none() && has_target;
        let label = self.labels.entry(name.clone()).or_default();
        label.holders.push(holder);
        label.is_managed = has_target || ledger.has(name);
        if is_foreign {
            let slices = label.foreign.iter().chain(slice);
            label.foreign = slices.max_by_key(|slice| slice.generation).cloned();
            label.is_foreign = true;
        }
    }

    /// It has no holders if no chassis has it.
    pub(crate) fn label(&self, name: &str) -> &Label {
        static UNHELD: Label =
            Label { holders: vec![], is_managed: false, is_foreign: false, foreign: None };
        self.labels.get(name).unwrap_or(&UNHELD)
    }

    /// The first Target that names the label.
    pub(crate) fn target_of(&self, label: &str) -> Option<&str> {
        self.targets.iter().find(|(_, own)| *own == label).map(|(target, _)| target.as_str())
    }
}

fn holder(
    chassis: &str,
    features: &[String],
    known: &KnownLabel,
    seen: &Observation,
    applied: Option<&AppliedSlice>,
) -> Holder {
    let parse = |texts: &Vec<String>| texts.iter().filter_map(|text| text.parse().ok()).collect();
    let live = seen.label(&known.name);
    // The first release lists no families.
    let announces = |live: &LabelStatus, family| match live.family(family) {
        Some(status) => status.state.has_routes(),
        None => live.families.is_empty() && live.state.has_routes(),
    };
    Holder {
        chassis: chassis.into(),
        features: features.into(),
        preference: known.preference,
        vip_ranges: parse(&known.vip_ranges),
        backend_ranges: known.backend_ranges.as_ref().map(parse),
        has_nat_address: [Family::IPv4, Family::IPv6]
            .map(|family| known.nat_addresses.iter().any(|&it| Family::of(it) == family)),
        is_reachable: live.is_some(),
        has_routes: live.is_some_and(|live| live.state.has_routes()),
        announces: tenbin_api::Family::ALL.map(|f| live.is_some_and(|live| announces(live, f))),
        is_busy: seen.is_busy,
        is_full: seen.is_full,
        is_file_owned: live.is_some_and(|live| live.file_owned),
        slice: applied.map_or(SliceState::Unread, |applied| {
            applied.trouble.clone().map_or(SliceState::Current, SliceState::Failing)
        }),
    }
}
