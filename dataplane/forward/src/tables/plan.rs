//! A change of labels that is known to fit, with the slow part of making it set apart.

use std::sync::Arc;

use foldhash::HashSet;
use tenbin_slice::limits;

use super::{Builder, Label, Service, health::Triage, recipe::Recipe};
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

    /// Changes nothing. The plan holds until another is [applied](Self::apply).
    pub fn plan(&self, labels: Vec<Label>) -> Result<Plan, TooLarge> {
        let listeners = || labels.iter().flat_map(|l| l.slice.listeners().map(move |it| (l, it)));
        within("labels", labels.len(), limits::LABELS)?;
        let mut fullness = within("listeners", listeners().count(), limits::LISTENERS)?;
        let members = listeners().map(|(_, (_, vip, spec))| spec.backends_for(vip).count()).sum();
        fullness = fullness.max(within("backends", members, limits::BACKENDS)?);
        within("backends added while old tables are in use", members, self.roster.vacancies())?;

        let (mut missing, mut counted, mut bytes) = (HashSet::default(), HashSet::default(), 0);
        for (label, (instance, vip, spec)) in listeners() {
            let service = Service::new(vip, spec);
            let is_first_user = match self.installed.get(&service) {
                Some(old) if old.is_current(label, instance) => {
                    counted.insert(Arc::as_ptr(&old.listener.table))
                }
                _ => {
                    let triage = Triage::new(spec, vip, self.health.get(&service));
                    let recipe = Recipe::new(spec, vip, &triage);
                    match self.maglev_tables.get(&recipe) {
                        Some(table) => counted.insert(Arc::as_ptr(&table)),
                        None => missing.insert(recipe),
                    }
                }
            };
            // Health can give any checked listener a table of its own.
            if is_first_user || spec.health_check.is_some() {
                bytes += Recipe::most_bytes(spec, vip);
            }
        }
        fullness = fullness.max(within("bytes of Maglev tables", bytes, limits::TABLE_BYTES)?);
        Ok(Plan { labels, fullness, missing, filled: vec![] })
    }
}
