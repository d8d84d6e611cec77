//! The VIPs that are free.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use super::placement::Site;
use crate::{kinds::Family, leader::View};

/// A bound for IPv6 ranges that the label's holders disagree on.
const MOST_SEARCHED: usize = 1 << 17;

pub(super) struct Pool<'a> {
    taken: HashSet<IpAddr>,
    /// These are kept for the Gateways that name them.
    asked_for: HashSet<IpAddr>,
    /// For each label and family, how many addresses from the start are known not to be free.
    searched: HashMap<(&'a str, Family), usize>,
}

impl<'a> Pool<'a> {
    pub(super) fn new(view: &View) -> Self {
        let asked_for = view.snapshot.gateways.values().flat_map(|gateway| &gateway.spec.addresses);
        Self {
            taken: view.snapshot.claims.values().map(|claim| claim.spec.address).collect(),
            asked_for: asked_for.filter_map(|address| address.value.parse().ok()).collect(),
            searched: HashMap::new(),
        }
    }

    pub(super) fn take(&mut self, site: Site, address: IpAddr) -> bool {
        site.label.is_writable() && self.taken.insert(address)
    }

    /// The lowest. It passes over each range's first address, and IPv4's last.
    pub(super) fn take_any(&mut self, site: Site<'a>, family: Family) -> Option<IpAddr> {
        let holder = site.label.holders.first().filter(|_| site.label.is_writable())?;
        let ranges = holder.vip_ranges.iter().map(|range| range.0);
        let hosts = ranges.filter(|range| Family::of(range.addr()) == family).flat_map(|range| {
            range.hosts().skip(usize::from(family == Family::IPv6 && range.prefix_len() < 127))
        });
        let searched = self.searched.entry((site.name, family)).or_default();
        let mut rest = hosts.take(MOST_SEARCHED).skip(*searched).inspect(|_| *searched += 1);
        rest.find(|&address| {
            site.label.has_vip(address)
                && !self.asked_for.contains(&address)
                && self.taken.insert(address)
        })
    }
}
