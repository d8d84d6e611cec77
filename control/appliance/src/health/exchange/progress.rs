//! What an exchange tells the prober while it runs.

use std::{cell::Cell, future::poll_fn, task::Poll, time::Instant};

use crate::health::verdict::Outcome;

const SEGMENT_BYTES: u64 = 1400;

#[derive(Default)]
pub(in crate::health) struct Progress {
    awaited: Cell<&'static str>,
    outcome: Cell<Option<Outcome>>,
    is_decided: Cell<bool>,
    alarm: Cell<Option<Instant>>,
    packets: Cell<u64>,
}

impl Progress {
    /// What will have been missing if time runs out.
    pub(super) fn awaits(&self, what: &'static str) {
        self.awaited.set(what);
    }

    /// Only the first call counts: what happens while closing changes nothing.
    pub(super) fn decide(&self, outcome: impl Into<Outcome>) {
        if !self.is_decided.replace(true) {
            self.outcome.set(Some(outcome.into()));
        }
    }

    pub(super) fn count_packets(&self, count: u64) {
        self.packets.update(|packets| packets + count);
    }

    pub(super) fn count_read(&self, len: u64) {
        self.count_packets(len.div_ceil(SEGMENT_BYTES));
    }

    /// `None` if `work` has not ended by `limit`.
    pub(super) async fn until<T>(
        &self,
        limit: Instant,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = std::pin::pin!(work);
        self.alarm.set(Some(limit));
        let result = poll_fn(|cx| match work.as_mut().poll(cx) {
            Poll::Pending if Instant::now() >= limit => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let result = result.await;
        self.alarm.set(None);
        result
    }

    pub(in crate::health) fn awaited(&self) -> &'static str {
        self.awaited.get()
    }

    pub(in crate::health) fn take_outcome(&self) -> Option<Outcome> {
        self.outcome.take()
    }

    pub(in crate::health) fn alarm(&self) -> Option<Instant> {
        self.alarm.get()
    }

    pub(in crate::health) fn packets(&self) -> u64 {
        self.packets.get()
    }
}
