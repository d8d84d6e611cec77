//! Routes and neighbours, compiled so that one lookup gives a ready Ethernet header.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Mac, Network, NextHop, PortId, Route, ranges::Ranges};
use crate::{
    DropReason,
    wire::{ETHERNET_LEN, Family},
};

/// One way out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hop<A> {
    /// Its destination is blank unless `resolved`.
    pub(crate) ethernet: [u8; ETHERNET_LEN],
    pub(crate) resolved: bool,
    pub(crate) port: PortId,
    pub(crate) mtu: u16,
    /// For tunnelled packets.
    pub(crate) source: Option<A>,
    pub(crate) gateway: Option<IpAddr>,
}

/// The hops that share the traffic to a destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Path {
    first: u32,
    count: u16,
    /// A limit beyond the hops' own.
    mtu: u16,
}

impl Path {
    /// Past the end of any list of hops.
    pub(super) const NONE: Self = Self { first: u32::MAX, count: 0, mtu: 0 };

    #[inline(always)]
    pub(crate) fn mtu_over<A>(self, hop: &Hop<A>) -> usize {
        self.mtu.min(hop.mtu).into()
    }
}

pub(crate) struct Routes<A> {
    paths: Ranges<A, Path>,
    hops: Vec<Hop<A>>,
}

impl<A: Family> Routes<A> {
    fn new(network: &Network, best: &[Route]) -> Self {
        let best: Vec<_> = best.iter().filter(|r| A::from_ip(r.prefix.addr()).is_some()).collect();
        let mut hops = vec![];
        let mut paths: Vec<_> = best
            .iter()
            .map(|route| (route.prefix, add_path(&mut hops, network, route, None)))
            .collect();

        // Each known neighbour on a link becomes a host route.
        let by_prefix = Ranges::<A, _>::new(best.iter().map(|&route| (route.prefix, route)));
        for &(_, address) in network.neighbours.keys() {
            let route = A::from_ip(address).and_then(|address| by_prefix.get(address));
            if let Some(route) = route.filter(|r| r.next_hops.iter().any(|h| h.gateway.is_none())) {
                paths.push((address.into(), add_path(&mut hops, network, route, Some(address))));
            }
        }
        Self { paths: Ranges::new(paths), hops }
    }

    #[inline(always)]
    pub(crate) fn path_to(&self, destination: A) -> Path {
        self.paths.get(destination).unwrap_or(Path::NONE)
    }

    #[inline(always)]
    pub(crate) fn cursor(&self) -> RouteCursor<'_, A> {
        RouteCursor {
            routes: self,
            span: (A::LAST, A::UNSPECIFIED),
            path: Path::NONE,
            only_hop: None,
        }
    }

    pub(super) fn hops(&self, path: Path) -> Option<&[Hop<A>]> {
        self.hops.get(path.first as usize..)?.get(..path.count.into())
    }

    /// Picks by the high bits of `entropy`, so that a flow keeps to one hop.
    #[inline(always)]
    pub(crate) fn hop(&self, path: Path, entropy: u32) -> Result<&Hop<A>, DropReason> {
        let index =
            path.first as usize + (((entropy as usize >> 16) * usize::from(path.count)) >> 16);
        self.hops.get(index).ok_or(DropReason::NoRoute)
    }
}

/// For a series of destinations, most of which have the route of the one before. That spares them a
/// search, each step of which must wait for the last.
pub(crate) struct RouteCursor<'a, A> {
    routes: &'a Routes<A>,
    /// The first and last addresses that have `path`.
    span: (A, A),
    path: Path,
    only_hop: Option<(&'a Hop<A>, usize)>,
}

impl<'a, A: Family> RouteCursor<'a, A> {
    /// With the MTU over it.
    #[inline(always)]
    pub(crate) fn resolved_hop(&mut self, to: A, entropy: u32) -> Option<(&'a Hop<A>, usize)> {
        let (first, last) = self.span;
        if !(first.to_u128()..=last.to_u128()).contains(&to.to_u128()) {
            std::hint::cold_path();
            let path;
            (self.span, path) = self.routes.paths.span_of(to);
            self.path = path.unwrap_or(Path::NONE);
            self.only_hop = self.choose(0).filter(|_| self.path.count == 1);
        }
        self.only_hop.or_else(|| self.choose(entropy))
    }

    #[inline(always)]
    fn choose(&self, entropy: u32) -> Option<(&'a Hop<A>, usize)> {
        let hop = self.routes.hop(self.path, entropy).ok().filter(|hop| hop.resolved)?;
        Some((hop, self.path.mtu_over(hop)))
    }
}

/// Appends a route's hops, each as often as its weight says.
fn add_path<A: Family>(
    hops: &mut Vec<Hop<A>>,
    network: &Network,
    route: &Route,
    on_link: Option<IpAddr>,
) -> Path {
    let weighted = route.next_hops.iter().filter_map(|next_hop| {
        Some(std::iter::repeat_n(compile(network, next_hop, on_link)?, next_hop.weight.into()))
    });
    let mut usable: Vec<_> = weighted.flatten().collect();
    // A gateway that has stopped answering is left out while any other answers.
    if usable.iter().any(|hop| hop.resolved) {
        usable.retain(|hop| hop.resolved);
    }
    let (Ok(first), Ok(count @ 1..)) = (hops.len().try_into(), usable.len().try_into()) else {
        return Path::NONE;
    };
    hops.extend(usable);
    Path { first, count, mtu: route.mtu.unwrap_or(u16::MAX) }
}

fn compile<A: Family>(
    network: &Network,
    next: &NextHop,
    on_link: Option<IpAddr>,
) -> Option<Hop<A>> {
    let port = network.ports.get(usize::from(next.port))?;
    let neighbour =
        next.gateway.or(on_link).and_then(|at| network.neighbours.get(&(next.port, at)));
    let ethernet = [neighbour.unwrap_or(&[0; 6]), &port.mac[..], &A::ETHER_TYPE.to_be_bytes()];
    let mut sources = [port].into_iter().chain(&network.ports).flat_map(|port| &port.addresses);
    Some(Hop {
        ethernet: ethernet.concat().try_into().ok()?,
        resolved: neighbour.is_some(),
        port: next.port,
        mtu: port.mtu,
        source: sources.find_map(|&address| A::from_ip(address)),
        gateway: next.gateway,
    })
}

pub(crate) struct Router {
    v4: Routes<Ipv4Addr>,
    v6: Routes<Ipv6Addr>,
    network: Network,
}

/// Picks a family's routes.
pub(crate) trait Routed: Family {
    fn routes(router: &Router) -> &Routes<Self>;
}

impl Routed for Ipv4Addr {
    #[inline(always)]
    fn routes(router: &Router) -> &Routes<Self> {
        &router.v4
    }
}

impl Routed for Ipv6Addr {
    #[inline(always)]
    fn routes(router: &Router) -> &Routes<Self> {
        &router.v6
    }
}

impl Router {
    pub(super) fn new(network: Network) -> Self {
        let best = network.best_routes();
        Self { v4: Routes::new(&network, &best), v6: Routes::new(&network, &best), network }
    }

    pub(crate) fn path_to_backend(&self, backend: IpAddr, tunnelled: bool) -> Path {
        let path = match backend {
            IpAddr::V4(address) => self.v4.path_to(address),
            IpAddr::V6(address) => self.v6.path_to(address),
        };
        let learnt = self.network.path_mtus.get(&backend).filter(|_| tunnelled);
        Path { mtu: path.mtu.min(learnt.copied().unwrap_or(u16::MAX)), ..path }
    }

    pub(super) fn port_to(&self, destination: IpAddr) -> Option<PortId> {
        let path = self.path_to_backend(destination, false);
        match destination {
            IpAddr::V4(_) => self.v4.hop(path, 0).map(|hop| hop.port).ok(),
            IpAddr::V6(_) => self.v6.hop(path, 0).map(|hop| hop.port).ok(),
        }
    }

    /// The port's first of the family, or else another port's.
    pub(super) fn own_address(&self, port: PortId, is_v4: bool) -> Option<IpAddr> {
        let ports = &self.network.ports;
        let candidates = ports.get(usize::from(port)).into_iter().chain(ports).filter(|p| p.up);
        candidates.flat_map(|port| &port.addresses).find(|own| own.is_ipv4() == is_v4).copied()
    }

    pub(crate) fn neighbour(&self, port: PortId, address: IpAddr) -> Option<Mac> {
        self.network.neighbours.get(&(port, address)).copied()
    }

    pub(crate) fn mac_of(&self, port: PortId) -> Option<Mac> {
        self.network.ports.get(usize::from(port)).map(|port| port.mac)
    }

    pub(crate) fn is_own(&self, address: IpAddr) -> bool {
        self.network.ports.iter().any(|port| port.addresses.contains(&address))
    }
}
