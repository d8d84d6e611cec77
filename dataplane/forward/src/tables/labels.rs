//! Labels as workers know them: by number, with their settings and their counters.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use strum::EnumCount;
use tenbin_slice::limits;

use super::{Counter, HandshakeCounters, Handshakes, Tables, installed::InstalledLabel};
use crate::Shortage;

/// A label keeps its number for as long as it is installed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct LabelId(u8);

const _: () = assert!(limits::LABELS == 1 << u8::BITS);

impl LabelId {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// How much of a label's traffic this chassis carries. It decides who tells the ends of a flow that
/// the flow is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Duty {
    /// All of it.
    Sole,
    /// Other chassis may carry some.
    #[default]
    Shared,
    /// None.
    Standby,
}

/// One worker's, for one label.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct LabelCounters {
    /// IPv4's and IPv6's.
    pub(crate) entries: [Counter; 2],
    pub(crate) shares: [Counter; 2],
    pub(crate) evictions: [Counter; Shortage::COUNT],
    pub(crate) lost_copies: Counter,
    pub(crate) withheld_reports: Counter,
    pub(crate) handshakes: HandshakeCounters,
}

pub(crate) struct LabelSettings {
    name: Arc<str>,
    pub(crate) weight: u32,
    pub(crate) listeners: u32,
    pub(crate) duty: Duty,
    /// Its traffic may just have moved here, ahead of its flows' records.
    awaits_flows: bool,
    /// For IPv4 and IPv6: whether ARP or NDP is left to another chassis.
    is_silent: Arc<[AtomicBool; 2]>,
    /// For each worker.
    pub(crate) counters: Arc<[LabelCounters]>,
}

/// By [`LabelId`].
pub(crate) struct Labels(Vec<Option<LabelSettings>>);

impl Labels {
    #[inline(always)]
    pub(crate) fn get(&self, id: LabelId) -> Option<&LabelSettings> {
        self.0.get(id.index())?.as_ref()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (LabelId, &LabelSettings)> {
        LabelId::all().zip(&self.0).filter_map(|(id, label)| Some((id, label.as_ref()?)))
    }
}

/// A label's use of the flow tables, summed over the workers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LabelUsage<'a> {
    pub label: &'a str,
    pub ipv4: ShareUsage,
    pub ipv6: ShareUsage,
    /// Open flows of peers that found no room, or were evicted.
    pub lost_copies: u64,
    /// Records of forgeable flows that peers were not sent, because the label was flooded.
    pub withheld_reports: u64,
    /// Of all its backends.
    pub handshakes: Handshakes,
    evictions: [u64; Shortage::COUNT],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShareUsage {
    pub entries: u64,
    pub share: u64,
}

impl LabelUsage<'_> {
    /// The label's flows that gave way to new ones, of any label.
    pub fn evictions(&self, cause: Shortage) -> u64 {
        self.evictions.get(cause as usize).copied().unwrap_or(0)
    }
}

impl LabelSettings {
    fn sum(&self, counter: impl Fn(&LabelCounters) -> Option<&Counter>) -> u64 {
        self.counters.iter().filter_map(counter).map(Counter::get).sum()
    }
}

impl Tables {
    /// Entries and shares are as each worker's [`maintain`](crate::Pipeline::maintain) left them.
    pub fn label_usage(&self) -> impl Iterator<Item = LabelUsage<'_>> {
        self.labels.iter().map(|(_, label)| {
            let [ipv4, ipv6] = [0, 1].map(|family: usize| ShareUsage {
                entries: label.sum(|counters| counters.entries.get(family)),
                share: label.sum(|counters| counters.shares.get(family)),
            });
            LabelUsage {
                label: &label.name,
                ipv4,
                ipv6,
                lost_copies: label.sum(|counters| Some(&counters.lost_copies)),
                withheld_reports: label.sum(|counters| Some(&counters.withheld_reports)),
                handshakes: label
                    .counters
                    .iter()
                    .map(|it| &it.handshakes)
                    .fold(Handshakes::default(), Handshakes::with),
                evictions: std::array::from_fn(|cause| label.sum(|c| c.evictions.get(cause))),
            }
        })
    }

    pub(crate) fn answers_for(&self, address: IpAddr) -> bool {
        let label = self.directory.label_of(address).and_then(|label| self.labels.get(label));
        let is_silent = label.and_then(|label| label.is_silent.get(usize::from(address.is_ipv6())));
        self.directory.answers_for(address) && is_silent.is_some_and(|it| !it.load(Relaxed))
    }

    /// Says, for IPv4 and IPv6, whether each label that [may answer](super::Label::answers_neighbours)
    /// does. It holds at once for every version of the tables, so that it waits for no new one.
    pub fn set_elected(&self, is_elected: impl Fn(&str) -> [bool; 2]) {
        for (_, label) in self.labels.iter() {
            let flags = label.is_silent.iter().zip(is_elected(&label.name));
            flags.for_each(|(is_silent, answers)| is_silent.store(!answers, Relaxed));
        }
    }

    #[inline]
    pub(crate) fn awaits_flows_of(&self, label: LabelId) -> bool {
        self.sharing.awaits_flows || self.labels.get(label).is_some_and(|label| label.awaits_flows)
    }
}

/// A number, counters, and whether it is silent.
type Registered = (LabelId, Arc<[LabelCounters]>, Arc<[AtomicBool; 2]>);

/// Gives out the numbers, and keeps the settings, which may name labels that are not installed.
pub(super) struct LabelRegistry {
    workers: usize,
    installed: BTreeMap<Arc<str>, Registered>,
    /// Longest unused first, since a removed label's entries linger until they are swept.
    free: VecDeque<LabelId>,
    pub(super) weights: BTreeMap<String, u32>,
    pub(super) duties: BTreeMap<String, Duty>,
    pub(super) awaiting_flows: BTreeSet<String>,
    /// Whether a new label is silent until it is elected.
    pub(super) has_elections: bool,
}

impl LabelRegistry {
    pub(super) fn new(workers: usize) -> Self {
        let (installed, weights, duties, awaiting_flows, has_elections) = Default::default();
        let free = LabelId::all().collect();
        Self { workers, installed, free, weights, duties, awaiting_flows, has_elections }
    }

    /// Gives each label its number, and takes back those of any others.
    pub(super) fn register(&mut self, labels: &mut [InstalledLabel]) {
        let names: BTreeSet<_> = labels.iter().map(|label| &*label.name).collect();
        let gone = self.installed.extract_if(.., |name, _| !names.contains(&**name));
        self.free.extend(gone.map(|(_, (id, ..))| id));
        for label in labels {
            let new = || {
                let counters = (0..self.workers).map(|_| LabelCounters::default());
                (
                    self.free.pop_front().unwrap_or_default(),
                    counters.collect(),
                    Arc::new([self.has_elections; 2].map(AtomicBool::new)),
                )
            };
            label.id = self.installed.entry(label.name.clone()).or_insert_with(new).0;
        }
    }

    pub(super) fn publish(&self, labels: &[InstalledLabel]) -> Labels {
        let mut by_id = vec![];
        for InstalledLabel { name, listeners, .. } in labels {
            let Some((id, counters, is_silent)) = self.installed.get(name) else { continue };
            by_id.resize_with(by_id.len().max(id.index() + 1), || None);
            let Some(place) = by_id.get_mut(id.index()) else { continue };
            *place = Some(LabelSettings {
                name: name.clone(),
                weight: self.weights.get(&**name).map_or(1, |&weight| weight.max(1)),
                listeners: u32::try_from(*listeners).unwrap_or(u32::MAX),
                duty: self.duties.get(&**name).copied().unwrap_or_default(),
                awaits_flows: self.awaiting_flows.contains(&**name),
                is_silent: is_silent.clone(),
                counters: counters.clone(),
            });
        }
        Labels(by_id)
    }
}
