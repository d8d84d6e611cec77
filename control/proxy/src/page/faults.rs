//! The faults that `tenbin status` lists, by site and by part.

use std::collections::{BTreeMap, HashMap};

use tenbin_http::Sites;

use crate::{acme::Progress, faults};

/// The reasons for each part of one site.
pub(super) type ByPart = BTreeMap<String, Vec<String>>;

pub(super) struct Faults(HashMap<String, ByPart>);

impl Faults {
    pub(super) fn new(sites: &Sites, orders: &Progress) -> Self {
        let mut all = HashMap::<_, ByPart>::new();
        for fault in faults::now(sites, orders) {
            let is_route = fault.part.starts_with("route ");
            let reason = if is_route { without_quotes(&fault.reason) } else { fault.reason };
            all.entry(fault.site).or_default().entry(fault.part).or_default().push(reason);
        }
        Self(all)
    }

    pub(super) fn of_site(&self, site: &str) -> Option<&ByPart> {
        self.0.get(site)
    }

    /// The first of a `route` or a `listener`.
    pub(super) fn of_part(&self, site: &str, kind: &str, name: &str) -> Option<&str> {
        Some(self.of_site(site)?.get(&format!("{kind} {name:?}"))?.first()?)
    }
}

/// A route's fault quotes a regular expression, which may be of a header with a token.
fn without_quotes(reason: &str) -> String {
    match reason.split_once('"').zip(reason.rsplit_once('"')) {
        Some(((before, _), (_, after))) => format!("{before}\"\u{2026}\"{after}"),
        None => reason.into(),
    }
}
