//! All that the reconcilers may read: the index, the fleet, and what they have worked out for each
//! other. Each change says which topics it touches, and a [`View`] notes which were read.

mod fleet;
mod managed;
mod named;
mod proxies;
mod topic;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use self::{fleet::Fleet, managed::Managed, named::Named, proxies::Proxies, topic::Topic};
pub(crate) use self::{
    managed::{ManagedUpdate, Need, Needs, Unavailable},
    named::Needed,
    proxies::Place,
    topic::{Changes, Subject, TopicId},
    view::{Reads, View},
};
use crate::{
    fleet::{
        AppliedSites, AppliedSlice, Contents, DesiredPools, DesiredSlices, Observation, SitePlan,
    },
    index::{Event, Index, Kind, Link, Name, Reading},
    kinds::Claim,
    names::{Key, Owner},
    settings::Settings,
};

/// How long after one part of a rebuilt fleet the next may be applied.
const REBUILD_SECONDS: i64 = 5;

/// News from outside.
pub(crate) enum Update {
    Cluster(Kind, Event),
    Observed {
        chassis: String,
        seen: Observation,
    },
    Applied {
        chassis: String,
        label: String,
        applied: AppliedSlice,
    },
    Read(Name, Reading),
    Pushed(Place, AppliedSites),
    /// With the term that it is for.
    Managed(u64, ManagedUpdate),
}

/// The addresses of one DNS name.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Host {
    /// Those in service, each with its label.
    pub(crate) vips: BTreeMap<IpAddr, String>,
    /// Those of them that queries get.
    pub(crate) answer: BTreeSet<IpAddr>,
}

/// What a reconciler has worked out that is not written to the cluster.
pub(crate) enum Output {
    Host(Owner, Host),
    /// `None` for a label that can't be written.
    Contents(String, Option<Contents>),
    Site(Key, Box<SitePlan>),
    CertificateRequests(Key, BTreeMap<tenbin_acme::Subject, tenbin_acme::CertificateRequest>),
    Desired(DesiredSlices, DesiredPools),
}

pub(crate) struct State {
    pub(crate) settings: Arc<Settings>,
    pub(crate) index: Index,
    pub(crate) named: Named,
    pub(crate) fleet: Fleet,
    pub(crate) proxies: Proxies,
    pub(crate) managed: Managed,
    pub(crate) hosts: HashMap<Owner, Host>,
    /// Whether names can be told from the index. Otherwise each keeps the VIPs that it had.
    pub(crate) knows_names: bool,
    /// Whether every name has been worked out once.
    pub(crate) has_zone: bool,
    /// By label.
    pub(crate) contents: BTreeMap<String, Arc<Contents>>,
    /// What the chassis are being given.
    pub(crate) slices: DesiredSlices,
    /// Claims that are being created, so that no other reconciler picks their addresses.
    pub(crate) reservations: HashMap<IpAddr, Claim>,
    is_fleet_stale: bool,
    are_pools_stale: bool,
    /// A CRD has come or gone.
    has_new_kinds: bool,
    changes: Changes,
}

impl State {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            settings,
            index: Index::default(),
            named: Named::default(),
            fleet: Fleet::default(),
            proxies: Proxies::default(),
            managed: Managed::default(),
            hosts: HashMap::new(),
            knows_names: false,
            has_zone: false,
            contents: BTreeMap::new(),
            slices: DesiredSlices::new(),
            reservations: HashMap::new(),
            is_fleet_stale: true,
            are_pools_stale: true,
            has_new_kinds: false,
            changes: Changes::default(),
        }
    }

    pub(crate) fn update(&mut self, update: Update) {
        match update {
            Update::Cluster(kind, event) => self.update_index(kind, event),
            Update::Read(name, reading) => {
                if self.named.set(&name, reading) {
                    self.changes.touch(Topic::Named(&name));
                }
            }
            Update::Pushed(place, applied) => {
                self.proxies.set_applied(place, Some(applied), &mut self.changes);
            }
            Update::Managed(term, news) => self.managed.update(term, news, &mut self.changes),
            Update::Observed { chassis, seen } => {
                self.is_fleet_stale |= self.fleet.observe(chassis, seen, &mut self.changes);
            }
            Update::Applied { chassis, label, applied } => {
                let place = (chassis, label);
                if self.fleet.applied.get(&place) != Some(&applied) && self.fleet.is_ours(&place) {
                    self.fleet.set_applied(place, Some(applied), &mut self.changes);
                    self.is_fleet_stale = true;
                }
            }
        }
    }

    fn update_index(&mut self, kind: Kind, event: Event) {
        let installation = |index: &Index| {
            let table = index.table(kind);
            (table.is_installed, table.definition.clone())
        };
        let before = installation(&self.index);
        for entry in self.index.update(kind, event) {
            self.changes.touch_object(&entry);
            if entry.links.iter().any(|link| matches!(link, Link::Leaving(..) | Link::Ingress(_)))
                || (kind == Kind::AddressClaim && self.index.table(kind).get(&entry.key).is_none())
            {
                self.changes.touch(Topic::Pool);
            }
        }
        // It is rare, and may change what any absence means.
        self.has_new_kinds |= installation(&self.index) != before;
        self.is_fleet_stale |= [Kind::Dataplane, Kind::Target, Kind::ConfigMap].contains(&kind);
        self.are_pools_stale |=
            [Kind::ProxyPool, Kind::Service, Kind::EndpointSlice].contains(&kind);
    }

    pub(crate) fn record(&mut self, output: Output) {
        match output {
            Output::Host(owner, host) if host.vips.is_empty() => drop(self.hosts.remove(&owner)),
            Output::Host(owner, host) => drop(self.hosts.insert(owner, host)),
            Output::Contents(label, contents) => {
                self.contents.remove(&label);
                self.contents.extend(contents.map(|contents| (label, contents.into())));
                self.changes.touch(Topic::Contents);
            }
            Output::Site(gateway, plan) => self.proxies.set_plan(gateway, *plan, &mut self.changes),
            Output::CertificateRequests(gateway, requests) => {
                self.managed.set_requests(gateway, requests)
            }
            Output::Desired(slices, pools) => (self.slices, self.proxies.desired) = (slices, pools),
        }
    }

    /// Ends a reservation, whether or not its claim was made.
    pub(crate) fn unreserve(&mut self, address: IpAddr) {
        self.reservations.remove(&address);
        if self.index.table(Kind::AddressClaim).linked(&Link::Address(address)).is_empty() {
            self.changes.touch(Topic::Pool);
        }
    }

    /// Forgets all that only a leader knows.
    pub(crate) fn stand_down(&mut self) {
        self.fleet.retain_applied(|_, _| false, &mut self.changes);
        (self.contents, self.slices, self.reservations) = Default::default();
        self.proxies.stand_down();
        self.managed.stand_down();
        self.is_fleet_stale = true;
    }

    /// Whether nothing is missing from the index or the topology.
    pub(crate) fn is_complete(&self) -> bool {
        self.index.is_complete() && !self.fleet.topology.is_partial
    }

    /// Brings what is derived up to date, and returns all that has changed since the last call.
    pub(crate) fn take_changes(&mut self, now: Timestamp) -> Changes {
        if std::mem::take(&mut self.is_fleet_stale) {
            self.fleet.refresh(&self.index, &mut self.changes);
        }
        if std::mem::take(&mut self.are_pools_stale) {
            self.proxies.refresh(&self.index, &self.settings, &mut self.changes);
        }
        let knows_names = self.is_complete() && self.knows_fleet(now);
        if std::mem::replace(&mut self.knows_names, knows_names) != knows_names {
            self.changes.touch(Topic::KnowsNames);
        }
        self.changes.is_everything =
            self.index.is_complete() && std::mem::take(&mut self.has_new_kinds);
        std::mem::take(&mut self.changes)
    }

    /// A zone made of half a fleet would take the other half's names from the secondaries.
    fn knows_fleet(&self, now: Timestamp) -> bool {
        let topology = &self.fleet.topology;
        let tables = [Kind::Dataplane, Kind::Target].map(|kind| self.index.table(kind));
        let births = tables.iter().flat_map(|table| table.entries()).flat_map(|e| &e.created);
        let is_being_rebuilt = topology.labels.values().any(|label| label.is_foreign)
            && births.into_iter().any(|at| now.duration_since(at.0).as_secs() < REBUILD_SECONDS);
        tables.iter().all(|table| table.is_installed)
            && topology.targets.values().any(|label| topology.labels.contains_key(label))
            && !is_being_rebuilt
    }

    /// All that there are.
    pub(crate) fn subjects(&self) -> impl Iterator<Item = Subject> {
        let mut changes = Changes::default();
        let entries = Kind::ALL.iter().flat_map(|&kind| self.index.table(kind).entries());
        entries.for_each(|entry| changes.touch_object(entry));
        self.fleet.topology.labels.keys().for_each(|label| changes.touch_label(label));
        let slices = self.fleet.applied.values().map(|applied| &applied.slice);
        slices.flat_map(|slice| slice.instances.keys()).for_each(|name| changes.touch_stored(name));
        changes.subjects.into_iter()
    }
}
