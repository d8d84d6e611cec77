//! What particular cards need before DPDK can probe them.

use super::{
    Finding::{self, Advice, Fault},
    Machine,
    machine::pci_folder,
};
use crate::config::{Chassis, Device};

/// A card that DPDK drives through the kernel's own driver.
pub(super) struct Bifurcated {
    driver: &'static str,
    /// It gives the card its verbs device.
    module: &'static str,
}

const MLX5: Bifurcated = Bifurcated { driver: "mlx5_core", module: "mlx5_ib" };
const MLX4: Bifurcated = Bifurcated { driver: "mlx4_core", module: "mlx4_ib" };
const MANA: Bifurcated = Bifurcated { driver: "mana", module: "mana_ib" };

impl Bifurcated {
    pub(super) fn of(machine: &Machine, address: &str, driver: Option<&str>) -> Option<Self> {
        match machine.pci_id(address) {
            Some((0x15b3, 0x1003 | 0x1004 | 0x1007)) => Some(MLX4),
            Some((0x15b3, _)) => Some(MLX5),
            Some((0x1414, 0x00ba)) => Some(MANA),
            _ => [MLX5, MLX4, MANA].into_iter().find(|card| Some(card.driver) == driver),
        }
    }

    pub(super) fn check(
        &self,
        machine: &Machine,
        address: &str,
        bound: Option<&str>,
    ) -> Option<Finding> {
        let Self { driver, module } = *self;
        if bound != Some(driver) {
            return Some(Fault(format!(
                "{address} works only with the kernel's {driver}, and is bound to {}; run `modprobe \
                 {driver} && dpdk-devbind.py --bind={driver} {address}`",
                bound.unwrap_or("nothing")
            )));
        }
        // MANA's belongs to a child of the PCI device.
        let verbs = match driver {
            "mana" => machine.list("sys/class/infiniband_verbs"),
            _ => machine.list(pci_folder(address).join("infiniband_verbs")),
        };
        verbs.is_empty().then(|| {
            Fault(format!("{address} has no verbs device; run `modprobe -a {module} ib_uverbs`"))
        })
    }
}

fn is_ice(id: (u16, u16)) -> bool {
    matches!(
        id,
        (
            0x8086,
            0x0dbd
            | 0x0dcd
            | 0x124c..=0x124f
            | 0x151d
            | 0x1591..=0x1593
            | 0x1599..=0x159b
            | 0x1888
            | 0x188a..=0x188e
            | 0x1890..=0x1894
            | 0x1897..=0x189a
            | 0x579c..=0x579f,
        )
    )
}

/// DPDK loads the card's DDP package itself, and Debian's can't read one that is compressed.
pub(super) fn check_ice(machine: &Machine, chassis: &Chassis) -> Vec<Finding> {
    const FOLDERS: [&str; 2] = ["lib/firmware/updates/intel/ice/ddp", "lib/firmware/intel/ice/ddp"];
    // Or `ice-SERIAL.pkg`, for one card.
    let is_package = |name: &str| {
        let serial = name.strip_prefix("ice-").and_then(|rest| rest.strip_suffix(".pkg"));
        name == "ice.pkg" || serial.is_some_and(|it| it.len() == 16 && hex::decode(it).is_ok())
    };
    let has_package = FOLDERS.iter().any(|folder| {
        let is_file = |name: &String| machine.root.join(folder).join(name).is_file();
        machine.list(folder).iter().any(|name| is_package(name) && is_file(name))
    });
    let cards =
        chassis.devices().flat_map(|device| device.pci_addresses().map(move |at| (device, at)));
    let lacking = cards.filter(|(_, at)| !has_package && machine.pci_id(at).is_some_and(is_ice));
    let finding = |(device, address): (&Device, String)| {
        let text = format!(
            "{address} lacks its DDP package; run `apt install firmware-misc-nonfree`, or put an \
             uncompressed ice.pkg in /{}",
            FOLDERS[0]
        );
        let is_waived = device.values_of("safe-mode-support").any(|value| value == "1");
        if is_waived { Advice(format!("{text}. Safe mode has no RSS")) } else { Fault(text) }
    };
    lacking.map(finding).collect()
}
