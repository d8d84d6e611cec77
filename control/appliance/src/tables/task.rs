//! The thread that owns the builder and publishes each version of the tables.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_forward::{Plan, TooLarge, watch::Watch};
use tenbin_server::Watchdog;
use tenbin_worker::Control;
use tokio::sync::{oneshot, watch};
use tracing::{info, warn};

use super::draft::{Draft, Settled, Sharing, Snapshot};
use crate::{kernel::Kernel, labels::Proposal};

/// Workers can't wake this thread, so it looks at what they ask this often.
const TICK: Duration = Duration::from_millis(10);
/// And this often for a tick after a swap, since a push is waiting for them to take it up.
const QUICK_TICK: Duration = Duration::from_micros(100);
/// How long a link that is down, or a neighbour that doesn't answer, may hold up a start.
const START_PATIENCE: Duration = Duration::from_secs(10);

pub(super) enum Request {
    Plan(Arc<Proposal>, SyncSender<Result<Plan, TooLarge>>),
    Install(Arc<Proposal>, Option<Box<Plan>>),
    Share(Sharing),
    Drain(Arc<BTreeSet<IpAddr>>, oneshot::Sender<u64>),
    Watch(Option<Watch>),
    Settle(oneshot::Sender<()>),
}

pub(super) struct Task {
    draft: Draft,
    control: Control,
    kernel: Kernel,
    started: Instant,
    settled: Option<Arc<Settled>>,
    waiters: Vec<oneshot::Sender<()>>,
    snapshot: watch::Sender<Arc<Snapshot>>,
}

impl Task {
    pub(super) fn new(
        mut draft: Draft,
        control: Control,
        kernel: Kernel,
    ) -> (Self, watch::Receiver<Arc<Snapshot>>) {
        let (snapshot, receiver) = watch::channel(draft.snapshot(None, &control));
        (
            Self {
                draft,
                control,
                kernel,
                started: Instant::now(),
                settled: None,
                waiters: vec![],
                snapshot,
            },
            receiver,
        )
    }

    pub(super) fn run(mut self, requests: &Receiver<Request>, watchdog: &Watchdog) -> Result<()> {
        let (mut next_tick, mut swapped) = (Instant::now(), None::<Instant>);
        loop {
            let is_awaited = swapped.is_some_and(|at| at.elapsed() < TICK);
            let wait = if is_awaited {
                QUICK_TICK
            } else {
                next_tick.saturating_duration_since(Instant::now())
            };
            let first = match requests.recv_timeout(wait) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                request => request.ok(),
            };
            // Before anything changes, so that changes which never pause can't keep all unsettled.
            let mut has_news = swapped.take_if(|_| self.settle()).is_some();
            // So that a change can reuse an old version's templates, and needn't copy them all.
            self.control.reclaim();
            for request in first.into_iter().chain(requests.try_iter()) {
                has_news |= self.serve(request);
            }
            if Instant::now() >= next_tick {
                self.tick();
                watchdog.feed();
                (next_tick, has_news) = (Instant::now() + TICK, true);
            }
            if self.draft.is_unpublished {
                self.control.publish(self.draft.build());
                swapped = Some(Instant::now());
            } else if has_news && swapped.is_none() {
                self.settle();
            }
            if has_news {
                self.publish();
            }
        }
    }

    /// Returns whether it may change the snapshot.
    fn serve(&mut self, request: Request) -> bool {
        match request {
            Request::Plan(proposal, reply) => {
                return reply.send(self.draft.plan(&proposal)).is_err();
            }
            Request::Install(proposal, plan) => {
                self.draft.install(&proposal, plan.map(|plan| *plan))
            }
            Request::Share(sharing) => self.draft.share(sharing),
            Request::Drain(addresses, reply) => {
                _ = reply.send(self.draft.drain_backends(addresses))
            }
            Request::Watch(watch) => {
                (self.draft.builder.watch, self.draft.is_unpublished) = (watch, true)
            }
            Request::Settle(reply) => self.waiters.push(reply),
        }
        true
    }

    fn tick(&mut self) {
        self.control.take_requests().into_iter().for_each(|request| self.kernel.serve(request));
        self.draft.follow_kernel(&self.kernel.snapshot.borrow().clone());
        self.draft.follow_health();
        self.draft.builder.release_retired();
        self.waiters.retain(|waiter| !waiter.is_closed());
    }

    /// Call this with nothing unpublished. Returns whether every worker has the latest tables.
    fn settle(&mut self) -> bool {
        if !self.control.is_settled() {
            return false;
        }
        if self.settled.is_some() || self.finish_starting() {
            self.draft.checks.begin_probing();
            self.settled = Some(self.draft.as_settled().into());
        }
        if !self.waiters.is_empty() {
            self.publish();
            self.waiters.drain(..).for_each(|waiter| _ = waiter.send(()));
        }
        true
    }

    fn publish(&mut self) {
        self.snapshot.send_replace(self.draft.snapshot(self.settled.clone(), &self.control));
    }

    fn finish_starting(&self) -> bool {
        let kernel = self.kernel.snapshot.borrow().clone();
        let is_connected = Arc::ptr_eq(&kernel.network, &self.draft.network)
            && kernel.network.ports.iter().all(|port| port.up)
            && kernel.unresolved.0 == 0;
        if !is_connected && self.started.elapsed() < START_PATIENCE {
            return false;
        }
        if let (count, Some(first)) = kernel.unresolved {
            warn!("{count} neighbour(s) don't answer, such as {first}");
        }
        info!(chassis = ?self.draft.labels.chassis.name, "ready");
        true
    }
}
