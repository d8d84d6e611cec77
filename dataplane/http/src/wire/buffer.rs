//! A buffer that holds memory only while it holds bytes, so that an idle connection has none.

use std::cell::RefCell;

pub(crate) const BUFFER_BYTES: usize = 64 << 10;
/// On top, for a chunk's framing or a head, so that a full buffer is seldom reallocated.
const SLACK: usize = 1024;
const MOST_SPARE: usize = 128;

thread_local! {
    static SPARE: RefCell<Vec<Vec<u8>>> = const { RefCell::new(vec![]) };
}

#[derive(Default)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub(crate) fn data(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() - self.start
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// To add to.
    pub(crate) fn vec(&mut self) -> &mut Vec<u8> {
        if self.bytes.capacity() == 0 {
            let spare = SPARE.with_borrow_mut(Vec::pop);
            self.bytes = spare.unwrap_or_else(|| Vec::with_capacity(BUFFER_BYTES + SLACK));
        } else if self.start > 0 {
            self.bytes.drain(..std::mem::take(&mut self.start));
        }
        &mut self.bytes
    }

    pub(crate) fn consume(&mut self, len: usize) {
        self.start += len;
        if self.is_empty() && self.bytes.capacity() > 0 {
            let mut bytes = std::mem::take(&mut self.bytes);
            self.start = 0;
            bytes.clear();
            if bytes.capacity() == BUFFER_BYTES + SLACK {
                SPARE.with_borrow_mut(|spare| {
                    spare.extend((spare.len() < MOST_SPARE).then_some(bytes))
                });
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.consume(self.len());
    }
}
