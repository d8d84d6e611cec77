//! What the daemons share: a bounded HTTP server, TLS and credentials, problem documents, the
//! journalled store, and supervised tasks.

mod authenticator;
pub mod body;
mod credentials;
pub mod files;
pub mod http;
pub mod journal;
mod problem;
mod settings;
mod supervisor;
mod time;
mod warn_once;

pub use self::{
    authenticator::{ALL_ROLES, Access, Authenticator},
    credentials::{Credentials, authorize},
    problem::Refusal,
    settings::{ApiSettings, Credential, Role},
    supervisor::{Failures, Supervisor, Watchdog, detached, unblocked},
    time::{every, poll_for, unix_millis},
    warn_once::WarnOnce,
};
