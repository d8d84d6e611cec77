//! A copy of the kernel's neighbours on the taps, and the request that makes it resolve one.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use rtnetlink::{
    Handle,
    packet_route::neighbour::{
        NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage, NeighbourState,
    },
};
use tenbin_forward::{Mac, PortId};

use super::tap::Taps;

/// Where the prober's packets go. The IPv4 one is RFC 7600's dummy address. Neither is ever on a wire.
pub(super) const PROBE_GATEWAYS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 8)),
    IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0x7eb1)),
];

pub(super) type Key = (PortId, IpAddr);

/// Only those with a usable MAC address, and whether it is due to be confirmed.
#[derive(Default)]
pub(super) struct Neighbours(BTreeMap<Key, (Mac, bool)>);

impl Neighbours {
    /// Returns whether a MAC address came, went or changed.
    pub(super) fn apply(&mut self, message: &NeighbourMessage, taps: &Taps, exists: bool) -> bool {
        use NeighbourState::{Delay, Permanent, Probe, Reachable, Stale};
        let (mut address, mut mac) = (None, None);
        for attribute in &message.attributes {
            match attribute {
                NeighbourAttribute::Destination(NeighbourAddress::Inet(a)) => {
                    address = Some((*a).into())
                }
                NeighbourAttribute::Destination(NeighbourAddress::Inet6(a)) => {
                    address = Some((*a).into())
                }
                NeighbourAttribute::LinkLayerAddress(bytes) => mac = bytes[..].try_into().ok(),
                _ => {}
            }
        }
        let Some(key) = taps.port_of(message.header.ifindex).zip(address) else { return false };
        let state = message.header.state;
        let mac = mac
            .filter(|_| exists && matches!(state, Reachable | Stale | Delay | Probe | Permanent));
        let old = match mac {
            Some(mac) => self.0.insert(key, (mac, state == Stale)),
            None => self.0.remove(&key),
        };
        old.map(|(mac, _)| mac) != mac
    }

    /// Returns whether anything changed.
    pub(super) async fn reread(&mut self, netlink: &Handle, taps: &Taps) -> Result<bool> {
        let mut current = Self::default();
        let mut dump = netlink.neighbours().get().execute();
        while let Some(message) = dump.try_next().await.context("read the kernel's neighbours")? {
            current.apply(&message, taps, true);
        }
        let changed = !current.resolved().eq(self.resolved());
        *self = current;
        Ok(changed)
    }

    pub(super) fn resolved(&self) -> impl Iterator<Item = (Key, Mac)> {
        self.0.iter().map(|(&key, &(mac, _))| (key, mac))
    }

    pub(super) fn mac_of(&self, key: &Key) -> Option<Mac> {
        self.0.get(key).map(|&(mac, _)| mac)
    }

    pub(super) fn is_resolved(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn stale(&self) -> impl Iterator<Item = Key> {
        self.0.iter().filter_map(|(&key, &(_, stale))| stale.then_some(key))
    }

    /// Has the kernel act as if it had a packet for the neighbour.
    pub(super) async fn resolve(&self, netlink: &Handle, taps: &Taps, key: Key) -> Result<()> {
        let (tap, address) = (&taps[key.0], key.1);
        // The request would also turn an operator's permanent entry into a learnt one.
        if tap.is_enabled && self.0.get(&key).is_none_or(|&(_, is_stale)| is_stale) {
            let request = netlink.neighbours().add(tap.index, address).state(NeighbourState::None);
            request.flags(NeighbourFlags::Use).replace().execute().await?;
        }
        Ok(())
    }
}
