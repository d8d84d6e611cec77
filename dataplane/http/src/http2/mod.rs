//! HTTP/2 (RFC 9113), to a client or to a backend.
//!
//! A [`Session`] has a connection's state. One task [drives](Driver) it, and the task of each
//! [`Stream`] writes its own frames. All are on one thread. Priorities are ignored: streams take turns.

mod driver;
mod frame;
mod head;
mod hpack;
mod huffman;
mod output;
mod session;
mod state;
mod stream;
mod streams;
mod window;

pub(crate) use self::{driver::Driver, state::Reset, stream::Stream};
pub use self::{
    frame::Code,
    session::{Session, Settings},
};

/// What a peer may send on one stream before the other side has taken any.
const STREAM_WINDOW: u32 = 256 << 10;
