//! What the daemons share: a bounded HTTP server, TLS and credentials, problem documents, the
//! journalled store, supervised tasks, and the status page.

pub mod api;
mod authenticator;
pub mod body;
mod caller;
mod certificate;
mod credentials;
pub mod files;
pub mod http;
pub mod journal;
pub mod listen;
pub mod metrics;
pub mod page;
mod problem;
mod settings;
mod supervisor;
pub mod systemd;
mod time;
mod warn_once;

pub use self::{
    authenticator::{ALL_ROLES, Access, Authenticator},
    caller::Caller,
    certificate::{Certificate, Usage},
    credentials::{Credentials, authorize},
    problem::Refusal,
    settings::{ApiSettings, Credential, MetricsSettings, Role, parse_settings},
    supervisor::{Failures, Supervisor, Watchdog, detached, run, unblocked},
    time::{every, poll_for, rfc3339_now, unix_millis},
    warn_once::WarnOnce,
};
