//! Paces and waits.

use std::time::{Duration, Instant, SystemTime};

use tokio::time::{Interval, MissedTickBehavior, sleep};

pub fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

/// Asks until there is an answer or the patience runs out, for what can't wake the caller.
pub async fn poll_for<T>(
    period: Duration,
    patience: Duration,
    mut answer: impl FnMut() -> Option<T>,
) -> Option<T> {
    let start = Instant::now();
    loop {
        match answer() {
            None if start.elapsed() < patience => sleep(period).await,
            answer => return answer,
        }
    }
}

pub fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis().try_into().unwrap_or(0)
}

/// In UTC, to the millisecond.
pub fn rfc3339_now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}
