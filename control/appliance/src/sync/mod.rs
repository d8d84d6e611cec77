//! Flow sync. Each chassis reads a stream from each of its peers: all the flows of the labels
//! that it holds, and then their changes.
//!
//! | Module | Does |
//! |---|---|
//! | `outbound`, `subscribers` | Our flows, to whoever asks |
//! | `inbound`, `intake`, `peers` | The peers' flows, to our workers |
//! | `moves` | The hand-over before routes change |
//! | `catch_up` | A peer's newer slice |
//! | `restart` | The same stream, to the state folder and back |

mod catch_up;
mod inbound;
mod intake;
mod moves;
mod outbound;
mod peers;
mod restart;
mod subscribers;

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use tenbin_api::{Credentials, LabelStatus, secrets::SecretError};
use tenbin_forward::{Reports, Sharing, Steering};
use tenbin_sync::Beat;
use tenbin_worker::{Adoptions, View};
use tokio::sync::Notify;

use self::{moves::Moves, peers::Peer, subscribers::Subscribers};
use crate::{config, daemon::Daemon, workers::Clock};

/// How long after losing a peer its traffic may still be on its way here.
const LOSS_WINDOW: Duration = Duration::from_secs(3);
/// Longer than any flow's timeout, and well inside the range of the workers' clock.
const LOSS_MEMORY: Duration = Duration::from_secs(2 * 86_400);

pub(crate) struct Hub {
    pub(crate) clock: Clock,
    name: String,
    incarnation: u64,
    view: View,
    steering: Arc<Steering>,
    state: Mutex<State>,
    flush_wanted: Notify,
}

struct State {
    reports: tenbin_worker::Reports,
    adoptions: Adoptions,
    /// Ours, as of the last beat.
    labels: Vec<LabelStatus>,
    settings: Option<config::FlowSync>,
    peers: Vec<Peer>,
    peer_lost: Option<Instant>,
    subscribers: Subscribers,
    lost_reports: u64,
    moves: Moves,
    is_restoring: bool,
}

/// Read afresh for each connection, so that renewed files take effect.
pub(crate) fn credentials(settings: &config::FlowSync) -> Result<Credentials, SecretError> {
    let identity = settings.certificate.as_deref().zip(settings.key.as_deref());
    Credentials::read(&settings.ca, settings.token_file.as_deref(), identity)
}

pub(crate) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(0)
}

impl Hub {
    pub(crate) fn new(
        name: &str,
        (view, clock, steering): (View, Clock, Arc<Steering>),
        (reports, adoptions): (tenbin_worker::Reports, Adoptions),
        is_restoring: bool,
    ) -> Self {
        let state = Mutex::new(State {
            reports,
            adoptions,
            labels: vec![],
            settings: None,
            peers: vec![],
            peer_lost: None,
            subscribers: Subscribers::default(),
            lost_reports: 0,
            moves: Moves::default(),
            is_restoring,
        });
        let (name, incarnation) = (name.into(), rand::random());
        Self { clock, name, incarnation, view, steering, state, flush_wanted: Notify::new() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.state().is_restoring
    }

    /// What the workers should be doing now.
    pub(crate) fn sharing(&self) -> Sharing {
        let state = self.state();
        let lost_within = |span| state.peer_lost.filter(|at| at.elapsed() < span);
        Sharing {
            reports: match (state.subscribers.is_empty(), state.moves.is_under_way()) {
                (true, _) => Reports::Nothing,
                (false, false) => Reports::Established,
                (false, true) => Reports::Everything,
            },
            awaits_flows: state.is_restoring
                || state.moves.is_under_way()
                || lost_within(LOSS_WINDOW).is_some()
                || state.peers.iter().any(Peer::may_be_ahead),
            peer_lost_at: lost_within(LOSS_MEMORY).map(|at| (at - self.clock.0).into()),
        }
    }

    /// Call this with the labels as the latest tables have them: a peer takes each beat to
    /// describe every flow that came before it.
    pub(crate) fn beat(&self, labels: Vec<LabelStatus>) {
        let mut state = self.state();
        state.labels = labels;
        if !state.subscribers.is_empty() {
            let frame = self.beat_frame(&state);
            state.subscribers.send_to_all(&frame.into());
        }
    }

    fn beat_frame(&self, state: &State) -> Vec<u8> {
        let beat = Beat {
            chassis: self.name.clone(),
            incarnation: self.incarnation,
            clock: self.clock.now().0,
            unix_millis: unix_millis(),
            labels: state.labels.clone(),
            asks: state.moves.asks(),
            grants: state.moves.grants(),
        };
        let mut frame = vec![];
        tenbin_sync::put_beat(&mut frame, &beat);
        frame
    }
}

impl Daemon {
    pub(crate) fn start_sync(self: &Arc<Self>, settings: Option<&config::FlowSync>) {
        self.follow_peers(settings);
        tokio::spawn(self.clone().restore_flows());
        tokio::spawn(self.clone().flush_before_moves());
        tokio::spawn(self.clone().catch_up());
        tokio::spawn(self.hub.clone().pump_reports());
    }
}
