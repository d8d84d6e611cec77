//! The ports of a chassis file: their devices, bonds and VLANs.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error as _};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub(crate) device: Option<Device>,
    pub(crate) bond: Option<Vec<Device>>,
    pub(crate) interface: String,
    #[serde(default, deserialize_with = "interface_addresses")]
    pub(super) addresses: Option<Vec<IpNet>>,
    #[serde(default)]
    gateways: Vec<IpAddr>,
    #[serde(default = "default_mtu")]
    pub(crate) mtu: u16,
    vlan: Option<u16>,
    #[serde(default)]
    pub(super) vlans: Vec<Vlan>,
    #[serde(default = "super::yes")]
    pub(crate) checksum_offload: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Vlan {
    id: u16,
    interface: String,
    #[serde(deserialize_with = "interface_addresses")]
    addresses: Option<Vec<IpNet>>,
    #[serde(default)]
    gateways: Vec<IpAddr>,
    mtu: Option<u16>,
}

/// A port itself or one of its VLANs. Each has a tap, and is a port to the pipeline.
#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) vlan: Option<u16>,
    pub(crate) addresses: Vec<IpNet>,
    pub(crate) gateways: Vec<IpAddr>,
    pub(crate) mtu: u16,
}

impl Port {
    pub(crate) fn devices(&self) -> &[Device] {
        self.bond.as_deref().unwrap_or(self.device.as_slice())
    }

    pub(crate) fn interface_count(&self) -> usize {
        1 + self.vlans.len()
    }

    /// Its own comes first.
    pub(crate) fn interfaces(&self) -> impl Iterator<Item = Interface> {
        let own = Interface {
            name: self.interface.clone(),
            vlan: self.vlan,
            addresses: self.addresses.clone().unwrap_or_default(),
            gateways: self.gateways.clone(),
            mtu: self.mtu,
        };
        let vlans = self.vlans.iter().cloned().map(|vlan| Interface {
            name: vlan.interface,
            vlan: Some(vlan.id),
            addresses: vlan.addresses.unwrap_or_default(),
            gateways: vlan.gateways,
            mtu: vlan.mtu.unwrap_or(self.mtu),
        });
        [own].into_iter().chain(vlans)
    }
}

/// A PCI address or a virtual device's name, then the driver's arguments after a comma.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Device {
    /// A PCI address is in its normal form, since DPDK names a device as it was given.
    pub(crate) name: String,
    arguments: Vec<String>,
}

impl From<String> for Device {
    fn from(text: String) -> Self {
        let mut parts = text.split(',');
        let name = parts.next().unwrap_or_default();
        let name = pci_address(name).unwrap_or_else(|| name.into());
        Self { name, arguments: parts.map(String::from).collect() }
    }
}

impl Device {
    pub(crate) fn is_pci(&self) -> bool {
        pci_address(&self.name).is_some()
    }

    /// As DPDK takes it.
    pub(crate) fn with_arguments(&self) -> String {
        [std::slice::from_ref(&self.name), &self.arguments].concat().join(",")
    }

    pub(crate) fn values_of(&self, key: &str) -> impl Iterator<Item = &str> {
        self.arguments
            .iter()
            .filter_map(move |argument| argument.strip_prefix(key)?.strip_prefix('='))
    }

    /// Its own, or those of the members of one of DPDK's own bonds.
    pub(crate) fn pci_addresses(&self) -> impl Iterator<Item = String> {
        let members = self.values_of("slave").chain(self.values_of("member"));
        [self.name.as_str()].into_iter().chain(members).filter_map(pci_address)
    }
}

/// Of `[DOMAIN:]BUS:SLOT.FUNCTION`.
fn pci_address(text: &str) -> Option<String> {
    let (rest, function) = text.split_once('.')?;
    let numbers = rest.split(':').chain([function]).map(|part| u32::from_str_radix(part, 16).ok());
    let (domain, [bus, slot, function]) = match numbers.collect::<Option<Vec<_>>>()?[..] {
        [bus, slot, function] => (0, [bus, slot, function]),
        [domain, bus, slot, function] => (domain, [bus, slot, function]),
        _ => return None,
    };
    (bus < 256 && slot < 32 && function < 8)
        .then(|| format!("{domain:04x}:{bus:02x}:{slot:02x}.{function}"))
}

fn default_mtu() -> u16 {
    1500
}

fn interface_addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<IpNet>>, D::Error> {
    let parse = |text: &String| {
        let wanted = "an address with its prefix length, such as 198.51.100.2/24";
        text.parse().map_err(|_| D::Error::custom(format_args!("{text:?} is not {wanted}")))
    };
    Vec::<String>::deserialize(from)?.iter().map(parse).collect::<Result<_, _>>().map(Some)
}
