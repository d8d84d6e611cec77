//! Gives way to a peer that reaches backends which this chassis can't.
//!
//! Only counts are exchanged. If more listeners are unreached here than are in doubt there, the peer
//! is sure to reach one of them. Two chassis can't both find that of each other.

use std::time::{Duration, Instant};

use crate::health::Counts;

/// A label stays down for this long after it was last the worse, so that it can't flap.
const HOLD_DOWN: Duration = Duration::from_secs(10);

/// Of the peers that announce the label, the one with the fewest listeners in doubt.
#[derive(Clone, Copy)]
pub(crate) struct Rival {
    pub(crate) in_doubt: usize,
    pub(crate) has_same_slice: bool,
    pub(crate) has_our_flows: bool,
}

#[derive(Default)]
pub(crate) struct StepDown {
    last_worse: Option<Instant>,
}

impl StepDown {
    /// Returns whether the label belongs in the lower band.
    pub(crate) fn advance(
        &mut self,
        ours: Counts,
        rival: Option<Rival>,
        is_upper: bool,
        now: Instant,
    ) -> bool {
        let Some(Rival { in_doubt, has_same_slice, has_our_flows }) = rival else {
            self.last_worse = None;
            return false;
        };
        // It takes certainty to move traffic, and only doubt to leave it where it is.
        let is_worse = match self.last_worse {
            Some(_) => ours.in_doubt > in_doubt,
            None if !is_upper => has_same_slice && ours.failing > in_doubt,
            // One listener's trouble must not cost the others their connections.
            None => {
                has_same_slice
                    && ours.unreached > in_doubt
                    && (has_our_flows || ours.unreached == ours.checked)
            }
        };
        self.last_worse =
            if is_worse { Some(now) } else { self.last_worse.filter(|&at| now - at < HOLD_DOWN) };
        self.last_worse.is_some()
    }
}
