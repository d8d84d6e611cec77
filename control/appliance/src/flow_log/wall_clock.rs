//! From the workers' time, which wraps, to the time of day, which may be set.

use std::time::{Duration, Instant};

use tenbin_forward::Millis;
use tenbin_server::unix_millis;

use crate::workers::Clock;

/// Less is rounding. NTP slews both clocks alike, so only a step moves one against the other.
const LEAST_STEP_MILLIS: u64 = 10;
/// A peer's times may look this far ahead, and a flow's once its idle timeout has been lowered.
const MOST_AHEAD_MILLIS: u32 = 86_400_000;

#[derive(Default)]
pub(super) struct WallClock {
    /// The time of day when the workers' clock began. It is kept until the clock is set, so that
    /// each record of a flow has the same start.
    epoch: u64,
    elapsed: Duration,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl WallClock {
    pub(super) fn read(&mut self, Clock(epoch): Clock) {
        loop {
            let (before, unix) = (Instant::now(), unix_millis());
            // Being preempted between the two would look like a step.
            if before.elapsed() < Duration::from_millis(2) {
                return self.set(before - epoch, unix);
            }
        }
    }

    fn set(&mut self, elapsed: Duration, unix: u64) {
        let epoch = unix.saturating_sub(millis(elapsed));
        if epoch.abs_diff(self.epoch) >= LEAST_STEP_MILLIS {
            self.epoch = epoch;
        }
        self.elapsed = elapsed;
    }

    /// For a time in the 48 days before the last reading. A later one becomes that reading's.
    pub(super) fn unix_millis(&self, time: Millis) -> u64 {
        let age = Millis::from(self.elapsed).since(time);
        let age = if age.wrapping_neg() <= MOST_AHEAD_MILLIS { 0 } else { age };
        (self.epoch + millis(self.elapsed)).saturating_sub(age.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: u64 = 1_800_000_000_000;
    const DAY: u64 = 86_400_000;

    fn at(elapsed: u64) -> Millis {
        Duration::from_millis(elapsed).into()
    }

    #[test]
    fn times_are_right_across_the_wrap_and_follow_a_step_but_not_jitter() {
        let mut clock = WallClock::default();
        let mut read = |elapsed, error: i64| {
            clock.set(Duration::from_millis(elapsed), (EPOCH + elapsed).strict_add_signed(error));
            [45 * DAY, elapsed + 500].map(|time| clock.unix_millis(at(time)) - EPOCH)
        };
        assert_eq!(read(45 * DAY, 0), [45 * DAY; 2]);
        assert_eq!(read(50 * DAY, 1), [45 * DAY, 50 * DAY]);
        assert_eq!(read(93 * DAY, -1), [45 * DAY, 93 * DAY]);
        assert_eq!(read(93 * DAY, -60_000), [45 * DAY - 60_000, 93 * DAY - 60_000]);
    }
}
