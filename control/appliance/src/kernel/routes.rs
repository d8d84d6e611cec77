//! Reads the main routing table, as far as it leads out of the ports.

use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::{
        AddressFamily,
        route::{
            RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteMetric,
            RouteNextHopFlags, RouteType, RouteVia,
        },
    },
};
use tenbin_forward::{NextHop, Route};

use super::tap::Taps;

/// What `keep` makes of the routes of every table, in both families.
pub(crate) async fn dump<T>(
    netlink: &Handle,
    keep: impl Fn(RouteMessage) -> Option<T>,
) -> Result<Vec<T>> {
    let mut routes = vec![];
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        let mut request = RouteMessage::default();
        request.header.address_family = family;
        let mut dump = netlink.route().get(request).execute();
        while let Some(message) = dump.try_next().await.context("read the kernel's routes")? {
            routes.extend(keep(message));
        }
    }
    Ok(routes)
}

pub(super) async fn read(netlink: &Handle, taps: &Taps) -> Result<Vec<Route>> {
    dump(netlink, |message| convert(&message, taps)).await
}

/// `None` for a route that forwarding can't use, such as one over a management interface.
fn convert(RouteMessage { header, attributes, .. }: &RouteMessage, taps: &Taps) -> Option<Route> {
    let is_plain = header.table == RouteHeader::RT_TABLE_MAIN
        && header.source_prefix_length == 0
        && header.tos == 0
        && !header.flags.intersects(RouteFlags::Cloned | RouteFlags::Dead);
    let mut destination = match header.address_family {
        AddressFamily::Inet if is_plain => IpAddr::from([0_u8; 4]),
        AddressFamily::Inet6 if is_plain => IpAddr::from([0_u8; 16]),
        _ => return None,
    };
    let next_hop = |interface, attributes, weight| {
        Some(NextHop { port: taps.port_of(interface)?, gateway: gateway(attributes), weight })
    };

    let (mut metric, mut mtu, mut next_hops) = (0, None, vec![]);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(address) => destination = ip(address)?,
            RouteAttribute::Priority(priority) => metric = *priority,
            RouteAttribute::Metrics(metrics) => {
                mtu = metrics.iter().find_map(|metric| match metric {
                    RouteMetric::Mtu(mtu) => u16::try_from(*mtu).ok(),
                    _ => None,
                });
            }
            RouteAttribute::Oif(interface) => next_hops.extend(next_hop(*interface, attributes, 1)),
            RouteAttribute::MultiPath(hops) => {
                let alive = hops.iter().filter(|hop| !hop.flags.contains(RouteNextHopFlags::Dead));
                next_hops.extend(alive.filter_map(|hop| {
                    next_hop(hop.interface_index, &hop.attributes, u16::from(hop.hops) + 1)
                }));
            }
            RouteAttribute::Encap(_) => return None,
            _ => {}
        }
    }
    match header.kind {
        RouteType::Unicast if !next_hops.is_empty() => {}
        RouteType::BlackHole | RouteType::Unreachable | RouteType::Prohibit => next_hops.clear(),
        _ => return None,
    }
    let prefix = IpNet::new(destination, header.destination_prefix_length).ok()?;
    Some(Route { prefix, metric, mtu, next_hops })
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => ip(address),
        // IPv4 over an IPv6 next hop (RFC 8950).
        RouteAttribute::Via(RouteVia::Inet6(address)) => Some((*address).into()),
        _ => None,
    })
}

fn ip(address: &RouteAddress) -> Option<IpAddr> {
    match *address {
        RouteAddress::Inet(address) => Some(address.into()),
        RouteAddress::Inet6(address) => Some(address.into()),
        _ => None,
    }
}
