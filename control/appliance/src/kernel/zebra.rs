//! Has the kernel report the taps' addresses again, for FRR's zebra.
//!
//! zebra 8.4 reads links on one thread and addresses on another, and drops an address of an
//! interface that it has yet to hear of. It never asks again, so bgpd finds no path to its
//! neighbours. Nothing shows when zebra has caught up, hence the repeats, ever further apart.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::address::{AddressAttribute, AddressMessage},
};
use tracing::warn;

use super::tap::{Tap, Taps};
use crate::netlink::dump_addresses;

pub(super) struct AddressRepeater {
    taps_made: Instant,
    /// The taps' age at the next repeat.
    due: Duration,
}

impl AddressRepeater {
    pub(super) fn new() -> Self {
        Self { taps_made: Instant::now(), due: Duration::from_millis(500) }
    }

    pub(super) async fn repeat_if_due(&mut self, netlink: &Handle, taps: &Taps) {
        let age = self.taps_made.elapsed();
        if age < self.due {
            return;
        }
        self.due = 2 * age;
        for (_, tap) in taps.iter() {
            if let Err(error) = repeat(netlink, tap).await {
                warn!("cannot repeat the addresses of {} for zebra: {error:#}", tap.name());
            }
        }
    }
}

/// Linux reports an address that is replaced by itself, and zebra ignores one that it knows.
async fn repeat(netlink: &Handle, tap: &Tap) -> Result<()> {
    for message in dump_addresses(netlink, tap.index).await? {
        let Some(net) = prefix_of(&message) else { continue };
        // bgpd also needs the link-local address, which the kernel made.
        let is_link_local = matches!(net, IpNet::V6(net) if net.addr().is_unicast_link_local());
        if is_link_local || tap.settings.addresses.contains(&net) {
            let mut request = netlink.address().add(tap.index, net.addr(), net.prefix_len());
            *request.message_mut() = message;
            request.replace().execute().await.context(net)?;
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
