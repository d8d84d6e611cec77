//! The poll loop.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tenbin_forward::{
    BURST, Buffer, Capacity, FlowRecord, Millis, PROBE_MAC, Pipeline, PortId, Request, Steering,
    Tables,
};

use crate::{
    Link, Shared,
    capture::{Ingress, Recorder, remember},
    flow_log::FlowLogWriter,
    frames::FrameReader,
    host::ToHost,
    housekeeping::Housekeeping,
    intake::Intake,
    link::Packet,
    links::Links,
    sink::WorkerSink,
};

const HANDOFFS_PER_TURN: usize = 4 * BURST;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// What a worker does when it finds nothing to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Idle {
    Poll,
    /// Backs off, up to a millisecond, so that several workers can share a CPU.
    Sleep,
}

/// One worker's ends of the rings.
pub struct WorkerRings {
    pub(crate) index: usize,
    pub(crate) shared: Arc<Shared>,
    pub(crate) to_host: ToHost,
    pub(crate) from_host: Vec<FrameReader>,
    pub(crate) requests: rtrb::Producer<Request>,
    pub(crate) reports: rtrb::Producer<FlowRecord>,
    pub(crate) housekeeping: Housekeeping,
    pub(crate) recorder: Recorder,
}

pub struct Worker {
    rings: WorkerRings,
    links: Links,
    /// One for each link.
    intakes: Box<[Intake]>,
    pipeline: Pipeline<Packet>,
    tables: Arc<Tables>,
    maintained: Millis,
    /// Kept once the log has been on, since a worker frees nothing.
    flow_log: Option<FlowLogWriter>,
}

impl Worker {
    /// Call this on the worker's own, pinned thread, so that its tables land on its NUMA node.
    /// `links` has one for each device.
    pub fn new(
        rings: WorkerRings,
        links: Vec<Link>,
        steering: Arc<Steering>,
        capacity: Capacity,
        seed: [u8; 32],
    ) -> Self {
        let pipeline = Pipeline::new(rings.index, steering, capacity, seed);
        let tables = rings.shared.tables.load_full();
        let intakes = links.iter().map(|_| Intake::default()).collect();
        let links = Links::new(links);
        Self {
            rings,
            links,
            intakes,
            pipeline,
            tables,
            maintained: Millis(u32::MAX),
            flow_log: None,
        }
    }

    /// Polls until told to stop. All workers must count time from the same `epoch`.
    pub fn run(mut self, epoch: Instant, idle: Idle) {
        let shared = self.rings.shared.clone();
        let Some(stats) = shared.stats.get(self.rings.index) else { return };
        let (mut now, mut sleep) = (epoch.elapsed(), SHORTEST_SLEEP);
        while !shared.stopping.load(Ordering::Relaxed) {
            let busy = self.poll(now.into());
            if busy {
                sleep = SHORTEST_SLEEP;
            } else if idle == Idle::Sleep {
                std::thread::sleep(sleep);
                sleep = LONGEST_SLEEP.min(sleep * 2);
            }
            let before = std::mem::replace(&mut now, epoch.elapsed());
            if busy {
                stats
                    .busy_nanoseconds
                    .add(now.saturating_sub(before).as_nanos().try_into().unwrap_or(0));
            }
        }
        // The last turn may have left bursts in hand.
        self.poll(now.into());
        if let Some(log) = self.flow_log.as_mut().filter(|log| log.is_on()) {
            log.list_at_stop(&mut self.pipeline, &self.tables, now.into(), stats);
        }
    }

    /// One turn: some packets from each port, from the other workers and from the kernel. Returns
    /// whether there was any.
    pub fn poll(&mut self, now: Millis) -> bool {
        let WorkerRings {
            index,
            shared,
            to_host,
            from_host,
            requests,
            reports,
            housekeeping,
            recorder,
        } = &mut self.rings;
        let Recorder { capture, before } = recorder;
        let (Some(stats), Some(inbox)) = (shared.stats.get(*index), shared.inboxes.get(*index))
        else {
            return false;
        };
        if shared.version.load(Ordering::Acquire) != self.tables.version() {
            self.tables = shared.tables.load_full();
            capture.watch = self.tables.watch();
        }
        let (tables, pipeline) = (&*self.tables, &mut self.pipeline);
        let (links, inboxes) = (&mut self.links, &*shared.inboxes);
        if self.maintained != now {
            FlowLogWriter::follow(&mut self.flow_log, shared, *index);
        }
        let flow_log = self.flow_log.as_mut().filter(|log| log.is_on());
        let sink = &mut WorkerSink {
            links,
            to_host,
            requests,
            reports,
            flow_log,
            tables,
            capture,
            inboxes,
            stats,
            now,
        };
        let (mut work, mut has_kept_house) = (0, false);

        // First, so that packets that waited for a neighbour leave before newer ones.
        if self.maintained != now || stats.tables_version.get() != tables.version() {
            self.maintained = now;
            sink.links.maintain(now);
            sink.record(&[], Ingress::None, |sink| pipeline.maintain(tables, now, sink));
            has_kept_house = housekeeping.run(pipeline, tables, sink);
            stats.pulse.add(1);
            let usage = pipeline.usage();
            stats.ipv4.copy(usage.ipv4);
            stats.ipv6.copy(usage.ipv6);
            stats.held.set(usage.held as u64);
            stats.tables_version.set(tables.version());
        }

        for (link, intake) in self.intakes.iter_mut().enumerate() {
            work += intake.poll(link, pipeline, tables, before, sink);
            if shared.stopping.load(Ordering::Relaxed) {
                intake.finish(pipeline, tables, sink);
            }
        }
        for handoff in (0..HANDOFFS_PER_TURN).map_while(|_| inbox.pop()) {
            work += 1;
            if let Some(watch) = sink.capture.watch
                && let Some((packet, port)) = handoff.packet()
                && tables.may_concern(packet.data(), watch.vip)
            {
                remember(before, packet.data());
                let step = |sink: &mut _| pipeline.accept(tables, now, handoff, sink);
                sink.record(before, Ingress::Handoff(port), step);
            } else {
                pipeline.accept(tables, now, handoff, sink);
            }
        }
        for ring in from_host {
            let mut inject = |port: PortId, parts: [&[u8]; 2]| match sink.links.copy_in(port, parts)
            {
                Some(probe) if probe.data().starts_with(&PROBE_MAC) => {
                    pipeline.send_probe(tables, now, probe, sink);
                }
                Some(packet) => {
                    stats.from_host.add(sink.links.send_urgently(port, packet).is_some().into())
                }
                None => {}
            };
            work += (0..BURST).map_while(|_| ring.pop(&mut inject)).count();
        }
        sink.flush();
        if housekeeping.is_due(work) {
            has_kept_house |= housekeeping.run(pipeline, tables, sink);
            sink.flush();
        }
        work > 0 || has_kept_house
    }
}
