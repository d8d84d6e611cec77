//! Makes the workers' tables of the labels, the kernel's network and the backends' health.

mod draft;
mod outages;
mod task;

use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use axum::http::StatusCode;
use tenbin_api::Problem;
use tenbin_forward::{Plan, TooLarge, watch::Watch};
use tenbin_server::Supervisor;
use tenbin_slice::Instance;
use tenbin_worker::Control;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use self::task::{Request, Task};
pub(crate) use self::{
    draft::{Draft, Sharing, Snapshot},
    outages::{Cause, Outage, Outages, OutagesByVip},
};
use crate::{
    kernel::Kernel,
    labels::{Installer, Proposal, backends_by_vip},
};

const SETTLE_PATIENCE: Duration = Duration::from_secs(5);
/// How long new backends that don't answer may hold up a reload.
const RESOLVE_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct Tables {
    requests: mpsc::Sender<Request>,
    kernel: Kernel,
    pub(crate) snapshot: watch::Receiver<Arc<Snapshot>>,
}

impl Tables {
    /// The workers must have the draft's first tables.
    pub(crate) fn start(
        supervisor: &Supervisor,
        draft: Draft,
        control: Control,
        kernel: Kernel,
    ) -> Result<Self> {
        let ((requests, inbox), watchdog) = (mpsc::channel(), supervisor.watchdog("tables"));
        let (task, snapshot) = Task::new(draft, control, kernel.clone());
        supervisor.spawn_thread("tables", move || task.run(&inbox, &watchdog))?;
        Ok(Self { requests, kernel, snapshot })
    }

    /// Holding it delays the reuse of removed backends' slots.
    pub(crate) fn current(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    fn send(&self, request: Request) {
        // A thread that has ended is reported by its supervisor.
        let _ = self.requests.send(request);
    }

    fn ask_for_plan(&self, proposal: &Arc<Proposal>) -> Result<Plan, TooLarge> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(Request::Plan(proposal.clone(), reply));
        answer.recv().expect("the tables' thread outlasts the labels'")
    }

    pub(crate) fn share(&self, sharing: Sharing) {
        self.send(Request::Share(sharing));
    }

    /// Replaces the set. Returns what [`Settled::drains`](draft::Settled::drains) will be once every
    /// worker has it.
    pub(crate) async fn drain_backends(&self, addresses: Arc<BTreeSet<IpAddr>>) -> u64 {
        let (reply, number) = oneshot::channel();
        self.send(Request::Drain(addresses, reply));
        number.await.unwrap_or(u64::MAX)
    }

    pub(crate) fn set_watch(&self, watch: Option<Watch>) {
        self.send(Request::Watch(watch));
    }

    /// Waits until every worker has all that has been asked for so far.
    pub(crate) async fn settle(&self) -> Result<(), Problem> {
        let (reply, settled) = oneshot::channel();
        self.send(Request::Settle(reply));
        timeout(SETTLE_PATIENCE, settled).await.ok().and_then(Result::ok).ok_or_else(|| {
            let detail = "the change is made, but a worker is stuck and has yet to take it up";
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }
}

/// Once for each use.
pub(crate) fn backends<'a>(lists: impl Iterator<Item = &'a Vec<Arc<Instance>>>) -> Vec<IpAddr> {
    lists.flat_map(|instances| backends_by_vip(instances)).map(|(_, backend)| backend).collect()
}

fn added_backends(proposal: &Proposal) -> Vec<IpAddr> {
    backends(proposal.changes.iter().map(|(_, changes)| &changes.added))
}

/// On the labels' thread, which so does the slow part.
impl Installer for Tables {
    fn check(&self, proposal: &Arc<Proposal>) -> Result<(), TooLarge> {
        self.ask_for_plan(proposal).map(drop)
    }

    fn plan(&self, proposal: &Arc<Proposal>) -> Result<Plan, TooLarge> {
        let mut plan = self.ask_for_plan(proposal)?;
        let patience = if proposal.is_reload { RESOLVE_PATIENCE } else { Duration::ZERO };
        self.kernel.add_backends(added_backends(proposal), patience);
        plan.fill_tables();
        Ok(plan)
    }

    fn abandon(&self, proposal: &Proposal) {
        self.kernel.remove_backends(added_backends(proposal));
    }

    fn install(&self, proposal: Arc<Proposal>, plan: Option<Plan>) {
        let removed = backends(proposal.changes.iter().map(|(_, changes)| &changes.removed));
        self.send(Request::Install(proposal, plan.map(Box::new)));
        self.kernel.remove_backends(removed);
    }
}
