//! Rates of counters that are read only while somebody has the page open.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash},
    time::{Duration, Instant},
};

/// Over less, a rate would be mostly chance.
const SHORTEST: Duration = Duration::from_secs(1);
/// Between the two readings that are kept. A rate is from the older until now.
const STEP: Duration = Duration::from_secs(3);
/// An average since an older reading would not be of the present.
const OLDEST: Duration = Duration::from_secs(30);

type Reading<const N: usize> = (Instant, [u64; N]);

/// For things that have `N` counters each.
#[derive(Default)]
pub struct Rates<const N: usize> {
    /// The older first. They are by their key's hash, so as to keep no removed thing alive.
    readings: HashMap<u64, [Reading<N>; 2]>,
}

impl<const N: usize> Rates<N> {
    /// Call it before each round of readings.
    pub fn forget_old(&mut self, now: Instant) {
        self.readings.retain(|_, [_, (newer, _)]| now - *newer < OLDEST);
    }

    /// Each counter's rate a second, or none until they have been watched for long enough.
    pub fn read(&mut self, key: impl Hash, now: Instant, counts: [u64; N]) -> [Option<f64>; N] {
        let (key, reading) = (self.readings.hasher().hash_one(key), (now, counts));
        let [older, newer] = self.readings.entry(key).or_insert([reading; 2]);
        if counts.iter().zip(newer.1).any(|(&count, before)| count < before) {
            // It was removed and has come back.
            (*older, *newer) = (reading, reading);
        } else if now - newer.0 >= STEP {
            (*older, *newer) = (*newer, reading);
        }
        let span = Some(now - older.0).filter(|&span| span >= SHORTEST);
        std::array::from_fn(|n| {
            Some(counts[n].saturating_sub(older.1[n]) as f64 / span?.as_secs_f64())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_of_the_last_seconds_and_starts_anew_after_a_gap_or_a_reset() {
        let (mut rates, start) = (Rates::default(), Instant::now());
        for (millis, count, rate) in [
            (0, 1000, None),
            (500, 1005, None),
            (2000, 1020, Some(10.0)),
            (4000, 1040, Some(10.0)),
            (8000, 1040, Some(0.0)),
            (60_000, 5000, None),
            (62_000, 5002, Some(1.0)),
            (63_000, 7, None),
            (64_000, 9, Some(2.0)),
        ] {
            let now = start + Duration::from_millis(millis);
            rates.forget_old(now);
            assert_eq!(rates.read("a", now, [count]), [rate], "at {millis} ms");
            assert_eq!(rates.read(millis, now, [count]), [None]);
        }
        assert_eq!(rates.readings.len(), 5);
    }
}
