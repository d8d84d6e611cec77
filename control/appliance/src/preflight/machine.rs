//! What `/sys` and `/proc` say of the machine. A file that is missing reads as empty.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use crate::config::{Chassis, Port};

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

    pub(super) fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default().trim().to_owned()
    }

    pub(super) fn link_name(&self, path: impl AsRef<Path>) -> Option<String> {
        Some(fs::read_link(self.root.join(path)).ok()?.file_name()?.to_string_lossy().into_owned())
    }

    pub(super) fn list(&self, folder: impl AsRef<Path>) -> BTreeSet<String> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }

    /// `None` for a virtual device, and where the firmware doesn't say.
    pub(super) fn node_of_port(&self, port: &Port) -> Option<u32> {
        self.read(pci_folder(&port.device_name()).join("numa_node")).parse().ok()
    }

    pub(super) fn nodes_of_ports(&self, chassis: &Chassis) -> BTreeSet<u32> {
        chassis.ports.iter().filter_map(|port| self.node_of_port(port)).collect()
    }

    /// Those on the NUMA nodes of the chassis's NICs; none if no NIC has a node.
    pub(crate) fn cpus_near_ports(&self, chassis: &Chassis) -> BTreeSet<usize> {
        let nodes = self.nodes_of_ports(chassis).into_iter();
        let names = nodes.flat_map(|node| self.list(format!("sys/devices/system/node/node{node}")));
        names.filter_map(|name| name.strip_prefix("cpu")?.parse().ok()).collect()
    }
}
