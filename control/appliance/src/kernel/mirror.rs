//! Follows the kernel's routes, neighbours and addresses, one event at a time.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use prometheus::IntCounter;
use rtnetlink::{
    Handle, MulticastGroup,
    packet_route::{AddressFamily, RouteNetlinkMessage, route::RouteMessage},
};
use tenbin_forward::{NextHop, PROBE_MAC};
use tenbin_server::Supervisor;

use super::{
    neighbours::{Neighbours, PROBE_GATEWAYS},
    routes::{Change, Objects, Outcome, Routes},
    tap::Taps,
};
use crate::{
    config::PROBE_TABLE,
    netlink::{self, Event, Events, Filter, MAIN_TABLE, Nexthops},
};

/// What has happened since the last [`Mirror::catch_up`].
#[derive(Default)]
pub(super) struct News {
    pub(super) routes: bool,
    pub(super) neighbours: bool,
    /// Something that we put there may have gone.
    pub(super) may_need_repair: bool,
}

pub(super) struct Mirror {
    pub(super) routes: Routes,
    pub(super) probe_routes: Routes,
    pub(super) neighbours: Neighbours,
    /// Of all interfaces.
    pub(super) addresses: Arc<BTreeSet<IpAddr>>,
    events: Events,
    nexthops: Nexthops,
    objects: Objects,
    objects_are_stale: bool,
    routes_are_stale: bool,
    neighbours_are_stale: bool,
    addresses_are_stale: bool,
    news: News,
    full_reads: IntCounter,
}

impl Mirror {
    pub(super) fn new(
        supervisor: &Supervisor,
        taps: &Taps,
        full_reads: IntCounter,
    ) -> Result<Self> {
        use MulticastGroup::*;
        let groups =
            &[Link, Ipv4Ifaddr, Ipv6Ifaddr, Ipv4Route, Ipv6Route, Ipv4Rule, Ipv6Rule, Neigh];
        let filter = Filter::routes_out_of(taps.iter().map(|(_, tap)| tap.index));
        Ok(Self {
            routes: Routes::empty(MAIN_TABLE),
            probe_routes: Routes::empty(PROBE_TABLE),
            neighbours: Neighbours::default(),
            addresses: Arc::default(),
            events: Events::subscribe(supervisor, groups, filter)?,
            nexthops: Nexthops::subscribe(supervisor)?,
            objects: Objects::new(),
            objects_are_stale: true,
            routes_are_stale: true,
            neighbours_are_stale: true,
            addresses_are_stale: true,
            news: News::default(),
            full_reads,
        })
    }

    /// Waits for an event, and applies it.
    pub(super) async fn follow(&mut self, taps: &Taps) -> Result<()> {
        tokio::select! {
            event = self.events.next() => self.apply(event?, taps),
            changed = self.nexthops.changed() => self.objects_are_stale = changed.map(|()| true)?,
        }
        Ok(())
    }

    fn apply(&mut self, event: Event, taps: &Taps) {
        use RouteNetlinkMessage::*;
        let Event::Message { message, replaces } = event else {
            (self.routes_are_stale, self.neighbours_are_stale) = (true, true);
            self.addresses_are_stale = true;
            return;
        };
        self.addresses_are_stale |= matches!(message, NewAddress(_) | DelAddress(_));
        let is_tap = |index| taps.port_of(index).is_some();
        match &message {
            NewNeighbour(entry) | DelNeighbour(entry) => {
                let changed =
                    self.neighbours.apply(entry, taps, matches!(message, NewNeighbour(_)));
                self.news.neighbours |= changed;
                self.news.may_need_repair |= changed && !self.has_probe_neighbours(taps);
            }
            NewRoute(route) if replaces => self.apply_route(Change::Replaced, route, taps),
            NewRoute(route) => self.apply_route(Change::Added, route, taps),
            DelRoute(route) => self.apply_route(Change::Deleted, route, taps),
            // IPv4 routes go without a word when their link or their source address does.
            NewLink(link) | DelLink(link) => self.routes_are_stale |= is_tap(link.header.index),
            DelAddress(address) if is_tap(address.header.index) => self.routes_are_stale = true,
            DelAddress(address) => {
                self.routes_are_stale |= address.header.family == AddressFamily::Inet;
            }
            DelRule(_) => self.news.may_need_repair = true,
            _ => {}
        }
    }

    fn has_probe_neighbours(&self, taps: &Taps) -> bool {
        let has = |key| self.neighbours.mac_of(&key) == Some(PROBE_MAC);
        taps.iter().all(|(port, _)| PROBE_GATEWAYS.iter().all(|&at| has((port, at))))
    }

    fn apply_route(&mut self, change: Change, message: &RouteMessage, taps: &Taps) {
        let outcomes = [&mut self.routes, &mut self.probe_routes]
            .map(|table| table.apply(change, message, taps, &self.objects));
        self.news.routes |= outcomes[0] == Outcome::Changed;
        self.routes_are_stale |= outcomes.contains(&Outcome::Unclear);
        self.news.may_need_repair |=
            change != Change::Added && outcomes.contains(&Outcome::Changed);
    }

    pub(super) fn apply_queued(&mut self, taps: &Taps) -> Result<()> {
        while let Some(event) = self.events.try_next()? {
            self.apply(event, taps);
        }
        while self.nexthops.changed().now_or_never().transpose()?.is_some() {
            self.objects_are_stale = true;
        }
        Ok(())
    }

    /// When an object changes or goes, its routes follow without a word.
    async fn read_objects(&mut self, taps: &Taps) -> Result<()> {
        let hop = |(interface, gateway, weight)| {
            Some(NextHop { port: taps.port_of(interface)?, gateway, weight })
        };
        let all = self.nexthops.read().await?.into_iter();
        let mut objects: Objects =
            all.map(|(id, paths)| (id, paths.into_iter().filter_map(hop).collect())).collect();
        objects.retain(|_, hops| !hops.is_empty());
        self.routes_are_stale |= std::mem::replace(&mut self.objects, objects) != self.objects;
        Ok(())
    }

    pub(super) async fn catch_up(&mut self, netlink: &Handle, taps: &Taps) -> Result<News> {
        self.apply_queued(taps)?;
        if std::mem::take(&mut self.objects_are_stale) || self.routes_are_stale {
            self.read_objects(taps).await?;
        }
        self.news.may_need_repair |= self.routes_are_stale || self.neighbours_are_stale;
        if std::mem::take(&mut self.neighbours_are_stale) {
            self.news.neighbours |= self.neighbours.reread(netlink, taps).await?;
        }
        if std::mem::take(&mut self.addresses_are_stale) {
            self.addresses = netlink::local_addresses(netlink)
                .await
                .context("read the kernel's addresses")?
                .into();
        }
        if std::mem::take(&mut self.routes_are_stale) {
            let routes = Routes::read(netlink, MAIN_TABLE, taps, &self.objects).await?;
            self.news.routes |= std::mem::replace(&mut self.routes, routes) != self.routes;
            self.probe_routes = Routes::read(netlink, PROBE_TABLE, taps, &self.objects).await?;
            self.full_reads.inc();
        }
        Ok(std::mem::take(&mut self.news))
    }
}
