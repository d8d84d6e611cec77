//! All talk with the API server.

mod events;
mod health;
mod lease;
mod unparsed;
mod watch;
mod write;

pub(crate) use self::{
    events::Events,
    health::WatchHealth,
    lease::Election,
    watch::Watcher,
    write::{Done, Writer},
};
