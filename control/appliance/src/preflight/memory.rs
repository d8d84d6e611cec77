//! Huge pages: reserved ones for packet buffers, and transparent ones for flow tables.

use super::{Finding, Machine};
use crate::{config::Chassis, devices};

const SMALL: &str = "hugepages-2048kB";
const LARGE: &str = "hugepages-1048576kB";

/// A port's buffers must come from its own NUMA node.
pub(super) fn check_huge_pages(machine: &Machine, chassis: &Chassis) -> Vec<Finding> {
    let nodes = machine.nodes_of_ports(chassis);
    if nodes.is_empty() {
        let needed = devices::memory_mib(chassis, chassis.devices().count());
        return Vec::from_iter(check_pools(machine, "sys/kernel/mm/hugepages", "", needed));
    }
    let on_node = |node| {
        let is_here = |device: &&_| machine.node_of(device).is_none_or(|own| own == node);
        let needed = devices::memory_mib(chassis, chassis.devices().filter(is_here).count());
        let pools = format!("sys/devices/system/node/node{node}/hugepages");
        check_pools(machine, &pools, &format!(" on NUMA node {node}"), needed)
    };
    nodes.into_iter().filter_map(on_node).collect()
}

fn check_pools(machine: &Machine, pools: &str, place: &str, needed_mib: u64) -> Option<Finding> {
    let count =
        |pool, file| machine.read(format!("{pools}/{pool}/{file}")).parse().unwrap_or(0_u64);
    let free_mib = 2 * count(SMALL, "free_hugepages") + 1024 * count(LARGE, "free_hugepages");
    (free_mib < needed_mib).then(|| {
        Finding::Fault(format!(
            "{needed_mib} MiB of huge pages are needed{place} and {free_mib} MiB are free; run \
             `echo {} > /{pools}/{SMALL}/nr_hugepages`, or for a lab set dpdk.hugepages = false",
            count(SMALL, "nr_hugepages") + (needed_mib - free_mib).div_ceil(2)
        ))
    })
}

pub(super) fn check_transparent_pages(machine: &Machine) -> Option<Finding> {
    const SWITCH: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    machine.read(SWITCH).contains("[never]").then(|| {
        Finding::Advice(format!(
            "transparent huge pages are off, which slows large flow tables; run `echo madvise > \
             /{SWITCH}`"
        ))
    })
}
