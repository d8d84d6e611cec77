//! Labels as workers know them: by number, with their settings and their counters.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    net::IpAddr,
    sync::Arc,
};

use strum::EnumCount;
use tenbin_slice::limits;

use super::{Counter, Tables, installed::InstalledLabel};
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
}

pub(crate) struct LabelSettings {
    name: Arc<str>,
    pub(crate) weight: u32,
    pub(crate) listeners: u32,
    pub(crate) duty: Duty,
    /// Its traffic may just have moved here, ahead of its flows' records.
    awaits_flows: bool,
    /// For IPv4 and IPv6: whether ARP or NDP is left to another chassis.
    is_silent: [bool; 2],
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
                evictions: std::array::from_fn(|cause| label.sum(|c| c.evictions.get(cause))),
            }
        })
    }

    pub(crate) fn answers_for(&self, address: IpAddr) -> bool {
        let label = || self.labels.get(self.directory.label_of(address)?);
        let is_silent = |[ipv4, ipv6]: [bool; 2]| if address.is_ipv4() { ipv4 } else { ipv6 };
        self.directory.answers_for(address) && label().is_some_and(|it| !is_silent(it.is_silent))
    }

    #[inline]
    pub(crate) fn awaits_flows_of(&self, label: LabelId) -> bool {
        self.sharing.awaits_flows || self.labels.get(label).is_some_and(|label| label.awaits_flows)
    }
}

/// Gives out the numbers, and keeps the settings, which may name labels that are not installed.
pub(super) struct LabelRegistry {
    workers: usize,
    installed: BTreeMap<Arc<str>, (LabelId, Arc<[LabelCounters]>)>,
    /// Longest unused first, since a removed label's entries linger until they are swept.
    free: VecDeque<LabelId>,
    pub(super) weights: BTreeMap<String, u32>,
    pub(super) duties: BTreeMap<String, Duty>,
    pub(super) awaiting_flows: BTreeSet<String>,
    /// `None` if there are no elections.
    pub(super) elected: Option<BTreeMap<String, [bool; 2]>>,
}

impl LabelRegistry {
    pub(super) fn new(workers: usize) -> Self {
        let (installed, weights, duties, awaiting_flows, elected) = Default::default();
        let free = LabelId::all().collect();
        Self { workers, installed, free, weights, duties, awaiting_flows, elected }
    }

    /// Gives each label its number, and takes back those of any others.
    pub(super) fn register(&mut self, labels: &mut [InstalledLabel]) {
        let names: BTreeSet<_> = labels.iter().map(|label| &*label.name).collect();
        let gone = self.installed.extract_if(.., |name, _| !names.contains(&**name));
        self.free.extend(gone.map(|(_, (id, _))| id));
        for label in labels {
            let new = || {
                let counters = (0..self.workers).map(|_| LabelCounters::default());
                (self.free.pop_front().unwrap_or_default(), counters.collect())
            };
            label.id = self.installed.entry(label.name.clone()).or_insert_with(new).0;
        }
    }

    pub(super) fn publish(&self, labels: &[InstalledLabel]) -> Labels {
        let mut by_id = vec![];
        for InstalledLabel { name, listeners, .. } in labels {
            let Some((id, counters)) = self.installed.get(name) else { continue };
            by_id.resize_with(by_id.len().max(id.index() + 1), || None);
            let Some(place) = by_id.get_mut(id.index()) else { continue };
            *place = Some(LabelSettings {
                name: name.clone(),
                weight: self.weights.get(&**name).map_or(1, |&weight| weight.max(1)),
                listeners: u32::try_from(*listeners).unwrap_or(u32::MAX),
                duty: self.duties.get(&**name).copied().unwrap_or_default(),
                awaits_flows: self.awaiting_flows.contains(&**name),
                is_silent: self.elected.as_ref().map_or([false; 2], |elected| {
                    elected.get(&**name).map_or([true; 2], |answers| answers.map(|it| !it))
                }),
                counters: counters.clone(),
            });
        }
        Labels(by_id)
    }
}
