//! The session keys and the ACME client of a [`Sim`].

use std::{collections::BTreeMap, sync::Arc};

use tenbin_acme::{Report, Subject};
use tenbin_site::KeyRing;

use super::Sim;
use crate::state::{ManagedUpdate, Need, Needs, Unavailable, Update};

pub(super) struct Services {
    pub(super) keys: Arc<KeyRing>,
    pub(super) reports: BTreeMap<Subject, Report>,
    /// Why the controller's Secrets can't be read.
    pub(super) outage: Option<Unavailable>,
    /// Those that have been met with things as they are.
    pub(super) met: Needs,
}

impl Default for Services {
    fn default() -> Self {
        let mut keys = KeyRing::default();
        keys.rotate(0, [1; 32]);
        Self { keys: keys.into(), reports: BTreeMap::new(), outage: None, met: Needs::new() }
    }
}

impl Sim {
    pub(super) fn sync_services(&mut self) -> bool {
        let (needs, services) = (self.engine.state().managed.needs.clone(), &mut self.services);
        let unmet: Vec<_> =
            needs.iter().filter(|(need, term)| services.met.get(need) != Some(term)).collect();
        for &(need, &term) in &unmet {
            let outage = services.outage.clone().map_or(Ok(()), Err);
            let update = match need {
                Need::SessionKeys => {
                    ManagedUpdate::SessionKeys(outage.map(|()| services.keys.clone()))
                }
                Need::Certificates => ManagedUpdate::Certificates(
                    outage.map(|()| services.reports.clone().into_iter().collect()),
                ),
            };
            self.engine.update(Update::Managed(term, update));
        }
        services.met = needs.clone();
        !unmet.is_empty()
    }

    /// For a name of the namespace `n`.
    pub(super) fn report(&mut self, hostname: &str, report: Report) {
        let subject = Subject { tenant: "n".into(), hostname: hostname.into() };
        self.services.reports.insert(subject.clone(), report.clone());
        let term = self.engine.state().index.round();
        self.engine.update(Update::Managed(term, ManagedUpdate::Report(subject, report.into())));
    }
}
