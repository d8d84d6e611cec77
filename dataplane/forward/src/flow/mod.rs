//! Flows: what is stored of one, how it lives and ends, and who gives way when a table is full.

mod batch;
mod bucket;
mod entry;
mod event;
mod halves;
mod hash;
mod key;
mod lifecycle;
mod list;
mod merge;
mod pairs;
mod prefetch;
mod record;
mod shares;
mod state;
mod store;
mod table;

pub(crate) use batch::{Batch, TranslatedBatch};
pub(crate) use bucket::Slot;
pub(crate) use entry::{Entry, Mode, PendingReset, Role};
pub use event::{EndCause, FlowChange, FlowEvent, Shortage};
pub(crate) use halves::Hot;
pub(crate) use hash::{Hash, Hasher};
pub(crate) use key::{FlowFamily, Key};
pub(crate) use lifecycle::{Observation, Side};
pub(crate) use pairs::{HotHalves, Pairs};
pub(crate) use record::EitherEntry;
pub use record::{FlowDetail, FlowRecord, State};
pub(crate) use shares::{Class, Owner};
pub(crate) use state::FlowState;
pub use state::{Phase, ProxyHeader, SeenBy};
pub(crate) use store::Flows;
pub(crate) use table::FlowTable;
