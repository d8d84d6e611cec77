//! How busy the workers are.

use std::time::Instant;

use tenbin_worker::Control;

/// The load follows a change by about two thirds in this time.
const LOAD_SECONDS: f64 = 300.0;

/// Each worker's busy share between the last two samples. A polling worker's CPU use is always
/// 100%, so this is the figure that shows load.
pub(crate) struct BusyMeter {
    sampled: Instant,
    /// Busy nanoseconds at the last sample, and the share.
    workers: Vec<(u64, f64)>,
    load: f64,
}

impl BusyMeter {
    pub(crate) fn new(control: &Control) -> Self {
        Self {
            sampled: Instant::now(),
            workers: control.stats().map(|_| (0, 0.0)).collect(),
            load: 0.0,
        }
    }

    /// The busiest worker's share, smoothed over minutes.
    pub(crate) fn load(&self) -> f64 {
        self.load
    }

    pub(super) fn shares(&self) -> impl Iterator<Item = f64> {
        self.workers.iter().map(|&(_, share)| share)
    }

    pub(crate) fn sample(&mut self, control: &Control) {
        let elapsed =
            std::mem::replace(&mut self.sampled, Instant::now()).elapsed().as_nanos() as f64;
        for (worker, stats) in self.workers.iter_mut().zip(control.stats()) {
            let busy = stats.busy_nanoseconds.get();
            *worker = (busy, ((busy - worker.0) as f64 / elapsed).min(1.0));
        }
        let busiest = self.shares().fold(0.0, f64::max);
        self.load += (busiest - self.load) * (elapsed / 1e9 / LOAD_SECONDS).min(1.0);
    }
}
