//! Against a made-up `/sys`. The QEMU tests have a real one, with a real IOMMU.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use tempfile::TempDir;

use super::*;
use crate::{config::FlowLog, devices};

const NIC: &str = "sys/bus/pci/devices/0000:3b:00.0";

struct Server {
    root: TempDir,
    /// The example: that NIC, and workers on CPUs 2 and 3.
    chassis: Chassis,
}

impl Server {
    fn new() -> Self {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/tenbind.toml");
        Self {
            root: tempfile::tempdir().unwrap(),
            chassis: Chassis::read(example.as_ref()).unwrap(),
        }
    }

    fn with_card(vendor: &str, device: &str) -> Self {
        let server = Self::new();
        server.write(&format!("{NIC}/vendor"), vendor);
        server.write(&format!("{NIC}/device"), device);
        server
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        let _ = fs::remove_file(self.place(path));
        symlink(self.place(target), self.place(path)).unwrap();
    }

    #[track_caller]
    fn assert_finds<F: IntoIterator<Item = Finding>>(
        &self,
        check: impl Fn(&Machine, &Chassis) -> F,
        expected: &[&[&str]],
    ) {
        let found = check(&Machine { root: self.root.path().into() }, &self.chassis);
        let found: Vec<_> = found.into_iter().map(|finding| finding.to_string()).collect();
        let says = |(text, parts): (&String, &&[&str])| parts.iter().all(|p| text.contains(p));
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(says),
            "{found:#?}"
        );
    }
}

#[test]
fn a_nic_needs_an_iommu_a_driver_and_a_group_to_itself() {
    let (server, driver) = (Server::new(), format!("{NIC}/driver"));
    server.assert_finds(nic::check, &[&["error: there is no PCI device 0000:3b:00.0"]]);
    server.write(&format!("{NIC}/numa_node"), "-1");
    let no_iommu = &["error", "no IOMMU", "intel_iommu=on"][..];
    server.assert_finds(nic::check, &[no_iommu, &["not bound to a driver; run `modprobe"]]);
    server.link(&driver, "drivers/igb_uio");
    server.assert_finds(nic::check, &[&["warning", "anywhere in memory"]]);

    for (address, driver) in [("3b:00.0", "ixgbe"), ("3b:00.1", "ixgbe"), ("3a:00.0", "pcieport")] {
        server.write(&format!("groups/7/devices/0000:{address}"), "");
        server.link(&format!("sys/bus/pci/devices/0000:{address}/driver"), driver);
    }
    server.link(&format!("{NIC}/iommu_group"), "groups/7");
    let shared = &["group 7 with 0000:3b:00.1", "--bind=vfio-pci 0000:3b:00.1`"][..];
    server.assert_finds(nic::check, &[shared, &["kernel's ixgbe", "vfio-pci 0000:3b:00.0`"]]);
    server.link(&driver, "drivers/vfio-pci");
    server.link("sys/bus/pci/devices/0000:3b:00.1/driver", "drivers/vfio-pci");
    server.assert_finds(nic::check, &[]);
}

#[test]
fn an_nvidia_card_needs_its_own_driver_and_its_verbs() {
    let (server, driver) = (Server::with_card("0x15b3", "0x1017"), format!("{NIC}/driver"));
    server.assert_finds(
        nic::check,
        &[&["error", "bound to nothing", "--bind=mlx5_core 0000:3b:00.0`"]],
    );
    server.link(&driver, "drivers/vfio-pci");
    server.assert_finds(nic::check, &[&["error", "bound to vfio-pci", "--bind=mlx5_core"]]);
    server.link(&driver, "drivers/mlx5_core");
    server.assert_finds(nic::check, &[&["error", "`modprobe -a mlx5_ib ib_uverbs`"]]);
    server.write(&format!("{NIC}/infiniband_verbs/uverbs0"), "");
    server.assert_finds(nic::check, &[]);
}

#[test]
fn an_e810_needs_a_package_that_dpdk_can_read() {
    Server::with_card("0x8086", "0x1889").assert_finds(cards::check_ice, &[]);
    let mut server = Server::with_card("0x8086", "0x159b");
    server.write("lib/firmware/intel/ice/ddp/ice.pkg.xz", "");
    server.write("lib/firmware/intel/ice/ddp/ice-1.3.30.0.pkg", "");
    server.link("lib/firmware/intel/ice/ddp/ice.pkg", "lib/firmware/gone.pkg");
    server.assert_finds(cards::check_ice, &[&["error: 0000:3b:00.0 lacks its DDP package"]]);
    server.chassis.ports[0].device = Some(String::from("3b:00.0,safe-mode-support=1").into());
    server.assert_finds(cards::check_ice, &[&["warning", "no RSS"]]);
    server.write("lib/firmware/gone.pkg", "");
    server.assert_finds(cards::check_ice, &[]);
}

#[test]
fn without_an_iommu_the_process_and_the_unit_need_two_more_capabilities() {
    let server = Server::new();
    let unit = include_str!("../../../../conf/debian/tenbind.service");
    server.link(&format!("{NIC}/driver"), "drivers/vfio-pci");
    server.write("proc/self/status", "CapEff:\t0000000000207402");
    server.write("lib/systemd/system/tenbind.service", unit);
    server.assert_finds(no_iommu::check_process, &[]);
    server.assert_finds(no_iommu::check_unit, &[]);

    server.write("sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y");
    let mend = "CapabilityBoundingSet=CAP_SYS_ADMIN CAP_SYS_RAWIO";
    server.assert_finds(no_iommu::check_process, &[&["error", "needs CAP_SYS_RAWIO", mend]]);
    server.assert_finds(no_iommu::check_unit, &[&["error", "lacks the CAP_SYS_ADMIN", mend]]);
    server.write("proc/self/status", "CapEff:\t0000000000227402");
    server
        .write("etc/systemd/system/tenbind.service.d/override.conf", &format!("[Service]\n{mend}"));
    server.assert_finds(no_iommu::check_process, &[]);
    server.assert_finds(no_iommu::check_unit, &[]);
}

#[test]
fn the_flow_log_must_be_where_the_unit_may_write() {
    let mut server = Server::new();
    let in_file = |file: &str| Some(FlowLog { file: Some(file.into()), ..FlowLog::default() });
    server.chassis.flow_log = in_file("/var/log/tenbin/flows.jsonl");
    let unit = include_str!("../../../../conf/debian/tenbind.service");
    assert!(unit.contains("\nLogsDirectory=tenbin\n"));
    server.write("lib/systemd/system/tenbind.service", unit);
    server.assert_finds(flow_log::check_unit, &[]);
    server.chassis.flow_log = in_file("/etc/tenbin/flows.jsonl");
    server.assert_finds(flow_log::check_unit, &[&["warning", "may not write /etc/tenbin/flows"]]);
    server.write("etc/systemd/system/tenbind.service.d/a.conf", "ReadWritePaths=/etc/tenbin");
    server.assert_finds(flow_log::check_unit, &[]);
}

#[test]
fn a_label_that_answers_arp_should_not_hold_the_gateway() {
    let mut server = Server::new();
    server.chassis.labels[0].vip_ranges = vec![Prefix("198.51.100.0/31".parse().unwrap())];
    server.assert_finds(|_, chassis| check_gateways(chassis), &[]);
    server.chassis.labels[0].answer_neighbours = true;
    server.assert_finds(|_, chassis| check_gateways(chassis), &[&["warning", "198.51.100.1;"]]);
}

#[test]
fn huge_pages_count_only_on_the_nics_node_and_the_command_adds_just_enough() {
    let server = Server::new();
    let pages = devices::memory_mib(&server.chassis, 1).div_ceil(2);
    let reserve = |pools: &str, free: u64| {
        server.write(&format!("{pools}/hugepages/hugepages-2048kB/nr_hugepages"), "1000");
        server.write(
            &format!("{pools}/hugepages/hugepages-2048kB/free_hugepages"),
            &free.to_string(),
        );
    };
    reserve("sys/kernel/mm", pages - 1);
    server.assert_finds(memory::check_huge_pages, &[&["`echo 1001 > /sys/kernel/mm/"]]);
    reserve("sys/kernel/mm", pages);
    server.assert_finds(memory::check_huge_pages, &[]);

    server.write(&format!("{NIC}/numa_node"), "1");
    reserve("sys/devices/system/node/node1", pages - 5);
    let command = "`echo 1005 > /sys/devices/system/node/node1/";
    server.assert_finds(memory::check_huge_pages, &[&["error", "on NUMA node 1", command]]);
    server.write("sys/devices/system/node/node1/hugepages/hugepages-1048576kB/free_hugepages", "1");
    server.assert_finds(memory::check_huge_pages, &[]);
}

#[test]
fn workers_belong_on_the_nics_node() {
    let mut server = Server::new();
    server.assert_finds(cpus::check_nearness, &[]);
    server.write(&format!("{NIC}/numa_node"), "1");
    for name in ["cpu3", "cpu9", "cpu11", "cpulist"] {
        server.write(&format!("sys/devices/system/node/node1/{name}"), "");
    }
    server.assert_finds(cpus::check_nearness, &[&["warning: CPUs [2] ", "`workers = [9, 11]`"]]);
    server.chassis.dpdk.workers = vec![9, 11];
    server.assert_finds(cpus::check_nearness, &[]);

    server.chassis.ports.push(server.chassis.ports[0].clone());
    server.chassis.ports[1].device = Some(String::from("01:00.0").into());
    server.write("sys/bus/pci/devices/0000:01:00.0/numa_node", "0");
    server.assert_finds(cpus::check_nearness, &[&["NUMA nodes {0, 1}"]]);
}
