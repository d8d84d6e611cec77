//! Buffers and a sink that cost next to nothing.

use tenbin_forward::{
    Buffer, DropReason, Handoff, HostKind, Origin, PacketSink, PortId, Request, WINDOW_FRONT,
    Window,
};

use crate::traffic::{FRAME_LEN, Head};

const HEADROOM: u8 = 128;
/// Any `u8` is an index.
const ROOM: usize = 256;

#[repr(C, align(64))]
struct Memory {
    bytes: [u8; ROOM],
    start: u8,
    end: u8,
}

/// A pointer, as DPDK's is.
pub(super) struct Frame(Box<Memory>);

impl Frame {
    pub(super) fn blank() -> Self {
        Self(Memory { bytes: [0; ROOM], start: 0, end: 0 }.into())
    }

    /// Makes it a small packet again, and returns its bytes.
    #[inline(always)]
    pub(super) fn reset(&mut self) -> &mut Head {
        (self.0.start, self.0.end) = (HEADROOM, HEADROOM + FRAME_LEN);
        self.0.bytes[HEADROOM.into()..].first_chunk_mut().expect("room")
    }
}

impl Buffer for Frame {
    fn data(&self) -> &[u8] {
        self.0.bytes.get(self.0.start.into()..self.0.end.into()).unwrap_or_default()
    }

    fn data_mut(&mut self) -> &mut [u8] {
        self.0.bytes.get_mut(self.0.start.into()..self.0.end.into()).unwrap_or_default()
    }

    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        let start = usize::from(self.0.start).checked_add_signed(shift)?;
        (self.0.start, self.0.end) = (start.try_into().ok()?, (start + len).try_into().ok()?);
        self.0.bytes.get_mut(start..start + len)
    }

    fn window(&mut self) -> Option<&mut Window> {
        self.0
            .bytes
            .get_mut(usize::from(self.0.start).checked_sub(WINDOW_FRONT)?..)?
            .first_chunk_mut()
    }
}

#[derive(Default)]
pub(super) struct Tray {
    pub(super) sent: Vec<Frame>,
    /// Another worker's.
    pub(super) strays: Vec<Frame>,
}

impl PacketSink for Tray {
    type Buffer = Frame;

    fn allocate(&mut self) -> Option<Frame> {
        None
    }

    #[inline(always)]
    fn transmit(&mut self, _: PortId, packet: Frame, _: Origin) {
        self.sent.push(packet);
    }

    fn pass_to_host(&mut self, _: PortId, _: Frame, kind: HostKind) {
        panic!("a packet went to the host as {kind:?}");
    }

    fn discard(&mut self, _: Frame, reason: DropReason) {
        panic!("a packet was dropped as {reason:?}");
    }

    fn hand_off(&mut self, _: usize, handoff: Handoff<Frame>) {
        self.strays.extend(handoff.into_packet());
    }

    fn request(&mut self, _: Request) {}
}
