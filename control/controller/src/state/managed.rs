//! What the leader keeps in its own Secrets for the proxies: session keys, and ACME's certificates.
//! Neither is read until a reconciler needs it.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
};

use tenbin_acme::{CertificateRequest, CertificateRequests, Report, Subject};
use tenbin_site::KeyRing;

use super::topic::{Changes, Topic};
use crate::names::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Need {
    SessionKeys,
    Certificates,
}

/// Each with the term in which it is needed.
pub(crate) type Needs = BTreeMap<Need, u64>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unavailable {
    pub(crate) why: String,
    /// It is no outage: somebody must mend it.
    pub(crate) is_lasting: bool,
}

pub(crate) enum ManagedUpdate {
    SessionKeys(Result<Arc<KeyRing>, Unavailable>),
    /// All that are stored.
    Certificates(Result<Vec<(Subject, Report)>, Unavailable>),
    Report(Subject, Box<Report>),
}

#[derive(Default)]
pub(crate) struct Managed {
    pub(crate) needs: Needs,
    /// Both are `None` until they have been tried.
    pub(super) session_keys: Option<Result<Arc<KeyRing>, Unavailable>>,
    pub(super) certificates: Option<Result<(), Unavailable>>,
    pub(crate) reports: HashMap<Subject, Report>,
    /// By Gateway.
    pub(crate) requests: BTreeMap<Key, BTreeMap<Subject, CertificateRequest>>,
    /// Of the requests.
    pub(crate) version: u64,
}

impl Managed {
    pub(super) fn update(&mut self, term: u64, update: ManagedUpdate, changes: &mut Changes) {
        let need = if let ManagedUpdate::SessionKeys(_) = update {
            Need::SessionKeys
        } else {
            Need::Certificates
        };
        if self.needs.get(&need) != Some(&term) {
            return;
        }
        match update {
            // A failure doesn't undo what was read.
            ManagedUpdate::SessionKeys(Err(_)) if matches!(self.session_keys, Some(Ok(_))) => {}
            ManagedUpdate::SessionKeys(keys) => {
                if self.session_keys.replace(keys) != self.session_keys {
                    changes.touch(Topic::Managed(need));
                }
            }
            ManagedUpdate::Certificates(all) => {
                let loaded = all.map(|all| self.reports = all.into_iter().collect());
                if self.certificates.replace(loaded) != self.certificates {
                    changes.touch(Topic::Managed(need));
                }
            }
            ManagedUpdate::Report(subject, report) => {
                changes.touch(Topic::Certificate(&subject));
                self.reports.remove(&subject);
                self.reports.extend((*report != Report::default()).then_some((subject, *report)));
            }
        }
    }

    pub(super) fn set_requests(
        &mut self,
        gateway: Key,
        requests: BTreeMap<Subject, CertificateRequest>,
    ) {
        self.requests.remove(&gateway);
        self.requests.extend((!requests.is_empty()).then_some((gateway, requests)));
        self.version += 1;
    }

    /// Two Gateways of a tenant may have one name, as while it moves from one to the other.
    pub(crate) fn merged_requests(&self) -> CertificateRequests {
        let mut all = BTreeMap::new();
        for (subject, new) in self.requests.values().flatten() {
            match all.entry(subject.clone()) {
                Entry::Vacant(place) => drop(place.insert(new.clone())),
                Entry::Occupied(_) if new.obstacle.is_some() => {}
                Entry::Occupied(mut old) if old.get().obstacle.is_some() => {
                    let authority = old.get().authority.clone();
                    old.insert(CertificateRequest { authority, ..new.clone() });
                }
                Entry::Occupied(old) => {
                    let old: &mut CertificateRequest = old.into_mut();
                    old.addresses.listed.extend(&new.addresses.listed);
                    old.published.take_if(|token| Some(&*token) != new.published.as_ref());
                }
            }
        }
        all.into()
    }

    pub(super) fn stand_down(&mut self) {
        *self = Self { version: self.version + 1, ..Self::default() };
    }
}
