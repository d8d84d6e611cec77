//! What `scripts/fuzz` runs. Each function panics if its input breaks a promise.

pub mod pipeline;
pub mod sync_stream;
