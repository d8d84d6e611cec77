//! All talk with the API server.

mod events;
mod health;
mod lease;
mod named;
mod tasks;
mod unparsed;
mod watch;
mod write;

pub(crate) use self::{
    events::Events,
    health::WatchHealth,
    lease::Election,
    named::NamedReader,
    tasks::Tasks,
    watch::Watcher,
    write::{Done, Writer},
};
