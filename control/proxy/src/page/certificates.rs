//! The table of certificates: those that listeners have, and those that they lack.

use std::collections::HashSet;

use serde::Serialize;
use tenbin_acme::{Report, State};
use tenbin_http::{Sites, Validity};
use tenbin_server::page::{Search, SortKey, Term};
use tenbin_site::{self as document, Listener};

use super::{faults::Faults, routes::listener_has, table::Entry};
use crate::acme::{Name, Progress};

/// One expires soon with less than this left, and less than an eighth of its lifetime, as in
/// `TenbinCertificateExpires`.
const SOON_SECONDS: u64 = 14 * 86_400;

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Condition {
    Expired,
    Unusable,
    NotYetValid,
    NotIssued,
    ExpiresSoon,
    RenewalDue,
    Valid,
}

impl Condition {
    fn of(&Validity { not_before, not_after, .. }: &Validity, now: u64) -> Self {
        let soon = SOON_SECONDS.min(not_after.saturating_sub(not_before) / 8);
        match not_after.checked_sub(now) {
            None => Self::Expired,
            _ if now < not_before => Self::NotYetValid,
            Some(left) if left < soon => Self::ExpiresSoon,
            Some(_) => Self::Valid,
        }
    }
}

pub(super) struct Certificate<'a> {
    site: &'a document::Site,
    listener: &'a Listener,
    name: &'a str,
    /// All that it has, for the search.
    names: &'a [String],
    condition: Condition,
    not_after: Option<u64>,
    is_automatic: bool,
    /// Why it can't be used, or how far its order has got.
    note: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    name: String,
    site: String,
    listener: String,
    condition: Condition,
    not_after: Option<u64>,
    is_automatic: bool,
    note: Option<String>,
}

/// The first to expire first.
pub(super) fn all<'a>(
    sites: &'a Sites,
    orders: &'a Progress,
    faults: &Faults,
    now: u64,
) -> Vec<Certificate<'a>> {
    let mut all = Vec::from_iter(orders.iter().filter_map(|it| automatic(sites, it, now)));
    for site in sites.iter() {
        let document = &*site.router.site;
        let unusable: HashSet<_> = site.router.faults.iter().map(|fault| &fault.part).collect();
        let mut validities = site.certificates().peekable();
        for listener in &document.listeners {
            let base = || Certificate::unusable(document, listener);
            while let Some((_, validity)) = validities.next_if(|(name, _)| *name == listener.name) {
                let (condition, not_after) =
                    (Condition::of(validity, now), Some(validity.not_after));
                let Validity { name, names, .. } = validity;
                all.push(Certificate { name, names, condition, not_after, ..base() });
            }
            if listener.invalid {
                let note = "its certificates could not be resolved; it refuses connections";
                all.push(Certificate { note: Some(note.into()), ..base() });
            } else if !unusable.is_empty()
                && unusable.contains(&format!("listener {:?}", listener.name))
            {
                let note = faults.of_part(&document.name, "listener", &listener.name);
                all.push(Certificate { note: note.map(Into::into), ..base() });
            }
        }
    }
    all.sort_by_key(|certificate| certificate.not_after);
    all
}

fn automatic<'a>(
    sites: &Sites,
    (name, report): &'a (Name, Report),
    now: u64,
) -> Option<Certificate<'a>> {
    let listener = name.site.listeners.iter().find(|listener| listener.name == name.listener)?;
    let validity = sites.managed.validity(&name.subject.tenant, &name.subject.hostname);
    let is_issued = name.refusal.is_none() && matches!(report.state, State::Issued { .. });
    Some(Certificate {
        site: &name.site,
        listener,
        name: &name.subject.hostname,
        names: &[],
        condition: match validity.as_ref().map(|validity| Condition::of(validity, now)) {
            None => Condition::NotIssued,
            Some(Condition::Valid) if !is_issued => Condition::RenewalDue,
            Some(condition) => condition,
        },
        not_after: validity.map(|validity| validity.not_after),
        is_automatic: true,
        note: Some(name.refusal.clone().unwrap_or_else(|| report.state.to_string())),
    })
}

impl<'a> Certificate<'a> {
    fn unusable(site: &'a document::Site, listener: &'a Listener) -> Self {
        let (name, condition) = (listener.hostname.as_deref().unwrap_or(""), Condition::Unusable);
        Self {
            site,
            listener,
            name,
            names: &[],
            condition,
            not_after: None,
            is_automatic: false,
            note: None,
        }
    }

    pub(super) fn row(self) -> Row {
        let Self { site, listener, name, condition, not_after, is_automatic, note, .. } = self;
        let (name, site, listener) = (name.into(), site.name.clone(), listener.name.clone());
        Row { name, site, listener, condition, not_after, is_automatic, note }
    }
}

impl<'a> Entry<'a> for Certificate<'a> {
    type Condition = Condition;

    fn site(&self) -> &'a str {
        &self.site.name
    }

    fn problem(&self) -> Option<Condition> {
        (self.condition != Condition::Valid).then_some(self.condition)
    }

    fn is_found(&self, search: &Search) -> bool {
        let names = || self.names.iter().map(String::as_str).chain([self.name]);
        search.all(|term| match term {
            Term::Text(it)
                if it.is_in(&self.site.name) || names().any(|name| it.is_in_hostname(name)) =>
            {
                true
            }
            _ => listener_has(self.site, self.listener, term),
        })
    }

    fn sort_key(&self, column: &str) -> SortKey<'a> {
        match column {
            "name" => SortKey::Text(self.name),
            "site" => SortKey::Text(&self.site.name),
            "expires" => SortKey::Number(self.not_after.unwrap_or_default()),
            _ => SortKey::Number(self.condition as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Condition::*, *};

    #[test]
    fn a_short_lived_certificate_expires_soon_only_in_its_last_eighth() {
        for (days, day, condition) in [
            (8, 0, NotYetValid),
            (8, 8, Valid),
            (8, 9, ExpiresSoon),
            (8, 10, Expired),
            (365, 352, Valid),
            (365, 353, ExpiresSoon),
        ] {
            let [not_before, not_after, now] = [1, 1 + days, day].map(|day| day * 86_400);
            let validity = Validity { name: String::new(), names: vec![], not_before, not_after };
            assert_eq!(Condition::of(&validity, now), condition, "day {day} of {days}");
        }
    }
}
