//! What this chassis lacks of one peer's flows, and when a fresh bulk copy would mend that.
//!
//! A push reaches each chassis at its own moment, so a peer's flow may name a backend that we will
//! only have in a few milliseconds. Such flows are parked. Others wait for a worker, or are lost.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use tenbin_api::LabelStatus;
use tenbin_sync::{Batch, Record};
use tenbin_worker::Watermark;

use super::{
    adopter::Adopter,
    losses::{self, Backoff, Counts, Losses},
    peers::{CURRENT, Gap},
};
use crate::labels;

const MOST_PARKED: usize = 65_536;

pub(super) struct Gaps {
    parked: HashMap<String, Vec<Record>>,
    /// Labels of which flows were let go since the last beat.
    overflowed: HashSet<String>,
    /// Labels of which flows were let go that a later slice may have a place for.
    lost: HashSet<String>,
    tables_tried: u64,
    losses: Losses,
    /// What the workers should have taken, and by when.
    offered: (Watermark, Instant),
}

impl Gaps {
    pub(super) fn new(adopter: &Adopter, backoff: Backoff) -> Self {
        let ((parked, overflowed, lost), now) = (Default::default(), Instant::now());
        let losses = Losses::new(Counts::of(&adopter.view), now, backoff);
        let offered = (adopter.watermark(), now + CURRENT);
        Self { parked, overflowed, lost, tables_tried: 0, losses, offered }
    }

    pub(super) async fn adopt(&mut self, adopter: &Adopter, batch: &Batch) {
        let (label, unplaced) = (&batch.label, adopter.adopt(&batch.label, &batch.records).await);
        self.losses.labels.insert(label.clone());
        if batch.skipped > 0 {
            self.losses.note(label, Gap::Unreadable);
        }
        if self.parked.values().map(Vec::len).sum::<usize>() + unplaced.len() > MOST_PARKED {
            self.overflowed.insert(label.into());
        } else if !unplaced.is_empty() {
            self.parked.entry(label.into()).or_default().extend(unplaced);
        }
    }

    /// A bulk copy is of no use until the workers have all of it.
    pub(super) async fn finish_copy(&mut self, adopter: &Adopter) {
        self.offered = (adopter.await_backlog().await, Instant::now());
    }

    /// After a beat. `ours` is `None` while the tables have yet to get the latest labels. Returns
    /// whether it now takes a fresh bulk copy to have every flow.
    pub(super) async fn review(
        &mut self,
        adopter: &Adopter,
        ours: Option<&labels::Snapshot>,
        theirs: &[LabelStatus],
    ) -> bool {
        let differs = |label: &String| {
            let theirs = theirs.iter().find(|theirs| theirs.name == *label);
            ours.is_none_or(|ours| {
                ours.get(label)
                    .zip(theirs)
                    .is_some_and(|(ours, theirs)| ours.summary().digest != theirs.digest)
            })
        };
        let version = adopter.view.tables().version();
        if std::mem::replace(&mut self.tables_tried, version) != version {
            for (label, flows) in &mut self.parked {
                *flows = adopter.adopt(label, flows).await;
            }
        }
        // With equal slices, what has no place never will: its backend has gone.
        self.parked.retain(|label, flows| !flows.is_empty() && differs(label));
        let needs_copy = !self.lost.iter().all(differs);
        self.lost.extend(self.overflowed.drain().filter(differs));

        // Before the losses, which then include those of all that has been taken.
        if adopter.has_passed(&self.offered.0) {
            self.offered = (adopter.watermark(), Instant::now() + CURRENT);
        }
        self.losses.observe(Counts::of(&adopter.view));
        let has_room = |label: &str| losses::has_room(&adopter.view, label);
        needs_copy || self.losses.calls_for_copy(Instant::now(), has_room)
    }

    pub(super) fn next_backoff(&self) -> Backoff {
        self.losses.next_backoff(Instant::now())
    }

    /// Of several gaps in a label, the last here.
    pub(super) fn by_label(&self) -> HashMap<String, Gap> {
        let is_overdue = Instant::now() >= self.offered.1;
        let waiting = self.losses.labels.iter().filter(|_| is_overdue);
        let no_slice = self.parked.keys().chain(&self.lost).chain(&self.overflowed);
        waiting
            .map(|label| (label.clone(), Gap::Backlog))
            .chain(no_slice.map(|label| (label.clone(), Gap::NoSlice)))
            .chain(self.losses.gaps.clone())
            .collect()
    }
}
