//! The kernel's side of the ports. It does ARP, NDP and routing on the taps. This part keeps the
//! taps as they should be, and mirrors what the kernel learns into a [`Network`] for the workers.

mod desired;
mod mirror;
mod neighbours;
mod reconciler;
mod resolver;
mod routes;
mod tap;
mod task;
mod zebra;

use std::{fs::File, net::IpAddr, sync::mpsc::sync_channel, time::Duration};

use anyhow::Result;
use prometheus::IntCounter;
use tenbin_forward::Mac;
use tenbin_server::Supervisor;
use tokio::sync::{mpsc, watch};

pub(crate) use self::task::Snapshot;
use self::task::{Request, Task};
use crate::{config, workers::Vitals};

pub(crate) struct Setup {
    pub(crate) interfaces: Vec<config::Interface>,
    pub(crate) macs: Vec<Mac>,
    pub(crate) backends: Vec<IpAddr>,
    pub(crate) vitals: watch::Receiver<Vitals>,
    pub(crate) repairs: IntCounter,
    pub(crate) full_reads: IntCounter,
}

#[derive(Clone)]
pub(crate) struct Kernel {
    requests: mpsc::UnboundedSender<Request>,
    pub(crate) snapshot: watch::Receiver<Snapshot>,
}

impl Kernel {
    /// Makes each port's and VLAN's tap, with its addresses and gateways.
    pub(crate) async fn start(supervisor: &Supervisor, setup: Setup) -> Result<(Self, Vec<File>)> {
        let start = async |supervisor: Supervisor| {
            let Setup { interfaces, macs, backends, vitals, repairs, full_reads } = setup;
            let (taps, files) = tap::Taps::open(&interfaces, &macs)?;
            let task =
                Task::new(&supervisor, taps, &backends, vitals, [repairs, full_reads]).await?;
            let ((requests, inbox), snapshot) = (mpsc::unbounded_channel(), task.subscribe());
            supervisor.spawn("kernel", task.run(inbox, supervisor.watchdog("kernel")));
            Ok((Self { requests, snapshot }, files))
        };
        supervisor.start_on_thread("kernel", start).await?
    }

    fn send(&self, request: Request) {
        // A task that has ended is reported by its supervisor.
        let _ = self.requests.send(request);
    }

    /// Starts resolving these backends, and blocks for at most `patience` until the new ones answer.
    pub(crate) fn add_backends(&self, backends: Vec<IpAddr>, patience: Duration) {
        let (done, resolved) = sync_channel(1);
        self.send(Request::AddBackends(backends, (!patience.is_zero()).then_some(done)));
        let _ = resolved.recv_timeout(patience);
    }

    /// Undoes [`add_backends`](Self::add_backends).
    pub(crate) fn remove_backends(&self, backends: Vec<IpAddr>) {
        self.send(Request::RemoveBackends(backends));
    }

    /// For a routing daemon that may have missed the taps' addresses. It takes up to a second.
    pub(crate) fn repeat_addresses(&self) {
        self.send(Request::RepeatAddresses);
    }

    pub(crate) fn serve(&self, request: tenbin_forward::Request) {
        self.send(Request::OfWorker(request));
    }
}
