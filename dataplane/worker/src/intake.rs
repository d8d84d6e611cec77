//! Takes one link's packets through the pipeline, with three bursts in flight.
//!
//! While a new burst's headers come into the cache, the one before is rewritten and sent. While its
//! flows' entries come, the next is received. So a busy worker waits for neither.

use tenbin_forward::{BURST, Burst, DropReason, Pipeline, Tables};

use crate::{capture::process_captured, link::Packet, sink::WorkerSink};

/// From each link, while it is busy. So the clock and the rings cost a busy worker less.
const BURSTS_PER_TURN: usize = 4;
/// A shorter burst has emptied the queue, and is sent at once. Some drivers never give more.
const BUSY_BURST: usize = BURST / 2;
/// A queue can have overflowed only if this many packets came without a break.
const FULL_QUEUE: usize = 1024;

#[derive(Default)]
pub(crate) struct Intake {
    /// Empty between calls.
    arriving: Box<Burst<Packet>>,
    /// It may wait for the next call, but only after one that found packets.
    prepared: Box<Burst<Packet>>,
    /// Packets since the queue was last empty.
    streak: usize,
}

impl Intake {
    /// Returns how many packets arrived. `before` is for captures.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        link: usize,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        before: &mut Vec<u8>,
        sink: &mut WorkerSink,
    ) -> usize {
        let (Self { arriving, prepared, streak }, mut total) = (self, 0);
        for _ in 0..BURSTS_PER_TURN {
            let Some(source) = sink.links.get(link) else { break };
            let count = source.receive(arriving.packets_mut(), sink.stats);
            total += count;
            if count > 0 || !prepared.is_empty() {
                pipeline.complete(tables, sink.now, prepared, arriving.packets(), sink);
            }
            if count > 0
                && let Some(entry) = sink.links.admit(link, arriving.packets_mut(), sink.stats)
            {
                if sink.capture.watch.is_some() {
                    let ports = entry.untag(arriving.packets_mut(), sink.stats);
                    let packets = ports.into_iter().zip(arriving.packets_mut().drain(..));
                    process_captured(pipeline, tables, packets, before, sink);
                } else {
                    match &entry.trunk {
                        None => pipeline.prepare(tables, entry.first_port, arriving),
                        Some(trunk) => {
                            let foreign = pipeline.prepare_on_trunk(
                                tables,
                                entry.first_port,
                                trunk,
                                arriving,
                            );
                            sink.stats.count_drops(DropReason::WrongVlan, foreign as u64);
                        }
                    }
                    std::mem::swap(arriving, prepared);
                }
            }
            if count < BUSY_BURST {
                pipeline.complete(tables, sink.now, prepared, &[], sink);
                *streak = 0;
                return total;
            }
            sink.flush();
        }
        *streak = streak.saturating_add(total);
        if let Some(source) = sink.links.get(link).filter(|_| *streak >= FULL_QUEUE) {
            source.queue.stats().backlogs.add(1);
        }
        total
    }

    /// Sends the burst in hand.
    #[cold]
    pub(crate) fn finish(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        sink: &mut WorkerSink,
    ) {
        pipeline.complete(tables, sink.now, &mut self.prepared, &[], sink);
    }
}
