//! The hand-over before a planned change of routes.
//!
//! 1. The mover starts reporting half-open flows, and sends those that it has.
//! 2. Its beats then carry an ask.
//! 3. Each peer does the same as in 1, and its beats then carry a grant.
//! 4. With every grant, the mover changes its routes.
//!
//! Both go on like that for a while, since routers follow one by one.

use std::{
    collections::VecDeque,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_forward::{Described, Wanted};

use super::{Hub, peers::Peer};
use crate::daemon::Daemon;

/// Then the routes change without the grants that are missing.
const PATIENCE: Duration = Duration::from_secs(8);
/// How long routers are given to follow.
const WINDOW: Duration = Duration::from_secs(5);
/// How long a peer's ask keeps us in its move.
const ECHO: Duration = Duration::from_secs(1);
const GRANTS_KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Moves {
    own: Option<Own>,
    until: Option<Instant>,
    /// Asks, ours too, that await our half-open flows.
    unflushed: Vec<u64>,
    flushed: VecDeque<u64>,
}

struct Own {
    id: u64,
    /// `None` once the routes have changed.
    waiting_since: Option<Instant>,
    until: Instant,
}

impl Moves {
    fn current(&self) -> Option<&Own> {
        self.own.as_ref().filter(|own| Instant::now() < own.until)
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.current().is_some() || self.until.is_some_and(|until| Instant::now() < until)
    }

    pub(super) fn asks(&self) -> Option<u64> {
        self.current().map(|own| own.id).filter(|id| self.flushed.contains(id))
    }

    pub(super) fn grants(&self) -> Vec<u64> {
        self.flushed.iter().copied().filter(|_| self.is_under_way()).collect()
    }
}

impl Hub {
    /// Returns whether routes may change now. Ask until they may, then [finish](Self::finish_asking).
    pub(crate) fn ask_to_move(&self) -> bool {
        let (state, now) = (&mut *self.state(), Instant::now());
        let waiting = state.moves.own.as_ref().and_then(|own| Some((own.id, own.waiting_since?)));
        let (id, since) = waiting.unwrap_or_else(|| {
            let id = rand::random();
            state.moves.unflushed.push(id);
            self.flush_wanted.notify_one();
            (id, now)
        });
        state.moves.own = Some(Own { id, waiting_since: Some(since), until: now + WINDOW });
        let mut reachable = state.peers.iter().filter_map(Peer::live);
        reachable.all(|live| live.beat.grants.contains(&id)) || now - since > PATIENCE
    }

    pub(crate) fn finish_asking(&self) {
        self.state().moves.own.iter_mut().for_each(|own| own.waiting_since = None);
    }

    /// For as long as traffic is still arriving where it should not.
    pub(crate) fn keep_moving(&self) {
        let (moves, until) = (&mut self.state().moves, Instant::now() + WINDOW);
        moves.own.iter_mut().for_each(|own| own.until = until);
        moves.until = Some(until);
    }

    pub(super) fn hear_ask(&self, id: u64) {
        let moves = &mut self.state().moves;
        moves.until = moves.until.max(Some(Instant::now() + ECHO));
        if !moves.flushed.contains(&id) && !moves.unflushed.contains(&id) {
            moves.unflushed.push(id);
            self.flush_wanted.notify_one();
        }
    }
}

impl Daemon {
    pub(super) async fn flush_before_moves(self: Arc<Self>) {
        loop {
            self.hub.flush_wanted.notified().await;
            let asks = self.hub.state().moves.unflushed.len();
            self.await_reports().await;
            let send = |flows: &[Described]| {
                self.hub.state().subscribers.send_flows(flows);
                ControlFlow::Continue(())
            };
            // With a stuck worker there is nothing more to give.
            let _ = self.surveyor.run(Wanted::Unproven, send).await;
            self.hub.pass_on_reports();
            {
                let moves = &mut self.hub.state().moves;
                moves.flushed.extend(moves.unflushed.drain(..asks));
                moves.flushed.drain(..moves.flushed.len().saturating_sub(GRANTS_KEPT));
            }
            self.hub.beat(self.appliance().await.label_statuses());
        }
    }
}
