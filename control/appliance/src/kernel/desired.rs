//! All that the taps need in the kernel: how to tell that each thing is there, and how to put it there.

use std::{fs, net::IpAddr};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use nix::errno::Errno;
use rtnetlink::{
    Handle, IpVersion, LinkUnspec, RouteMessageBuilder, RouteNextHopBuilder,
    packet_route::{
        address::{AddressAttribute, AddressHeaderFlags, AddressMessage},
        link::{LinkAttribute, LinkFlags, LinkMessage},
        neighbour::NeighbourState,
        route::{RouteProtocol, RouteScope},
        rule::{RuleAction, RuleAttribute, RuleMessage},
    },
};
use tenbin_api::Family;
use tenbin_forward::{NextHop, PROBE_MAC, PortId};

use super::{mirror::Mirror, neighbours::PROBE_GATEWAYS, tap::Taps};
use crate::{
    config::PROBE_TABLE,
    netlink::{address_family, append_route, dump_addresses, is_errno, unspecified},
};

/// High, so that the gateways neither displace a management default route nor outrank BGP's.
const GATEWAY_METRIC: u32 = 4096;
const PROBE_RULE_PRIORITY: u32 = 100;
/// Linux's own for the route to an address's subnet, in each family.
const SUBNET_METRICS: [u32; 2] = [0, 256];
/// Without duplicate detection NDP works at once, and a probe's reply may come from a VIP that has
/// no route.
const SYSCTLS: [(Family, &str, &str); 4] = [
    (Family::Ipv6, "accept_dad", "0"),
    (Family::Ipv4, "rp_filter", "0"),
    (Family::Ipv4, "ignore_routes_with_linkdown", "1"),
    (Family::Ipv6, "ignore_routes_with_linkdown", "1"),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item {
    Name(PortId),
    /// Only ever set if it differs: that flushes even permanent neighbours.
    Mac(PortId),
    Mtu(PortId),
    Carrier(PortId),
    Sysctl(PortId, (Family, &'static str, &'static str)),
    Address(PortId, IpNet),
    /// The kernel adds it with the address, but not again after a flush.
    Subnet(PortId, IpNet),
    /// One default route over all the ports' gateways.
    Gateways(Family),
    /// These three lead the prober's packets into the first tap that is up. Otherwise a probe could
    /// leave by the management network, and one for a VIP on the port's own subnet would wait for
    /// an ARP reply that never comes.
    ProbeNeighbour(PortId, Family),
    ProbeRoute(PortId, Family),
    ProbeRule(Family),
}

/// What the mirror doesn't follow.
pub(super) struct Observed {
    /// In the order of the ports.
    links: Vec<LinkMessage>,
    addresses: Vec<AddressMessage>,
    rules: Vec<RuleMessage>,
}

impl Observed {
    /// Also notes which taps are enabled.
    pub(super) async fn read(netlink: &Handle, taps: &mut Taps) -> Result<Self> {
        let (mut links, mut addresses, mut rules) = (vec![], vec![], vec![]);
        for tap in &mut taps.0 {
            let link = netlink.link().get().match_index(tap.index).execute().try_next().await;
            let link = link
                .ok()
                .flatten()
                .with_context(|| format!("the tap {} has been deleted", tap.name()))?;
            tap.is_enabled = link.header.flags.contains(LinkFlags::Up);
            links.push(link);
            addresses.extend(dump_addresses(netlink, tap.index).await?);
        }
        for version in [IpVersion::V4, IpVersion::V6] {
            // A kernel without policy routing has none.
            let found = netlink.rule().get(version).execute().try_collect::<Vec<_>>().await;
            rules.extend(found.unwrap_or_default());
        }
        Ok(Self { links, addresses, rules })
    }
}

fn default_prefix(family: Family) -> IpNet {
    IpNet::new_assert(unspecified(family), 0)
}

fn route_to(prefix: IpNet) -> Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(prefix.network(), prefix.prefix_len())?)
}

fn gateways(taps: &Taps, family: Family) -> impl Iterator<Item = (PortId, IpAddr)> {
    let all =
        taps.iter().flat_map(|(port, tap)| tap.settings.gateways.iter().map(move |&at| (port, at)));
    all.filter(move |&(_, gateway)| Family::of(gateway) == family)
}

fn sysctl_path(taps: &Taps, port: PortId, family: Family, setting: &str) -> String {
    format!("/proc/sys/net/{}/conf/{}/{setting}", family.name(), taps[port].name())
}

impl Item {
    /// Each after those that it depends on.
    pub(super) fn all(taps: &Taps) -> Vec<Self> {
        let mut items = vec![];
        for (port, tap) in taps.iter() {
            items.extend([Self::Name, Self::Mac, Self::Mtu, Self::Carrier].map(|item| item(port)));
            items.extend(SYSCTLS.map(|setting| Self::Sysctl(port, setting)));
            for &address in &tap.settings.addresses {
                items.push(Self::Address(port, address));
                let has_subnet = address.prefix_len() < address.max_prefix_len();
                items.extend(has_subnet.then_some(Self::Subnet(port, address)));
            }
        }
        for family in Family::ALL {
            items.push(Self::Gateways(family));
            let mut own = taps.iter().flat_map(|(_, tap)| &tap.settings.addresses);
            if own.any(|address| Family::of(address.addr()) == family) {
                for (port, _) in taps.iter() {
                    items.extend([
                        Self::ProbeNeighbour(port, family),
                        Self::ProbeRoute(port, family),
                    ]);
                }
                items.push(Self::ProbeRule(family));
            }
        }
        items
    }

    /// Whether a chassis that is refused it from the start, as by a read-only /proc/sys, can do without.
    pub(super) fn is_optional(self) -> bool {
        use Item::*;
        matches!(self, Carrier(_) | Sysctl(..) | ProbeNeighbour(..) | ProbeRoute(..) | ProbeRule(_))
    }

    pub(super) fn concerns(self, family: Family) -> bool {
        use Item::*;
        match self {
            Name(_) | Mac(_) | Mtu(_) | Carrier(_) => true,
            Address(_, address) | Subnet(_, address) => Family::of(address.addr()) == family,
            Sysctl(_, (own, ..)) | Gateways(own) | ProbeRule(own) => own == family,
            ProbeNeighbour(_, own) | ProbeRoute(_, own) => own == family,
        }
    }

    pub(super) fn describe(self, taps: &Taps) -> String {
        let (what, port) = match self {
            Self::Name(port) => ("the name".into(), port),
            Self::Mac(port) => ("the MAC address".into(), port),
            Self::Mtu(port) => ("the MTU".into(), port),
            Self::Carrier(port) => ("the carrier".into(), port),
            Self::Sysctl(port, (family, setting, _)) => (format!("the {family} {setting}"), port),
            Self::Address(port, address) => (format!("the address {address}"), port),
            Self::Subnet(port, address) => (format!("the route to {}", address.trunc()), port),
            Self::ProbeNeighbour(port, family) => (format!("the probes' {family} neighbour"), port),
            Self::ProbeRoute(port, family) => (format!("the probes' {family} route"), port),
            Self::Gateways(family) => return format!("the route over the {family} gateways"),
            Self::ProbeRule(family) => return format!("the probes' {family} rule"),
        };
        format!("{what} of {}", taps[port].name())
    }

    /// A port that is down needs no routes.
    pub(super) fn is_in_place(self, taps: &Taps, observed: &Observed, mirror: &Mirror) -> bool {
        let link_has = |port: PortId, attribute| {
            observed.links[usize::from(port)].attributes.contains(&attribute)
        };
        let hop = |port, gateway| NextHop { port, gateway, weight: 1 };
        match self {
            Self::Name(port) => link_has(port, LinkAttribute::IfName(taps[port].name().into())),
            Self::Mac(port) => link_has(port, LinkAttribute::Address(taps[port].mac.into())),
            Self::Mtu(port) => link_has(port, LinkAttribute::Mtu(taps[port].settings.mtu.into())),
            Self::Carrier(port) => {
                link_has(port, LinkAttribute::Carrier(taps[port].has_link.into()))
            }
            Self::Sysctl(port, (family, setting, value)) => {
                fs::read_to_string(sysctl_path(taps, port, family, setting))
                    .is_ok_and(|text| text.trim() == value)
            }
            Self::Address(port, address) => observed.addresses.iter().any(|found| {
                (found.header.index, found.header.prefix_len)
                    == (taps[port].index, address.prefix_len())
                    && found.attributes.contains(&AddressAttribute::Address(address.addr()))
            }),
            Self::Subnet(port, _) | Self::ProbeNeighbour(port, _) | Self::ProbeRoute(port, _)
                if !taps[port].is_up() =>
            {
                true
            }
            Self::Subnet(port, address) => {
                mirror.routes.has(address.trunc(), None, hop(port, None))
            }
            Self::Gateways(family) => gateways(taps, family).all(|(port, gateway)| {
                let (prefix, hop) = (default_prefix(family), hop(port, Some(gateway)));
                !taps[port].is_up() || mirror.routes.has(prefix, Some(GATEWAY_METRIC), hop)
            }),
            Self::ProbeNeighbour(port, family) => {
                mirror.neighbours.mac_of(&(port, PROBE_GATEWAYS[family as usize]))
                    == Some(PROBE_MAC)
            }
            Self::ProbeRoute(port, family) => {
                let hop = hop(port, Some(PROBE_GATEWAYS[family as usize]));
                mirror.probe_routes.has(default_prefix(family), None, hop)
            }
            Self::ProbeRule(family) => observed.rules.iter().any(|rule| {
                use RuleAttribute::{FwMark, Priority, Table};
                let wanted =
                    [FwMark(PROBE_TABLE), Table(PROBE_TABLE), Priority(PROBE_RULE_PRIORITY)];
                rule.header.family == address_family(family)
                    && wanted.iter().all(|attribute| rule.attributes.contains(attribute))
            }),
        }
    }

    /// Returns `false` if it was there after all.
    pub(super) async fn put(self, netlink: &Handle, taps: &Taps) -> Result<bool> {
        let link = |port: PortId| LinkUnspec::new_with_index(taps[port].index);
        let set = async |link: rtnetlink::LinkMessageBuilder<LinkUnspec>| {
            netlink.link().set(link.build()).execute().await
        };
        let result = match self {
            Self::Name(port) => set(link(port).name(taps[port].name().to_owned())).await,
            Self::Mac(port) => set(link(port).address(taps[port].mac.into())).await,
            Self::Mtu(port) => set(link(port).mtu(taps[port].settings.mtu.into())).await,
            Self::Carrier(port) => set(link(port).carrier(taps[port].has_link)).await,
            Self::Sysctl(port, (family, setting, value)) => {
                Ok(fs::write(sysctl_path(taps, port, family, setting), value)?)
            }
            Self::Address(port, address) => {
                let mut request =
                    netlink.address().add(taps[port].index, address.addr(), address.prefix_len());
                request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
                request.replace().execute().await
            }
            Self::Subnet(port, address) => {
                let route = route_to(address)?.output_interface(taps[port].index);
                let route = route.priority(SUBNET_METRICS[Family::of(address.addr()) as usize]);
                let route = route.protocol(RouteProtocol::Kernel).scope(RouteScope::Link);
                let is_ipv4 = address.addr().is_ipv4();
                let route = if is_ipv4 { route.pref_source(address.addr())? } else { route };
                // Another interface may be on the same subnet.
                append_route(netlink, route.build()).await
            }
            Self::Gateways(family) => {
                let usable = gateways(taps, family).filter(|&(port, _)| taps[port].is_up());
                let hops = usable.map(|(port, gateway)| {
                    let hop = RouteNextHopBuilder::new(address_family(family));
                    Ok(hop.interface(taps[port].index).via(gateway)?.build())
                });
                let route =
                    route_to(default_prefix(family))?.multipath(hops.collect::<Result<_>>()?);
                netlink
                    .route()
                    .add(route.priority(GATEWAY_METRIC).build())
                    .replace()
                    .execute()
                    .await
            }
            Self::ProbeNeighbour(port, family) => {
                let request =
                    netlink.neighbours().add(taps[port].index, PROBE_GATEWAYS[family as usize]);
                let request =
                    request.link_layer_address(&PROBE_MAC).state(NeighbourState::Permanent);
                request.replace().execute().await
            }
            Self::ProbeRoute(port, family) => {
                let route =
                    route_to(default_prefix(family))?.gateway(PROBE_GATEWAYS[family as usize])?;
                let route = route.output_interface(taps[port].index).table_id(PROBE_TABLE);
                let route = if family == Family::Ipv4 { route.onlink() } else { route };
                netlink
                    .route()
                    .add(route.priority(1 + u32::from(port)).build())
                    .replace()
                    .execute()
                    .await
            }
            Self::ProbeRule(family) => {
                let mut rule = netlink.rule().add().fw_mark(PROBE_TABLE).table_id(PROBE_TABLE);
                rule.message_mut().header.family = address_family(family);
                rule.priority(PROBE_RULE_PRIORITY).action(RuleAction::ToTable).execute().await
            }
        };
        match result {
            Err(error) if is_errno(&error, Errno::EEXIST) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }
}
