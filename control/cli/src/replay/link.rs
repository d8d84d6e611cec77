//! Turns whatever link layer was captured into the untagged Ethernet that a port would receive.

use anyhow::{Result, bail};
use etherparse::EtherType;
use pcap_file::DataLink;

use super::chassis::{PORT_MAC, ROUTER_MAC};

const VLAN_TAGS: [EtherType; 3] = [
    EtherType::VLAN_TAGGED_FRAME,
    EtherType::PROVIDER_BRIDGING,
    EtherType::VLAN_DOUBLE_TAGGED_FRAME,
];

/// What comes before the network layer.
#[derive(Clone, Copy)]
pub(super) enum Link {
    /// A header of `len` bytes, with an EtherType at `type_at`.
    Typed { type_at: usize, len: usize },
    /// So many bytes, then IP. BSD loopback's family numbers differ between systems, so the IP
    /// version decides.
    Bare(usize),
}

impl TryFrom<DataLink> for Link {
    type Error = anyhow::Error;

    fn try_from(link: DataLink) -> Result<Self> {
        Ok(match link {
            DataLink::ETHERNET => Self::Typed { type_at: 12, len: 14 },
            DataLink::LINUX_SLL => Self::Typed { type_at: 14, len: 16 },
            DataLink::LINUX_SLL2 => Self::Typed { type_at: 0, len: 20 },
            // Old files carry their system's own number for raw IP.
            DataLink::RAW | DataLink::IPV4 | DataLink::IPV6 | DataLink::Unknown(12 | 14) => {
                Self::Bare(0)
            }
            DataLink::NULL | DataLink::LOOP => Self::Bare(4),
            _ => bail!(
                "the link type {link:?} ({}) is not Ethernet, Linux cooked, raw IP or BSD loopback",
                u32::from(link)
            ),
        })
    }
}

impl Link {
    /// `None` if the packet ends inside its link header.
    pub(super) fn to_ethernet(self, data: &[u8]) -> Option<Vec<u8>> {
        let ether_type = |bytes: &[u8]| Some(EtherType(u16::from_be_bytes(*bytes.first_chunk()?)));
        let (mut kind, mut payload) = match self {
            Self::Typed { type_at, len } => (ether_type(data.get(type_at..)?)?, data.get(len..)?),
            Self::Bare(len) if data.get(len)? >> 4 == 6 => (EtherType::IPV6, &data[len..]),
            Self::Bare(len) => (EtherType::IPV4, &data[len..]),
        };
        while VLAN_TAGS.contains(&kind) {
            (kind, payload) = (ether_type(payload.get(2..)?)?, payload.get(4..)?);
        }
        Some([&PORT_MAC, &ROUTER_MAC, &kind.0.to_be_bytes()[..], payload].concat())
    }
}
