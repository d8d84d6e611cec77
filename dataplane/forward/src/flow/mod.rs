//! Flows: what is stored of one, how it lives and ends, and the table that holds them.

mod entry;
mod hash;
mod lifecycle;
mod merge;
mod table;

pub use entry::Pin;
pub(crate) use entry::{Entry, Event, Note, Side, Twin};
pub(crate) use hash::Hash;
pub(crate) use lifecycle::Report;
pub use lifecycle::{Phase, State, Witness};
pub(crate) use table::{FlowTable, Slot};
