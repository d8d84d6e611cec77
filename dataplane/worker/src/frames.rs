//! A wait-free ring of copied frames, between a worker and a thread that is not one.
//!
//! That thread can be preempted at any moment. If it shared a buffer pool or a many-writer ring
//! with the workers, one of them could be left spinning until it ran again.

use rtrb::{Consumer, Producer};
use tenbin_forward::PortId;

/// The port, then the frame's length.
const HEADER_LEN: usize = 3;

pub(crate) fn ring(bytes: usize) -> (FrameWriter, FrameReader) {
    let (producer, consumer) = crate::rings::resident(bytes);
    (FrameWriter(producer), FrameReader(consumer))
}

pub(crate) struct FrameWriter(Producer<u8>);

impl FrameWriter {
    pub(crate) fn has_room_for(&self, len: usize) -> bool {
        self.0.slots() >= HEADER_LEN + len
    }

    pub(crate) fn push(&mut self, port: PortId, parts: &[&[u8]]) -> Option<()> {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        let [high, low] = u16::try_from(len).ok()?.to_be_bytes();
        let chunk = self.0.write_chunk_uninit(HEADER_LEN + len).ok()?;
        let frame = parts.iter().copied().flatten().copied();
        chunk.fill_from_iter([port, high, low].into_iter().chain(frame));
        Some(())
    }
}

pub(crate) struct FrameReader(Consumer<u8>);

impl FrameReader {
    /// Lends out the next frame, in two parts since it may wrap round the ring's end.
    #[inline]
    pub(crate) fn pop(&mut self, take: impl FnOnce(PortId, [&[u8]; 2])) -> Option<()> {
        let (port, high, low) = (self.0.pop().ok()?, self.0.pop().ok()?, self.0.pop().ok()?);
        let chunk = self.0.read_chunk(u16::from_be_bytes([high, low]).into()).ok()?;
        take(port, chunk.as_slices().into());
        chunk.commit_all();
        Some(())
    }

    /// For a reader that may allocate.
    pub(crate) fn take(&mut self) -> Option<(PortId, Vec<u8>)> {
        let mut taken = None;
        self.pop(|port, parts| taken = Some((port, parts.concat()))).and(taken)
    }
}
