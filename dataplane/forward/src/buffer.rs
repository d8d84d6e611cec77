//! What the pipeline needs from a packet buffer.

/// One Ethernet frame, with room in front for the largest tunnel's headers.
pub trait Buffer {
    fn data(&self) -> &[u8];

    fn data_mut(&mut self) -> &mut [u8];

    /// Moves the frame's start `shift` bytes on, or back if negative, and gives it `len` bytes.
    /// Returns `None`, with nothing changed, if there is no room.
    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]>;
}

/// A buffer for running the pipeline without DPDK.
#[derive(Clone, Debug)]
pub struct HeapBuffer {
    bytes: Vec<u8>,
    start: usize,
}

impl HeapBuffer {
    /// The same as DPDK's.
    const HEADROOM: usize = 128;

    pub fn new(frame: &[u8]) -> Self {
        Self { bytes: [&[0; Self::HEADROOM], frame].concat(), start: Self::HEADROOM }
    }
}

impl Buffer for HeapBuffer {
    fn data(&self) -> &[u8] {
        self.bytes.get(self.start..).unwrap_or_default()
    }

    fn data_mut(&mut self) -> &mut [u8] {
        self.bytes.get_mut(self.start..).unwrap_or_default()
    }

    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        self.start = self.start.checked_add_signed(shift)?;
        self.bytes.resize(self.start + len, 0);
        Some(self.data_mut())
    }
}
