//! The chassis's surroundings, as the control side describes them to the builder.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::ranges::PrefixMap;

pub type Mac = [u8; 6];
/// An index into [`Network::ports`].
pub type PortId = u8;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub ports: Vec<Port>,
    pub routes: Vec<Route>,
    pub neighbours: BTreeMap<(PortId, IpAddr), Mac>,
    /// What routers have reported of the paths to tunnel backends.
    pub path_mtus: BTreeMap<IpAddr, u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub mac: Mac,
    pub mtu: u16,
    /// The first of each family is the source of tunnelled packets.
    pub addresses: Vec<IpAddr>,
    pub up: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub prefix: IpNet,
    /// The lowest wins; equals share the traffic.
    pub metric: u32,
    pub mtu: Option<u16>,
    /// None at all makes a black hole.
    pub next_hops: Vec<NextHop>,
}

impl Route {
    /// Out of the first port.
    pub fn via(prefix: IpNet, gateway: Option<IpAddr>) -> Self {
        let next_hops = vec![NextHop { port: 0, gateway, weight: 1 }];
        Self { prefix, metric: 0, mtu: None, next_hops }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NextHop {
    pub port: PortId,
    /// `None` where the destination is on the link.
    pub gateway: Option<IpAddr>,
    pub weight: u16,
}

impl Network {
    /// The best route to each prefix, without the next hops whose link is down. A route that
    /// loses all its next hops gives way to the next best.
    pub(super) fn best_routes(&self) -> Vec<Route> {
        let is_up = |hop: &NextHop| self.ports.get(usize::from(hop.port)).is_some_and(|p| p.up);
        let mut best = BTreeMap::<IpNet, Route>::new();
        for route in &self.routes {
            let next_hops: Vec<_> = route.next_hops.iter().copied().filter(is_up).collect();
            if next_hops.is_empty() && !route.next_hops.is_empty() {
                continue;
            }
            match best.get_mut(&route.prefix) {
                Some(rival) if rival.metric < route.metric => {}
                Some(rival) if rival.metric == route.metric => rival.next_hops.extend(next_hops),
                _ => drop(best.insert(route.prefix, Route { next_hops, ..*route })),
            }
        }
        best.into_values().collect()
    }

    /// The neighbours that forwarding depends on: every gateway, and those of `destinations` that
    /// are on a link.
    pub fn neighbours_for(
        &self,
        destinations: impl IntoIterator<Item = IpAddr>,
    ) -> BTreeSet<(PortId, IpAddr)> {
        let routes = self.best_routes();
        let by_prefix = PrefixMap::new(routes.iter().map(|route| (route.prefix, &route.next_hops)));
        let all_hops = routes.iter().flat_map(|route| &route.next_hops);
        let gateways = all_hops.filter_map(|hop| Some((hop.port, hop.gateway?)));
        let on_link = destinations.into_iter().flat_map(|destination| {
            let hops = by_prefix.get(destination).into_iter().flatten();
            hops.filter(|hop| hop.gateway.is_none()).map(move |hop| (hop.port, destination))
        });
        gateways.chain(on_link).collect()
    }
}
