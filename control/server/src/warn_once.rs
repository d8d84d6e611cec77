//! Keeps a fault that lasts from filling the log.

#[derive(Clone, Default)]
pub struct WarnOnce(Option<String>);

impl WarnOnce {
    /// Logs the message unless it is the same as the last.
    pub fn warn(&mut self, message: String) {
        if self.0.as_ref() != Some(&message) {
            tracing::warn!("{message}");
            self.0 = Some(message);
        }
    }

    /// The fault is over, so its return is news.
    pub fn clear(&mut self) {
        self.0 = None;
    }
}
