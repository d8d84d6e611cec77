//! A copy of one of the kernel's routing tables, as far as it leads out of the ports.

use std::{collections::BTreeMap, net::IpAddr};

use anyhow::Result;
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::{
        AddressFamily,
        route::{
            RouteAttribute, RouteFlags, RouteMessage, RouteMetric, RouteNextHopFlags, RouteType,
            RouteVia,
        },
    },
};
use tenbin_api::Family;
use tenbin_forward::{NextHop, Route};

use super::tap::Taps;
use crate::netlink::{ANNOUNCEMENT_PROTOCOL, dump_routes, ip, unspecified};

/// A prefix and a metric. Routes that were appended share one.
type Key = (IpNet, u32);

/// The nexthop objects that lead out of the ports, by their IDs.
pub(super) type Objects = BTreeMap<u32, Vec<NextHop>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Added,
    Replaced,
    Deleted,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Outcome {
    Unchanged,
    Changed,
    /// The event doesn't say which route it means, so only a full read can.
    Unclear,
}

#[derive(PartialEq)]
pub(super) struct Routes {
    table: u32,
    routes: BTreeMap<Key, Vec<Route>>,
}

impl Routes {
    pub(super) fn empty(table: u32) -> Self {
        Self { table, routes: BTreeMap::new() }
    }

    pub(super) async fn read(
        netlink: &Handle,
        table: u32,
        taps: &Taps,
        objects: &Objects,
    ) -> Result<Self> {
        let mut messages = vec![];
        for (_, tap) in taps.iter() {
            let select =
                |route: &mut RouteMessage| route.attributes.push(RouteAttribute::Oif(tap.index));
            messages.extend(dump_routes(netlink, table, select).await?);
        }
        for kind in [RouteType::BlackHole, RouteType::Unreachable, RouteType::Prohibit] {
            messages.extend(dump_routes(netlink, table, |route| route.header.kind = kind).await?);
        }
        let mut routes = Self::empty(table);
        messages.iter().for_each(|message| _ = routes.apply(Change::Added, message, taps, objects));
        Ok(routes)
    }

    pub(super) fn apply(
        &mut self,
        change: Change,
        message: &RouteMessage,
        taps: &Taps,
        objects: &Objects,
    ) -> Outcome {
        let Some((key, route)) = convert(message, self.table, taps, objects) else {
            return Outcome::Unchanged;
        };
        let old = self.routes.get(&key).map_or(&[][..], Vec::as_slice);
        let parts = route.map_or(vec![], split);
        let new: Vec<_> = match change {
            Change::Added => {
                old.iter().chain(parts.iter().filter(|p| !old.contains(p))).cloned().collect()
            }
            Change::Replaced if old.is_empty() || (is_one_route(old) && !parts.is_empty()) => parts,
            Change::Deleted if parts.iter().all(|part| old.contains(part)) => {
                old.iter().filter(|route| !parts.contains(route)).cloned().collect()
            }
            _ => return Outcome::Unclear,
        };
        if new == old {
            return Outcome::Unchanged;
        }
        if new.is_empty() {
            self.routes.remove(&key)
        } else {
            self.routes.insert(key, new)
        };
        Outcome::Changed
    }

    pub(super) fn all(&self) -> Vec<Route> {
        self.routes.values().flatten().cloned().collect()
    }

    /// Whether a route to the prefix, with this metric or with any, has the next hop.
    pub(super) fn has(&self, prefix: IpNet, metric: Option<u32>, wanted: NextHop) -> bool {
        let keys = (prefix, metric.unwrap_or(0))..=(prefix, metric.unwrap_or(u32::MAX));
        let routes = self.routes.range(keys).flat_map(|(_, routes)| routes);
        routes.flat_map(|route| &route.next_hops).any(|hop| *hop == wanted)
    }
}

/// IPv6 routes over gateways are siblings, which are replaced together.
fn is_one_route(routes: &[Route]) -> bool {
    let is_sibling = |route: &Route| {
        route.prefix.addr().is_ipv6() && route.next_hops.iter().any(|hop| hop.gateway.is_some())
    };
    routes.len() == 1 || routes.iter().all(is_sibling)
}

/// In IPv6 each next hop is a route of its own, which comes and goes alone and has no weight then.
fn split(route: Route) -> Vec<Route> {
    if route.prefix.addr().is_ipv4() || route.next_hops.is_empty() {
        return vec![route];
    }
    route.next_hops.iter().map(|&hop| Route { next_hops: vec![hop], ..route }).collect()
}

/// `None` for a route that could take no usable one's place. Inside, `None` for one that forwarding
/// can't use, such as one over a management interface.
fn convert(
    RouteMessage { header, attributes, .. }: &RouteMessage,
    table: u32,
    taps: &Taps,
    objects: &Objects,
) -> Option<(Key, Option<Route>)> {
    let is_plain = attributes.contains(&RouteAttribute::Table(table))
        && header.protocol != ANNOUNCEMENT_PROTOCOL
        && header.source_prefix_length == 0
        && header.tos == 0
        && !header.flags.intersects(RouteFlags::Cloned);
    let mut destination = match header.address_family {
        AddressFamily::Inet if is_plain => unspecified(Family::Ipv4),
        AddressFamily::Inet6 if is_plain => unspecified(Family::Ipv6),
        _ => return None,
    };
    let next_hop = |interface, attributes, weight| {
        Some(NextHop { port: taps.port_of(interface)?, gateway: gateway(attributes), weight })
    };

    let (mut metric, mut mtu, mut next_hops, mut object) = (0, None, vec![], None);
    let mut is_usable = !header.flags.contains(RouteFlags::Dead);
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
            RouteAttribute::Encap(_) => is_usable = false,
            RouteAttribute::NhId(id) => object = objects.get(id),
            _ => {}
        }
    }
    // Linux spells an object out only while `nexthop_compat_mode` is on.
    if let Some(hops) = object.filter(|_| next_hops.is_empty()) {
        next_hops.clone_from(hops);
    }
    match header.kind {
        RouteType::Unicast if !next_hops.is_empty() => {}
        RouteType::BlackHole | RouteType::Unreachable | RouteType::Prohibit => next_hops.clear(),
        _ => is_usable = false,
    }
    let prefix = IpNet::new(destination, header.destination_prefix_length).ok()?;
    Some(((prefix, metric), is_usable.then_some(Route { prefix, metric, mtu, next_hops })))
}

fn gateway(attributes: &[RouteAttribute]) -> Option<IpAddr> {
    attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Gateway(address) => ip(address),
        // IPv4 over an IPv6 next hop (RFC 8950).
        RouteAttribute::Via(RouteVia::Inet6(address)) => Some((*address).into()),
        _ => None,
    })
}
