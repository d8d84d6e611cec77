//! Gives flows to the workers: those of peers, and those that the last run saved.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use tenbin_forward::{Flow, Steering};
use tenbin_server::poll_for;
use tenbin_worker::{Adoptions, View};

const POLL: Duration = Duration::from_millis(2);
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
    pub(super) async fn adopt(&self, label: &str, mut flows: &[Flow]) -> Vec<Flow> {
        let mut unplaced = vec![];
        let offer = || {
            let (mut adoptions, tables) = (self.adoptions(), self.view.tables());
            while let [flow, rest @ ..] = flows {
                match tables.place(label, flow, &self.steering) {
                    Some((worker, record)) => adoptions.offer(worker, record)?,
                    None => unplaced.push(*flow),
                }
                flows = rest;
            }
            Some(())
        };
        poll_for(POLL, Duration::MAX, offer).await;
        unplaced
    }

    pub(super) async fn await_backlog(&self) {
        poll_for(POLL, BACKLOG_PATIENCE, || (self.adoptions().backlog() == 0).then_some(())).await;
    }

    /// How many flows have found no room in a flow table.
    pub(super) fn refused(&self) -> u64 {
        self.view.stats().map(|stats| stats.refused_adoptions.get()).sum()
    }

    /// Whether every flow table is a tenth or more under its rating.
    pub(super) fn has_room(&self) -> bool {
        let mut tables = self.view.stats().flat_map(|stats| [&stats.ipv4, &stats.ipv6]);
        tables.all(|table| 10 * table.entries.get() <= 9 * table.capacity.get())
    }
}
