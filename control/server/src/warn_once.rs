//! Keeps a fault that lasts, or keeps coming back, from filling the log.

use std::time::{Duration, Instant};

/// Then the same message is news again.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct WarnOnce(Option<(String, Instant)>);

impl WarnOnce {
    /// Logs the message unless it is the same as the last.
    pub fn warn(&mut self, message: String) {
        if !self.0.as_ref().is_some_and(|(last, at)| *last == message && at.elapsed() < MEMORY) {
            tracing::warn!("{message}");
            self.0 = Some((message, Instant::now()));
        }
    }

    /// The fault is over, so its return is news.
    pub fn clear(&mut self) {
        self.0 = None;
    }
}
