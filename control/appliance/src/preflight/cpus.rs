//! The workers' CPUs: whether they exist, and whether they are near the NICs.

use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};

use super::{Finding, Machine};
use crate::config::Chassis;

pub(super) fn check(machine: &Machine, chassis: &Chassis) -> Vec<Finding> {
    let missing = chassis.dpdk.workers.iter().filter(|&&cpu| !is_usable(cpu)).map(|cpu| {
        Finding::Fault(format!(
            "dpdk.workers: CPU {cpu} does not exist, or this process's cpuset lacks it; choose \
             from this machine's CPUs, {}",
            machine.read("sys/devices/system/cpu/online")
        ))
    });
    missing.chain(check_nearness(machine, chassis)).collect()
}

/// Tries the CPU, since an isolated one is usable though no process has it by default.
fn is_usable(cpu: usize) -> bool {
    let pin = move || {
        let mut cpus = CpuSet::new();
        cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
    };
    matches!(std::thread::spawn(pin).join(), Ok(Ok(())))
}

pub(super) fn check_nearness(machine: &Machine, chassis: &Chassis) -> Option<Finding> {
    let (nodes, near) = (machine.nodes_of_ports(chassis), machine.cpus_near_ports(chassis));
    if nodes.len() > 1 {
        return Some(Finding::Advice(format!(
            "the ports are on NUMA nodes {nodes:?}, and every worker polls every port, so packets \
             will cross between nodes; `grep . /sys/bus/pci/devices/*/numa_node` shows which NICs \
             share one"
        )));
    }
    let (node, workers) = (nodes.first()?, &chassis.dpdk.workers);
    let far: Vec<_> = workers.iter().filter(|cpu| !near.contains(cpu)).collect();
    // The lowest are where the kernel does most of its own work.
    let better: Vec<_> = near.iter().skip(near.len().saturating_sub(workers.len())).collect();
    (!far.is_empty() && !better.is_empty()).then(|| {
        Finding::Advice(format!(
            "CPUs {far:?} are not on the NIC's NUMA node, {node}; under [dpdk] write `workers = \
             {better:?}`"
        ))
    })
}
