//! Starts one device as its port needs it, and says what it lacks.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use dpdk::{Eal, Filters, Pool, PortConfig, Quirks, RSS_KEY_LEN};
use tenbin_forward::Mac;
use tenbin_worker::Link;
use tracing::warn;

use super::{
    eal::{DESCRIPTORS, buffers_per_device, frame_len},
    lacp::SLOW_PROTOCOLS_GROUP,
};
use crate::config::{self, Chassis};

/// What a started device is like.
#[derive(Clone)]
pub(crate) struct Description {
    pub(crate) name: String,
    pub(crate) driver: String,
    pub(crate) quirks: Quirks,
    /// As it came, before it took its bond's.
    pub(crate) own_mac: Mac,
    pub(crate) max_queues: u16,
    pub(crate) has_rss: bool,
    pub(crate) offloads_checksum: bool,
    pub(crate) pool: Pool,
}

pub(super) struct Claimed {
    device: dpdk::Device,
    description: Description,
    port: config::Port,
    queues: u16,
}

pub(super) fn claim(
    eal: Eal,
    chassis: &Chassis,
    (port, settings): (&config::Port, &config::Device),
    number: usize,
) -> Result<Claimed> {
    let device = dpdk::Device::claim(eal, &settings.name).context(
        "check the device's arguments against DPDK's lines above, that its driver's package \
         (librte-net-*) is installed, and that no other process has it",
    )?;
    let dpdk::Device { max_queues, max_mtu, quirks, ref driver, .. } = device;
    let queues = u16::try_from(chassis.dpdk.workers.len())?;
    ensure!(
        queues <= max_queues,
        "{queues} workers need {queues} queues, and the device has {max_queues}; list fewer \
         CPUs in dpdk.workers{}",
        if driver == "net_af_packet" { format!(", or add qpairs={queues}") } else { "".into() }
    );
    ensure!(port.mtu <= max_mtu || quirks.is_software, "the device's mtu can be at most {max_mtu}");

    let (count, len) = (buffers_per_device(chassis).try_into()?, frame_len(chassis));
    let len = if quirks.wants_power_of_two_buffers { len.next_power_of_two() } else { len };
    let pool = Pool::new(eal, &format!("port{number}"), count, len, device.socket)
        .context("reserve more huge pages on the device's NUMA node")?;
    let description = Description {
        name: settings.name.clone(),
        driver: driver.clone(),
        quirks,
        own_mac: device.mac,
        max_queues,
        has_rss: device.hashes_flows && queues > 1,
        offloads_checksum: port.checksum_offload && device.offloads_udp_checksum,
        pool,
    };
    Ok(Claimed { device, description, port: port.clone(), queues })
}

impl Claimed {
    /// Returns a link for each worker. `bond_mac` is for a member after the first.
    pub(super) fn start(
        self,
        rss_key: &[u8; RSS_KEY_LEN],
        bond_mac: Option<Mac>,
    ) -> Result<(Description, dpdk::Port, Vec<Link>)> {
        let Self { device, description, port, queues } = self;
        let Description { ref name, quirks, has_rss, offloads_checksum, pool, .. } = description;
        let config = PortConfig {
            queues,
            descriptors: DESCRIPTORS,
            mtu: port.mtu.min(device.max_mtu),
            offload_udp_checksum: offloads_checksum,
            rss_key: has_rss.then_some(rss_key),
            pool,
        };
        let vlans = Vec::from_iter(port.interfaces().map(|interface| interface.vlan));
        let filters = Filters {
            mac: bond_mac,
            vlans: vlans.iter().flatten().copied().collect(),
            groups: groups(&port, bond_mac.unwrap_or(device.mac)),
        };
        let (started, queues) = device
            .start_with(&config, filters)
            .map_err(|error| anyhow::Error::new(error).context(likely_cause(quirks, queues)))?;
        if let Err(error) = started.join_groups() {
            let advice =
                if quirks.is_virtual_function { ", unless the host trusts this VF" } else { "" };
            warn!(device = name, "{error}; IPv6 and LACP may fail{advice}");
        }
        let link = |queue| {
            let mut link = Link::new(queue, pool, vlans[0], offloads_checksum);
            vlans[1..].iter().flatten().for_each(|&id| link.add_vlan(id));
            link
        };
        let links = queues.into_iter().map(link).collect();
        Ok((description, started, links))
    }
}

fn likely_cause(quirks: Quirks, queues: u16) -> &'static str {
    if quirks.wants_power_of_two_queues && !queues.is_power_of_two() {
        "this driver may need 1, 2, 4 or 8 CPUs in dpdk.workers"
    } else if quirks.is_virtual_function {
        "check that the host trusts this VF, gives it no VLAN of its own, and has as large an MTU"
    } else {
        "check the port's settings against DPDK's lines above"
    }
}

/// Those of LACP, and of neighbour discovery for the taps' own addresses (RFC 4291, 2.7.1).
fn groups(port: &config::Port, mac: Mac) -> Vec<Mac> {
    const ALL_NODES: Mac = [0x33, 0x33, 0, 0, 0, 1];
    let solicited = |[.., x, y, z]: Mac| [0x33, 0x33, 0xff, x, y, z];
    let mut groups = Vec::from_iter(port.bond.as_ref().map(|_| SLOW_PROTOCOLS_GROUP));
    // A link-local address ends as the MAC address does.
    groups.extend([ALL_NODES, solicited(mac)]);
    for net in port.interfaces().flat_map(|interface| interface.addresses) {
        if let IpAddr::V6(address) = net.addr() {
            let group = address.octets().last_chunk().copied().map(solicited);
            groups.extend(group.filter(|group| !groups.contains(group)));
        }
    }
    groups
}
