//! When housekeeping may take its next step.

use std::time::Instant;

/// A worker with no time to spare rests from housekeeping this many times as long as its last step
/// took, which leaves 92% of its time to packets.
const REST: u32 = 12;
/// After a turn with fewer packets than this, the queues are empty. Some drivers never give more
/// than 32 at once.
const FEW_PACKETS: usize = 16;

#[derive(Default)]
pub(crate) struct Pacer {
    /// `None` if the last step found nothing to do.
    rests_until: Option<Instant>,
}

impl Pacer {
    /// After a turn with this many packets. The clock is read only while there is work.
    #[inline]
    pub(crate) fn is_due(&self, packets: usize, clock: impl FnOnce() -> Instant) -> bool {
        self.rests_until.is_some_and(|until| packets < FEW_PACKETS || clock() >= until)
    }

    /// Takes a step, and returns whether it found anything to do.
    pub(crate) fn time(
        &mut self,
        clock: impl Fn() -> Instant,
        step: impl FnOnce() -> bool,
    ) -> bool {
        let start = clock();
        self.rests_until = step().then(clock).map(|end| end + (end - start) * REST);
        self.rests_until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, time::Duration};

    use super::*;

    /// Of 1,300 turns and steps that each take as long.
    fn steps(packets: usize, mut work: u32) -> u32 {
        let (now, mut pacer, mut steps) = (Cell::new(Instant::now()), Pacer::default(), 0);
        for tick in 0..1300 {
            let pass_time = || now.set(now.get() + Duration::from_micros(10));
            if tick == 0 || pacer.is_due(packets, || now.get()) {
                steps += 1;
                work -= 1;
                pacer.time(|| now.get(), || (pass_time(), work > 0).1);
            } else {
                pass_time();
            }
        }
        steps
    }

    #[test]
    fn housekeeping_gets_all_spare_time_and_a_thirteenth_of_a_busy_workers() {
        assert_eq!([steps(3, u32::MAX), steps(256, u32::MAX), steps(3, 7)], [1300, 100, 7]);
    }
}
