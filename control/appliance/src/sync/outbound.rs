//! Our flows, from the workers to whoever asks for them.

use std::{collections::HashSet, ops::ControlFlow, sync::Arc, time::Duration};

use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tenbin_api::Problem;
use tenbin_forward::{Described, Reports, Wanted};
use tenbin_slice::{Invalid, Protocol};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::warn;

use super::{Hub, subscribers::Batch};
use crate::daemon::Daemon;

/// A flow younger than about this is lost in a crash.
const PUMP: Duration = Duration::from_millis(2);
const IDLE_PUMP: Duration = Duration::from_millis(10);
const MOST_SUBSCRIBERS: usize = 128;
const PATIENCE: Duration = Duration::from_secs(5);

impl Hub {
    pub(super) async fn pump_reports(self: Arc<Self>) {
        loop {
            self.pass_on_reports();
            let is_idle = self.state().subscribers.is_empty();
            tokio::time::sleep(if is_idle { IDLE_PUMP } else { PUMP }).await;
        }
    }

    pub(super) fn pass_on_reports(&self) {
        let (state, tables) = (&mut *self.state(), self.view.tables());
        let flows: Vec<_> = state.reports.take().filter_map(|pin| tables.describe(&pin)).collect();
        if !flows.is_empty() {
            state.subscribers.send_flows(&flows);
        }
        let lost = self.view.stats().map(|stats| stats.lost_reports.get()).sum();
        if std::mem::replace(&mut state.lost_reports, lost) != lost && !state.subscribers.is_empty()
        {
            warn!(
                "flows changed faster than they could be sent, so peers will need a fresh bulk copy"
            );
            state.subscribers.overruns += state.subscribers.len() as u64;
            state.subscribers.clear();
        }
    }

    pub(crate) fn drop_subscribers(&self) {
        self.state().subscribers.clear();
    }

    /// Flows sent, and streams that were ended for falling behind.
    pub(crate) fn outbound_counts(&self) -> (u64, u64) {
        let subscribers = &self.state().subscribers;
        (subscribers.flows_sent, subscribers.overruns)
    }
}

/// The three parts of a stream. After the first, the other two may be mixed in any order.
pub(super) struct Subscription<C> {
    pub(super) opening: Bytes,
    pub(super) changes: C,
    /// It has no bound but the flow table's, so that a slow reader keeps no survey waiting.
    pub(super) bulk: UnboundedReceiverStream<Bytes>,
}

impl Daemon {
    pub(crate) fn serve_peer(
        self: &Arc<Self>,
        version: u16,
        labels: HashSet<String>,
    ) -> Result<impl Stream<Item = Bytes> + use<>, Problem> {
        if version < tenbin_sync::VERSION {
            return Err(Invalid::new(
                "version",
                format_args!("must be at least {}", tenbin_sync::VERSION),
            )
            .into());
        }
        if self.hub.state().subscribers.len() >= MOST_SUBSCRIBERS {
            let detail = format_args!("the limit of {MOST_SUBSCRIBERS} streams has been reached");
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        let Subscription { opening, changes, bulk } = self.subscribe(labels);
        let changes = changes.map(Some).chain(stream::iter([None]));
        let both = stream::select(changes, bulk.map(Some));
        Ok(stream::iter([opening]).chain(tokio_stream::StreamExt::map_while(both, |bytes| bytes)))
    }

    pub(super) fn subscribe(
        self: &Arc<Self>,
        labels: HashSet<String>,
    ) -> Subscription<impl Stream<Item = Bytes> + use<>> {
        let (mut state, labels) = (self.hub.state(), Arc::new(labels));
        let opening = [tenbin_sync::PREAMBLE, &self.hub.beat_frame(&state)].concat().into();
        let (sender, bulk) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().copy_in_bulk(labels.clone(), sender));
        Subscription { opening, changes: state.subscribers.add(labels), bulk: bulk.into() }
    }

    /// Until every worker reports what the hub now wants.
    pub(super) async fn await_reports(&self) {
        self.wait_until(PATIENCE, |appliance| {
            appliance.builder.sharing.reports == self.hub.sharing().reports
                && appliance.workers.control.is_settled()
        })
        .await;
    }

    async fn copy_in_bulk(
        self: Arc<Self>,
        labels: Arc<HashSet<String>>,
        out: mpsc::UnboundedSender<Bytes>,
    ) {
        // A flow that the survey has passed must be reported when it changes.
        self.await_reports().await;
        let take = |flows: &[Described]| {
            let wants_all = self.hub.sharing().reports == Reports::Everything;
            let is_wanted = |found: &&Described| {
                wants_all
                    || found.flow.state.is_shared(found.flow.service.protocol == Protocol::Tcp)
            };
            let flows: Vec<_> = flows.iter().filter(is_wanted).copied().collect();
            let (bytes, count) = Batch::new(&flows).of(&labels);
            self.hub.state().subscribers.flows_sent += count;
            if out.is_closed() || (count > 0 && out.send(bytes).is_err()) {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        };
        let holds_any =
            self.appliance().await.labels.iter().any(|held| labels.contains(held.name()));
        match if holds_any { self.surveyor.run(Wanted::All, take).await } else { Ok(()) } {
            Ok(()) => drop(out.send(tenbin_sync::COPIED_FRAME.into())),
            Err(problem) => {
                warn!("the bulk copy failed: {}", problem.detail);
                self.hub.drop_subscribers();
            }
        }
    }
}
