//! Copies one VIP's packets for `tenbin capture`.
//!
//! While a capture runs, packets that may be the VIP's go through the pipeline one at a time, so
//! that what comes out can be told apart. The pipeline itself has no hook, so otherwise it is free.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use arrayvec::ArrayVec;
use strum::VariantArray;
use tenbin_forward::{
    BURST, Buffer, DropReason, Pipeline, PortId, Tables,
    watch::{Watch, mentions},
};

use crate::{
    Stats,
    frames::{self, FrameReader, FrameWriter},
    link::Packet,
    sink::WorkerSink,
};

const RING_BYTES: usize = 4 << 20;
const LARGEST_FRAME: usize = 16 << 10;
/// The stage, the frame's whole length, and the time.
const PREFIX_LEN: usize = 1 + 2 + 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Received,
    Sent,
    Dropped(DropReason),
}

impl Stage {
    fn code(self) -> u8 {
        match self {
            Self::Received => u8::MAX,
            Self::Sent => u8::MAX - 1,
            Self::Dropped(reason) => reason as u8,
        }
    }

    fn from_code(code: u8) -> Option<Self> {
        let drops = DropReason::VARIANTS.iter().map(|&reason| Self::Dropped(reason));
        [Self::Received, Self::Sent].into_iter().chain(drops).find(|stage| stage.code() == code)
    }
}

pub struct Captured {
    /// Since 1970.
    pub time: Duration,
    pub stage: Stage,
    /// For a drop, the last port on which anything of the VIP's arrived.
    pub port: PortId,
    pub original_len: u16,
    /// Without a VLAN tag, and cut to the snap length.
    pub frame: Vec<u8>,
}

/// The control side's end.
#[derive(Default)]
pub struct Captures(Vec<FrameReader>);

impl Captures {
    pub(crate) fn connect_worker(&mut self) -> Recorder {
        let (ring, reader) = frames::ring(RING_BYTES);
        self.0.push(reader);
        let before = Vec::with_capacity(LARGEST_FRAME);
        Recorder {
            capture: CaptureWriter { ring, watch: None, port: 0, is_following: false },
            before,
        }
    }

    /// What the workers have copied, up to `most` from each, in order of time.
    pub fn take(&mut self, most: usize) -> Vec<Captured> {
        let mut packets = vec![];
        for ring in &mut self.0 {
            let mut keep = |port, parts: [&[u8]; 2]| packets.extend(decode(port, &parts.concat()));
            (0..most).map_while(|_| ring.pop(&mut keep)).count();
        }
        packets.sort_by_key(|packet| packet.time);
        packets
    }
}

fn decode(port: PortId, record: &[u8]) -> Option<Captured> {
    let (&[stage, high, low, time @ ..], frame) = record.split_first_chunk::<PREFIX_LEN>()?;
    Some(Captured {
        time: Duration::from_nanos(u64::from_be_bytes(time)),
        stage: Stage::from_code(stage)?,
        port,
        original_len: u16::from_be_bytes([high, low]),
        frame: frame.into(),
    })
}

/// A worker's end.
pub(crate) struct Recorder {
    pub(crate) capture: CaptureWriter,
    /// The packet in hand, as it arrived. It never grows past its first capacity.
    pub(crate) before: Vec<u8>,
}

pub(crate) struct CaptureWriter {
    ring: FrameWriter,
    pub(crate) watch: Option<Watch>,
    port: PortId,
    /// Whether the packet in hand is the VIP's.
    is_following: bool,
}

impl CaptureWriter {
    fn write(&mut self, stage: Stage, port: PortId, [front, back]: [&[u8]; 2], stats: &Stats) {
        let snap_len = self.watch.map_or(0, |watch| watch.snap_len.into());
        let len = u16::try_from(front.len() + back.len()).unwrap_or(u16::MAX);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let time = u64::try_from(time).unwrap_or(0).to_be_bytes();
        let front = front.get(..snap_len).unwrap_or(front);
        let back = back.get(..snap_len - front.len()).unwrap_or(back);
        if self
            .ring
            .push(port, &[&[stage.code()], &len.to_be_bytes(), &time, front, back])
            .is_none()
        {
            stats.capture_misses.add(1);
        }
    }

    #[cold]
    pub(crate) fn dropped(&mut self, frame: &[u8], reason: DropReason, vip: IpAddr, stats: &Stats) {
        if self.is_following || mentions(frame, vip) {
            self.write(Stage::Dropped(reason), self.port, [frame, &[]], stats);
        }
    }
}

pub(crate) fn remember(before: &mut Vec<u8>, frame: &[u8]) {
    before.clear();
    before.extend_from_slice(frame.get(..LARGEST_FRAME).unwrap_or(frame));
}

/// Where the packet in hand came from.
#[derive(Clone, Copy)]
pub(crate) enum Ingress {
    Port(PortId),
    /// Another worker has seen it arrive on this port.
    Handoff(PortId),
    /// There is none: the step lets go of packets that were held.
    None,
}

impl WorkerSink<'_> {
    /// Runs one step of the pipeline on the packet that was `before`, and records what is the VIP's.
    #[inline(never)]
    pub(crate) fn record(&mut self, before: &[u8], ingress: Ingress, step: impl FnOnce(&mut Self)) {
        let (Some(Watch { vip, .. }), stats) = (self.capture.watch, self.stats) else {
            return step(self);
        };
        self.flush();
        let mut is_recorded = mentions(before, vip);
        self.capture.is_following = is_recorded;
        if let Ingress::Port(port) | Ingress::Handoff(port) = ingress {
            self.capture.port = port;
        }
        if is_recorded && let Ingress::Port(port) = ingress {
            self.capture.write(Stage::Received, port, [before, &[]], stats);
        }
        step(self);

        for (port, frame, tag_len) in self.links.outgoing() {
            let untagged = frame.get(tag_len..).unwrap_or_default();
            if !self.capture.is_following && !mentions(untagged, vip) {
                continue;
            }
            // A reply in `nat` shows that it was the VIP's only once it is translated.
            if !std::mem::replace(&mut is_recorded, true) && !before.is_empty() {
                self.capture.write(Stage::Received, self.capture.port, [before, &[]], stats);
            }
            let parts = [frame.get(..12), untagged.get(12..)].map(Option::unwrap_or_default);
            self.capture.write(Stage::Sent, port, parts, stats);
        }
        self.capture.is_following = false;
    }
}

/// During a capture, everyone else's packets still go through together.
#[cold]
#[inline(never)]
pub(crate) fn process_captured(
    pipeline: &mut Pipeline<Packet>,
    tables: &Tables,
    burst: impl Iterator<Item = (PortId, Packet)>,
    before: &mut Vec<u8>,
    sink: &mut WorkerSink,
) {
    let (now, watch) = (sink.now, sink.capture.watch);
    let (watched, others): (ArrayVec<_, BURST>, _) = burst.partition(|(_, packet)| {
        watch.is_some_and(|watch| tables.may_concern(packet.data(), watch.vip))
    });
    let mut others = others.into_iter().peekable();
    while let Some(&(port, _)) = others.peek() {
        let alike = std::iter::from_fn(|| others.next_if(|&(next, _)| next == port));
        pipeline.process(tables, now, port, alike.map(|(_, packet)| packet), sink);
    }
    for (port, packet) in watched {
        remember(before, packet.data());
        sink.record(before, Ingress::Port(port), |sink| {
            pipeline.process(tables, now, port, [packet], sink)
        });
    }
}
