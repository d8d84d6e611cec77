//! The frames that wait to be sent. All that streams write in one turn goes out together.

use std::task::Waker;

use super::{
    frame::{self, Code},
    hpack::NO_TABLE,
};
use crate::wire::{BUFFER_BYTES, Buffer};

#[derive(Default)]
pub(super) struct Output {
    pub(super) buffer: Buffer,
    /// The connection's task, while it is waiting.
    pub(super) driver: Option<Waker>,
    /// The peer knows that we use no dynamic table, since it last set that table's size.
    pub(super) has_no_table: bool,
}

impl Output {
    /// Bodies stop well short of this, so the peer is not reading.
    pub(super) fn is_backed_up(&self) -> bool {
        self.buffer.len() > 4 * BUFFER_BYTES
    }

    pub(super) fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    pub(super) fn bytes(&mut self) -> &mut Vec<u8> {
        self.wake_driver();
        self.buffer.vec()
    }

    pub(super) fn frame(&mut self, kind: u8, flags: u8, id: u32, payload: &[u8]) {
        frame::write(self.bytes(), kind, flags, id, payload);
    }

    pub(super) fn block(&mut self, id: u32, is_end: bool, encode: impl FnOnce(&mut Vec<u8>)) {
        let update = (!std::mem::replace(&mut self.has_no_table, true)).then_some(NO_TABLE);
        frame::write_block(self.bytes(), id, is_end, |out| {
            out.extend(update);
            encode(out);
        });
    }

    pub(super) fn reset(&mut self, id: u32, code: Code) {
        self.frame(frame::RST_STREAM, 0, id, &code.0.to_be_bytes());
    }

    pub(super) fn go_away(&mut self, last_id: u32, code: Code) {
        self.frame(frame::GOAWAY, 0, 0, [last_id, code.0].map(u32::to_be_bytes).as_flattened());
    }

    pub(super) fn window_update(&mut self, id: u32, increment: Option<u32>) {
        if let Some(bytes) = increment {
            self.frame(frame::WINDOW_UPDATE, 0, id, &bytes.to_be_bytes());
        }
    }
}
