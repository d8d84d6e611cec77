//! The rules that a chassis file must meet on any machine.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    ops::RangeInclusive,
};

use tenbin_server::{ApiSettings, listen::share_a_port};
use tenbin_slice::{Invalid, Prefix, check_label_name, limits, require, why_not_a_host};
use tenbin_worker::MAX_MEMBERS;

use super::{Chassis, Device, FlowLog, FlowSync, Interface, Label, Port};

const MAX_WORKERS: usize = 64;
const MAX_PORTS: usize = 16;
/// DPDK's own limit.
const MAX_DEVICES: usize = 32;
/// The pipeline numbers them with a byte.
const MAX_INTERFACES: usize = 256;
const MAX_FLOWS: usize = 1_000_000_000;
const MTUS: RangeInclusive<u16> = 1280..=9600;
const VLANS: RangeInclusive<u16> = 1..=4094;
const PREFERENCES: RangeInclusive<u16> = 1..=1000;
/// Linux's `IFNAMSIZ`, less the terminator.
const MAX_INTERFACE_NAME: usize = 15;

fn check_range(field: &str, value: u16, range: RangeInclusive<u16>) -> Result<(), Invalid> {
    require!(
        range.contains(&value),
        field,
        "{value} is not from {} to {}",
        range.start(),
        range.end()
    );
    Ok(())
}

fn check_host(field: &str, address: IpAddr) -> Result<(), Invalid> {
    why_not_a_host(address)
        .map_or(Ok(()), |kind| Err(Invalid::new(field, format!("{address} is {kind}"))))
}

impl Chassis {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        require!(!self.name.is_empty(), "name", "is empty");
        let workers = self.dpdk.workers.len();
        require!(
            (1..=MAX_WORKERS).contains(&workers),
            "dpdk.workers",
            "needs 1 to {MAX_WORKERS} CPUs"
        );
        for (field, entries) in [("flows.ipv4", self.flows.ipv4), ("flows.ipv6", self.flows.ipv6)] {
            require!(entries <= MAX_FLOWS, field, "{entries} is past the limit of {MAX_FLOWS}");
        }

        require!((1..=MAX_PORTS).contains(&self.ports.len()), "ports", "needs 1 to {MAX_PORTS}");
        for (what, count, limit) in [
            ("devices", self.devices().count(), MAX_DEVICES),
            ("ports and VLANs", self.interfaces().count(), MAX_INTERFACES),
        ] {
            require!(count <= limit, "ports", "{count} {what} are past the limit of {limit}");
        }
        let mut taken = Taken::default();
        for (index, port) in self.ports.iter().enumerate() {
            port.validate(&mut taken).map_err(|error| error.within("ports", index))?;
        }

        self.api.as_ref().map_or(Ok(()), ApiSettings::validate)?;
        self.sync.as_ref().map_or(Ok(()), FlowSync::validate)?;
        require!(
            self.sync.is_none() || self.api.is_some(),
            "sync",
            "needs [api], which peers read from"
        );
        if let [(_, api), (field, metrics)] = Vec::from_iter(self.listens())[..] {
            require!(
                !share_a_port(api, metrics),
                field,
                "{metrics} needs the port that api.listen has"
            );
        }
        self.routing.validate()?;
        self.flow_log.as_ref().map_or(Ok(()), FlowLog::validate)?;

        let (count, limit) = (self.labels.len(), limits::LABELS);
        require!(count <= limit, "labels", "{count} are past the limit of {limit}");
        let mut taken: HashSet<_> = self.port_addresses().collect();
        for (index, label) in self.labels.iter().enumerate() {
            self.check_label(label, &self.labels[..index], &mut taken)
                .map_err(|error| error.within("labels", index))?;
        }
        Ok(())
    }

    fn check_label(
        &self,
        label: &Label,
        earlier: &[Label],
        taken: &mut HashSet<IpAddr>,
    ) -> Result<(), Invalid> {
        let name = &label.name;
        check_label_name("name", name)?;
        require!(earlier.iter().all(|other| other.name != *name), "name", "{name:?} is used twice");
        check_range("preference", label.preference, PREFERENCES)?;

        require!(!label.vip_ranges.is_empty(), "vip_ranges", "needs at least one prefix");
        for &range in &label.vip_ranges {
            let overlaps = |other: &&Label| other.vip_ranges.iter().any(|&r| r.overlaps(range));
            if let Some(Label { name, .. }) = earlier.iter().find(overlaps) {
                return Err(Invalid::new("vip_ranges", format!("{range} overlaps label {name:?}")));
            }
            // Nothing in a VIP range reaches the kernel.
            if let Some(own) = self.port_addresses().find(|own| range.0.contains(own)) {
                return Err(Invalid::new(
                    "vip_ranges",
                    format!("{range} holds the port address {own}"),
                ));
            }
        }

        for &address in &label.nat_addresses {
            let field = "nat_addresses";
            check_host(field, address)?;
            require!(taken.insert(address), field, "{address} is a port's, or is listed twice");
            let is_gateway = self.interfaces().any(|it| it.gateways.contains(&address));
            require!(
                !is_gateway,
                field,
                "{address} is a gateway, whose address would be announced"
            );
            let is_vip = |other: &Label| Prefix::any_contains(&other.vip_ranges, address);
            require!(
                !self.labels.iter().any(is_vip),
                field,
                "{address} is in a label's vip_ranges"
            );
        }
        Ok(())
    }
}

/// By earlier ports and VLANs.
#[derive(Default)]
struct Taken {
    devices: HashSet<String>,
    interfaces: HashSet<String>,
    /// Each with whether a port itself has it, and not one of its `vlans`.
    addresses: HashMap<IpAddr, bool>,
}

impl Port {
    fn validate(&self, taken: &mut Taken) -> Result<(), Invalid> {
        let field = match (&self.device, &self.bond) {
            (Some(_), None) => "device",
            (None, Some(_)) => "bond",
            (None, None) => return Err(Invalid::new("device", "is missing, and so is `bond`")),
            _ => return Err(Invalid::new("bond", "goes in place of `device`, not with it")),
        };
        let count = self.devices().len();
        require!((1..=MAX_MEMBERS).contains(&count), field, "needs 1 to {MAX_MEMBERS} members");
        self.devices().iter().try_for_each(|device| device.validate(field, taken))?;
        let has_addresses = self.addresses.is_some() || !self.vlans.is_empty();
        require!(has_addresses, "addresses", "is missing, and the port has no [[ports.vlans]]");

        let mut ids = HashSet::new();
        for (index, interface) in self.interfaces().enumerate() {
            let mut check = |id_field| {
                if let Some(id) = interface.vlan {
                    check_range(id_field, id, VLANS)?;
                    require!(ids.insert(id), id_field, "VLAN {id} is on this port twice");
                }
                interface.validate(taken)?;
                for address in interface.addresses.iter().map(|net| net.addr()) {
                    // Two ports may share one, and a link-local one belongs to its link.
                    let earlier = taken.addresses.insert(address, index == 0);
                    require!(
                        earlier.is_none_or(|is_ports_own| is_ports_own && index == 0)
                            || matches!(address, IpAddr::V6(it) if it.is_unicast_link_local()),
                        "addresses",
                        "{address} is used twice"
                    );
                }
                let (mtu, most) = (interface.mtu, self.mtu);
                require!(mtu <= most, "mtu", "{mtu} is more than the port's own, {most}");
                Ok(())
            };
            match index.checked_sub(1) {
                None => check("vlan")?,
                Some(index) => check("id").map_err(|error| error.within("vlans", index))?,
            }
        }
        Ok(())
    }
}

impl Device {
    fn validate(&self, field: &str, taken: &mut Taken) -> Result<(), Invalid> {
        let name = &self.name;
        let is_virtual = name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.contains('_');
        require!(
            self.is_pci() || is_virtual,
            field,
            "{name:?} is neither a PCI address such as \"0000:3b:00.0\" nor a virtual device \
             such as \"net_af_packet0,iface=eth1\""
        );
        require!(taken.devices.insert(name.clone()), field, "{name} is used twice");
        Ok(())
    }
}

impl Interface {
    fn validate(&self, taken: &mut Taken) -> Result<(), Invalid> {
        let name = &self.name;
        let valid = name.len() <= MAX_INTERFACE_NAME
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        require!(
            valid,
            "interface",
            "{name:?} must have 1 to {MAX_INTERFACE_NAME} letters, digits, '-', '_' or '.'"
        );
        require!(taken.interfaces.insert(name.clone()), "interface", "{name:?} is used twice");

        check_range("mtu", self.mtu, MTUS)?;
        self.addresses.iter().try_for_each(|net| check_host("addresses", net.addr()))?;
        for gateway in &self.gateways {
            let on_link = matches!(gateway, IpAddr::V6(v6) if v6.is_unicast_link_local())
                || self.addresses.iter().any(|net| net.contains(gateway) && net.addr() != *gateway);
            require!(on_link, "gateways", "{gateway} is not another host on {name}'s subnets");
        }
        Ok(())
    }
}
