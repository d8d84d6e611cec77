//! A card without an IOMMU needs physical addresses, and so capabilities that the unit withholds.

use super::{
    Finding::{self, Fault},
    Machine,
    machine::pci_folder,
};
use crate::config::Chassis;

pub(super) const UIO_DRIVERS: [&str; 2] = ["uio_pci_generic", "igb_uio"];
/// To read the page map, and to open the device.
const NEEDED: [(&str, u32); 2] = [("CAP_SYS_ADMIN", 21), ("CAP_SYS_RAWIO", 17)];
const UNITS: [&str; 3] = ["etc/systemd/system", "run/systemd/system", "lib/systemd/system"];

/// While it is, DPDK uses physical addresses even for a card that has an IOMMU.
pub(super) fn is_allowed(machine: &Machine) -> bool {
    machine.read("sys/module/vfio/parameters/enable_unsafe_noiommu_mode") == "Y"
}

/// One that is so driven, and whether that is through UIO.
fn card(machine: &Machine, chassis: &Chassis) -> Option<(String, bool)> {
    chassis.pci_addresses().into_iter().find_map(|address| {
        let driver = machine.link_name(pci_folder(&address).join("driver"))?;
        let is_uio = UIO_DRIVERS.contains(&driver.as_str());
        (is_uio || (driver == "vfio-pci" && is_allowed(machine))).then_some((address, is_uio))
    })
}

fn advice(is_uio: bool) -> String {
    let more =
        if is_uio { ", `DeviceAllow=char-uio rw` and `ProtectKernelTunables=no`" } else { "" };
    format!(
        "run `systemctl edit tenbind`, and under [Service] add `CapabilityBoundingSet=CAP_SYS_ADMIN \
         CAP_SYS_RAWIO`{more}"
    )
}

pub(super) fn check_process(machine: &Machine, chassis: &Chassis) -> Option<Finding> {
    let (address, is_uio) = card(machine, chassis)?;
    // UIO itself opens without the second.
    let mut needed = NEEDED[..if is_uio { 1 } else { 2 }].iter();
    let (name, _) = needed.find(|&&(_, number)| machine.has_capability(number) == Some(false))?;
    Some(Fault(format!(
        "{address} is used without an IOMMU, which needs {name}; {}",
        advice(is_uio)
    )))
}

/// Whoever runs the check has more capabilities than the unit will.
pub(super) fn check_unit(machine: &Machine, chassis: &Chassis) -> Option<Finding> {
    let (address, is_uio) = card(machine, chassis)?;
    let unit = UNITS.iter().map(|folder| machine.read(format!("{folder}/tenbind.service")));
    let drop_ins = UNITS.iter().rev().flat_map(|folder| {
        let folder = format!("{folder}/tenbind.service.d");
        machine.list(&folder).into_iter().map(move |name| machine.read(format!("{folder}/{name}")))
    });
    let files = Vec::from_iter(unit.filter(|text| !text.is_empty()).take(1).chain(drop_ins));
    let lines = files.iter().flat_map(|text| text.lines());
    let sets =
        Vec::from_iter(lines.filter_map(|line| line.trim().strip_prefix("CapabilityBoundingSet=")));
    let grants = |name: &str| sets.iter().any(|set| set.contains(name) != set.starts_with('~'));
    let mut needed = NEEDED[..if is_uio { 1 } else { 2 }].iter();
    let (name, _) = needed.find(|(name, _)| !sets.is_empty() && !grants(name))?;
    Some(Fault(format!(
        "{address} is used without an IOMMU, and tenbind.service lacks the {name} for that; {}",
        advice(is_uio)
    )))
}
