//! Flows: what is stored of one, how it lives and ends, and who gives way when a table is full.

mod entry;
mod event;
mod key;
mod lifecycle;
mod list;
mod merge;
mod prefetch;
mod record;
mod shares;
mod state;
mod store;
mod table;

pub(crate) use entry::{Entry, Hot, Mode, PendingReset, Role};
pub use event::{EndCause, FlowChange, FlowEvent, Shortage};
pub(crate) use key::{FlowFamily, Hash, Key, mix};
pub(crate) use lifecycle::{Observation, Side};
pub(crate) use record::EitherEntry;
pub use record::{FlowDetail, FlowRecord, State};
pub(crate) use shares::{Class, Owner};
pub(crate) use state::FlowState;
pub use state::{Phase, ProxyHeader, SeenBy};
pub(crate) use store::Flows;
pub(crate) use table::{FlowTable, Slot};
