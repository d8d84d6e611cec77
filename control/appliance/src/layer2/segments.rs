//! The ports and VLANs on which a label is spoken for.

use ipnet::IpNet;
use tenbin_api::Family;
use tenbin_forward::{Mac, PortId};

use crate::config;

/// A port or a VLAN.
pub(super) struct Segment {
    pub(super) port: PortId,
    pub(super) mac: Mac,
    pub(super) subnets: Vec<IpNet>,
    pub(super) is_up: bool,
}

impl Segment {
    fn has(&self, prefix: IpNet) -> bool {
        self.subnets.iter().any(|subnet| subnet.contains(&prefix) || prefix.contains(subnet))
    }

    fn has_family_of(&self, prefix: IpNet) -> bool {
        self.subnets.iter().any(|subnet| Family::of(subnet.addr()) == Family::of(prefix.addr()))
    }
}

pub(super) struct Segments(pub(super) Vec<Segment>);

pub(super) fn prefixes(label: &config::Label) -> impl Iterator<Item = IpNet> + Clone {
    let nat = label.nat_addresses.iter().map(|&address| address.into());
    label.vip_ranges.iter().map(|range| range.0).chain(nat)
}

impl Segments {
    /// Those with a subnet that it lies in, or else all of its family, whose hosts may have an
    /// on-link route to it.
    pub(super) fn of(&self, prefix: IpNet) -> impl Iterator<Item = &Segment> {
        let is_on_link = self.0.iter().any(|segment| segment.has(prefix));
        let test = if is_on_link { Segment::has } else { Segment::has_family_of };
        self.0.iter().filter(move |segment| test(segment, prefix))
    }

    /// Those of a label that are up. Holders need only one in common, so a few will do.
    pub(super) fn for_adverts(&self, label: &config::Label) -> Vec<&Segment> {
        const MOST: usize = 4;
        let all =
            prefixes(label).flat_map(|prefix| self.of(prefix)).filter(|segment| segment.is_up);
        let mut chosen = Vec::<&Segment>::new();
        for segment in all {
            if chosen.len() < MOST && chosen.iter().all(|other| other.port != segment.port) {
                chosen.push(segment);
            }
        }
        chosen
    }

    /// Whether some of a label's addresses can't be reached, for all their segments are down.
    pub(super) fn are_cut_off(&self, label: &config::Label, family: Family) -> bool {
        let mut own = prefixes(label).filter(|prefix| Family::of(prefix.addr()) == family);
        own.any(|prefix| {
            self.of(prefix).map(|it| it.is_up).reduce(|any, up| any || up) == Some(false)
        })
    }
}
