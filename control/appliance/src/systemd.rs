//! Readiness, reloads and the watchdog, for systemd. Without it these do nothing.

use sd_notify::NotifyState::{self, Ready, Reloading, Status, Stopping, Watchdog};
use tracing::debug;

fn notify(states: &[NotifyState]) {
    sd_notify::notify(states).unwrap_or_else(|error| debug!("cannot notify systemd: {error}"));
}

/// `status` shows in `systemctl status`.
pub(crate) fn ready(status: &str) {
    notify(&[Ready, Status(&status.replace('\n', " "))]);
}

pub(crate) fn reloading() {
    notify(&Vec::from_iter([Reloading].into_iter().chain(NotifyState::monotonic_usec_now())));
}

pub(crate) fn stopping() {
    notify(&[Stopping, Status("moving the traffic away")]);
}

pub(crate) fn alive() {
    notify(&[Watchdog]);
}
