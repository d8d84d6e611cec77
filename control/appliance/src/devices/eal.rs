//! DPDK's arguments, and the memory that the ports need of it.

use anyhow::{Context, Result};
use dpdk::Eal;
use tenbin_worker::BUFFERS_PER_WORKER;

use crate::config::Chassis;

pub(super) const DESCRIPTORS: u16 = 1024;
/// For each queue: the pool's cache, and the rings of drivers that size their own.
const SPARE_BUFFERS: usize = 4096;
/// A buffer's header and headroom, and the pool's own share.
const BUFFER_OVERHEAD: usize = 512;
/// DPDK's own structures and the descriptor rings.
const BASE_MIB: u64 = 48;

/// The same for every pool, since a buffer from one port may leave by another.
pub(super) fn frame_len(chassis: &Chassis) -> u16 {
    /// With less than virtio's allowance, drivers turn to chained buffers.
    const HEADERS_AND_CRC: u16 = 30;
    let mtu = chassis.ports.iter().map(|port| port.mtu).max().unwrap_or(0);
    (mtu + HEADERS_AND_CRC).next_multiple_of(2048)
}

/// Enough for one device's buffers to fill every queue and ring that they can reach.
pub(super) fn buffers_per_device(chassis: &Chassis) -> usize {
    let queued = usize::from(DESCRIPTORS) * (1 + chassis.devices().count());
    chassis.dpdk.workers.len() * (queued + BUFFERS_PER_WORKER + SPARE_BUFFERS)
}

/// For this many of the chassis's devices.
pub(crate) fn memory_mib(chassis: &Chassis, devices: usize) -> u64 {
    // A buffer never straddles two pages, which wastes much of a small one.
    let page = if chassis.dpdk.hugepages { 1 } else { 4096 };
    let buffer = (usize::from(frame_len(chassis)) + BUFFER_OVERHEAD).next_multiple_of(page);
    BASE_MIB + ((devices * buffers_per_device(chassis) * buffer) as u64).div_ceil(1 << 20)
}

fn arguments(chassis: &Chassis) -> Result<Vec<String>> {
    // DPDK only needs a CPU for the thread that starts it; workers register themselves.
    let cpu = chassis.dpdk.workers.first().context("no workers")?;
    let mut arguments = format!("--lcores=0@{cpu} --no-telemetry --log-level=warning ");
    if chassis.dpdk.hugepages {
        // Zero-copy memif needs each kind of memory in one file.
        arguments += "--in-memory --single-file-segments";
    } else {
        let mebibytes = memory_mib(chassis, chassis.devices().count());
        arguments += &format!("--no-huge --no-shconf -m {mebibytes}");
    }
    if chassis.pci_addresses().is_empty() {
        arguments += " --no-pci";
    }
    let mut arguments = Vec::from_iter(arguments.split(' ').map(String::from));
    for device in chassis.devices() {
        if device.is_pci() {
            arguments.push(format!("--allow={}", device.with_arguments()));
        } else {
            arguments.extend(device.pci_addresses().map(|member| format!("--allow={member}")));
            arguments.push(format!("--vdev={}", device.with_arguments()));
        }
    }
    Ok([&arguments[..], &chassis.dpdk.eal_args].concat())
}

pub(super) fn start(chassis: &Chassis) -> Result<Eal> {
    Eal::start(&arguments(chassis)?)
        .context("check dpdk.eal_args and the ports' devices against DPDK's lines above")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_card_is_allowed_by_the_name_that_it_is_opened_by() {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../conf/tenbind.toml");
        let mut chassis = Chassis::read(example.as_ref()).unwrap();
        for (device, expected) in [
            ("3B:0.1,rxq_cqe_comp_en=0", "--allow=0000:3b:00.1,rxq_cqe_comp_en=0"),
            (
                "net_bonding0,slave=3b:00.0,slave=0000:3b:00.1",
                "--allow=0000:3b:00.0 --allow=0000:3b:00.1 --vdev=net_bonding0,slave=3b:00.0,slave=0000:3b:00.1",
            ),
            ("net_null0", "--no-pci --vdev=net_null0"),
        ] {
            chassis.ports[0].device = Some(device.to_owned().into());
            let arguments = arguments(&chassis).unwrap().join(" ");
            assert_eq!(arguments.split_once("segments ").unwrap().1, expected);
        }
    }
}
