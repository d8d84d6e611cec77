//! What `scripts/fuzz` runs. Each function panics if its input breaks a promise.

pub mod http2_session;
pub mod http_stream;
pub mod http_target;
pub mod pipeline;
pub mod sync_stream;
