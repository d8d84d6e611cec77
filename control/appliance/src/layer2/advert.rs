//! What the holders of a label tell each other over the data network, as VRRP's routers do.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tenbin_forward::Mac;
use tenbin_worker::ADVERT_ETHER_TYPE;

use crate::config::advertised_name;

const FORMAT: &[u8] = b"tenbin advert 1\n";
/// It keeps an advert within the smallest MTU.
pub(super) const MOST_RANGES: usize = 8;

/// A holder's standing in one address family.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Claim {
    /// That of its routes. `None` if it can't serve.
    pub(super) metric: Option<u32>,
    /// Those of the holder that answers.
    pub(super) lacks_flows: bool,
    pub(super) answers: bool,
    /// Since it last forwarded a packet. After a partition, the idler one was cut off.
    pub(super) idle_millis: u32,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Advert {
    pub(super) chassis: String,
    /// As in its beats.
    pub(super) incarnation: u64,
    pub(super) label: String,
    /// They tell the label from another fleet's of the same name.
    pub(super) vip_ranges: Vec<IpNet>,
    /// For IPv4 and IPv6.
    pub(super) claims: [Claim; 2],
}

impl Advert {
    pub(super) fn read(frame: &[u8]) -> Option<Self> {
        let json = frame.get(14..)?.strip_prefix(FORMAT)?;
        // Padding may follow.
        let advert = Self::deserialize(&mut serde_json::Deserializer::from_slice(json)).ok()?;
        Some(Self { chassis: advertised_name(&advert.chassis), ..advert })
    }

    /// A broadcast, since a virtual function may be refused a multicast group.
    pub(super) fn to_frame(&self, source: Mac) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("an advert has only plain fields");
        [&[0xff; 6][..], &source, &ADVERT_ETHER_TYPE.to_be_bytes(), FORMAT, &json].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_advert_fits_the_smallest_mtu_and_a_later_releases_is_read() {
        let advert = Advert {
            chassis: advertised_name(&"\u{1}".repeat(1000)),
            incarnation: u64::MAX,
            label: "a".repeat(63),
            vip_ranges: vec![IpNet::from(std::net::IpAddr::from([0xab_u8; 16])); MOST_RANGES],
            claims: [Claim { metric: Some(2000), idle_millis: u32::MAX, ..Claim::default() }; 2],
        };
        let mut frame = advert.to_frame([2; 6]);
        assert!(frame.len() <= 14 + 1280, "{}", frame.len());
        frame.pop();
        frame.extend(b",\"later\":1}\0\0");
        assert_eq!(Advert::read(&frame), Some(advert));
    }
}
