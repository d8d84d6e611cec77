//! A peer's clock against ours.

use std::time::Duration;

use tenbin_forward::Millis;
use tenbin_sync::Record;

/// Follows clocks that drift apart by up to 200 parts in a million.
const MILLIS_PER_DRIFT: u32 = 5000;

/// A delay only ever makes the difference seem larger, so the least that was seen is the truest.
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

    pub(super) fn apply(self, records: &mut [Record]) {
        for Record { flow, detail } in records {
            flow.state.renew_at = flow.state.renew_at + self.offset;
            if let Some(detail) = detail {
                detail.started_at = detail.started_at + self.offset;
            }
        }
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
