//! Gives flows to the workers: those of peers, and those that the last run saved.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tenbin_forward::Steering;
use tenbin_server::poll_for;
use tenbin_sync::Record;
use tenbin_worker::{Adoptions, View, Watermark};

const POLL: Duration = Duration::from_millis(1);
/// Several times what a worker takes to empty its ring.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(300);

pub(super) struct Adopter {
    pub(super) view: View,
    steering: Arc<Steering>,
    adoptions: Mutex<Adoptions>,
}

impl Adopter {
    pub(super) fn new(view: View, steering: Arc<Steering>, adoptions: Adoptions) -> Self {
        Self { view, steering, adoptions: adoptions.into() }
    }

    fn adoptions(&self) -> MutexGuard<'_, Adoptions> {
        self.adoptions.lock().expect("nothing panics under this lock")
    }

    /// Waits for room in the workers' rings, and returns the flows that the tables have no place for.
    pub(super) async fn adopt(&self, label: &str, mut records: &[Record]) -> Vec<Record> {
        let mut unplaced = vec![];
        let offer = || {
            let (mut adoptions, tables) = (self.adoptions(), self.view.tables());
            while let [record, rest @ ..] = records {
                match (tables.place(label, &record.flow, &self.steering), record.detail) {
                    (Some((worker, placed)), Some(detail)) => {
                        adoptions.offer(worker, placed.with_detail(detail))?;
                    }
                    (Some((worker, placed)), None) => adoptions.offer(worker, placed)?,
                    (None, _) => unplaced.push(*record),
                }
                records = rest;
            }
            Some(())
        };
        poll_for(POLL, Duration::MAX, offer).await;
        unplaced
    }

    pub(super) fn watermark(&self) -> Watermark {
        self.adoptions().watermark()
    }

    pub(super) fn has_passed(&self, mark: &Watermark) -> bool {
        self.adoptions().have_passed(mark)
    }

    /// Gives the workers time to take what they have been offered so far, and returns that mark.
    pub(super) async fn await_backlog(&self) -> Watermark {
        let mark = self.watermark();
        poll_for(POLL, BACKLOG_PATIENCE, || self.has_passed(&mark).then_some(())).await;
        mark
    }
}
