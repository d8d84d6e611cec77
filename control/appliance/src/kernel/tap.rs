//! Each port's tap: an interface with the port's MAC address, its addresses and its gateways.

use std::{fs::File, net::IpAddr, os::fd::AsFd};

use anyhow::{Context, Result};
use rtnetlink::{
    Handle, LinkUnspec, RouteMessageBuilder, RouteNextHopBuilder,
    packet_route::{AddressFamily, address::AddressHeaderFlags},
};
use tenbin_forward::{Mac, PortId};
use tun_rs::{DeviceBuilder, Layer};

use crate::{config, devices};

/// High, so that the gateways neither displace a management default route nor outrank BGP's.
const GATEWAY_METRIC: u32 = 4096;

pub(super) struct Tap {
    pub(super) name: String,
    pub(super) index: u32,
}

pub(super) struct Taps(Vec<Tap>);

impl Taps {
    pub(super) async fn open(
        netlink: &Handle,
        settings: &[config::Port],
        ports: &[devices::Port],
    ) -> Result<(Self, Vec<File>)> {
        let (mut taps, mut files) = (Self(vec![]), vec![]);
        for (settings, port) in settings.iter().zip(ports) {
            let (tap, file) = Tap::open(netlink, settings, port.mac).await.with_context(|| {
                format!(
                    "cannot set up the tap {}: /dev/net/tun must exist, and the name must be free \
                     or belong to a multi_queue tap",
                    settings.interface
                )
            })?;
            taps.0.push(tap);
            files.push(file);
        }
        for anywhere in [IpAddr::from([0_u8; 4]), IpAddr::from([0_u8; 16])] {
            taps.add_default_route(netlink, settings, anywhere)
                .await
                .context("cannot add the gateways")?;
        }
        Ok((taps, files))
    }

    /// One route over every port's gateways of a family.
    async fn add_default_route(
        &self,
        netlink: &Handle,
        settings: &[config::Port],
        anywhere: IpAddr,
    ) -> Result<()> {
        let family = if anywhere.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let mut next_hops = vec![];
        for (tap, port) in self.iter().zip(settings) {
            for &gateway in port.gateways.iter().filter(|g| g.is_ipv4() == anywhere.is_ipv4()) {
                next_hops.push(
                    RouteNextHopBuilder::new(family).interface(tap.index).via(gateway)?.build(),
                );
            }
        }
        if !next_hops.is_empty() {
            let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(anywhere, 0)?;
            let route = route.priority(GATEWAY_METRIC).multipath(next_hops).build();
            netlink.route().add(route).replace().execute().await?;
        }
        Ok(())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Tap> {
        self.0.iter()
    }

    pub(super) fn get(&self, port: PortId) -> Option<&Tap> {
        self.0.get(usize::from(port))
    }

    /// `None` for an interface that is not ours.
    pub(super) fn port_of(&self, interface_index: u32) -> Option<PortId> {
        self.iter().position(|tap| tap.index == interface_index)?.try_into().ok()
    }
}

impl Tap {
    async fn open(netlink: &Handle, settings: &config::Port, mac: Mac) -> Result<(Self, File)> {
        let name = &settings.interface;
        let builder = DeviceBuilder::new().name(name).layer(Layer::L2).multi_queue(true);
        let device = builder.inherit_enable_state().build_sync()?;
        device.set_nonblocking(true)?;
        let index = device.if_index()?;

        // Without duplicate detection NDP works at once, and a probe's reply may come from a VIP
        // that has no route. These settings only help, so a read-only /proc/sys is no reason to stop.
        for (family, setting, value) in [
            ("ipv6", "accept_dad", "0"),
            ("ipv4", "rp_filter", "0"),
            ("ipv4", "ignore_routes_with_linkdown", "1"),
            ("ipv6", "ignore_routes_with_linkdown", "1"),
        ] {
            let _ = std::fs::write(format!("/proc/sys/net/{family}/conf/{name}/{setting}"), value);
        }
        let mut link = LinkUnspec::new_with_index(index).mtu(settings.mtu.into());
        // Setting it, even to the same, would flush a persistent tap's permanent neighbours.
        if device.mac_address()? != mac {
            link = link.address(mac.into());
        }
        netlink.link().set(link.build()).execute().await?;
        for address in &settings.addresses {
            let mut request = netlink.address().add(index, address.addr(), address.prefix_len());
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            request.replace().execute().await.with_context(|| format!("add {address}"))?;
        }
        // Last. BIRD remembers a dead tap's addresses, binds BFD to them as soon as a tap of that
        // name is up, and does not try again.
        netlink.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
        Ok((Self { name: name.clone(), index }, device.as_fd().try_clone_to_owned()?.into()))
    }

    pub(super) async fn set_carrier(&self, netlink: &Handle, up: bool) -> Result<()> {
        let link = LinkUnspec::new_with_index(self.index).carrier(up);
        Ok(netlink.link().set(link.build()).execute().await?)
    }
}
