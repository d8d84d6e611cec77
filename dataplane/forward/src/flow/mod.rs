//! Flows: what is stored of one, how it lives and ends, and the table that holds them.

mod entry;
mod lifecycle;
mod table;

pub(crate) use entry::{Entry, Event, Note, Side};
pub(crate) use lifecycle::{Report, State};
pub(crate) use table::{FlowTable, Hash, Slot};
