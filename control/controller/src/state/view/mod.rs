//! The state as one run of a reconciler sees it. It notes each read, and the reconciler runs again
//! when any of that changes.

mod managed;
mod proxies;

use std::{cell::RefCell, collections::BTreeMap, net::IpAddr, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::{
    Host, Need, State,
    topic::{Topic, TopicId},
};
use crate::{
    fleet::{AppliedSlice, Contents, Label, Observation, Reserved, StoredInstance},
    index::{Entry, Kind, Link, Material, Name, Object, Reading, Unknown, ledger::Ledger},
    names::{Key, Owner},
    settings::Settings,
};

/// One of an owner's instances on a chassis.
pub(crate) struct Replica<'a> {
    pub(crate) label: &'a str,
    pub(crate) number: u32,
    pub(crate) instance: &'a StoredInstance,
    /// It is in a slice that awaits adoption.
    pub(crate) is_foreign: bool,
}

pub(crate) struct View<'a> {
    state: &'a State,
    pub(crate) settings: &'a Settings,
    pub(crate) now: Timestamp,
    reads: RefCell<Reads>,
}

/// What one run has read.
#[derive(Default)]
pub(crate) struct Reads {
    pub(crate) topics: Vec<TopicId>,
    pub(crate) names: Vec<Name>,
    pub(crate) needs: Vec<Need>,
    /// One of those has yet to be read, so the run counts for nothing.
    pub(crate) is_early: bool,
    /// Why the API server did not give one of them.
    failure: Option<Unknown>,
    /// Which of them still waits its turn.
    queued: Option<Unknown>,
}

impl<'a> View<'a> {
    pub(crate) fn new(state: &'a State, now: Timestamp) -> Self {
        Self { state, settings: &state.settings, now, reads: RefCell::default() }
    }

    pub(crate) fn into_reads(self) -> Reads {
        self.reads.into_inner()
    }

    fn read(&self, topic: Topic) -> &'a State {
        self.reads.borrow_mut().topics.push(topic.id());
        self.state
    }

    /// For a choice that stands once it is made, such as that of a VIP, and for a reconciler's own
    /// last output.
    pub(crate) fn untracked(&self) -> &'a State {
        self.state
    }

    /// For a reconciler that found no VIP to take.
    pub(crate) fn await_pool(&self) {
        self.read(Topic::Pool);
    }

    /// Unless a kind is installed, the absence of an object means nothing.
    pub(crate) fn require(&self, kind: Kind) -> Result<(), Unknown> {
        let is_installed = self.state.index.table(kind).is_installed;
        is_installed
            .then_some(())
            .ok_or_else(|| Unknown(format!("the CRD of {kind} is not installed")))
    }

    /// The UID of a kind's CRD.
    pub(crate) fn definition(&self, kind: Kind) -> &'a str {
        self.state.index.table(kind).definition.as_deref().unwrap_or_default()
    }

    pub(crate) fn entry(&self, kind: Kind, key: &Key) -> Option<&'a Entry> {
        self.read(Topic::Object(kind, key)).index.table(kind).get(key).map(Arc::as_ref)
    }

    /// `Ok(None)` only if it is certain that there is no such object.
    pub(crate) fn get<K: Object>(&self, key: &Key) -> Result<Option<&'a K>, Unknown> {
        match self.entry(K::KIND, key) {
            Some(entry) => entry.object().map(Some),
            None => self.require(K::KIND).map(|()| None),
        }
    }

    pub(crate) fn linked(&self, kind: Kind, link: &Link) -> &'a [Arc<Entry>] {
        self.read(Topic::Linked(kind, link)).index.table(kind).linked(link)
    }

    /// Those that can be read.
    pub(crate) fn readable<K: Object>(
        &self,
        link: &Link,
    ) -> impl Iterator<Item = &'a K> + use<'a, K> {
        self.linked(K::KIND, link).iter().filter_map(|entry| entry.object().ok())
    }

    /// Those that can be read.
    pub(crate) fn all<K: Object>(&self) -> impl Iterator<Item = &'a K> + use<'a, K> {
        self.read(Topic::Any(K::KIND)).index.all()
    }

    /// A Secret or a ConfigMap, which is kept for as long as some reconciler asks for it.
    pub(crate) fn named(&self, name: &Name) -> Result<Option<&'a Material>, Unknown> {
        if !name.is_possible() {
            return Ok(None);
        }
        let reading = self.read(Topic::Named(name)).named.get(name);
        let mut reads = self.reads.borrow_mut();
        reads.names.push(name.clone());
        reads.is_early |= reading.is_none();
        match reading {
            Some(Reading::Found(material)) => Ok(Some(material)),
            Some(Reading::Missing) => Ok(None),
            Some(Reading::Forbidden) => Err(Unknown(format!(
                "the controller may not read {name}; it needs the role tenbin-certificate-reader"
            ))),
            Some(Reading::Queued) => {
                let why = format!("{name} has yet to be read, as have many of its namespace");
                Err(reads.queued.insert(Unknown(why)).clone())
            }
            Some(Reading::Failed(why)) => {
                Err(reads.failure.insert(Unknown(format!("{name} can't be read: {why}"))).clone())
            }
            None => Err(Unknown(format!("{name} has yet to be read"))),
        }
    }

    /// Why the API server has failed to give something that this run has [named](Self::named).
    pub(crate) fn failed_read(&self) -> Option<Unknown> {
        self.reads.borrow().failure.clone()
    }

    pub(crate) fn queued_read(&self) -> Option<Unknown> {
        self.reads.borrow().queued.clone()
    }

    pub(crate) fn ledger(&self) -> Ledger {
        self.read(Topic::Any(Kind::ConfigMap)).index.ledger()
    }

    pub(crate) fn observation(&self, chassis: &str) -> Option<&'a Observation> {
        self.read(Topic::Chassis(chassis)).fleet.observations.get(chassis)
    }

    pub(crate) fn label(&self, name: &str) -> &'a Label {
        self.read(Topic::Label(name)).fleet.topology.label(name)
    }

    pub(crate) fn is_withdrawn(&self, vip: IpAddr) -> bool {
        self.read(Topic::Withdrawn(vip)).fleet.topology.withdrawn.contains(&vip)
    }

    /// The label whose ranges have the address.
    pub(crate) fn label_with(&self, vip: IpAddr) -> Option<&'a str> {
        let mut names = self.read(Topic::Reserved).fleet.topology.labels.keys();
        names.find(|name| self.label(name).has_vip(vip)).map(String::as_str)
    }

    /// Each Target's label.
    pub(crate) fn targets(&self) -> &'a BTreeMap<String, String> {
        &self.read(Topic::Targets).fleet.topology.targets
    }

    pub(crate) fn target_of(&self, label: &str) -> Option<&'a str> {
        self.read(Topic::Targets).fleet.topology.target_of(label)
    }

    pub(crate) fn reserved(&self) -> &'a Reserved {
        &self.read(Topic::Reserved).fleet.topology.reserved
    }

    /// What a chassis has under a label, for a reader that looks only at one owner's instances.
    pub(crate) fn applied_for(
        &self,
        owner: &Owner,
        chassis: &str,
        label: &str,
    ) -> Option<&'a AppliedSlice> {
        self.read(Topic::Stored(owner)).fleet.applied.get(&(chassis.into(), label.into()))
    }

    /// What each chassis has under a label, the newest first.
    pub(crate) fn applied_under(&self, label: &str) -> Vec<&'a AppliedSlice> {
        let all = self.read(Topic::StoredUnder(label)).fleet.applied.iter();
        let mut own: Vec<_> = all.filter(|(place, _)| place.1 == label).map(|(_, a)| a).collect();
        own.sort_by_key(|applied| std::cmp::Reverse(applied.slice.generation));
        own
    }

    /// An owner's instances on every chassis, those of the newest slices first.
    pub(crate) fn stored(&self, owner: &Owner) -> Vec<Replica<'a>> {
        let fleet = &self.read(Topic::Stored(owner)).fleet;
        let ours = fleet.applied.iter().map(|((_, label), applied)| (label, &applied.slice, false));
        let labels = fleet.topology.labels.iter();
        let foreign =
            labels.filter_map(|(name, label)| Some((name, label.foreign.as_deref()?, true)));
        let mut slices: Vec<_> = ours.chain(foreign).collect();
        slices.sort_by_key(|(_, slice, _)| std::cmp::Reverse(slice.generation));
        let mut replicas = vec![];
        for (label, slice, is_foreign) in slices {
            let own = slice.instances_of(owner);
            replicas.extend(own.map(|(number, instance)| Replica {
                label,
                number,
                instance,
                is_foreign,
            }));
        }
        replicas
    }

    /// By label.
    pub(crate) fn contents(&self) -> &'a BTreeMap<String, Arc<Contents>> {
        &self.read(Topic::Contents).contents
    }

    /// What a name had last, if names can't be told from the index just now.
    pub(crate) fn frozen_host(&self, owner: &Owner) -> Option<Host> {
        (!self.state.knows_names)
            .then(|| self.read(Topic::KnowsNames).hosts.get(owner).cloned().unwrap_or_default())
    }
}
