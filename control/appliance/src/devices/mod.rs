//! Starts DPDK and the ports, and keeps them going. PCI devices and virtual ones take the same steps.

mod eal;
mod lacp;
mod ports;
mod setup;
mod watcher;

use std::sync::{Arc, atomic::AtomicUsize};

use anyhow::{Context, Result};
use dpdk::Eal;
use tenbin_forward::Steering;
use tenbin_server::Supervisor;
use tenbin_worker::Link;
use tracing::{info, warn};

pub(crate) use self::{
    eal::memory_mib,
    ports::{Port, Ports, mac_text},
    watcher::Device,
};
use crate::config::Chassis;

/// More buckets than this would not spread flows over workers more evenly.
const MAX_RSS_BUCKETS: u16 = 512;

pub(crate) struct Devices {
    pub(crate) eal: Eal,
    pub(crate) steering: Arc<Steering>,
    pub(crate) ports: Ports,
    /// For each worker, one on each device.
    pub(crate) links: Vec<Vec<Link>>,
}

pub(crate) fn start(supervisor: &Supervisor, chassis: &Chassis) -> Result<Devices> {
    let (eal, workers) = (eal::start(chassis)?, chassis.dpdk.workers.len());
    let steering = Steering::new(workers.try_into()?, MAX_RSS_BUCKETS, rand::random());
    let mut links = Vec::from_iter((0..workers).map(|_| vec![]));
    let ports = (0..chassis.ports.len())
        .map(|index| start_port(supervisor, (eal, &steering), chassis, index, &mut links));
    let ports = Ports(ports.collect::<Result<_>>()?);

    // Some drivers know their table's size only now.
    let sizes = ports.devices().filter_map(|device| redirection_size(device, workers));
    let steering = Arc::new(steering.with_at_most(sizes.fold(MAX_RSS_BUCKETS, u16::min)));
    ports.devices().for_each(|device| program_rss(device, &steering));
    warn_of_untrusted_functions(chassis, &ports);
    Ok(Devices { eal, steering, ports, links })
}

/// Adds its links to each worker's.
fn start_port(
    supervisor: &Supervisor,
    (eal, steering): (Eal, &Steering),
    chassis: &Chassis,
    index: usize,
    links: &mut [Vec<Link>],
) -> Result<Port> {
    let (settings, first) = (&chassis.ports[index], links[0].len());
    let (key, is_bond, mut mac, mut devices) =
        (*steering.key(), settings.bond.is_some(), None, vec![]);
    let survivors = Arc::new(AtomicUsize::new(settings.devices().len()));
    for device in settings.devices() {
        let (device, own) = setup::claim(eal, chassis, (settings, device), links[0].len())
            .and_then(|it| {
                Device::start(supervisor, (eal, survivors.clone()), move || it.start(&key, mac))
            })
            .with_context(|| format!("ports[{index}] ({})", device.name))?;
        links.iter_mut().zip(own).for_each(|(links, link)| links.push(link));
        mac = mac.or(device.port().as_ref().map(dpdk::Port::mac));
        devices.push(device);
    }
    let mac = mac.with_context(|| format!("ports[{index}] failed as it started"))?;
    let start_lacp = || {
        let mut wiring = Vec::from_iter(devices.iter().map(|device| (device.clone(), vec![])));
        for links in links {
            let controls = Link::bond(&mut links[first..]);
            wiring.iter_mut().zip(controls).for_each(|((_, all), control)| all.push(control));
        }
        lacp::start(supervisor, mac, wiring)
    };
    let lacp = is_bond.then(start_lacp).transpose()?;
    Ok(Port { settings: settings.clone(), mac, devices, lacp })
}

/// Of a table that can send each flow to its worker.
fn redirection_size(device: &Device, workers: usize) -> Option<u16> {
    let size = device.port().as_ref()?.redirection_size();
    (device.description.has_rss && usize::from(size) >= workers && size.is_power_of_two())
        .then_some(size)
}

fn program_rss(device: &Device, steering: &Steering) {
    let (description, queues) = (&device.description, steering.workers());
    let table = redirection_size(device, queues).map(|size| steering.redirection_table(size));
    let result = table.and_then(|table| Some(device.port().as_ref()?.redirect(&table)));
    info!(
        device = description.name,
        driver = description.driver,
        dpdk = dpdk::version(),
        queues,
        rss = matches!(result, Some(Ok(()))),
        checksum_offload = description.offloads_checksum,
        "started"
    );
    let why = match result {
        Some(Err(error)) => error.to_string(),
        _ if queues == 1 || description.quirks.is_software => return,
        Some(Ok(())) => return,
        None if description.has_rss => "the device's RSS can't be programmed".into(),
        None => "the device has no RSS".into(),
    };
    warn!(device = description.name, "{why}; packets will be handed between workers instead");
}

/// The host refuses them silently, so all that can be done is to say so.
fn warn_of_untrusted_functions(chassis: &Chassis, ports: &Ports) {
    let mut answering = chassis.labels.iter().filter(|label| label.answer_neighbours);
    let answers_ndp =
        answering.any(|label| label.vip_ranges.iter().any(|it| it.0.addr().is_ipv6()));
    for port in ports.0.iter() {
        let need = match (port.lacp.is_some(), answers_ndp) {
            (true, _) => "a bond needs `trust on spoofchk off`",
            (_, true) => "answer_neighbours in IPv6 needs `trust on`",
            _ => continue,
        };
        for device in port.devices.iter().filter(|it| it.description.quirks.is_virtual_function) {
            let device = &device.description.name;
            warn!(device, "on a virtual function, {need} from its host's `ip link set PF vf N`");
        }
    }
}
