//! The kernel's interfaces that virtual devices need, and the names that the taps will take.

use std::{collections::HashSet, path::Path};

use anyhow::Result;
use futures_util::TryStreamExt;
use nix::net::if_::if_nametoindex;
use rtnetlink::packet_route::link::{
    InfoKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage,
};

use super::Finding::{self, Advice, Fault};
use crate::config::{Chassis, Device};

/// Each driver that needs an interface, with its argument for more queues than one.
const DRIVERS: [(&str, Option<&str>); 3] =
    [("net_af_packet", Some("qpairs")), ("net_af_xdp", Some("queue_count")), ("net_pcap", None)];

pub(super) fn check_devices(chassis: &Chassis) -> Vec<Finding> {
    let (mut found, mut used) = (vec![], HashSet::new());
    for device in chassis.devices() {
        let name = &device.name;
        let Some(&(_, queues)) = DRIVERS.iter().find(|(driver, _)| name.starts_with(driver)) else {
            continue;
        };
        let interfaces = ["iface", "rx_iface", "rx_iface_in", "tx_iface"];
        for interface in interfaces.into_iter().flat_map(|key| device.values_of(key)) {
            match if_nametoindex(interface) {
                Err(_) => found.push(Fault(format!(
                    "{name}: there is no interface {interface:?}; `ip link` lists them"
                ))),
                Ok(index) if queues.is_some() && !used.insert(index) => {
                    found.push(Advice(format!(
                        "{name}: another device has {interface:?} too, so each packet comes twice"
                    )))
                }
                Ok(_) => {}
            }
        }
        let lacking = device.values_of("rx_pcap").filter(|file| !Path::new(file).exists());
        found.extend(lacking.map(|file| Fault(format!("{name}: there is no file {file:?}"))));
        if let Some(argument) = queues {
            if device.values_of("iface").next().is_none() {
                found
                    .push(Fault(format!("{name}: needs its interface, as in `{name},iface=eth1`")));
            }
            found.extend(check_queues(device, argument, chassis.dpdk.workers.len()));
        }
    }
    found
}

fn check_queues(device: &Device, argument: &str, workers: usize) -> Option<Finding> {
    let queues = device.values_of(argument).last().map_or(Ok(1), str::parse);
    let Ok(queues @ 1..) = queues else {
        return Some(Fault(format!("{}: {argument} must be a number from 1", device.name)));
    };
    (queues < workers).then(|| {
        Fault(format!(
            "{}: {workers} workers need {workers} queues, and the device has {queues}; list fewer \
             CPUs in dpdk.workers, or give it {argument}={workers}",
            device.name
        ))
    })
}

fn is_multi_queue_tap(link: &LinkMessage) -> bool {
    let has = |is: fn(&LinkAttribute) -> bool| link.attributes.iter().any(is);
    link.header.link_layer_type == LinkLayerType::Ether
        && has(
            |it| matches!(it, LinkAttribute::LinkInfo(info) if info.contains(&LinkInfo::Kind(InfoKind::Tun))),
        )
        && has(|it| matches!(it, LinkAttribute::NumTxQueues(2..)))
}

pub(super) async fn check_taps(chassis: &Chassis) -> Result<Vec<Finding>> {
    let (connection, netlink, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    let links: Vec<_> = netlink.link().get().execute().try_collect().await?;
    let taken = chassis.interfaces().map(|interface| interface.name).filter(|name| {
        let index = if_nametoindex(name.as_str());
        links.iter().any(|link| index == Ok(link.header.index) && !is_multi_queue_tap(link))
    });
    let taken = taken.map(|name| {
        Fault(format!(
            "{name} is taken: a port's `interface` names the tap that tenbind makes for it"
        ))
    });
    Ok(taken.collect())
}
