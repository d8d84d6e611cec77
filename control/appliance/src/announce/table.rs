//! The kernel routing table that the routing daemon exports: a black hole for each address, with
//! its MED as the metric. A thread of its own writes it, watches it, and puts back what goes.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use foldhash::HashSet;
use ipnet::IpNet;
use nix::errno::Errno;
use prometheus::IntCounter;
use rtnetlink::{
    Handle, MulticastGroup, RouteMessageBuilder,
    packet_route::{
        RouteNetlinkMessage::{DelRoute, NewRoute},
        route::{RouteAttribute, RouteMessage, RouteType},
    },
};
use tenbin_server::{Supervisor, WarnOnce, Watchdog, every};
use tokio::sync::watch;
use tracing::info;

use super::routes::{Action, Announcement, LabelRoutes, Progress, Route};
use crate::{
    config::Routing,
    netlink::{
        self, ANNOUNCEMENT_PROTOCOL, Event, Events, Filter, MAIN_TABLE, dump_routes, ip, is_errno,
    },
};

/// FRR reads both families only from the main table. There an IPv4 route with a TOS that nothing
/// has stops neither the chassis's own packets nor, through `rp_filter`, the replies to probes.
const HIDING_TOS: u8 = 0xfc;
/// Between two looks at what is wanted, so that a withdrawal waits for no more.
const BATCH: usize = 64;
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Wanted {
    by_label: BTreeMap<String, Announcement>,
    /// The process is ending, so nothing more is announced.
    is_closed: bool,
}

#[derive(Clone)]
pub(crate) struct RouteTable {
    wanted: watch::Sender<Wanted>,
    /// Of the labels that have routes or want them.
    pub(super) progress: watch::Receiver<Arc<BTreeMap<String, Progress>>>,
}

impl RouteTable {
    /// Removes what a crash left, before anything can bring a BGP session up.
    pub(crate) async fn start(
        supervisor: &Supervisor,
        routing: &Routing,
        repairs: IntCounter,
    ) -> Result<Self> {
        let own = routing.table;
        let table = if routing.frr_socket.is_some() { MAIN_TABLE } else { own };
        let start = async move |supervisor: Supervisor| {
            let netlink = netlink::connect(&supervisor)?;
            // The last run may have had the other daemon.
            for table in [own, MAIN_TABLE] {
                clear(&netlink, table)
                    .await
                    .with_context(|| format!("cannot clear routing table {table}"))?;
            }
            let groups = &[MulticastGroup::Ipv4Route, MulticastGroup::Ipv6Route];
            let events = Events::subscribe(&supervisor, groups, Filter::lost_announcements())?;
            let ((wanted, inbox), (reports, progress)) =
                (watch::channel(Wanted::default()), watch::channel(Arc::default()));
            let writer = Writer {
                netlink,
                events,
                table,
                labels: BTreeMap::new(),
                repairs,
                log: WarnOnce::default(),
            };
            supervisor.spawn("routes", writer.run(inbox, reports, supervisor.watchdog("routes")));
            Ok(Self { wanted, progress })
        };
        supervisor.start_on_thread("routes", start).await?
    }

    pub(super) fn set(&self, by_label: BTreeMap<String, Announcement>) {
        self.wanted.send_if_modified(|wanted| {
            let is_news = !wanted.is_closed && wanted.by_label != by_label;
            is_news.then(|| wanted.by_label = by_label).is_some()
        });
    }

    /// The last thing before the process ends, however it comes to that.
    pub(crate) async fn close(mut self) {
        self.wanted.send_replace(Wanted { by_label: BTreeMap::new(), is_closed: true });
        // The writer ends when it has no more to do.
        while self.progress.changed().await.is_ok() {}
    }
}

async fn dump(netlink: &Handle, table: u32) -> Result<Vec<RouteMessage>> {
    dump_routes(netlink, table, |route| route.header.protocol = ANNOUNCEMENT_PROTOCOL).await
}

async fn clear(netlink: &Handle, table: u32) -> Result<()> {
    let leftovers = dump(netlink, table).await?;
    if !leftovers.is_empty() {
        info!(routes = leftovers.len(), table, "clearing what the last run left");
    }
    for route in leftovers {
        netlink.route().del(route).execute().await?;
    }
    Ok(())
}

fn route_in(table: u32, RouteMessage { header, attributes, .. }: &RouteMessage) -> Option<Route> {
    let (mut address, mut metric) = (None, None);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(destination) => address = ip(destination),
            RouteAttribute::Priority(priority) => metric = Some(*priority),
            _ => {}
        }
    }
    let is_host =
        |&address: &IpAddr| IpNet::from(address).prefix_len() == header.destination_prefix_length;
    address
        .filter(is_host)
        .zip(metric)
        .filter(|_| attributes.contains(&RouteAttribute::Table(table)))
}

async fn write(
    netlink: &Handle,
    table: u32,
    ((address, metric), action): (Route, Action),
) -> Result<()> {
    let tos = if table == MAIN_TABLE && address.is_ipv4() { HIDING_TOS } else { 0 };
    let route = RouteMessageBuilder::<IpAddr>::new()
        .destination_prefix(address, IpNet::from(address).prefix_len())?;
    let route = route.table_id(table).protocol(ANNOUNCEMENT_PROTOCOL).kind(RouteType::BlackHole);
    let route = route.tos(tos).priority(metric).build();
    match action {
        Action::Add => Ok(netlink.route().add(route).replace().execute().await?),
        Action::Delete => match netlink.route().del(route).execute().await {
            Err(error) if is_errno(&error, Errno::ESRCH) => Ok(()),
            deleted => Ok(deleted?),
        },
    }
}

struct Writer {
    netlink: Handle,
    events: Events,
    table: u32,
    labels: BTreeMap<String, LabelRoutes>,
    repairs: IntCounter,
    log: WarnOnce,
}

impl Writer {
    async fn run(
        mut self,
        mut inbox: watch::Receiver<Wanted>,
        reports: watch::Sender<Arc<BTreeMap<String, Progress>>>,
        watchdog: Watchdog,
    ) -> Result<()> {
        let mut retry = every(RETRY);
        loop {
            let mut event = None;
            let is_busy = self.labels.values().any(|label| !label.steps.is_empty());
            tokio::select! {
                biased;
                changed = inbox.changed() => self.want(&changed.map(|()| inbox.borrow_and_update().clone())?),
                next = self.events.next() => event = Some(next?),
                _ = retry.tick() => {
                    let failed = self.labels.values_mut().filter(|label| label.progress.errors != [None, None]);
                    failed.filter(|label| label.steps.is_empty()).for_each(LabelRoutes::plan);
                }
                () = async {}, if is_busy => {}
            }
            self.notice_losses(event).await?;
            self.write_some().await;
            watchdog.feed();

            self.labels
                .retain(|_, label| !(label.wanted.is_withdrawal() && label.in_kernel.is_empty()));
            let progress =
                self.labels.iter().map(|(name, label)| (name.clone(), label.progress.clone()));
            let progress = Arc::new(progress.collect());
            reports.send_if_modified(|old| std::mem::replace(old, progress) != *old);
            let is_done =
                |label: &LabelRoutes| label.wanted.is_withdrawal() && label.steps.is_empty();
            if inbox.borrow().is_closed && self.labels.values().all(is_done) {
                return Ok(());
            }
        }
    }

    fn want(&mut self, Wanted { by_label, .. }: &Wanted) {
        by_label.keys().for_each(|name| _ = self.labels.entry(name.clone()).or_default());
        for (name, label) in &mut self.labels {
            let wanted = by_label.get(name).cloned().unwrap_or_default();
            if std::mem::replace(&mut label.wanted, wanted) != label.wanted {
                label.plan();
            }
        }
    }

    /// Our own deletions come here too, and are of routes that no label has any more.
    async fn notice_losses(&mut self, first: Option<Event>) -> Result<()> {
        let (mut lost, mut must_read, mut next) = (vec![], false, first);
        while let Some(event) =
            next.take().map_or_else(|| self.events.try_next(), |event| Ok(Some(event)))?
        {
            match event {
                Event::Message { message: DelRoute(route), .. } => {
                    lost.extend(route_in(self.table, &route))
                }
                Event::Message { message: NewRoute(route), .. }
                    if route.header.protocol != ANNOUNCEMENT_PROTOCOL =>
                {
                    lost.extend(route_in(self.table, &route));
                }
                Event::Message { .. } => {}
                Event::Lost => must_read = true,
            }
        }
        if must_read {
            let present = dump(&self.netlink, self.table).await?;
            let present: HashSet<_> =
                present.iter().filter_map(|route| route_in(self.table, route)).collect();
            let ours = self.labels.values().flat_map(|label| &label.in_kernel);
            lost.extend(ours.filter(|route| !present.contains(route)));
        }
        for label in self.labels.values_mut() {
            let count = lost.iter().filter(|&&route| label.lose(route)).count();
            if count > 0 {
                self.repairs.inc_by(count as u64);
                self.log.warn(format!(
                    "announcements had gone from routing table {}, and are put back",
                    self.table
                ));
                label.plan();
            }
        }
        Ok(())
    }

    /// Withdrawals come first, and then the label with the least to do.
    async fn write_some(&mut self) {
        let busy = self.labels.values_mut().filter(|label| !label.steps.is_empty());
        let Some(label) =
            busy.min_by_key(|label| (!label.wanted.is_withdrawal(), label.steps.len()))
        else {
            return;
        };
        for _ in 0..BATCH {
            let Some(step) = label.steps.pop() else { break };
            let result = write(&self.netlink, self.table, step).await;
            let result = result
                .map_err(|error| format!("cannot write routing table {}: {error:#}", self.table));
            label.record(step, result.inspect_err(|error| self.log.warn(error.clone())));
        }
    }
}
