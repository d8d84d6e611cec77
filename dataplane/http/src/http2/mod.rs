//! HTTP/2, to a client or to a backend: what stands between `h2` and the rest.

mod cork;
pub(crate) mod head;
mod stream;

pub(crate) use self::{
    cork::Cork,
    stream::{Receiver, Sender},
};
use crate::wire::BUFFER_BYTES;

/// What a peer may send on one stream before the other side has taken any.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// What a stream holds for a peer that isn't reading.
pub(crate) const SEND_BYTES: usize = BUFFER_BYTES;
