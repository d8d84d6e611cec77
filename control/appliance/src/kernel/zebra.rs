//! Has the kernel report the taps' addresses again, for FRR's zebra.
//!
//! zebra 8.4 reads links on one thread and addresses on another, and drops an address of an
//! interface that is new to it, or has just been renamed. It never asks again, so bgpd finds no
//! path to its neighbours.

use anyhow::{Context, Result};
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
};

use super::tap::Taps;
use crate::netlink::dump_addresses;

/// Linux reports an address that is replaced by itself, and zebra ignores one that it knows.
pub(super) async fn repeat_addresses(netlink: &Handle, taps: &Taps) -> Result<()> {
    for (_, tap) in taps.iter() {
        for message in dump_addresses(netlink, tap.index).await? {
            let Some(net) = prefix_of(&message) else { continue };
            // zebra would withdraw an IPv4 /32 and add it again, and no neighbour lies within it.
            let is_ours =
                tap.settings.addresses.contains(&net) && net.prefix_len() < net.max_prefix_len();
            // bgpd needs that for its IPv6 next hop.
            if is_ours || is_automatic_link_local(net, &message) {
                let mut request = netlink.address().add(tap.index, net.addr(), net.prefix_len());
                *request.message_mut() = message;
                request.replace().execute().await.context(net)?;
            }
        }
    }
    Ok(())
}

fn prefix_of(message: &AddressMessage) -> Option<IpNet> {
    message.attributes.iter().find_map(|attribute| match *attribute {
        AddressAttribute::Address(address) => IpNet::new(address, message.header.prefix_len).ok(),
        _ => None,
    })
}

/// One with a lifetime or a metric is an operator's, and replacing it would replace its route.
fn is_automatic_link_local(net: IpNet, message: &AddressMessage) -> bool {
    matches!(net, IpNet::V6(net) if net.addr().is_unicast_link_local())
        && message.header.flags.contains(AddressHeaderFlags::Permanent)
        && !message.attributes.iter().any(|it| matches!(it, AddressAttribute::RoutePriority(_)))
}
