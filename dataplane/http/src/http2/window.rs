//! Flow control of what comes in (RFC 9113, 5.2).

/// What either side may send before it has heard otherwise.
pub(super) const DEFAULT_WINDOW: u32 = 65_535;

pub(super) struct Window {
    /// The peer may still send so much.
    open: usize,
    /// So much has been passed on, and the peer has yet to be told.
    freed: usize,
}

impl Window {
    pub(super) fn new(bytes: u32) -> Self {
        Self { open: bytes as usize, freed: 0 }
    }

    /// `None` if the peer has overrun it.
    pub(super) fn take(&mut self, bytes: usize) -> Option<()> {
        self.open = self.open.checked_sub(bytes)?;
        Some(())
    }

    /// The increment to send, once that would at least double what the peer may send.
    pub(super) fn free(&mut self, bytes: usize) -> Option<u32> {
        self.freed += bytes;
        if self.freed == 0 || self.freed < self.open {
            return None;
        }
        self.open += self.freed;
        std::mem::take(&mut self.freed).try_into().ok()
    }
}
