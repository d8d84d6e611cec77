//! What a slice would leave unserved, for `diff` and `push` to warn of.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
};

use tenbin_api::{Family, Status, UnservedListener};
use tenbin_forward::Service;
use tenbin_slice::{Listener, Slice};

use crate::output::first_lines;

/// The backends that any holder has drained.
pub(super) struct Drained(BTreeSet<IpAddr>);

impl Drained {
    pub(super) fn on<'a>(holders: impl IntoIterator<Item = &'a Status>) -> Self {
        Self(holders.into_iter().flat_map(|it| &it.drained_backends).map(|it| it.address).collect())
    }

    fn why_unserved(&self, vip: IpAddr, listener: &Listener) -> Option<String> {
        let mut weighted =
            listener.backends_for(vip).filter(|backend| backend.weight > 0).peekable();
        match (listener.backends_for(vip).next(), weighted.peek()) {
            (None, _) => Some(format!("has no backend for {}", Family::of(vip))),
            (_, None) => Some("has only backends of weight 0".into()),
            _ => weighted
                .all(|it| self.0.contains(&it.address))
                .then(|| "has only drained backends".into()),
        }
    }

    /// A warning for each listener that no backend could serve on one of its VIPs.
    pub(super) fn unserved(&self, slice: &Slice) -> Vec<String> {
        let warnings = slice.listeners().filter_map(|(instance, vip, listener)| {
            let reason = self.why_unserved(vip, listener)?;
            let (protocol, vip) =
                (listener.protocol, Service::new(vip, listener).endpoint().into());
            Some(
                UnservedListener { instance: instance.name.clone(), protocol, vip, reason }
                    .to_string(),
            )
        });
        first_lines(warnings, "listeners have no backend to use")
    }

    /// In words, if the change ends most of the label's service.
    pub(super) fn mass_removal(&self, old: &Slice, new: &Slice) -> Option<String> {
        let [before, after] = [old, new].map(|slice| {
            let served =
                slice.listeners().filter(|&(_, vip, it)| self.why_unserved(vip, it).is_none());
            HashSet::<_>::from_iter(served.map(|(_, vip, listener)| Service::new(vip, listener)))
        });
        mass_removal(
            before.difference(&after).count(),
            before.len(),
            &format!("listeners of {}", new.label),
        )
    }
}

/// `what` is in the plural.
pub(super) fn mass_removal(lost: usize, all: usize, what: &str) -> Option<String> {
    let which = match lost {
        _ if 2 * lost <= all => return None,
        _ if lost == all => format!("all the {what}"),
        _ => format!("{lost} of the {all} {what}"),
    };
    Some(format!("this takes {which} out of service"))
}
