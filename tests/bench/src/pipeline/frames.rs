//! Buffers and a sink that cost next to nothing.

use arrayvec::ArrayVec;
use tenbin_forward::{
    BURST, Buffer, DropReason, Handoff, HostKind, Origin, PacketSink, PortId, Request,
};

use crate::traffic::{FRAME_LEN, Head};

const HEADROOM: u8 = 128;
/// Any start and length lie within it, so that reading a frame needs no check, as in DPDK.
const ROOM: usize = 512;

#[repr(C, align(64))]
struct Memory {
    bytes: [u8; ROOM],
    start: u8,
    len: u8,
}

/// A pointer, as DPDK's is.
pub(super) struct Frame(Box<Memory>);

impl Frame {
    pub(super) fn blank() -> Self {
        Self(Memory { bytes: [0; ROOM], start: 0, len: 0 }.into())
    }

    /// Makes it a small packet again, and returns its bytes.
    #[inline(always)]
    pub(super) fn reset(&mut self) -> &mut Head {
        (self.0.start, self.0.len) = (HEADROOM, FRAME_LEN);
        self.0.bytes[HEADROOM.into()..].first_chunk_mut().expect("room")
    }
}

impl Buffer for Frame {
    fn data(&self) -> &[u8] {
        &self.0.bytes[self.0.start.into()..][..self.0.len.into()]
    }

    fn data_mut(&mut self) -> &mut [u8] {
        &mut self.0.bytes[self.0.start.into()..][..self.0.len.into()]
    }

    fn reframe(&mut self, shift: isize, len: usize) -> Option<&mut [u8]> {
        let start = usize::from(self.0.start).wrapping_add_signed(shift);
        (self.0.start, self.0.len) = (start.try_into().ok()?, len.try_into().ok()?);
        Some(self.data_mut())
    }
}

#[derive(Default)]
pub(super) struct Tray {
    pub(super) sent: ArrayVec<Frame, BURST>,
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

    /// Whole, as a worker's port takes it.
    fn transmit_burst(&mut self, _: PortId, packets: &mut ArrayVec<Frame, BURST>) {
        assert!(self.sent.is_empty());
        std::mem::swap(&mut self.sent, packets);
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
