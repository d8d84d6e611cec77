//! What the workers share, and how their daemon steers them.

use std::{
    io,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use arc_swap::ArcSwap;
use tenbin_route::Route;
use tokio::sync::watch;

use crate::{
    Capacity, Counts, Listen, LogSender, Sites, limits::Quota, stats::Stats, worker::Worker,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Serving,
    /// The health check fails, and each client is asked to leave with its next answer.
    Leaving,
    /// No connection is accepted, and idle ones are closed. A worker ends with its last.
    Closing,
    /// Workers end at once.
    Stopped,
}

#[derive(Clone, Default)]
pub(crate) struct Orders {
    pub(crate) phase: Phase,
    pub(crate) listens: Vec<Listen>,
    pub(crate) access_log: Option<LogSender>,
}

pub struct Proxy {
    pub(crate) sites: ArcSwap<Sites>,
    has_sites: AtomicBool,
    pub(crate) connections: Quota,
    pub(crate) requests: Quota,
    pub(crate) orders: watch::Sender<Orders>,
    /// Tells every worker to give up some file descriptors.
    pub(crate) shortage: watch::Sender<()>,
    pub(crate) stats: Box<[Stats]>,
    /// For what is counted before a site is known.
    pub(crate) nowhere: Arc<Route>,
    last_check: Mutex<Option<Instant>>,
}

impl Proxy {
    pub fn new(workers: usize) -> Self {
        Self {
            sites: ArcSwap::default(),
            has_sites: false.into(),
            connections: Quota::default(),
            requests: Quota::default(),
            orders: watch::Sender::default(),
            shortage: watch::Sender::default(),
            stats: (0..workers).map(|_| Stats::default()).collect(),
            nowhere: Route { site: "".into(), name: "".into() }.into(),
            last_check: Mutex::default(),
        }
    }

    /// Is a worker until it has been told to stop. It calls `on_tick` about ten times a second.
    pub fn work(self: Arc<Self>, index: usize, on_tick: impl Fn()) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        tokio::task::LocalSet::new().block_on(&runtime, Worker::run(self, index, on_tick))
    }

    pub fn sites(&self) -> Arc<Sites> {
        self.sites.load_full()
    }

    /// Every request that comes after this call sees them.
    pub fn publish(&self, sites: Arc<Sites>) {
        self.sites.store(sites);
        self.has_sites.store(true, Relaxed);
    }

    pub fn has_sites(&self) -> bool {
        self.has_sites.load(Relaxed)
    }

    pub fn listens(&self) -> Vec<Listen> {
        self.orders.borrow().listens.clone()
    }

    /// Each must have a socket for each worker.
    pub fn configure(
        &self,
        listens: Vec<Listen>,
        capacity: Capacity,
        access_log: Option<LogSender>,
    ) {
        self.connections.limit.store(capacity.connections, Relaxed);
        self.requests.limit.store(capacity.requests, Relaxed);
        self.orders
            .send_modify(|orders| *orders = Orders { phase: orders.phase, listens, access_log });
    }

    pub fn phase(&self) -> Phase {
        self.orders.borrow().phase
    }

    pub fn enter(&self, phase: Phase) {
        self.orders.send_modify(|orders| {
            orders.phase = phase;
            orders.listens.retain(|_| phase < Phase::Closing);
            orders.access_log.take_if(|_| phase == Phase::Stopped);
        });
    }

    /// The health check.
    pub fn check(&self) -> bool {
        *self.last_check.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
        self.has_sites() && self.phase() == Phase::Serving
    }

    /// When somebody last [checked](Self::check).
    pub fn last_check(&self) -> Option<Instant> {
        *self.last_check.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn capacity(&self) -> Capacity {
        let limit = |quota: &Quota| quota.limit.load(Relaxed);
        Capacity { connections: limit(&self.connections), requests: limit(&self.requests) }
    }

    /// What it has now.
    pub fn load(&self) -> Capacity {
        Capacity { connections: self.connections.used.get(), requests: self.requests.used.get() }
    }

    /// All that was counted since the last call.
    pub fn take_counts(&self) -> impl Iterator<Item = (Arc<Route>, Counts)> {
        self.stats.iter().flat_map(Stats::take)
    }
}
