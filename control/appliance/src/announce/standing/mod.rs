//! Whether and how strongly one label should be announced. It has no I/O and no clock.

use std::time::{Duration, Instant};

use tenbin_api::LabelState;

/// Past this, probes that have yet to finish don't hold a label back.
const HEALTH_PATIENCE: Duration = Duration::from_secs(10);
/// How much longer than the limit a bulk copy that is under way may take.
const COPY_PATIENCE: Duration = Duration::from_secs(60);
const HIGHEST_PREFERENCE: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rank {
    pub(super) is_lower_band: bool,
    pub(super) preference: u16,
}

impl Rank {
    /// The route's metric, which BIRD sends as the MED: 1 to 1000, or 1001 to 2000.
    pub(super) fn metric(self) -> u32 {
        HIGHEST_PREFERENCE * (1 + u32::from(self.is_lower_band)) + 1 - u32::from(self.preference)
    }
}

/// What the peers mean for one label.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Company {
    pub(crate) has_peers: bool,
    /// Some peer has yet to send its flows, and has not failed to.
    pub(crate) is_awaited: bool,
    /// No peer has flows of the label that this chassis lacks, as far as can be told.
    pub(crate) has_flows: bool,
    /// A confirmed peer has the same slice.
    pub(crate) vouches: bool,
    /// When that slice was last pushed to any of them.
    pub(crate) pushed_at: Option<u64>,
    /// A peer has the label, so traffic may move between the two.
    pub(crate) is_shared: bool,
    pub(crate) is_announced: bool,
}

pub(super) struct Situation<'a> {
    pub(super) now: Instant,
    pub(super) preference: u16,
    pub(super) is_file_owned: bool,
    /// Why the chassis can't forward.
    pub(super) fault: Option<&'a str>,
    /// Why no router hears it.
    pub(super) silence: Option<&'a str>,
    pub(super) is_settled: bool,
    pub(super) knows_health: &'a dyn Fn() -> bool,
    pub(super) company: Company,
    pub(super) confirm_limit: Duration,
}

impl Situation<'_> {
    fn is_probed(&self, waiting_since: Instant) -> bool {
        self.is_settled && (self.now - waiting_since > HEALTH_PATIENCE || (self.knows_health)())
    }
}

pub(super) struct Wish {
    pub(super) rank: Option<Rank>,
    /// There is no time to hand flows over first.
    pub(super) is_urgent: bool,
}

#[derive(Default)]
pub(super) struct Standing {
    pub(super) is_drained: bool,
    pub(super) is_leaving: bool,
    pub(super) is_vouched: bool,
    pub(super) pushed_at: Option<u64>,
    pub(super) is_confirmed: bool,
    /// As it is announced now.
    pub(super) rank: Option<Rank>,
    is_prepared: bool,
    is_heard: bool,
    settled_since: Option<Instant>,
    heard_since: Option<Instant>,
    current_since: Option<Instant>,
    /// What stands between the label and the upper band.
    obstacle: Option<String>,
}

impl Standing {
    pub(super) fn new(is_drained: bool) -> Self {
        Self { is_drained, ..Self::default() }
    }

    /// For a label that has a slice.
    pub(super) fn wish(&mut self, situation: &Situation) -> Wish {
        let &Situation { fault, silence, preference, company, .. } = situation;
        self.prepare(situation);
        self.confirm(situation);
        let rank = |is_lower_band| Some(Rank { is_lower_band, preference });
        let may_wait = !self.is_confirmed && !self.is_overdue(situation, Duration::ZERO);
        let (rank, obstacle) = match (fault, silence) {
            (Some(_), _) => (None, fault),
            _ if self.is_leaving => (None, Some("it is leaving this chassis")),
            _ if self.settled_since.is_none() => (None, Some("the workers are not ready")),
            _ if !self.is_prepared => (None, Some("awaiting the first health probes")),
            _ if self.rank.is_none() && company.is_awaited && may_wait => {
                (None, Some("copying the peers' flows"))
            }
            // In the table already, so that a session that comes up has something to send.
            (_, Some(_)) => (rank(self.is_drained || !self.is_confirmed), silence),
            _ if self.is_drained => (rank(true), Some("it has been drained")),
            _ if self.is_confirmed => (rank(false), None),
            _ if self.current_since.is_some() => (rank(true), Some("awaiting health probes")),
            _ if self.is_vouched => (rank(true), Some("awaiting the peers' flows")),
            _ => (rank(true), Some("no push or peer has vouched for the slice")),
        };
        if self.obstacle.as_deref() != obstacle {
            self.obstacle = obstacle.map(String::from);
        }
        Wish { rank, is_urgent: !self.is_heard || !company.is_shared }
    }

    /// Only once: later pushes must not take the label's other VIPs away.
    fn prepare(&mut self, situation: &Situation) {
        if !self.is_prepared && situation.is_settled {
            self.is_prepared =
                situation.is_probed(*self.settled_since.get_or_insert(situation.now));
        }
    }

    fn confirm(&mut self, situation: &Situation) {
        let &Situation { now, company, .. } = situation;
        let is_heard = situation.fault.is_none() && situation.silence.is_none();
        // A peer has the traffic now, and the world may move on without us.
        if std::mem::replace(&mut self.is_heard, is_heard) && !is_heard && company.has_peers {
            (self.is_vouched, self.is_confirmed) = (false, false);
        }
        let counts = self.is_prepared && (is_heard || !company.has_peers);
        self.heard_since = counts.then(|| self.heard_since.unwrap_or(now));
        self.is_vouched |= situation.is_file_owned || (counts && company.vouches);
        self.pushed_at = self.pushed_at.max(company.pushed_at);
        let grace = if company.is_awaited { COPY_PATIENCE } else { Duration::ZERO };
        let is_current =
            (self.is_vouched && company.has_flows) || self.is_overdue(situation, grace);
        self.current_since = (counts && is_current).then(|| self.current_since.unwrap_or(now));
        // The slice may be another than the one that was first probed.
        self.is_confirmed =
            self.is_confirmed || self.current_since.is_some_and(|since| situation.is_probed(since));
    }

    fn is_overdue(&self, situation: &Situation, grace: Duration) -> bool {
        self.heard_since
            .is_some_and(|since| situation.now - since >= situation.confirm_limit + grace)
    }

    pub(super) fn state(&self) -> (LabelState, &str) {
        let obstacle = self.obstacle.as_deref();
        match self.rank.filter(|_| self.is_heard) {
            None => (LabelState::Withdrawn, obstacle.unwrap_or("about to be announced")),
            Some(_) if self.is_drained || self.is_leaving => {
                (LabelState::Draining, obstacle.unwrap_or("it has been drained"))
            }
            Some(rank) if rank.is_lower_band => {
                (LabelState::Unconfirmed, obstacle.unwrap_or("taking its traffic back"))
            }
            Some(_) => (LabelState::Announced, "ready"),
        }
    }
}

#[cfg(test)]
mod tests;
