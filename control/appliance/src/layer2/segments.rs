//! The ports and VLANs on which a label is spoken for.

use ipnet::IpNet;
use tenbin_api::Family;
use tenbin_forward::{Mac, PortId};
use tenbin_slice::Prefix;

use super::advert::Advert;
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

fn prefixes(label: &config::Label) -> impl Iterator<Item = IpNet> + Clone {
    let nat = label.nat_addresses.iter().map(|&address| address.into());
    label.vip_ranges.iter().map(|range| range.0).chain(nat)
}

impl Segments {
    /// Those with a subnet that it lies in, or else all of its family, whose hosts may have an
    /// on-link route to it.
    pub(super) fn of(&self, prefix: IpNet) -> impl Iterator<Item = &Segment> {
        let test = if self.is_on_link(prefix) { Segment::has } else { Segment::has_family_of };
        self.0.iter().filter(move |segment| test(segment, prefix))
    }

    /// A routed address counts only if the label has no other, or every segment would be the label's.
    fn of_label(&self, label: &config::Label) -> impl Iterator<Item = &Segment> {
        let has_on_link = prefixes(label).any(|prefix| self.is_on_link(prefix));
        let counted = prefixes(label).filter(move |&it| self.is_on_link(it) == has_on_link);
        counted.flat_map(|prefix| self.of(prefix))
    }

    fn is_on_link(&self, prefix: IpNet) -> bool {
        self.0.iter().any(|segment| segment.has(prefix))
    }

    /// Those of a label that are up. Holders need only one in common, so a few will do.
    pub(super) fn for_adverts(&self, label: &config::Label) -> Vec<&Segment> {
        const MOST: usize = 4;
        let all = self.of_label(label).filter(|segment| segment.is_up);
        let mut chosen = Vec::<&Segment>::new();
        for segment in all {
            if chosen.len() < MOST && chosen.iter().all(|other| other.port != segment.port) {
                chosen.push(segment);
            }
        }
        chosen
    }

    /// Whether an advert is about this label, and has come by a segment on which ARP could do as much.
    pub(super) fn admit(&self, label: &config::Label, port: PortId, advert: &Advert) -> bool {
        let overlaps = |&theirs| label.vip_ranges.iter().any(|ours| ours.overlaps(Prefix(theirs)));
        advert.vip_ranges.iter().any(overlaps) && self.of_label(label).any(|it| it.port == port)
    }

    /// Whether some of a label's addresses can't be reached, for all their segments are down.
    pub(super) fn are_cut_off(&self, label: &config::Label, family: Family) -> bool {
        let mut own = prefixes(label).filter(|prefix| Family::of(prefix.addr()) == family);
        own.any(|prefix| {
            self.of(prefix).map(|it| it.is_up).reduce(|any, up| any || up) == Some(false)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advert_counts_only_from_the_labels_own_segment_and_fleet() {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/flat.toml");
        let label = &mut config::Chassis::read(example.as_ref()).unwrap().labels[0];
        // An address that is routed opens no further segment.
        label.nat_addresses.push([192, 0, 2, 65].into());
        let segment = |(port, subnets): (PortId, [&str; 2])| Segment {
            port,
            mac: [2; 6],
            subnets: subnets.map(|subnet| subnet.parse().unwrap()).into(),
            is_up: true,
        };
        let subnets =
            [["198.51.100.0/25", "2001:db8:100::/64"], ["198.51.100.128/25", "2001:db8:200::/64"]];
        let segments = Segments((0..).zip(subnets).map(segment).collect());
        let admits = |port, range: &str| {
            let (chassis, name, claims) = Default::default();
            let vip_ranges = vec![range.parse().unwrap()];
            segments.admit(
                label,
                port,
                &Advert { chassis, incarnation: 1, label: name, vip_ranges, claims },
            )
        };
        let (ours, theirs) = ("198.51.100.96/27", "198.51.100.64/28");
        assert_eq!([admits(0, ours), admits(1, ours), admits(0, theirs)], [true, false, false]);
    }
}
