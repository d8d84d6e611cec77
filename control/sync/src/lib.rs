//! The flow-sync stream, in versions 1 and 2. `docs/sync-format.md` describes both.
//!
//! A [`Format`] writes a stream, and a [`Reader`] reads one in any format. [`Decoder`] and the free
//! functions are for programs that know only version 1.

mod beat;
mod format;
mod frame;
mod reader;
mod v1;
mod v2;

pub use self::{
    beat::Beat,
    format::{Format, LATEST_VERSION},
    frame::COPIED_FRAME,
    reader::{Batch, Message, Reader, Record},
    v1::{Decoder, Frame, PREAMBLE, VERSION, put_beat, put_flows},
};
