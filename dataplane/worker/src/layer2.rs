//! The control side's own frames: adverts between the holders of a label, and gratuitous ARP and NDP.

use tenbin_forward::{Budget, Millis, PortId};

use crate::frames::{self, FrameReader, FrameWriter};

/// IEEE 802's first for local experiments.
pub const ADVERT_ETHER_TYPE: u16 = 0x88b5;
const ADVERTS_PER_SECOND: u32 = 50_000;
const RING_BYTES: usize = 256 << 10;

/// The control side's end.
pub struct Layer2Path {
    from_workers: Vec<FrameReader>,
    to_worker: FrameWriter,
}

impl Layer2Path {
    pub(crate) fn new() -> (Self, FrameReader) {
        let (to_worker, reader) = frames::ring(RING_BYTES);
        (Self { from_workers: vec![], to_worker }, reader)
    }

    pub(crate) fn connect_worker(&mut self) -> AdvertWriter {
        let (writer, reader) = frames::ring(RING_BYTES);
        self.from_workers.push(reader);
        AdvertWriter(Budget::per_second(ADVERTS_PER_SECOND), writer)
    }

    /// The frames of [`ADVERT_ETHER_TYPE`] that have arrived, up to `most` from each worker.
    pub fn receive(&mut self, most: usize) -> impl Iterator<Item = (PortId, Vec<u8>)> {
        self.from_workers.iter_mut().flat_map(move |ring| (0..most).map_while(|_| ring.take()))
    }

    /// It is lost if the first worker is stuck.
    pub fn send(&mut self, port: PortId, frame: &[u8]) {
        self.to_worker.push(port, &[frame]);
    }
}

/// A worker's end.
pub(crate) struct AdvertWriter(Budget, FrameWriter);

impl AdvertWriter {
    /// `None` if it is no advert, and otherwise whether there was room.
    pub(crate) fn pass(&mut self, port: PortId, frame: &[u8], now: Millis) -> Option<bool> {
        (frame.get(12..14)? == ADVERT_ETHER_TYPE.to_be_bytes())
            .then(|| self.0.spend(now) && self.1.push(port, &[frame]).is_some())
    }
}
