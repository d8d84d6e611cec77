//! The kernel's side of the ports. It does ARP, NDP and routing on the taps; this mirrors what it
//! learns into a [`Network`] for the workers.

mod neighbours;
mod probe_route;
mod routes;
mod tap;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs::File,
    net::IpAddr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, StreamExt, stream::BoxStream};
use nix::errno::Errno;
use rtnetlink::{
    Handle, MulticastGroup,
    packet_core::{NetlinkMessage, NetlinkPayload},
    packet_route::{RouteNetlinkMessage, route::RouteHeader},
};
use tenbin_forward::{Network, PortId, Request};
use tracing::{info, warn};

use self::{neighbours::Neighbours, tap::Taps};
pub(crate) use self::{probe_route::PROBE_MARK, routes::dump as dump_routes};
use crate::{config::Chassis, devices};

/// As long as Linux keeps one, after which a wider path is tried again (RFC 1191).
const PATH_MTU_LIFETIME: Duration = Duration::from_secs(600);

pub(crate) fn is_errno(error: &rtnetlink::Error, errno: Errno) -> bool {
    matches!(error, rtnetlink::Error::NetlinkError(e) if e.raw_code() == -(errno as i32))
}

pub(crate) struct Kernel {
    netlink: Handle,
    events: BoxStream<'static, NetlinkMessage<RouteNetlinkMessage>>,
    taps: Taps,
    neighbours: Neighbours,
    /// Without its neighbours and path MTUs, which are kept apart.
    network: Network,
    path_mtus: BTreeMap<IpAddr, (u16, Instant)>,
    /// With how many listeners have each.
    backends: HashMap<IpAddr, usize>,
    /// The gateways, and the backends that are on a link.
    needed: BTreeSet<(PortId, IpAddr)>,
    routes_are_stale: bool,
    neighbours_are_stale: bool,
    changed: bool,
}

impl Kernel {
    /// Makes each port's tap, with its addresses and gateways.
    pub(crate) async fn open(
        chassis: &Chassis,
        ports: &[devices::Port],
    ) -> Result<(Self, Vec<File>)> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Route, Link, Neigh};
        // Events have a socket of their own, so that a burst of them can't crowd out a reply.
        let (connection, netlink, _) = rtnetlink::new_connection().context("open netlink")?;
        tokio::spawn(connection);
        let groups = [Link, Ipv4Ifaddr, Ipv4Route, Ipv6Route, Neigh];
        let (connection, _, events) = rtnetlink::new_multicast_connection(&groups)?;
        tokio::spawn(connection);

        let (taps, files) = Taps::open(&netlink, &chassis.ports, ports).await?;
        let own: Vec<_> = chassis.port_addresses().collect();
        if let Err(error) = probe_route::install(&netlink, &taps, &own).await {
            warn!("health probes will follow the main routing table: {error:#}");
        }
        let ports = chassis.ports.iter().zip(ports).map(|(settings, port)| tenbin_forward::Port {
            mac: port.mac,
            mtu: settings.mtu,
            addresses: settings.addresses.iter().map(ipnet::IpNet::addr).collect(),
            up: true,
        });
        let kernel = Self {
            netlink,
            events: events.map(|(message, _)| message).boxed(),
            taps,
            neighbours: Neighbours::default(),
            network: Network { ports: ports.collect(), ..Network::default() },
            path_mtus: BTreeMap::new(),
            backends: HashMap::new(),
            needed: BTreeSet::new(),
            routes_are_stale: true,
            neighbours_are_stale: true,
            changed: true,
        };
        Ok((kernel, files))
    }

    /// Catches up with the kernel, and returns the network if it has changed.
    pub(crate) async fn update(&mut self) -> Result<Option<Network>> {
        self.read_events();
        if self.neighbours_are_stale {
            self.changed |= self.neighbours.reread(&self.netlink, &self.taps).await?;
            self.neighbours_are_stale = false;
        }
        if self.routes_are_stale {
            let routes = routes::read(&self.netlink, &self.taps).await?;
            self.routes_are_stale = false;
            if routes != self.network.routes {
                self.network.routes = routes;
                self.changed = true;
                self.resolve_needed().await;
            }
        }
        Ok(std::mem::take(&mut self.changed).then(|| Network {
            neighbours: self.neighbours.resolved().collect(),
            path_mtus: self.path_mtus.iter().map(|(&backend, &(mtu, _))| (backend, mtu)).collect(),
            ..self.network.clone()
        }))
    }

    fn read_events(&mut self) {
        while let Some(Some(message)) = self.events.next().now_or_never() {
            self.note(message.payload);
        }
    }

    async fn resolve(&mut self, neighbours: impl IntoIterator<Item = (PortId, IpAddr)>) {
        // An entry that an operator has just made permanent must be known to be so.
        self.read_events();
        self.neighbours.resolve(&self.netlink, &self.taps, neighbours).await;
    }

    fn note(&mut self, event: NetlinkPayload<RouteNetlinkMessage>) {
        use RouteNetlinkMessage::{DelNeighbour, DelRoute, NewNeighbour, NewRoute};
        match event {
            NetlinkPayload::InnerMessage(NewNeighbour(entry)) => {
                self.changed |= self.neighbours.note(&entry, &self.taps, true);
            }
            NetlinkPayload::InnerMessage(DelNeighbour(entry)) => {
                self.changed |= self.neighbours.note(&entry, &self.taps, false);
            }
            // Such as our own announcements.
            NetlinkPayload::InnerMessage(NewRoute(route) | DelRoute(route))
                if route.header.table != RouteHeader::RT_TABLE_MAIN => {}
            // IPv4 routes go without a word when their link or address does, so all are read anew.
            NetlinkPayload::InnerMessage(_) => self.routes_are_stale = true,
            // Events were lost.
            _ => (self.routes_are_stale, self.neighbours_are_stale) = (true, true),
        }
    }

    /// Starts resolving these backends, and returns the neighbours that are needed only now.
    pub(crate) async fn add_backends(&mut self, backends: &[IpAddr]) -> Vec<(PortId, IpAddr)> {
        let unknown = backends.iter().copied().filter(|&backend| {
            *self.backends.entry(backend).and_modify(|users| *users += 1).or_insert(1) == 1
        });
        let neighbours = self.network.neighbours_for(unknown).into_iter();
        let new: Vec<_> = neighbours.filter(|&neighbour| self.needed.insert(neighbour)).collect();
        self.resolve(new.clone()).await;
        new
    }

    /// Undoes [`add_backends`](Self::add_backends).
    pub(crate) fn remove_backends(&mut self, backends: &[IpAddr]) {
        let unused = backends.iter().copied().filter(|backend| {
            self.backends.entry(*backend).and_modify(|users| *users -= 1);
            self.backends.get(backend) == Some(&0) && self.backends.remove(backend).is_some()
        });
        for neighbour in &self.network.neighbours_for(unused) - &self.network.neighbours_for([]) {
            self.needed.remove(&neighbour);
        }
    }

    async fn resolve_needed(&mut self) {
        let needed = self.network.neighbours_for(self.backends.keys().copied());
        let new = &needed - &self.needed;
        self.needed = needed;
        self.resolve(new).await;
    }

    pub(crate) fn is_resolved(&self, neighbour: &(PortId, IpAddr)) -> bool {
        self.neighbours.is_resolved(neighbour)
    }

    pub(crate) fn unresolved(&self) -> impl Iterator<Item = &(PortId, IpAddr)> {
        self.needed.iter().filter(|neighbour| !self.is_resolved(neighbour))
    }

    /// The kernel never sees the traffic to a neighbour, so it would neither confirm a known one
    /// nor try a failed one again. Call this every second.
    pub(crate) async fn keep_fresh(&mut self) {
        let due: BTreeSet<_> = self.unresolved().copied().chain(self.neighbours.stale()).collect();
        self.resolve(due).await;

        let before = self.path_mtus.len();
        self.path_mtus.retain(|_, (_, learnt)| learnt.elapsed() < PATH_MTU_LIFETIME);
        self.changed |= self.path_mtus.len() != before;
    }

    pub(crate) async fn serve(&mut self, request: Request) {
        match request {
            Request::Resolve { port, address } => {
                self.resolve([(port, address)]).await;
            }
            Request::LowerPathMtu { backend, mtu } => {
                let is_lower = self.path_mtus.get(&backend).is_none_or(|&(known, _)| mtu < known);
                if is_lower && self.backends.contains_key(&backend) {
                    info!(%backend, mtu, "a router lowered the path MTU");
                    self.path_mtus.insert(backend, (mtu, Instant::now()));
                    self.changed = true;
                }
            }
        }
    }

    /// Whether each port's link is up.
    pub(crate) fn links(&self) -> impl Iterator<Item = bool> {
        self.network.ports.iter().map(|port| port.up)
    }

    /// Passes the ports' link states on to the taps and the routes.
    pub(crate) async fn follow_links(&mut self, ports: &[devices::Port]) {
        let mut changed = false;
        for ((known, port), tap) in self.network.ports.iter_mut().zip(ports).zip(self.taps.iter()) {
            let up = port.device.link_is_up();
            if std::mem::replace(&mut known.up, up) != up {
                changed = true;
                info!(interface = tap.name, "link {}", if up { "up" } else { "down" });
                if let Err(error) = tap.set_carrier(&self.netlink, up).await {
                    warn!(interface = tap.name, "cannot set the tap's carrier: {error}");
                }
            }
        }
        if changed {
            self.changed = true;
            self.resolve_needed().await;
        }
    }
}
