//! What the pipeline needs from a packet buffer.

/// How far a [`Window`] reaches in front of its frame.
pub const WINDOW_FRONT: usize = 80;
const WINDOW_BACK: usize = 80;

/// The bytes around a frame's start. Those past the frame's end mean nothing.
pub type Window = [u8; WINDOW_FRONT + WINDOW_BACK];

/// One Ethernet frame, with room in front for the largest tunnel's headers.
pub trait Buffer {
    fn data(&self) -> &[u8];

    fn data_mut(&mut self) -> &mut [u8];

    /// Moves the frame's start `shift` bytes on, or back if negative, and gives it `len` bytes.
    /// Returns `None`, with nothing changed, if there is no room.
    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]>;

    /// The same with the frame's end left where it is.
    #[inline(always)]
    fn move_start(&mut self, shift: i16) -> Option<&mut [u8]> {
        let len = self.data().len().checked_add_signed(-isize::from(shift))?;
        self.reframe(shift.into(), len)
    }

    /// From [`WINDOW_FRONT`] bytes before the frame. The pipeline has no use for it.
    fn window(&mut self) -> Option<&mut Window> {
        None
    }
}

/// A buffer for running the pipeline without DPDK.
#[derive(Clone, Debug)]
pub struct HeapBuffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl HeapBuffer {
    /// The same as DPDK's.
    const HEADROOM: usize = 128;

    pub fn new(frame: &[u8]) -> Self {
        let bytes = [&[0; Self::HEADROOM], frame, &[0; WINDOW_BACK]].concat();
        Self { bytes, start: Self::HEADROOM, end: Self::HEADROOM + frame.len() }
    }
}

impl Buffer for HeapBuffer {
    fn data(&self) -> &[u8] {
        self.bytes.get(self.start..self.end).unwrap_or_default()
    }

    fn data_mut(&mut self) -> &mut [u8] {
        self.bytes.get_mut(self.start..self.end).unwrap_or_default()
    }

    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        self.start = self.start.checked_add_signed(shift)?;
        self.end = self.start + len;
        self.bytes.resize(self.bytes.len().max(self.end), 0);
        Some(self.data_mut())
    }

    fn window(&mut self) -> Option<&mut Window> {
        self.bytes.get_mut(self.start.checked_sub(WINDOW_FRONT)?..)?.first_chunk_mut()
    }
}
