//! Readiness, reloads and the watchdog, for systemd. Without it these do nothing.

use sd_notify::NotifyState::{self, Ready, Reloading, Status, Stopping, Watchdog};
use tracing::debug;

fn notify(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|error| debug!("cannot notify systemd: {error}"));
}

/// `status` shows in `systemctl status`.
pub fn ready(status: &str) {
    notify(&[Ready, Status(&status.replace('\n', " "))]);
}

pub fn reloading() {
    notify(&Vec::from_iter([Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

pub fn stopping(status: &str) {
    notify(&[Stopping, Status(status)]);
}

pub fn alive() {
    notify(&[Watchdog]);
}
