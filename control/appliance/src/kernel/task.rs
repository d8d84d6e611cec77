//! The kernel part's loop, and what it publishes.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::{Arc, mpsc::SyncSender},
    time::{Duration, Instant},
};

use anyhow::Result;
use ipnet::IpNet;
use prometheus::IntCounter;
use rtnetlink::Handle;
use tenbin_api::Family;
use tenbin_forward::{Network, Port};
use tenbin_server::{Supervisor, WarnOnce, Watchdog, every};
use tokio::sync::{mpsc, watch};
use tracing::info;

use super::{
    mirror::Mirror, neighbours::Key, reconciler::Reconciler, resolver::Resolver, tap::Taps, zebra,
};
use crate::{netlink, workers::Vitals};

/// As long as Linux keeps one, after which a wider path is tried again (RFC 1191).
const PATH_MTU_LIFETIME: Duration = Duration::from_secs(600);
/// Also for the sysctls, whose changes bring no event.
const UPKEEP: Duration = Duration::from_secs(1);
/// So that one turn takes a whole burst of events.
const PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// A new one only when it has changed.
    pub(crate) network: Arc<Network>,
    /// Of all interfaces.
    pub(crate) addresses: Arc<BTreeSet<IpAddr>>,
    /// The taps that an operator has set down, in the order of the ports.
    pub(crate) disabled: Vec<Option<String>>,
    /// For each family: why it can't be forwarded.
    pub(crate) faults: [Option<String>; 2],
    /// For each family: whether none of its gateways answers.
    pub(crate) lacks_gateway: [bool; 2],
    /// How many gateways and on-link backends have no MAC address, and one of them.
    pub(crate) unresolved: (usize, Option<IpAddr>),
}

pub(super) enum Request {
    /// The sender is dropped when the new neighbours have been resolved.
    AddBackends(Vec<IpAddr>, Option<SyncSender<()>>),
    RemoveBackends(Vec<IpAddr>),
    RepeatAddresses,
    OfWorker(tenbin_forward::Request),
}

pub(super) struct Task {
    netlink: Handle,
    taps: Taps,
    mirror: Mirror,
    reconciler: Reconciler,
    resolver: Resolver,
    vitals: watch::Receiver<Vitals>,
    path_mtus: BTreeMap<IpAddr, (u16, Instant)>,
    network: Arc<Network>,
    /// A reload that waits for its backends.
    awaited: Option<(Vec<Key>, SyncSender<()>)>,
    is_repair_due: bool,
    is_count_due: bool,
    /// At the next upkeep, which limits the pace.
    is_repeat_due: bool,
    log: WarnOnce,
    snapshot: watch::Sender<Snapshot>,
}

impl Task {
    pub(super) async fn new(
        supervisor: &Supervisor,
        mut taps: Taps,
        backends: &[IpAddr],
        vitals: watch::Receiver<Vitals>,
        [repairs, full_reads]: [IntCounter; 2],
    ) -> Result<Self> {
        let (netlink, mirror) =
            (netlink::connect(supervisor)?, Mirror::new(supervisor, &taps, full_reads)?);
        let mut task = Self {
            reconciler: Reconciler::set_up(&netlink, &mut taps, &mirror, repairs).await?,
            netlink,
            taps,
            mirror,
            resolver: Resolver::default(),
            vitals,
            path_mtus: BTreeMap::new(),
            network: Arc::default(),
            awaited: None,
            is_repair_due: true,
            is_count_due: true,
            is_repeat_due: false,
            log: WarnOnce::default(),
            snapshot: watch::Sender::default(),
        };
        task.resolver.add_backends(backends, &task.network);
        task.turn().await?;
        Ok(task)
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Snapshot> {
        self.snapshot.subscribe()
    }

    pub(super) async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<Request>,
        watchdog: Watchdog,
    ) -> Result<()> {
        let mut upkeep = every(UPKEEP);
        loop {
            tokio::select! {
                biased;
                _ = upkeep.tick() => self.upkeep().await,
                Some(request) = requests.recv() => self.serve(request),
                followed = self.mirror.follow(&self.taps) => followed?,
                Ok(()) = self.vitals.changed() => {}
                () = async {}, if !self.resolver.is_idle() => {}
            }
            while let Ok(request) = requests.try_recv() {
                self.serve(request);
            }
            self.turn().await?;
            watchdog.feed();
            if self.resolver.is_idle() {
                tokio::time::sleep(PAUSE).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn upkeep(&mut self) {
        self.is_repair_due = true;
        self.resolver.refresh(&self.mirror.neighbours);
        self.path_mtus.retain(|_, (_, learnt)| learnt.elapsed() < PATH_MTU_LIFETIME);
        if std::mem::take(&mut self.is_repeat_due)
            && let Err(error) = zebra::repeat_addresses(&self.netlink, &self.taps).await
        {
            self.log.warn(format!("cannot repeat the taps' addresses for zebra: {error:#}"));
        }
    }

    fn serve(&mut self, request: Request) {
        use tenbin_forward::Request::{LowerPathMtu, Resolve};
        match request {
            Request::AddBackends(backends, done) => {
                let new = self.resolver.add_backends(&backends, &self.network);
                self.is_count_due |= !new.is_empty();
                self.awaited = done.map(|done| (new, done)).or(self.awaited.take());
            }
            Request::RemoveBackends(backends) => {
                self.resolver.remove_backends(backends, &self.network);
                self.is_count_due |= self.snapshot.borrow().unresolved.0 > 0;
            }
            Request::RepeatAddresses => self.is_repeat_due = true,
            Request::OfWorker(Resolve { port, address }) => self.resolver.hurry((port, address)),
            Request::OfWorker(LowerPathMtu { backend, mtu }) => {
                let is_lower = self.path_mtus.get(&backend).is_none_or(|&(known, _)| mtu < known);
                if is_lower && self.resolver.has_backend(backend) {
                    info!(%backend, mtu, "a router lowered the path MTU");
                    self.path_mtus.insert(backend, (mtu, Instant::now()));
                }
            }
        }
    }

    fn follow_links(&mut self) {
        for (tap, &up) in self.taps.0.iter_mut().zip(&self.vitals.borrow().links) {
            if std::mem::replace(&mut tap.has_link, up) != up {
                info!(interface = tap.name(), "link {}", if up { "up" } else { "down" });
                self.is_repair_due = true;
            }
        }
    }

    async fn turn(&mut self) -> Result<()> {
        // An entry that an operator has just made permanent must be known to be so.
        self.mirror.apply_queued(&self.taps)?;
        self.resolver.resolve_some(&self.netlink, &self.taps, &self.mirror.neighbours).await;
        self.follow_links();
        let mut news = self.mirror.catch_up(&self.netlink, &self.taps).await?;
        if (std::mem::take(&mut self.is_repair_due) || news.may_need_repair)
            && self.reconciler.repair(&self.netlink, &mut self.taps, &self.mirror).await?
        {
            // Or a port would be published as up without its routes.
            let later = self.mirror.catch_up(&self.netlink, &self.taps).await?;
            (news.routes, news.neighbours) =
                (news.routes || later.routes, news.neighbours || later.neighbours);
            self.is_repair_due = later.may_need_repair;
        }
        let ports = self.taps.iter().map(|(_, tap)| Port {
            mac: tap.mac,
            mtu: tap.settings.mtu,
            addresses: tap.settings.addresses.iter().map(IpNet::addr).collect(),
            up: tap.is_up(),
        });
        let ports: Vec<_> = ports.collect();
        let path_mtus = self.path_mtus.iter().map(|(&backend, &(mtu, _))| (backend, mtu)).collect();
        let is_rerouted = news.routes || ports != self.network.ports;
        if is_rerouted || news.neighbours || path_mtus != self.network.path_mtus {
            let (routes, neighbours) =
                (self.mirror.routes.all(), self.mirror.neighbours.resolved().collect());
            self.network = Network { ports, routes, neighbours, path_mtus }.into();
            self.is_count_due = true;
        }
        if is_rerouted {
            self.resolver.follow(&self.network);
        }
        self.publish();
        Ok(())
    }

    fn publish(&mut self) {
        let known = &self.mirror.neighbours;
        let unresolved = if std::mem::take(&mut self.is_count_due) {
            let all = || self.resolver.unresolved(known);
            (all().count(), all().next().map(|(_, address)| address))
        } else {
            self.snapshot.borrow().unresolved
        };
        let disabled =
            self.taps.iter().map(|(_, tap)| (!tap.is_enabled).then(|| tap.name().into()));
        self.snapshot.send_replace(Snapshot {
            network: self.network.clone(),
            addresses: self.mirror.addresses.clone(),
            disabled: disabled.collect(),
            faults: self.reconciler.faults.clone(),
            lacks_gateway: Family::ALL.map(|family| self.resolver.lacks_gateway(family, known)),
            unresolved,
        });
        self.awaited.take_if(|(awaited, _)| awaited.iter().all(|key| known.is_resolved(key)));
    }
}
