//! A change of labels that is known to fit, with the slow part of making it set apart.

use std::sync::Arc;

use foldhash::HashSet;
use tenbin_slice::{Listener, limits};

use super::{
    Builder, Health, Label, Service, health::Triage, installed::Installed, recipe::Recipe,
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
    fullness: f64,
    missing: HashSet<Recipe>,
    pub(super) filled: Vec<(Recipe, Arc<maglev::Table>)>,
}

impl Plan {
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

    /// A backend that is new to a checked listener may start as unprobed, or share a probe that
    /// already has it up. Either table may be the one that is needed at once.
    fn recipe_before_probes(&self, old: &Installed, spec: &Listener) -> Option<Recipe> {
        let service = old.listener.service;
        spec.health_check.as_ref()?;
        let mut ailing = self.health.get(&service).cloned().unwrap_or_default();
        let endpoints = spec.backends_for(service.address).map(|backend| spec.endpoint_of(backend));
        ailing.extend(
            endpoints.filter(|e| !old.seats.contains_key(e)).map(|e| (e, Health::Unprobed)),
        );
        let recipe = |ailing| {
            Recipe::new(spec, service.address, &Triage::new(spec, service.address, ailing))
        };
        Some(recipe(Some(&ailing))).filter(|early| {
            *early != recipe(self.health.get(&service)) && self.maglev_tables.get(early).is_none()
        })
    }

    /// Changes nothing. The plan holds until another is [applied](Self::apply).
    pub fn plan(&self, labels: Vec<Label>) -> Result<Plan, TooLarge> {
        within("labels", labels.len(), limits::LABELS)?;
        let (mut missing, mut counted) = (HashSet::default(), HashSet::default());
        counted.reserve(self.installed.len());
        let (mut listeners, mut members, mut bytes, mut fullness) = (0, 0, 0, 0.0_f64);
        for label in &labels {
            // Counted first, so that a label which is far too large costs no recipes.
            listeners += label
                .slice
                .instances
                .iter()
                .map(|i| i.addresses.len() * i.listeners.len())
                .sum::<usize>();
            fullness = fullness.max(within("listeners", listeners, limits::LISTENERS)?);
            for (instance, vip, spec) in label.slice.listeners() {
                let service = Service::new(vip, spec);
                let (is_first_user, backends, table_bytes) = match self.installed.get(&service) {
                    Some(old) if old.is_current(label, instance) => (
                        counted.insert(Arc::as_ptr(&old.listener.table)),
                        old.seats.len(),
                        old.table_bytes,
                    ),
                    old => {
                        missing.extend(old.and_then(|old| self.recipe_before_probes(old, spec)));
                        let recipe = Recipe::new(
                            spec,
                            vip,
                            &Triage::new(spec, vip, self.health.get(&service)),
                        );
                        let is_first_user = match self.maglev_tables.get(&recipe) {
                            Some(table) => counted.insert(Arc::as_ptr(&table)),
                            None => missing.insert(recipe),
                        };
                        (
                            is_first_user,
                            spec.backends_for(vip).count(),
                            Recipe::most_bytes(spec, vip),
                        )
                    }
                };
                members += backends;
                // Health can give any checked listener a table of its own.
                bytes += if is_first_user || spec.health_check.is_some() { table_bytes } else { 0 };
            }
            fullness = fullness.max(within("backends", members, limits::BACKENDS)?);
        }
        within("backends added while old tables are in use", members, self.roster.vacancies())?;
        fullness = fullness.max(within("bytes of Maglev tables", bytes, limits::TABLE_BYTES)?);
        Ok(Plan { labels, fullness, missing, filled: vec![] })
    }
}
