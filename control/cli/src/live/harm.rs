//! What a slice would leave unserved, for `diff` and `push` to warn of.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
};

use tenbin_api::{Status, UnservedListener};
use tenbin_forward::{Service, Unserved};
use tenbin_slice::Slice;

use crate::output::first_lines;

/// The backends that any holder has drained.
pub(super) struct Drained(BTreeSet<IpAddr>);

impl Drained {
    pub(super) fn on<'a>(holders: impl IntoIterator<Item = &'a Status>) -> Self {
        Self(holders.into_iter().flat_map(|it| &it.drained_backends).map(|it| it.address).collect())
    }

    /// A warning for each listener that no backend could serve on one of its VIPs.
    pub(super) fn unserved(&self, slice: &Slice) -> Vec<String> {
        let warnings = slice.listeners().filter_map(|(instance, vip, listener)| {
            let reason = Unserved::of(listener, vip, &self.0)?.reason(vip).into();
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
                slice.listeners().filter(|&(_, vip, it)| Unserved::of(it, vip, &self.0).is_none());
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
