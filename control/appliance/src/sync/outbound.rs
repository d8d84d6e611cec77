//! Our flows, from the workers to whoever asks for them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use prometheus::IntCounter;
use tenbin_api::Problem;
use tenbin_forward::{Described, Wanted};
use tenbin_slice::Protocol;
use tenbin_worker::{Reports, View};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tracing::warn;

use super::{
    frames::{FlushAllowance, Frames},
    moves::Moves,
    sharing::Policy,
    subscribers::{Recipient, Subscribers},
};
use crate::workers::{Batch, Scanner};

/// A flow younger than about this is lost in a crash.
const PUMP: Duration = Duration::from_millis(2);
const IDLE_PUMP: Duration = Duration::from_millis(10);
/// For a reader to make room for the next batch of a bulk copy, which others may be waiting for.
const BULK_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Outbound {
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) policy: Arc<Policy>,
    pub(super) view: View,
    /// With how many the workers had lost at the last look.
    pub(super) reports: Mutex<(Reports, u64)>,
    pub(super) copy_wanted: Notify,
    pub(super) resends: IntCounter,
}

impl Outbound {
    pub(super) async fn pump_reports(self: Arc<Self>) -> Result<()> {
        loop {
            self.pass_on_reports();
            sleep(if self.subscribers.len() == 0 { IDLE_PUMP } else { PUMP }).await;
        }
    }

    pub(super) fn pass_on_reports(&self) {
        let (reports, lost) = &mut *self.reports.lock().expect("nothing panics under this lock");
        // Before the tables, which are then no older than those that made the reports.
        let records: Vec<_> = reports.take().collect();
        if !records.is_empty() {
            let batch = Batch(records, self.view.tables());
            self.subscribers.send_flows(&Frames::new(batch.detailed_flows()));
        }
        let before =
            std::mem::replace(lost, self.view.stats().map(|stats| stats.lost_reports.get()).sum());
        if before != *lost {
            self.subscribers.make_copies_due();
            self.copy_wanted.notify_one();
        }
    }

    pub(super) async fn flush_before_moves(
        self: Arc<Self>,
        moves: Arc<Moves>,
        scanner: Scanner,
        beat_wanted: Arc<Notify>,
    ) -> Result<()> {
        loop {
            let asks = moves.next_flush().await;
            self.policy.await_workers().await;
            let mut scan = scanner.begin(Wanted::Unproven).await;
            let mut allowance = FlushAllowance::default();
            // With a stuck worker there is nothing more to give.
            while let Ok(Some(batch)) = scan.next().await {
                let flows = batch.detailed_flows().filter(|(flow, _)| allowance.admits(flow));
                self.subscribers.send_flows(&Frames::new(flows));
            }
            for (label, flows) in allowance.excess() {
                warn!(label, flows, "too many unproven flows to send before the move");
            }
            self.pass_on_reports();
            moves.finish_flush(asks);
            beat_wanted.notify_one();
        }
    }

    /// One scan serves all the readers that are waiting when it begins.
    pub(super) async fn copy_in_bulk(self: Arc<Self>, scanner: Scanner) -> Result<()> {
        loop {
            self.copy_wanted.notified().await;
            let mut recipients = self.subscribers.begin_copies();
            if recipients.iter().any(|recipient| recipient.has_had_a_copy) {
                warn!("flows changed faster than they could be sent, so all are sent again");
                self.resends.inc();
            }
            if let Err(problem) = self.scan_for(&mut recipients, &scanner).await {
                warn!("the bulk copy failed: {}", problem.detail);
                recipients.drain(..).for_each(|recipient| self.subscribers.remove(recipient.id));
            }
            let end = Bytes::from(tenbin_sync::COPIED_FRAME);
            self.send_to_each(&mut recipients, |to| {
                Vec::from_iter((!to.has_had_a_copy).then(|| (end.clone(), 0)))
            })
            .await;
            recipients.iter().for_each(|recipient| self.subscribers.finish_copy(recipient.id));
        }
    }

    async fn scan_for(
        &self,
        recipients: &mut Vec<Recipient>,
        scanner: &Scanner,
    ) -> Result<(), Problem> {
        if !recipients.iter().any(|recipient| self.policy.holds_any(&recipient.labels)) {
            return Ok(());
        }
        // A flow that the scan has passed must be reported when it changes.
        self.policy.await_workers().await;
        let mut scan = scanner.begin(Wanted::All).await;
        while !recipients.is_empty()
            && let Some(batch) = scan.next().await?
        {
            let wants_all = self.policy.wants_half_open_flows();
            let is_wanted = |(Described { flow, .. }, _): &(Described, _)| {
                wants_all || flow.state.is_shared(flow.service.protocol == Protocol::Tcp)
            };
            let frames = Frames::new(batch.detailed_flows().filter(is_wanted));
            drop(batch);
            self.send_to_each(recipients, |to| {
                frames
                    .of(&to.labels, to.format)
                    .map(|(bytes, count)| (bytes.clone(), count))
                    .collect()
            })
            .await;
        }
        Ok(())
    }

    /// Waits for room, and leaves out the readers that make none or have gone.
    async fn send_to_each(
        &self,
        recipients: &mut Vec<Recipient>,
        pieces: impl Fn(&Recipient) -> Vec<(Bytes, u64)>,
    ) {
        let deadline = Instant::now() + BULK_PATIENCE;
        let send = async |recipient: Recipient, pieces: Vec<(Bytes, u64)>| {
            for (bytes, count) in pieces {
                if timeout_at(deadline, recipient.bulk.send(&bytes)).await.is_err() {
                    self.subscribers.count_overrun();
                    self.subscribers.remove(recipient.id);
                    return None;
                }
                self.subscribers.flows_sent.inc_by(count);
            }
            Some(recipient).filter(|recipient| !recipient.bulk.is_closed())
        };
        let sends: Vec<_> = recipients
            .drain(..)
            .map(|to| (pieces(&to), to))
            .map(|(pieces, to)| send(to, pieces))
            .collect();
        recipients.extend(futures_util::future::join_all(sends).await.into_iter().flatten());
    }
}
