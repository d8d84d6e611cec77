//! How far a label has come towards knowing that its slice, its health and its flows are current.

use std::time::{Duration, Instant};

/// Past this, probes that have yet to finish don't hold a label back.
const HEALTH_PATIENCE: Duration = Duration::from_secs(10);
/// How much longer than the limit a bulk copy that is under way may take.
const COPY_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    AwaitingWorkers,
    AwaitingFirstProbes,
    CopyingFlows,
    Unvouched,
    AwaitingFlows,
    AwaitingProbes,
    Confirmed,
}

impl Stage {
    pub(super) fn obstacle(self) -> Option<&'static str> {
        Some(match self {
            Self::AwaitingWorkers => "the workers are not ready",
            Self::AwaitingFirstProbes => "awaiting the first health probes",
            Self::CopyingFlows => "copying the peers' flows",
            Self::Unvouched => "no push or peer has vouched for the slice",
            Self::AwaitingFlows => "awaiting the peers' flows",
            Self::AwaitingProbes => "awaiting health probes",
            Self::Confirmed => return None,
        })
    }
}

/// What the peers mean for one label.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peers {
    pub(crate) exist: bool,
    /// Some peer has yet to send its flows, and has not failed to.
    pub(crate) are_copying: bool,
    /// No peer has flows of the label that this chassis lacks, as far as can be told.
    pub(crate) have_given_flows: bool,
    /// A confirmed peer has the same slice.
    pub(crate) vouch: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) now: Instant,
    /// A push has just brought the slice, or a file owns it.
    pub(crate) is_vouched: bool,
    /// The chassis can forward, and has a session with a router.
    pub(crate) is_connected: bool,
    /// Every worker has the slice.
    pub(crate) is_settled: bool,
    pub(crate) is_probed: bool,
    pub(crate) peers: Peers,
    /// How long to wait for somebody to vouch.
    pub(crate) limit: Duration,
}

impl Observation {
    fn knows_health(&self, waiting_since: Instant) -> bool {
        self.is_settled && (self.is_probed || self.now - waiting_since > HEALTH_PATIENCE)
    }
}

#[derive(Default)]
pub(crate) struct Confirmation {
    pub(crate) is_vouched: bool,
    is_confirmed: bool,
    is_prepared: bool,
    was_connected: bool,
    settled_since: Option<Instant>,
    connected_since: Option<Instant>,
    current_since: Option<Instant>,
}

impl Confirmation {
    pub(crate) fn advance(&mut self, seen: &Observation) -> Stage {
        let &Observation { now, is_connected, peers, limit, .. } = seen;
        // Only once: later pushes must not take the label's other VIPs away.
        if !self.is_prepared && seen.is_settled {
            self.is_prepared = seen.knows_health(*self.settled_since.get_or_insert(now));
        }
        // A peer has the traffic now, and the world may move on without us.
        if std::mem::replace(&mut self.was_connected, is_connected) && !is_connected && peers.exist
        {
            (self.is_vouched, self.is_confirmed) = (false, false);
        }
        let counts = self.is_prepared && (is_connected || !peers.exist);
        self.connected_since = counts.then(|| self.connected_since.unwrap_or(now));
        self.is_vouched |= seen.is_vouched || (counts && peers.vouch);

        let has_waited = |span| self.connected_since.is_some_and(|since| now - since >= span);
        let grace = if peers.are_copying { COPY_PATIENCE } else { Duration::ZERO };
        let is_current = (self.is_vouched && peers.have_given_flows) || has_waited(limit + grace);
        self.current_since = (counts && is_current).then(|| self.current_since.unwrap_or(now));
        // The slice may be another than the one that was first probed.
        self.is_confirmed |= self.current_since.is_some_and(|since| seen.knows_health(since));
        match self.settled_since {
            None => Stage::AwaitingWorkers,
            _ if !self.is_prepared => Stage::AwaitingFirstProbes,
            _ if self.is_confirmed => Stage::Confirmed,
            _ if peers.are_copying && !has_waited(limit) => Stage::CopyingFlows,
            _ if self.current_since.is_some() => Stage::AwaitingProbes,
            _ if self.is_vouched => Stage::AwaitingFlows,
            _ => Stage::Unvouched,
        }
    }
}
