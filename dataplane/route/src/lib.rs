//! From a request's head to what becomes of it, with no I/O, clock or randomness of its own.
//!
//! The [`Table`] has a [`Port`] for a connection's destination, the port has a listener for a host,
//! and the listener's [`Router`] finds the rule, which makes a [`Decision`].

mod cors;
mod decision;
mod explain;
mod fields;
mod filters;
pub mod forwarded;
mod hosts;
mod matcher;
mod message;
mod path;
mod paths;
mod policies;
mod router;
mod rule;
mod table;

pub use self::{
    decision::{Action, Decision, Found},
    explain::{BackendShare, Explanation, Question, RuleVerdict},
    fields::Fields,
    message::{Malformed, Request, Response},
    policies::{OWN_PATHS, OpenPaths, guards, is_for_the_proxy},
    router::{Fault, Miss, Route, Router},
    rule::{Backend, NoBackend},
    table::{Conflict, Listener, Port, Table},
};
