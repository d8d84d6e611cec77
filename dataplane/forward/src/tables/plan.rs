//! A change of labels that is known to fit, with the slow part of making it set apart.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use tenbin_slice::{Changes, Instance, Listener, limits};

use super::{
    Builder, Health, Label, Service,
    cache::{TableCache, TableUse, Users},
    health::HealthPolicy,
    installed::{Installed, InstalledLabel, services},
    recipe::Recipe,
    slow_start::SlowStart,
};
use crate::maglev;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{count} {what} are past the limit of {limit} a chassis")]
pub struct TooLarge {
    what: &'static str,
    count: usize,
    limit: usize,
}

/// Returns the share of the limit that is used.
fn within(what: &'static str, count: usize, limit: usize) -> Result<f64, TooLarge> {
    if count > limit {
        Err(TooLarge { what, count, limit })
    } else {
        Ok(count as f64 / limit as f64)
    }
}

pub struct Plan {
    pub(super) labels: Vec<Label>,
    /// One for each label.
    pub(super) counted: Vec<InstalledLabel>,
    /// `None` if anything may have changed.
    pub(super) change: Option<Change>,
    fullness: f64,
    missing: HashSet<Arc<Recipe>>,
    pub(super) filled: Vec<(Arc<Recipe>, Arc<maglev::Table>)>,
}

/// All that differs from the labels that were installed when the plan was made.
pub(super) struct Change {
    /// Into the installed labels.
    pub(super) label: usize,
    pub(super) instances: Changes,
}

impl Plan {
    /// None for the [plan of a change](Builder::plan_change).
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// How near the labels come to the nearest limit, from 0 to 1.
    pub fn fullness(&self) -> f64 {
        self.fullness
    }

    /// Fills the new Maglev tables, which takes seconds for thousands. It needs no builder, so
    /// any thread can do it.
    pub fn fill_tables(&mut self) {
        let filled = self.missing.drain().map(|recipe| (recipe.table().into(), recipe));
        self.filled.extend(filled.map(|(table, recipe)| (recipe, table)));
    }
}

impl Builder {
    /// Says quickly whether these labels fit in one chassis.
    pub fn check(labels: &[Label]) -> Result<(), TooLarge> {
        Self::new(1).plan(labels.into()).map(drop)
    }

    /// Changes nothing. The plan holds until another is [applied](Self::apply).
    pub fn plan(&self, labels: Vec<Label>) -> Result<Plan, TooLarge> {
        within("labels", labels.len(), limits::LABELS)?;
        let mut planner = Planner::new(self, None);
        for label in &labels {
            planner.add(InstalledLabel::new(label), &label.slice.instances)?;
        }
        planner.finish(labels, None)
    }

    /// The same as [`plan`](Self::plan) for the installed labels with `changes` to one of them, at
    /// the cost of the changes. A label that is not installed has none made to it.
    pub fn plan_change(&self, label: &str, changes: &Changes) -> Result<Plan, TooLarge> {
        let changed = self.labels.iter().position(|old| *old.name == *label).unwrap_or(usize::MAX);
        let mut planner = Planner::new(self, Some(&self.maglev_tables));
        for (index, mut counted) in self.labels.iter().cloned().enumerate() {
            if index == changed {
                planner.remove(&mut counted, &changes.removed);
                planner.add(counted, &changes.added)?;
            } else {
                planner.add(counted, &[])?;
            }
        }
        let change = Change { label: changed, instances: changes.clone() };
        planner.finish(vec![], Some(change))
    }
}

/// Counts labels against the limits, and notes the Maglev tables that they lack.
struct Planner<'a> {
    builder: &'a Builder,
    /// The tables that count from the start.
    kept: Option<&'a TableCache>,
    /// Where they differ from those in `kept`.
    users: HashMap<Arc<Recipe>, Users>,
    missing: HashSet<Arc<Recipe>>,
    counted: Vec<InstalledLabel>,
    listeners: usize,
    members: usize,
    bytes: usize,
    fullness: f64,
}

impl<'a> Planner<'a> {
    fn new(builder: &'a Builder, kept: Option<&'a TableCache>) -> Self {
        let (users, missing, counted, listeners, members, fullness) = Default::default();
        let bytes = kept.map_or(0, TableCache::bytes);
        Self { builder, kept, users, missing, counted, listeners, members, bytes, fullness }
    }

    fn count(&mut self, used: &TableUse, change: fn(&mut Users, &TableUse, &mut usize)) {
        let kept = || self.kept.and_then(|kept| kept.users(&used.recipe)).unwrap_or_default();
        change(self.users.entry(used.recipe.clone()).or_insert_with(kept), used, &mut self.bytes);
    }

    fn remove(&mut self, label: &mut InstalledLabel, instances: &[Arc<Instance>]) {
        for (service, ..) in instances.iter().flat_map(|instance| services(instance)) {
            let Some(old) = self.builder.installed.get(&service) else { continue };
            label.listeners -= 1;
            label.members -= old.backends.len();
            self.count(&old.table, Users::remove);
        }
    }

    /// Counts the next label, with these instances besides what it has.
    fn add(
        &mut self,
        mut label: InstalledLabel,
        instances: &[Arc<Instance>],
    ) -> Result<(), TooLarge> {
        // Counted first, so that a label which is far too large costs no recipes.
        label.listeners +=
            instances.iter().map(|i| i.addresses.len() * i.listeners.len()).sum::<usize>();
        self.listeners += label.listeners;
        self.require("listeners", self.listeners, limits::LISTENERS)?;
        for instance in instances {
            for (service, _, spec) in services(instance) {
                let (used, members) = match self.builder.installed.get(&service) {
                    Some(old) if old.is_current(&label, instance) => {
                        (old.table.clone(), old.backends.len())
                    }
                    old => (
                        self.table_for(service, spec, old),
                        spec.backends_for(service.address).count(),
                    ),
                };
                self.count(&used, Users::add);
                label.members += members;
            }
        }
        self.members += label.members;
        self.counted.push(label);
        self.require("backends", self.members, limits::BACKENDS)
    }

    fn table_for(
        &mut self,
        service: Service,
        spec: &Listener,
        old: Option<&Installed>,
    ) -> TableUse {
        let (vip, unhealthy) = (service.address, self.builder.health.get(&service));
        let earlier = old.map(|old| &old.backends);
        let slow_start = SlowStart { listener: spec, earlier, now: self.builder.now };
        let drained = &self.builder.drains.addresses;
        let recipe = |unhealthy| {
            Recipe::new(vip, &HealthPolicy::new(spec, vip, unhealthy, drained), &slow_start)
        };
        let used = TableUse::new(recipe(unhealthy), spec, vip);
        self.need(used.recipe.clone());
        // A backend that is new to a checked listener may start as unprobed, or share a probe that
        // already has it up. Either table may be the one that is needed at once.
        if let Some(old) = old.filter(|_| spec.health_check.is_some()) {
            let endpoints = spec.backends_for(vip).map(|backend| spec.endpoint_of(backend));
            let new = endpoints.filter(|endpoint| !old.backends.contains_key(endpoint));
            let mut unhealthy = unhealthy.cloned().unwrap_or_default();
            unhealthy.extend(new.map(|endpoint| (endpoint, Health::Unprobed)));
            self.need(recipe(Some(&unhealthy)).into());
        }
        used
    }

    fn need(&mut self, recipe: Arc<Recipe>) {
        if self.builder.maglev_tables.users(&recipe).is_none() {
            self.missing.insert(recipe);
        }
    }

    fn require(&mut self, what: &'static str, count: usize, limit: usize) -> Result<(), TooLarge> {
        within(what, count, limit).map(|share| self.fullness = self.fullness.max(share))
    }

    fn finish(mut self, labels: Vec<Label>, change: Option<Change>) -> Result<Plan, TooLarge> {
        let vacancies = self.builder.slots.vacancies();
        within("backends added while old tables are in use", self.members, vacancies)?;
        self.require("bytes of Maglev tables", self.bytes, limits::TABLE_BYTES)?;
        let Self { counted, fullness, missing, .. } = self;
        Ok(Plan { labels, counted, change, fullness, missing, filled: vec![] })
    }
}
