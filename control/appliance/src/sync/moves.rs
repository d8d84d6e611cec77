//! The hand-over before a planned change of routes.
//!
//! 1. The mover starts reporting half-open flows, and sends those that it has.
//! 2. Its beats then carry an ask.
//! 3. Each peer does the same as in 1, and its beats then carry a grant.
//! 4. With the grant of each of the label's holders, the mover changes its routes.
//!
//! Both go on like that for a while, since routers follow one by one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use tokio::sync::{Notify, watch};

use super::peers::Peers;

/// Then the routes change without the grants that are missing.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long routers are given to follow.
const WINDOW: Duration = Duration::from_secs(5);
const GRANTS_KEPT: usize = 64;

pub(crate) struct Ask {
    id: u64,
    since: Instant,
}

#[derive(Default)]
struct State {
    /// Our asks count up, so the grant of one stands for those before it too.
    last_id: u64,
    /// The last of ours whose half-open flows have been sent.
    asked: Option<u64>,
    /// Our labels that are moving, and until when.
    moving: BTreeMap<String, Instant>,
    pending_drains: BTreeSet<String>,
    /// Asks, ours too, that await our half-open flows.
    unflushed: Vec<(u64, bool)>,
    grants: VecDeque<u64>,
}

pub(crate) struct Moves {
    state: Mutex<State>,
    peers: watch::Receiver<Peers>,
    flush_wanted: Notify,
}

impl Moves {
    pub(super) fn new(peers: watch::Receiver<Peers>) -> Self {
        let state = State { last_id: rand::random::<u64>() >> 1, ..State::default() };
        Self { state: state.into(), peers, flush_wanted: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    /// Starts or prolongs these labels' move, as long as traffic may arrive where it should not.
    pub(crate) fn extend(&self, labels: impl IntoIterator<Item = impl AsRef<str>>) {
        let until = Instant::now() + WINDOW;
        self.state().moving.extend(labels.into_iter().map(|label| (label.as_ref().into(), until)));
    }

    /// For labels that are [moving](Self::extend).
    pub(crate) fn ask(&self) -> Ask {
        let state = &mut *self.state();
        state.last_id += 1;
        state.unflushed.push((state.last_id, true));
        self.flush_wanted.notify_one();
        Ask { id: state.last_id, since: Instant::now() }
    }

    pub(crate) fn is_granted(&self, ask: &Ask, label: &str) -> bool {
        let ours = ask.id..=self.state().last_id;
        ask.since.elapsed() > PATIENCE
            || self
                .peers
                .borrow()
                .holders(label)
                .all(|(live, _)| live.beat.grants.iter().any(|id| ours.contains(id)))
    }

    /// Beats say so from now on, and so before any later ask.
    pub(crate) fn set_pending_drains(&self, labels: BTreeSet<String>) {
        self.state().pending_drains = labels;
    }

    pub(super) fn is_drain_pending(&self, label: &str) -> bool {
        self.state().pending_drains.contains(label)
    }

    pub(super) fn moving_labels(&self) -> BTreeSet<String> {
        let (moving, now) = (&mut self.state().moving, Instant::now());
        moving.retain(|_, until| now < *until);
        moving.keys().cloned().collect()
    }

    /// Ours or a peer's.
    pub(super) fn is_any_under_way(&self) -> bool {
        !self.moving_labels().is_empty()
            || self.peers.borrow().live().any(|live| live.beat.asks.is_some())
    }

    pub(super) fn asks_and_grants(&self) -> (Option<u64>, Vec<u64>) {
        let (is_moving, is_under_way) = (!self.moving_labels().is_empty(), self.is_any_under_way());
        let state = self.state();
        (
            state.asked.filter(|_| is_moving),
            state.grants.iter().copied().filter(|_| is_under_way).collect(),
        )
    }

    pub(super) fn hear_ask(&self, id: u64) {
        let state = &mut *self.state();
        if !state.grants.contains(&id) && !state.unflushed.contains(&(id, false)) {
            state.unflushed.push((id, false));
            self.flush_wanted.notify_one();
        }
    }

    /// Waits for asks, and returns how many there are.
    pub(super) async fn next_flush(&self) -> usize {
        self.flush_wanted.notified().await;
        self.state().unflushed.len()
    }

    pub(super) fn finish_flush(&self, asks: usize) {
        let state = &mut *self.state();
        for (id, is_ours) in state.unflushed.drain(..asks) {
            if is_ours { state.asked = Some(id) } else { state.grants.push_back(id) }
        }
        state.grants.drain(..state.grants.len().saturating_sub(GRANTS_KEPT));
    }
}
