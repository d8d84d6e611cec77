//! Checks the machine before DPDK does, since DPDK's own errors don't say what to do.

use std::{fs, path::Path};

use anyhow::{Result, bail, ensure};
use nix::{
    sched::{CpuSet, sched_setaffinity},
    unistd::Pid,
};

use crate::{config::Chassis, devices};

const CAP_NET_ADMIN: u32 = 12;
/// Drivers that hand a device to user space, and those that share it with the kernel.
const USABLE_DRIVERS: [&str; 6] =
    ["vfio-pci", "uio_pci_generic", "igb_uio", "mlx5_core", "mlx4_core", "mana"];

pub(crate) fn check(chassis: &Chassis) -> Result<()> {
    let root = Path::new("/");
    check_privileges(root)?;
    chassis.dpdk.workers.iter().try_for_each(|&cpu| check_cpu(root, cpu))?;
    for port in chassis.ports.iter().filter(|port| port.is_pci()) {
        check_pci_device(root, &port.device_name())?;
    }
    if chassis.dpdk.hugepages {
        check_huge_pages(root, devices::memory_mib(chassis))?;
    }
    Ok(())
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_link(path).ok()?.file_name()?.to_string_lossy().into_owned())
}

fn check_privileges(root: &Path) -> Result<()> {
    let status = read(root.join("proc/self/status"));
    let effective = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let effective = effective.and_then(|hex| u64::from_str_radix(hex.trim(), 16).ok());
    ensure!(
        effective.is_none_or(|bits| bits >> CAP_NET_ADMIN & 1 == 1),
        "no permission to create taps: run tenbind as root, or give it CAP_NET_ADMIN, \
         CAP_NET_RAW and CAP_IPC_LOCK"
    );
    Ok(())
}

/// Tries the CPU, since an isolated one is usable though no process has it by default.
fn check_cpu(root: &Path, cpu: usize) -> Result<()> {
    let pin = move || {
        let mut cpus = CpuSet::new();
        cpus.set(cpu).and_then(|()| sched_setaffinity(Pid::from_raw(0), &cpus))
    };
    ensure!(
        matches!(std::thread::spawn(pin).join(), Ok(Ok(()))),
        "dpdk.workers: CPU {cpu} does not exist, or this process's cpuset lacks it; choose from \
         this machine's CPUs, {}",
        read(root.join("sys/devices/system/cpu/online"))
    );
    Ok(())
}

fn check_pci_device(root: &Path, address: &str) -> Result<()> {
    let device = root.join("sys/bus/pci/devices").join(address);
    ensure!(
        device.exists(),
        "there is no PCI device {address}; `dpdk-devbind.py --status` lists the NICs"
    );
    let bind = format!("modprobe vfio-pci && dpdk-devbind.py --bind=vfio-pci {address}");
    match link_name(device.join("driver")).as_deref() {
        None => bail!("{address} is not bound to a driver; run `{bind}`"),
        Some(driver) if !USABLE_DRIVERS.contains(&driver) => bail!(
            "{address} is bound to the kernel's {driver}; take its interface down and run `{bind}`"
        ),
        Some("vfio-pci") => {
            let group = link_name(device.join("iommu_group")).unwrap_or_default();
            let node = root.join("dev/vfio").join(group);
            let access = nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK;
            ensure!(
                nix::unistd::eaccess(&node, access) != Err(nix::errno::Errno::EACCES),
                "no permission to use {address}: run tenbind as root, or chown {} to its user",
                node.display()
            );
        }
        Some(_) => {}
    }
    Ok(())
}

fn check_huge_pages(root: &Path, needed_mib: u64) -> Result<()> {
    let pools = root.join("sys/kernel/mm/hugepages");
    let count = |pool: &str, file: &str| read(pools.join(pool).join(file)).parse().unwrap_or(0_u64);
    let free_mib = [("hugepages-2048kB", 2), ("hugepages-1048576kB", 1024)]
        .map(|(pool, page_mib)| count(pool, "free_hugepages") * page_mib);
    let free_mib: u64 = free_mib.iter().sum();
    ensure!(
        free_mib >= needed_mib,
        "{needed_mib} MiB of huge pages are needed and {free_mib} MiB are free; run `echo {} > \
         /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages`, or for a lab set \
         dpdk.hugepages = false",
        count("hugepages-2048kB", "nr_hugepages") + (needed_mib - free_mib).div_ceil(2)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_device_must_be_bound_to_a_driver_that_dpdk_can_use() {
        let root = tempfile::tempdir().unwrap();
        let check = || check_pci_device(root.path(), "0000:3b:00.0").map_err(|e| e.to_string());
        assert!(check().unwrap_err().contains("there is no PCI device 0000:3b:00.0"));

        let device = root.path().join("sys/bus/pci/devices/0000:3b:00.0");
        fs::create_dir_all(&device).unwrap();
        assert!(check().unwrap_err().contains("not bound to a driver; run `modprobe vfio-pci"));

        symlink("../drivers/ixgbe", device.join("driver")).unwrap();
        let error = check().unwrap_err();
        assert!(error.contains("kernel's ixgbe") && error.contains("--bind=vfio-pci 0000:3b:00.0"));

        for driver in ["vfio-pci", "mlx5_core"] {
            fs::remove_file(device.join("driver")).unwrap();
            symlink(format!("../drivers/{driver}"), device.join("driver")).unwrap();
            assert_eq!(check(), Ok(()));
        }
    }

    #[test]
    fn missing_huge_pages_come_with_the_command_that_adds_just_enough() {
        let root = tempfile::tempdir().unwrap();
        let pool = root.path().join("sys/kernel/mm/hugepages/hugepages-2048kB");
        fs::create_dir_all(&pool).unwrap();
        fs::write(pool.join("nr_hugepages"), "100\n").unwrap();
        fs::write(pool.join("free_hugepages"), "10\n").unwrap();
        let error = check_huge_pages(root.path(), 128).unwrap_err().to_string();
        assert!(error.contains("20 MiB are free; run `echo 154 >"), "{error}");
        assert!(check_huge_pages(root.path(), 20).is_ok());
    }
}
