//! Starts DPDK and the ports. PCI devices and virtual ones take the same steps.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use dpdk::{Device, Eal, Pool, PortConfig};
use tenbin_forward::{Mac, Steering};
use tenbin_worker::{BUFFERS_PER_WORKER, Link};
use tracing::{info, warn};

use crate::config::{self, Chassis};

const DESCRIPTORS: u16 = 1024;
/// For each queue: the pool's cache, and the rings of drivers that size their own.
const SPARE_BUFFERS: usize = 4096;
/// A buffer's header and headroom, and the pool's own share.
const BUFFER_OVERHEAD: usize = 512;
/// DPDK's own structures and the descriptor rings.
const BASE_MIB: u64 = 48;
/// More buckets than this would not spread flows over workers more evenly.
const MAX_RSS_BUCKETS: u16 = 512;

pub(crate) struct Port {
    pub(crate) device: dpdk::Port,
    pub(crate) pool: Pool,
    pub(crate) mac: Mac,
}

/// DPDK's control calls are not thread-safe, so the lock is held for those and nothing else.
#[derive(Clone)]
pub(crate) struct Ports(Arc<Mutex<Vec<Port>>>);

impl Ports {
    pub(crate) fn new(ports: Vec<Port>) -> Self {
        Self(Arc::new(ports.into()))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Vec<Port>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

pub(crate) struct Devices {
    pub(crate) eal: Eal,
    pub(crate) steering: Arc<Steering>,
    pub(crate) ports: Vec<Port>,
    /// For each worker, one on each port.
    pub(crate) links: Vec<Vec<Link>>,
}

/// The same for every pool, since a buffer from one port may leave by another.
fn frame_len(chassis: &Chassis) -> u16 {
    const ETHERNET_VLAN_AND_CRC: u16 = 22;
    let mtu = chassis.ports.iter().map(|port| port.mtu).max().unwrap_or(0);
    (mtu + ETHERNET_VLAN_AND_CRC).next_multiple_of(2048)
}

/// Enough for one port's buffers to fill every queue and ring that they can reach.
fn buffers_per_port(chassis: &Chassis) -> usize {
    let queued = usize::from(DESCRIPTORS) * (1 + chassis.ports.len());
    chassis.dpdk.workers.len() * (queued + BUFFERS_PER_WORKER + SPARE_BUFFERS)
}

/// For this many of the chassis's ports.
pub(crate) fn memory_mib(chassis: &Chassis, ports: usize) -> u64 {
    // A buffer never straddles two pages, which wastes much of a small one.
    let page = if chassis.dpdk.hugepages { 1 } else { 4096 };
    let buffer = (usize::from(frame_len(chassis)) + BUFFER_OVERHEAD).next_multiple_of(page);
    BASE_MIB + ((ports * buffers_per_port(chassis) * buffer) as u64).div_ceil(1 << 20)
}

fn eal_arguments(chassis: &Chassis) -> Result<Vec<String>> {
    // DPDK only needs a CPU for the thread that starts it; workers register themselves.
    let cpu = chassis.dpdk.workers.first().context("no workers")?;
    let mut arguments = format!("--lcores=0@{cpu} --no-telemetry --log-level=warning ");
    if chassis.dpdk.hugepages {
        // Zero-copy memif needs each kind of memory in one file.
        arguments += "--in-memory --single-file-segments";
    } else {
        arguments +=
            &format!("--no-huge --no-shconf -m {}", memory_mib(chassis, chassis.ports.len()));
    }
    if !chassis.ports.iter().any(config::Port::is_pci) {
        arguments += " --no-pci";
    }
    let devices = chassis.ports.iter().map(|port| {
        format!("{}={}", if port.is_pci() { "--allow" } else { "--vdev" }, port.device)
    });
    let arguments = arguments.split(' ').map(String::from).chain(devices);
    Ok(arguments.chain(chassis.dpdk.eal_args.iter().cloned()).collect())
}

pub(crate) fn start(chassis: &Chassis) -> Result<Devices> {
    let eal = Eal::start(&eal_arguments(chassis)?)
        .context("check dpdk.eal_args and the ports' devices against DPDK's lines above")?;
    let workers = u16::try_from(chassis.dpdk.workers.len())?;
    let describe =
        |index: usize| format!("ports[{index}] ({})", chassis.ports[index].device_name());
    let devices = (chassis.ports.iter().enumerate())
        .map(|(index, port)| claim(eal, port, workers).context(describe(index)))
        .collect::<Result<Vec<_>>>()?;

    let sizes = devices.iter().map(|device| device.redirection_size);
    let buckets = sizes.filter(|&size| fits_rss(size, workers)).fold(MAX_RSS_BUCKETS, u16::min);
    let steering = Arc::new(Steering::new(workers.try_into()?, buckets, rand::random()));
    let links = (0..workers).map(|_| vec![]).collect();
    let mut started = Devices { eal, steering, ports: vec![], links };
    for (index, device) in devices.into_iter().enumerate() {
        started.add(chassis, index, device).context(describe(index))?;
    }
    Ok(started)
}

fn fits_rss(redirection_size: u16, workers: u16) -> bool {
    workers > 1 && redirection_size >= workers && redirection_size.is_power_of_two()
}

fn claim(eal: Eal, port: &config::Port, workers: u16) -> Result<Device> {
    let device = Device::claim(eal, &port.device_name()).context(
        "check the device's arguments against DPDK's lines above, that its driver's package \
         (librte-net-*) is installed, and that no other process has it",
    )?;
    let Device { max_queues, max_mtu, .. } = device;
    ensure!(
        workers <= max_queues,
        "{workers} workers need {workers} queues, and the device has {max_queues}; list fewer \
         CPUs in dpdk.workers{}",
        if device.driver == "net_af_packet" {
            format!(", or add qpairs={workers}")
        } else {
            "".into()
        }
    );
    // Virtual drivers state a limit that they don't have: their own arguments set the real one.
    ensure!(port.mtu <= max_mtu || !port.is_pci(), "the device's mtu can be at most {max_mtu}");
    Ok(device)
}

impl Devices {
    fn add(&mut self, chassis: &Chassis, index: usize, device: Device) -> Result<()> {
        let settings = &chassis.ports[index];
        let (name, queues) = (settings.device_name(), u16::try_from(self.links.len())?);
        let Device { mac, redirection_size, socket, .. } = device;
        let (count, len) = (buffers_per_port(chassis).try_into()?, frame_len(chassis));
        let pool = Pool::new(self.eal, &format!("port{index}"), count, len, socket)
            .context("reserve more huge pages on the device's NUMA node")?;
        let rss = fits_rss(redirection_size, queues);
        let offload = settings.checksum_offload && device.offloads_udp_checksum;
        info!(
            device = name,
            driver = device.driver,
            dpdk = dpdk::version(),
            queues,
            rss,
            checksum_offload = offload,
            "starting"
        );

        let config = PortConfig {
            queues,
            descriptors: DESCRIPTORS,
            mtu: settings.mtu.min(device.max_mtu),
            offload_udp_checksum: offload,
            rss_key: rss.then(|| self.steering.key()),
            pool,
        };
        let (device, queues) = device.start(&config)?;
        if rss
            && let Err(error) = device.redirect(&self.steering.redirection_table(redirection_size))
        {
            warn!(device = name, "{error}; packets will be handed between workers instead");
        }
        // Virtual devices that lack the call have no filter to open.
        if let Some(error) = device.receive_all_multicast().err().filter(|_| settings.is_pci()) {
            warn!(device = name, "{error}; IPv6 neighbour discovery may fail");
        }
        for (links, queue) in self.links.iter_mut().zip(queues) {
            links.push(Link::new(queue, pool, settings.vlan, offload));
        }
        self.ports.push(Port { device, pool, mac });
        Ok(())
    }
}
