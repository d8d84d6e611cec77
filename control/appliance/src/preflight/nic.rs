//! PCI devices: their drivers, and the IOMMU that `vfio-pci` needs.

use nix::{
    errno::Errno,
    unistd::{AccessFlags, eaccess},
};

use super::{
    Finding::{self, Advice, Fault},
    Machine,
    cards::Bifurcated,
    machine::pci_folder,
    no_iommu::{self, UIO_DRIVERS},
};
use crate::config::Chassis;

const VFIO: &str = "vfio-pci";
/// The drivers with which a device doesn't keep VFIO from its IOMMU group.
const HARMLESS: [&str; 3] = [VFIO, "pci-stub", "pcieport"];
const TURN_ON_IOMMU: &str = "turn on VT-d or AMD-Vi in the firmware, and run `echo \
    'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX intel_iommu=on iommu=pt\"' > \
    /etc/default/grub.d/iommu.cfg && update-grub && reboot`";

fn bind(address: &str) -> String {
    format!("run `modprobe {VFIO} && dpdk-devbind.py --bind={VFIO} {address}`")
}

pub(super) fn check(machine: &Machine, chassis: &Chassis) -> Vec<Finding> {
    let ports = chassis.pci_addresses();
    ports.iter().flat_map(|address| check_device(machine, address, &ports)).collect()
}

fn check_device(machine: &Machine, address: &str, ports: &[String]) -> Vec<Finding> {
    if !machine.root.join(pci_folder(address)).exists() {
        let advice = "`dpdk-devbind.py --status` lists the NICs";
        return vec![Fault(format!("there is no PCI device {address}; {advice}"))];
    }
    let driver = machine.link_name(pci_folder(address).join("driver"));
    if let Some(card) = Bifurcated::of(machine, address, driver.as_deref()) {
        return Vec::from_iter(card.check(machine, address, driver.as_deref()));
    }
    let binding = match driver.as_deref() {
        Some(VFIO) => None,
        Some(driver) if UIO_DRIVERS.contains(&driver) => {
            let risk = "which lets it write anywhere in memory; with an IOMMU";
            return vec![Advice(format!(
                "{address} is bound to {driver}, {risk}, {}",
                bind(address)
            ))];
        }
        Some(driver) => Some(format!(
            "{address} is bound to the kernel's {driver}; take its interface down and {}",
            bind(address)
        )),
        None => Some(format!("{address} is not bound to a driver; {}", bind(address))),
    };
    check_iommu(machine, address, ports).into_iter().chain(binding).map(Fault).collect()
}

fn check_iommu(machine: &Machine, address: &str, ports: &[String]) -> Vec<String> {
    let folder = pci_folder(address).join("iommu_group");
    let Some(group) = machine.link_name(&folder) else {
        let fault = format!("{address} has no IOMMU, which {VFIO} needs; {TURN_ON_IOMMU}");
        return Vec::from_iter((!no_iommu::is_allowed(machine)).then_some(fault));
    };
    let others = machine.list(folder.join("devices")).into_iter().filter(|o| !ports.contains(o));
    let in_the_way = others.filter_map(|other| {
        let driver = machine.link_name(pci_folder(&other).join("driver"))?;
        (!HARMLESS.contains(&driver.as_str())).then(|| {
            format!(
                "{address} shares IOMMU group {group} with {other}, which the kernel's {driver} \
                 holds; move the NIC to another slot, or if you can spare that device, {}",
                bind(&other)
            )
        })
    });
    let kind = if machine.read(folder.join("name")) == "vfio-noiommu" { "noiommu-" } else { "" };
    let node = machine.root.join(format!("dev/vfio/{kind}{group}"));
    let is_denied = eaccess(&node, AccessFlags::R_OK | AccessFlags::W_OK) == Err(Errno::EACCES);
    let denial = format!(
        "no permission to use {address}: run tenbind as root, or chown {} to its user",
        node.display()
    );
    in_the_way.chain(is_denied.then_some(denial)).collect()
}
