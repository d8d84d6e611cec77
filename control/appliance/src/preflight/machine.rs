//! What `/sys` and `/proc` say of the machine. A file that is missing reads as empty.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::config::{Chassis, Device};

pub(crate) struct Machine {
    pub(super) root: PathBuf,
}

pub(super) fn pci_folder(address: &str) -> PathBuf {
    Path::new("sys/bus/pci/devices").join(address)
}

impl Machine {
    pub(crate) fn this() -> Self {
        Self { root: "/".into() }
    }

    pub(crate) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default().trim().to_owned()
    }

    pub(super) fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(fs::read_link(self.root.join(path)).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    pub(super) fn list(&self, folder: impl AsRef<Path>) -> BTreeSet<String> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    /// Whether this process has the capability with this number.
    pub(super) fn has_capability(&self, number: u32) -> Option<bool> {
        let status = self.read("proc/self/status");
        let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"))?;
        Some(u64::from_str_radix(effective.trim(), 16).ok()? >> number & 1 == 1)
    }

    /// The vendor's and the device's.
    pub(crate) fn pci_id(&self, address: &str) -> Option<(u16, u16)> {
        let id = |file| {
            u16::from_str_radix(self.read(pci_folder(address).join(file)).strip_prefix("0x")?, 16)
                .ok()
        };
        id("vendor").zip(id("device"))
    }

    /// `None` for a virtual device, and where the firmware doesn't say.
    pub(super) fn node_of(&self, device: &Device) -> Option<u32> {
        self.read(pci_folder(&device.pci_addresses().next()?).join("numa_node")).parse().ok()
    }

    pub(super) fn nodes_of_ports(&self, chassis: &Chassis) -> BTreeSet<u32> {
        chassis.devices().filter_map(|device| self.node_of(device)).collect()
    }

    /// Those on the NUMA nodes of the chassis's NICs; none if no NIC has a node.
    pub(crate) fn cpus_near_ports(&self, chassis: &Chassis) -> BTreeSet<usize> {
        let nodes = self.nodes_of_ports(chassis).into_iter();
        let names = nodes.flat_map(|node| self.list(format!("sys/devices/system/node/node{node}")));
        names.filter_map(|name| name.strip_prefix("cpu")?.parse().ok()).collect()
    }
}
