//! The kernel routing table that BIRD exports: a black hole for each address, with its MED as the
//! metric. No rule consults the table, so it routes nothing.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use foldhash::HashSet;
use ipnet::IpNet;
use nix::errno::Errno;
use rtnetlink::{
    Handle, RouteMessageBuilder,
    packet_route::route::{RouteAttribute, RouteMessage, RouteProtocol, RouteType},
};
use tenbin_slice::Slice;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::kernel::{dump_routes, is_errno};

/// Marks the routes as ours. Linux has given this number to nobody.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(179);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Announcement {
    pub(super) slice: Arc<Slice>,
    pub(super) nat_addresses: Vec<IpAddr>,
    pub(super) metric: u32,
}

impl PartialEq for Announcement {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.slice, &other.slice)
            && (&self.nat_addresses, self.metric) == (&other.nat_addresses, other.metric)
    }
}

/// By label.
type Announcements = Arc<BTreeMap<String, Announcement>>;

#[derive(Default)]
struct Progress {
    written: Announcements,
    error: Option<String>,
}

pub(crate) struct RouteTable {
    wanted: watch::Sender<Announcements>,
    progress: watch::Receiver<Progress>,
}

impl RouteTable {
    /// Removes what a crash left, before anything can bring a BGP session up.
    pub(crate) async fn clear(table: u32) -> Result<Self> {
        let (connection, netlink, _) = rtnetlink::new_connection().context("open netlink")?;
        tokio::spawn(connection);
        let writer = Writer { netlink, table, routes: HashSet::default() };
        writer
            .remove_leftovers()
            .await
            .with_context(|| format!("cannot clear routing table {table}"))?;
        let ((wanted, wishes), (reports, progress)) =
            (watch::channel(Announcements::default()), watch::channel(Progress::default()));
        tokio::spawn(writer.follow(wishes, reports));
        Ok(Self { wanted, progress })
    }

    pub(super) fn get(&self, label: &str) -> Option<Announcement> {
        self.wanted.borrow().get(label).cloned()
    }

    pub(super) fn set(&self, announcements: BTreeMap<String, Announcement>) {
        if **self.wanted.borrow() != announcements {
            self.wanted.send_replace(announcements.into());
        }
    }

    /// Why a label's routes may be missing from the kernel.
    pub(super) fn trouble_with(&self, label: &str) -> Option<String> {
        let Progress { written, error } = &*self.progress.borrow();
        error.clone().or((!written.contains_key(label)).then(|| "adding its routes".into()))
    }

    /// Ends when the kernel has all that is wanted, or has refused it.
    pub(super) fn written(&self) -> impl Future<Output = ()> + use<> {
        let (wanted, mut progress) = (self.wanted.subscribe(), self.progress.clone());
        async move {
            let is_done = |p: &Progress| Arc::ptr_eq(&p.written, &wanted.borrow());
            let is_idle = wanted.borrow().is_empty() && progress.borrow().written.is_empty();
            if !is_idle {
                let _ = progress.wait_for(is_done).await;
            }
        }
    }
}

struct Writer {
    netlink: Handle,
    table: u32,
    routes: HashSet<(IpAddr, u32)>,
}

impl Writer {
    async fn remove_leftovers(&self) -> Result<()> {
        let is_ours = |route: &RouteMessage| {
            route.header.protocol == PROTOCOL
                && route.attributes.contains(&RouteAttribute::Table(self.table))
        };
        let leftovers = dump_routes(&self.netlink, |route| Some(route).filter(is_ours)).await?;
        if !leftovers.is_empty() {
            info!(routes = leftovers.len(), table = self.table, "clearing what the last run left");
        }
        for route in leftovers {
            self.netlink.route().del(route).execute().await?;
        }
        Ok(())
    }

    async fn follow(
        mut self,
        mut wishes: watch::Receiver<Announcements>,
        reports: watch::Sender<Progress>,
    ) {
        while wishes.changed().await.is_ok() {
            let written = wishes.borrow_and_update().clone();
            let Err(error) = self.write(&written).await else {
                reports.send_replace(Progress { written, error: None });
                continue;
            };
            let error = format!("cannot write routing table {}: {error:#}", self.table);
            if reports.borrow().error.is_none() {
                warn!("{error}");
            }
            reports.send_replace(Progress { written, error: Some(error) });
            tokio::time::sleep(RETRY).await;
            wishes.mark_changed();
        }
    }

    /// Adds before it removes, so that an address whose metric changes is never without a route.
    async fn write(&mut self, announcements: &Announcements) -> Result<()> {
        let mut wanted = vec![];
        for Announcement { slice, nat_addresses, metric } in announcements.values() {
            let vips = slice.instances.iter().flat_map(|instance| &instance.addresses);
            wanted.extend(nat_addresses.iter().chain(vips).map(|&address| (address, *metric)));
        }
        // A route that can't be added must not keep others from being withdrawn.
        let mut added = Ok(());
        for &route in &wanted {
            if !self.routes.contains(&route) {
                let result =
                    self.netlink.route().add(self.message(route)?).replace().execute().await;
                added = added.and(result.map(|()| _ = self.routes.insert(route)));
            }
        }
        for route in &self.routes - &wanted.into_iter().collect() {
            match self.netlink.route().del(self.message(route)?).execute().await {
                Err(error) if is_errno(&error, Errno::ESRCH) => {}
                removed => removed?,
            }
            self.routes.remove(&route);
        }
        Ok(added?)
    }

    fn message(&self, (address, metric): (IpAddr, u32)) -> Result<RouteMessage> {
        let route = RouteMessageBuilder::<IpAddr>::new();
        let route = route.destination_prefix(address, IpNet::from(address).prefix_len())?;
        Ok(route
            .table_id(self.table)
            .protocol(PROTOCOL)
            .kind(RouteType::BlackHole)
            .priority(metric)
            .build())
    }
}
