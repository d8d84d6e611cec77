//! The labels whose traffic may just have moved here, ahead of its flows' records.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Listener, Tables, installed::InstalledLabel};

#[derive(Default)]
pub(super) struct Awaiting {
    pub(super) labels: BTreeSet<String>,
    nat_addresses: BTreeSet<IpAddr>,
}

impl Awaiting {
    pub(super) fn new(labels: BTreeSet<String>, installed: &[InstalledLabel]) -> Self {
        let named = installed.iter().filter(|label| labels.contains(&*label.name));
        let nat_addresses = named.flat_map(|label| label.nat_addresses.iter().copied()).collect();
        Self { labels, nat_addresses }
    }
}

impl Tables {
    #[inline]
    pub(crate) fn awaits_flows_of(&self, listener: &Listener) -> bool {
        let labels = &self.awaiting.labels;
        self.sharing.awaits_flows || (!labels.is_empty() && labels.contains(&*listener.label))
    }

    #[inline]
    pub(crate) fn awaits_flows_to(&self, nat_address: IpAddr) -> bool {
        self.sharing.awaits_flows || self.awaiting.nat_addresses.contains(&nat_address)
    }
}
