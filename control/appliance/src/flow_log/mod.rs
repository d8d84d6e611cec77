//! The flow log: who had which tuples, and when, as JSON lines and as IPFIX.
//!
//! ```text
//! workers ──▶ collector ──┬──▶ output ──▶ json ──▶ file
//!                         └──▶ output ──▶ ipfix
//! ```
//!
//! Each arrow into a thread is a [fair queue](tenbin_worker::FairQueue), and none waits for room.
//! Nothing is remembered about a flow, so the log's memory does not grow with the flow tables.

mod collector;
mod duties;
mod file;
mod ipfix;
mod json;
mod listings;
mod output;
mod record;
mod wall_clock;

use std::{
    sync::{Arc, mpsc},
    time::Duration,
};

use anyhow::Result;
use tenbin_server::Supervisor;
use tenbin_worker::{FlowLogReader, View};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tracing::warn;

use self::collector::{Collector, Request};
use crate::{
    config::{self, Chassis},
    counters::FlowLogCounters,
    tables,
    workers::Clock,
};

/// How long the last records may hold up a restart. A full queue takes two seconds.
const STOP_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct Setup {
    pub(crate) reader: FlowLogReader,
    pub(crate) view: View,
    pub(crate) clock: Clock,
    pub(crate) tables: watch::Receiver<Arc<tables::Snapshot>>,
    pub(crate) counters: FlowLogCounters,
}

#[derive(Clone)]
pub(crate) struct FlowLog(mpsc::Sender<Request>);

impl FlowLog {
    /// Without `[flow_log]` its thread sleeps until a reload brings one.
    pub(crate) fn start(supervisor: &Supervisor, chassis: &Chassis, setup: Setup) -> Result<Self> {
        let ((requests, inbox), settings) = (mpsc::channel(), chassis.flow_log.clone());
        let collector = Collector::new(&chassis.name, setup);
        supervisor.spawn_thread("flow-log", move || collector.run(settings, &inbox))?;
        Ok(Self(requests))
    }

    async fn ask(&self, request: impl FnOnce(oneshot::Sender<()>) -> Request) {
        let (reply, done) = oneshot::channel();
        // A thread that has ended is reported by its supervisor.
        let _ = self.0.send(request(reply));
        let _ = done.await;
    }

    pub(crate) async fn configure(&self, settings: Option<config::FlowLog>) {
        self.ask(|reply| Request::Configure(settings, reply)).await;
    }

    /// Writes what is left. The workers must have been told to stop.
    pub(crate) async fn close(&self) {
        if timeout(STOP_PATIENCE, self.ask(Request::Close)).await.is_err() {
            warn!("the flow log's last records are lost: its disk or collector is too slow");
        }
    }
}
