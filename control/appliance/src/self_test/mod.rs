//! `tenbind --self-test`: starts the ports with no taps, routes or labels, so that nothing is
//! announced, and tries each against its gateways.

mod frames;
mod gateway;
mod report;
mod wire;

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use tenbin_api::{DeviceStatus, Family};
use tenbin_forward::{PortId, Steering};
use tenbin_server::Supervisor;

use self::{
    frames::Sender,
    gateway::{Gateway, Tally},
    report::{Finding, Report, Verdict::*},
    wire::Wire,
};
use crate::{
    config::Chassis,
    devices::{self, Device, Devices, Ports, mac_text},
    preflight::{self, machine::Machine},
};

/// For a link to train, and for LACP.
const LINK_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) fn run(path: &Path) -> Result<()> {
    let chassis = Chassis::read(path)?;
    ensure!(
        !preflight::is_running(&chassis),
        "the chassis is running, and has the ports; stop it first"
    );
    let (version, kernel) =
        (env!("CARGO_PKG_VERSION"), Machine::this().read("proc/sys/kernel/osrelease"));
    println!("tenbind {version} on {} and Linux {kernel}", dpdk::version());
    preflight::before_start(&chassis)?;
    let Devices { steering, ports, links, .. } = devices::start(&Supervisor::new().0, &chassis)?;
    let (mut wire, mut report) = (Wire::new(links), Report::default());
    let statuses = || ports.0.iter().flat_map(|port| port.status().devices);
    wire.wait(LINK_PATIENCE, || statuses().all(|device| device.up));

    let tallies = test_gateways(&chassis, &ports, (&mut wire, &steering), &mut report);
    let owners = ports.0.iter().flat_map(|port| std::iter::repeat_n(port, port.devices.len()));
    for (((port, device), status), tally) in
        owners.zip(ports.devices()).zip(statuses()).zip(tallies)
    {
        let id = Machine::this().pci_id(&status.name);
        let id = id.map_or(String::new(), |(vendor, device)| format!(" {vendor:04x}:{device:04x}"));
        let (interface, mac) = (&port.settings.interface, mac_text(port.mac));
        println!("\n{interface}, device {}{id}, driver {}, {mac}", status.name, status.driver);
        report.line("link", link(&status));
        let (queues, most) = (steering.workers(), device.description.max_queues);
        report.line("queues", (Ok, format!("{queues} of {most}")));
        report.line("rss", rss(device, queues, tally));
        let offloads = if device.description.offloads_checksum { "UDP checksums" } else { "none" };
        report.line("offloads", (Ok, offloads.into()));
    }
    ports.close();
    ensure!(report.failures == 0, "{} check(s) failed", report.failures);
    anyhow::Ok(())
}

/// Returns a tally for each device.
fn test_gateways(
    chassis: &Chassis,
    ports: &Ports,
    (wire, steering): (&mut Wire, &Steering),
    report: &mut Report,
) -> Vec<Tally> {
    let mut tallies = vec![Tally::default(); ports.devices().count()];
    for ((port, interface), own) in
        (0..=PortId::MAX).zip(chassis.interfaces()).zip(ports.by_interface())
    {
        let vlan = interface.vlan.map_or(String::new(), |id| format!(", VLAN {id}"));
        if interface.gateways.is_empty() && !interface.addresses.is_empty() {
            println!("\n{}{vlan}", interface.name);
            report.line("answer", (Unchecked, "it has no gateway to ask".into()));
        }
        for &address in &interface.gateways {
            println!("\n{}{vlan}, gateway {address}", interface.name);
            let nets = interface
                .addresses
                .iter()
                .filter(|net| Family::of(net.addr()) == Family::of(address));
            let Some(net) = nets.min_by_key(|net| !net.contains(&address)) else {
                report.line(
                    "answer",
                    (Unchecked, "there is no address of its family to ask from".into()),
                );
                continue;
            };
            let sender = Sender { mac: own.mac, address: net.addr() };
            Gateway { wire, port, sender, address }.test(
                &interface,
                (steering, &mut tallies),
                report,
            );
        }
    }
    tallies
}

fn link(status: &DeviceStatus) -> Finding {
    let speed = status.speed_mbps.map(|speed| format!("{speed} Mbit/s"));
    let partner = status.lacp_partner.as_ref().map(|partner| format!("LACP partner {partner}"));
    let restarts = (status.restarts > 0).then(|| format!("restarted {} time(s)", status.restarts));
    let facts = [Some(status.reason.clone()), speed, partner, restarts].into_iter().flatten();
    (if status.up && status.restarts == 0 { Ok } else { Failed }, Vec::from_iter(facts).join(", "))
}

fn rss(device: &Device, queues: usize, Tally { datagrams, well_steered }: Tally) -> Finding {
    let table = device.port().as_ref().map_or(0, dpdk::Port::redirection_size);
    let agreement = format!(
        "{well_steered} of {datagrams} packets agreed with the software hash, by a table of {table}"
    );
    match datagrams {
        _ if queues == 1 => (Ok, "one worker needs none".into()),
        _ if !device.description.has_rss => {
            (Slower, "none, so workers hand packets to each other".into())
        }
        0 => (Unchecked, "no gateway sent a datagram back by this device".into()),
        _ if well_steered == datagrams => (Ok, agreement),
        _ => (Slower, format!("{agreement}; workers hand the rest to each other")),
    }
}
