//! A label as the chassis holds it.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use axum::http::StatusCode;
use tenbin_api::{Family, Problem, SliceVersion, Written};
use tenbin_forward::Label;
use tenbin_slice::{Changes, Edition, Instance, Slice};

use crate::config::{self, Chassis};

pub(super) const NEVER_PUSHED: &str = "awaiting its first push";

/// Every label, and the chassis file that they come from.
pub(crate) struct Snapshot {
    /// Grows with each change.
    pub(crate) revision: u64,
    pub(crate) chassis: Arc<Chassis>,
    pub(crate) held: Vec<Arc<Held>>,
}

impl Snapshot {
    pub(crate) fn get(&self, name: &str) -> Option<&Arc<Held>> {
        self.held.iter().find(|held| held.name() == name)
    }

    pub(crate) fn require(&self, name: &str) -> Result<&Arc<Held>, Problem> {
        self.get(name).ok_or_else(|| {
            Problem::new(
                StatusCode::NOT_FOUND,
                format_args!("this chassis does not hold label {name:?}"),
            )
        })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.held.iter().map(|held| held.name().into())
    }

    /// With this in place of the label of its name.
    pub(super) fn with(&self, new: &Arc<Held>) -> Self {
        let held = self.held.iter().map(|old| if old.name() == new.name() { new } else { old });
        Self {
            revision: self.revision + 1,
            chassis: self.chassis.clone(),
            held: held.cloned().collect(),
        }
    }

    pub(crate) fn for_tables(&self) -> Vec<Label> {
        self.held.iter().map(|held| held.for_tables()).collect()
    }

    /// For each label that is in either.
    pub(crate) fn changes_since(&self, old: &[Arc<Held>]) -> Vec<(String, Changes)> {
        let instances = |held: &Held| held.edition.slice().instances.clone();
        let gone = old.iter().filter(|old| self.get(old.name()).is_none());
        let gone =
            gone.map(|old| (old.name().into(), Changes { removed: instances(old), added: vec![] }));
        let present = self.held.iter().map(|held| {
            let changes = match old.iter().find(|old| old.name() == held.name()) {
                Some(old) => held.edition.changes_since(&old.edition),
                None => Changes { removed: vec![], added: instances(held) },
            };
            (held.name().into(), changes)
        });
        gone.chain(present).collect()
    }
}

#[derive(Clone)]
pub(crate) struct Held {
    pub(crate) settings: config::Label,
    pub(crate) edition: Edition,
    /// Why there is no slice, in which case the edition is an empty one.
    pub(crate) lacking: Option<String>,
    /// `None` without a slice, or if a file owns it.
    pub(crate) version: Option<SliceVersion>,
    /// How many pushes have vouched for the slice since the start, and when the last did.
    pub(crate) pushes: (u64, Option<u64>),
    /// With how many instances have each. It keeps its `Arc` while the addresses stay the same.
    pub(crate) vips: Arc<BTreeMap<IpAddr, usize>>,
    /// For each family of VIP: how many of its backends are of the other.
    pub(super) crossings: [usize; 2],
}

impl Held {
    pub(super) fn without_slice(settings: &config::Label, why: String) -> Self {
        Self {
            settings: settings.clone(),
            edition: Edition::new(Slice::empty(&settings.name)),
            lacking: Some(why),
            version: None,
            pushes: (0, None),
            vips: Arc::default(),
            crossings: [0; 2],
        }
    }

    /// At the cost of what has changed, which is also returned.
    pub(super) fn with_edition(&self, edition: Edition) -> (Self, Changes) {
        let changes = edition.changes_since(&self.edition);
        let mut held = Self { edition, lacking: None, ..self.clone() };
        let [removed, added] = [&changes.removed, &changes.added].map(|instances| {
            let mut vips = Vec::from_iter(instances.iter().flat_map(|i| &i.addresses).copied());
            vips.sort_unstable();
            vips
        });
        if removed != added {
            let vips = Arc::make_mut(&mut held.vips);
            added.into_iter().for_each(|vip| *vips.entry(vip).or_default() += 1);
            for vip in removed {
                if *vips.entry(vip).and_modify(|users| *users -= 1).or_default() == 0 {
                    vips.remove(&vip);
                }
            }
        }
        for family in Family::ALL {
            let count = |instances| {
                let crosses = |&(vip, backend): &_| {
                    Family::of(vip) == family && Family::of(backend) != family
                };
                backends_by_vip(instances).filter(crosses).count()
            };
            let crossings = &mut held.crossings[family as usize];
            *crossings = *crossings + count(&changes.added) - count(&changes.removed);
        }
        (held, changes)
    }

    pub(crate) fn name(&self) -> &str {
        &self.settings.name
    }

    pub(crate) fn has_vips(&self, family: Family) -> bool {
        let ends = [self.vips.first_key_value(), self.vips.last_key_value()];
        ends[family as usize].is_some_and(|(&vip, _)| Family::of(vip) == family)
    }

    /// The families in which packets for the VIPs of one travel.
    pub(crate) fn families_behind(
        &self,
        vips: Family,
    ) -> impl Iterator<Item = Family> + Clone + use<> {
        let crosses = self.crossings[vips as usize] > 0;
        Family::ALL.into_iter().filter(move |&family| family == vips || crosses)
    }

    /// All that tells one slice of the label from another.
    pub(crate) fn summary(&self) -> Written {
        let (edition, label) = (&self.edition, self.name().into());
        Written {
            label,
            digest: edition.digest().to_string(),
            owner: edition.owner().clone(),
            generation: edition.generation(),
            warnings: vec![],
        }
    }

    pub(super) fn for_tables(&self) -> Label {
        Label {
            slice: self.edition.slice().clone(),
            vip_ranges: self.settings.vip_ranges.clone(),
            nat_addresses: self.settings.nat_addresses.clone(),
            answers_neighbours: self.settings.answer_neighbours,
        }
    }
}

/// A pair for each use of a backend.
pub(crate) fn backends_by_vip(
    instances: &[Arc<Instance>],
) -> impl Iterator<Item = (IpAddr, IpAddr)> {
    let vips = instances
        .iter()
        .flat_map(|instance| instance.addresses.iter().map(move |&vip| (instance, vip)));
    vips.flat_map(|(instance, vip)| {
        let backends =
            instance.listeners.iter().flat_map(move |listener| listener.backends_for(vip));
        backends.map(move |backend| (vip, backend.address))
    })
}
