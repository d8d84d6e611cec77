//! Gives one stream's flows to the workers, and keeps those that come before their slice.
//!
//! A push reaches each chassis at its own moment, so a peer's flow may name a backend that we
//! will only have in a few milliseconds.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tenbin_api::LabelStatus;
use tenbin_forward::{Flow, Millis};

use super::Hub;

const MOST_PARKED: usize = 65_536;
const POLL: Duration = Duration::from_millis(2);
/// Several times what a worker takes to empty its ring.
const DRAIN_POLLS: usize = 100;
/// Follows clocks that drift apart by up to 200 parts in a million.
const MILLIS_PER_DRIFT: u32 = 5000;

/// The sender's clock against ours. A delay only ever makes the difference seem larger, so the
/// least that was seen is the truest.
#[derive(Clone, Copy)]
pub(super) struct Skew {
    offset: u32,
    adjusted: Millis,
}

impl Skew {
    pub(super) fn new(theirs: Millis, ours: Millis) -> Self {
        Self { offset: ours.since(theirs), adjusted: ours }
    }

    /// Returns how late a beat is.
    pub(super) fn observe(&mut self, theirs: Millis, ours: Millis) -> Duration {
        let expected = theirs + self.offset;
        if !expected.is_before(ours) {
            *self = Self::new(theirs, ours);
        } else if ours.since(self.adjusted) >= MILLIS_PER_DRIFT {
            *self = Self { offset: self.offset.wrapping_add(1), adjusted: ours };
        }
        Duration::from_millis(ours.since(theirs + self.offset).into())
    }

    pub(super) fn apply(self, flows: &mut [Flow]) {
        flows.iter_mut().for_each(|flow| flow.state.renew_at = flow.state.renew_at + self.offset);
    }
}

impl Hub {
    /// Waits for room in the workers' rings, and returns the flows that have no place here.
    pub(super) async fn adopt(&self, label: &str, flows: &[Flow]) -> Vec<Flow> {
        let (mut rest, mut unplaced) = (flows, vec![]);
        loop {
            {
                let (mut state, tables) = (self.state(), self.view.tables());
                let taken = rest.iter().take_while(|&flow| {
                    match tables.place(label, flow, &self.steering) {
                        Some((worker, pin)) => state.adoptions.offer(worker, pin).is_some(),
                        None => {
                            unplaced.push(*flow);
                            true
                        }
                    }
                });
                rest = &rest[taken.count()..];
            }
            if rest.is_empty() {
                return unplaced;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub(super) async fn await_adoptions(&self) {
        for _ in 0..DRAIN_POLLS {
            if self.state().adoptions.backlog() == 0 {
                return;
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

#[derive(Default)]
pub(super) struct Parking {
    flows: HashMap<String, Vec<Flow>>,
    /// Labels of which flows were let go since the last beat.
    overflowed: HashSet<String>,
    /// Labels of which flows were let go that a later slice may have a place for.
    lost: HashSet<String>,
    tables_tried: u64,
}

impl Parking {
    pub(super) fn park(&mut self, label: &str, flows: Vec<Flow>) {
        if self.flows.values().map(Vec::len).sum::<usize>() + flows.len() > MOST_PARKED {
            self.overflowed.insert(label.into());
        } else if !flows.is_empty() {
            self.flows.entry(label.into()).or_default().extend(flows);
        }
    }

    /// After a beat. Returns whether it now takes a fresh bulk copy to have every flow.
    pub(super) async fn retry(&mut self, hub: &Hub, theirs: &[LabelStatus]) -> bool {
        // Read first, so that the tables below are no older.
        let ours = hub.state().labels.clone();
        let differs = |label: &String| {
            let [ours, theirs] = [&ours, theirs].map(|all| all.iter().find(|l| l.name == *label));
            ours.zip(theirs).is_some_and(|(ours, theirs)| ours.digest != theirs.digest)
        };
        let version = hub.view.tables().version();
        if std::mem::replace(&mut self.tables_tried, version) != version {
            for (label, flows) in &mut self.flows {
                *flows = hub.adopt(label, flows).await;
            }
        }
        // With equal slices, what has no place never will: its backend has gone.
        self.flows.retain(|label, flows| !flows.is_empty() && differs(label));
        let needs_copy = !self.lost.iter().all(differs);
        self.lost.extend(self.overflowed.drain().filter(differs));
        needs_copy
    }

    pub(super) fn incomplete_labels(&self) -> HashSet<String> {
        self.flows.keys().chain(&self.lost).chain(&self.overflowed).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_skew_sees_through_delays_and_follows_drift_across_the_wrap() {
        let theirs = |elapsed: u32| Millis(u32::MAX - 1000) + elapsed;
        let mut skew = Skew::new(theirs(0), Millis(40));
        let mut lateness = |sent, heard| skew.observe(theirs(sent), Millis(heard)).as_millis();
        assert_eq!([lateness(100, 101), lateness(200, 901), lateness(2000, 2001)], [0, 700, 0]);
        for elapsed in (2000..10_000_000).step_by(100) {
            assert!(lateness(elapsed, 1 + elapsed + elapsed / 10_000) <= 1);
        }
    }
}
