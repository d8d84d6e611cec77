//! The kernel path: frames between the workers and each port's tap.

use std::{
    fs::File,
    io::{IoSlice, Read, Write},
    os::fd::AsFd,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use strum::VariantArray;
use tenbin_forward::{Budget, HostKind, Millis, PortId};

use crate::{
    Shared,
    frames::{self, FrameReader, FrameWriter},
    layer2::{AdvertWriter, Layer2Path},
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
pub(crate) struct ToHost {
    lanes: Vec<(Budget, FrameWriter)>,
    adverts: AdvertWriter,
}

impl ToHost {
    pub(crate) fn pass(&mut self, port: PortId, frame: &[u8], kind: HostKind, now: Millis) -> bool {
        self.adverts.pass(port, frame, now).unwrap_or_else(|| {
            let lane = self.lanes.get_mut(kind as usize);
            lane.is_some_and(|(budget, ring)| {
                budget.spend(now) && ring.push(port, &[frame]).is_some()
            })
        })
    }
}

pub struct HostPath {
    shared: Arc<Shared>,
    from_workers: Vec<FrameReader>,
    to_worker: FrameWriter,
    layer2: Option<Layer2Path>,
}

impl HostPath {
    /// With the rings from which the first worker sends.
    pub(crate) fn new(
        shared: Arc<Shared>,
        workers: usize,
    ) -> (Self, Vec<ToHost>, Vec<FrameReader>) {
        let ((to_worker, from_host), (mut layer2, from_control)) =
            (frames::ring(RING_BYTES), Layer2Path::new());
        let mut from_workers = vec![];
        let connect_worker = |_| {
            let lanes = HostKind::VARIANTS.iter().map(|&kind| {
                let (writer, reader) = frames::ring(RING_BYTES);
                from_workers.push(reader);
                (Budget::per_second(packets_per_second(kind)), writer)
            });
            ToHost { lanes: lanes.collect(), adverts: layer2.connect_worker() }
        };
        let to_host = (0..workers).map(connect_worker).collect();
        let path = Self { shared, from_workers, to_worker, layer2: Some(layer2) };
        (path, to_host, vec![from_control, from_host])
    }

    /// It works once.
    pub fn take_layer2(&mut self) -> Option<Layer2Path> {
        self.layer2.take()
    }

    /// Serves the taps, one for each port and none of them blocking, until told to stop.
    pub fn run(mut self, taps: &[File]) {
        let mut frame = vec![0; LARGEST_FRAME];
        let mut polled =
            Vec::from_iter(taps.iter().map(|tap| PollFd::new(tap.as_fd(), PollFlags::POLLIN)));
        while !self.shared.stopping.load(Ordering::Relaxed) {
            // One call, however many VLANs there are. After a failure the last answers stand.
            let _ = poll(&mut polled, PollTimeout::ZERO);
            let ready =
                (0..=PortId::MAX).zip(taps).zip(&polled).filter(|(_, fd)| fd.any() == Some(true));
            if self.write_to(taps) + self.read_from(ready.map(|(tap, _)| tap), &mut frame) == 0 {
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

    fn read_from<'a>(
        &mut self,
        taps: impl Iterator<Item = (PortId, &'a File)>,
        frame: &mut [u8],
    ) -> usize {
        let mut read = |port: PortId, mut tap: &File| {
            self.to_worker.has_room_for(frame.len()).then_some(())?;
            let len = tap.read(frame).ok()?;
            self.to_worker.push(port, &[frame.get(..len)?])
        };
        taps.map(|(port, tap)| (0..FRAMES_PER_TURN).map_while(|_| read(port, tap)).count()).sum()
    }
}
