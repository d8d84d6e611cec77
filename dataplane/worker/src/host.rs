//! The kernel path: frames between the workers and each port's tap.

use std::{
    fs::File,
    io::{IoSlice, Read, Write},
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use strum::VariantArray;
use tenbin_forward::{Budget, HostKind, Millis, PortId};

use crate::{
    Shared,
    frames::{self, FrameReader, FrameWriter},
};

/// Workers make no system calls, so they can't wake this thread; it looks this often.
const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// From each ring and tap in turn, so that none starves the others.
const FRAMES_PER_TURN: usize = 32;
const RING_BYTES: usize = 256 << 10;
const LARGEST_FRAME: usize = 16 << 10;

/// For each worker.
fn packets_per_second(kind: HostKind) -> u32 {
    match kind {
        HostKind::Neighbour | HostKind::Bgp => 10_000,
        HostKind::Bfd => 5000,
        HostKind::Local => 50_000,
        HostKind::Other => 1000,
    }
}

/// A worker's end. Each kind has its own budget and its own ring, so a flood of one fills neither
/// of another's.
pub(crate) struct ToHost(Vec<(Budget, FrameWriter)>);

impl ToHost {
    pub(crate) fn pass(&mut self, port: PortId, frame: &[u8], kind: HostKind, now: Millis) -> bool {
        self.0
            .get_mut(kind as usize)
            .is_some_and(|(budget, ring)| budget.spend(now) && ring.push(port, &[frame]).is_some())
    }
}

pub struct HostPath {
    shared: Arc<Shared>,
    from_workers: Vec<FrameReader>,
    to_worker: FrameWriter,
}

impl HostPath {
    pub(crate) fn new(shared: Arc<Shared>) -> (Self, FrameReader) {
        let (to_worker, from_host) = frames::ring(RING_BYTES);
        (Self { shared, from_workers: vec![], to_worker }, from_host)
    }

    pub(crate) fn connect_worker(&mut self) -> ToHost {
        let lanes = HostKind::VARIANTS.iter().map(|&kind| {
            let (writer, reader) = frames::ring(RING_BYTES);
            self.from_workers.push(reader);
            (Budget::per_second(packets_per_second(kind)), writer)
        });
        ToHost(lanes.collect())
    }

    /// Serves the taps, one for each port and none of them blocking, until told to stop.
    pub fn run(mut self, taps: &[File]) {
        let mut frame = vec![0; LARGEST_FRAME];
        while !self.shared.stopping.load(Ordering::Relaxed) {
            if self.write_to(taps) + self.read_from(taps, &mut frame) == 0 {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    fn write_to(&mut self, taps: &[File]) -> usize {
        let write = |port: PortId, parts: [&[u8]; 2]| {
            if let Some(mut tap) = taps.get(usize::from(port)) {
                // The kernel counts what it refuses, as it does for any interface.
                let _ = tap.write_vectored(&parts.map(IoSlice::new));
            }
        };
        let rings = self.from_workers.iter_mut();
        rings.map(|ring| (0..FRAMES_PER_TURN).map_while(|_| ring.pop(write)).count()).sum()
    }

    fn read_from(&mut self, taps: &[File], frame: &mut [u8]) -> usize {
        let mut read = |port: PortId, mut tap: &File| {
            self.to_worker.has_room_for(frame.len()).then_some(())?;
            let len = tap.read(frame).ok()?;
            self.to_worker.push(port, &[frame.get(..len)?])
        };
        let ports = (0..=PortId::MAX).zip(taps);
        ports.map(|(port, tap)| (0..FRAMES_PER_TURN).map_while(|_| read(port, tap)).count()).sum()
    }
}
