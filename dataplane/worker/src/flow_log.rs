//! The flow log's events, from the workers to the control side.
//!
//! Its rings are made when it is first turned on. Openings and ends that find no room are counted
//! and lost. Listings of the open flows have a ring of their own, and go at the reader's pace.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::{Duration, Instant},
};

use rtrb::{Consumer, Producer};
use tenbin_forward::{EndCause, FlowRecord, FlowScan, Millis, Pipeline, Tables, Wanted};

use crate::{FairQueue, Shared, Stats, link::Packet, rings};

const EVENTS_LEN: usize = 65_536;
const LISTED_LEN: usize = 8192;
const SCAN_EFFORT: usize = 1024;
/// How long a worker that has stopped waits for its reader.
const STOP_PATIENCE: Duration = Duration::from_secs(1);
const STOP_POLL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug)]
pub struct FlowLogEvent {
    pub kind: FlowLogKind,
    pub at: Millis,
    pub record: FlowRecord,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowLogKind {
    Opened,
    /// Also for the copy of a peer's flow, as are the next two.
    Ended(EndCause),
    /// It was in the table during a [listing](FlowLogReader::begin_listing).
    Listed,
    /// It was in the table when the worker stopped.
    Stopped,
}

/// Between the reader and one worker.
#[derive(Default)]
struct Signals {
    is_on: AtomicBool,
    /// Listings are numbered from 1.
    wanted_listing: AtomicU64,
    completed_listing: AtomicU64,
}

/// The control side's end.
pub struct FlowLogReader {
    shared: Arc<Shared>,
    workers: Vec<WorkerReader>,
    listing: u64,
}

struct WorkerReader {
    events: Consumer<FlowLogEvent>,
    listed: Consumer<FlowLogEvent>,
    signals: Arc<Signals>,
}

fn take(ring: &mut Consumer<FlowLogEvent>, most: usize, into: &mut Vec<FlowLogEvent>) {
    into.extend(ring.read_chunk(ring.slots().min(most)).into_iter().flatten());
}

impl FlowLogReader {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, workers: vec![], listing: 0 }
    }

    /// The workers follow within a millisecond.
    pub fn set_on(&mut self, is_on: bool) {
        if is_on && self.workers.is_empty() {
            for mailbox in &self.shared.flow_logs {
                let (writer, reader) = FlowLogWriter::connect();
                let _ = mailbox.push(writer);
                self.workers.push(reader);
            }
        }
        self.workers.iter().for_each(|worker| worker.signals.is_on.store(is_on, Relaxed));
    }

    /// Up to `most` openings and ends from each worker.
    pub fn take_events(&mut self, most: usize, into: &mut Vec<FlowLogEvent>) {
        self.workers.iter_mut().for_each(|worker| take(&mut worker.events, most, into));
    }

    /// Up to `most` listed flows in all.
    pub fn take_listed(&mut self, most: usize, into: &mut Vec<FlowLogEvent>) {
        let full = into.len().saturating_add(most);
        for worker in &mut self.workers {
            take(&mut worker.listed, full - into.len(), into);
        }
    }

    /// Has every worker list its flows, in place of any listing that is under way.
    pub fn begin_listing(&mut self) {
        self.listing += 1;
        for worker in &self.workers {
            worker.signals.wanted_listing.store(self.listing, Relaxed);
        }
    }

    /// Until its last flow has been taken.
    pub fn is_listing(&self) -> bool {
        self.workers.iter().any(|worker| {
            worker.signals.completed_listing.load(Acquire) != self.listing
                || !worker.listed.is_empty()
        })
    }

    /// Whether every worker has stopped, and all that they wrote has been taken.
    pub fn has_ended(&self) -> bool {
        let mut rings = self.workers.iter().flat_map(|worker| [&worker.events, &worker.listed]);
        rings.all(|ring| {
            let is_abandoned = ring.is_abandoned();
            // `is_abandoned` itself orders nothing.
            std::sync::atomic::fence(Acquire);
            is_abandoned && ring.is_empty()
        })
    }
}

/// A worker's end.
pub(crate) struct FlowLogWriter {
    events: FairQueue<FlowLogEvent>,
    listed: Producer<FlowLogEvent>,
    signals: Arc<Signals>,
    /// A copy of the signal.
    is_on: bool,
    listing: u64,
    scan: Option<FlowScan>,
}

impl FlowLogWriter {
    fn connect() -> (Self, WorkerReader) {
        let (events, event_reader) = FairQueue::new(EVENTS_LEN);
        let (listed, listed_reader) = rings::resident(LISTED_LEN);
        let signals = Arc::<Signals>::default();
        let reader =
            WorkerReader { events: event_reader, listed: listed_reader, signals: signals.clone() };
        (Self { events, listed, signals, is_on: false, listing: 0, scan: None }, reader)
    }

    /// Takes up what the reader has asked of this worker.
    #[inline(never)]
    pub(crate) fn follow(own: &mut Option<Self>, shared: &Shared, worker: usize) {
        if own.is_none() {
            *own = shared.flow_logs.get(worker).and_then(|mailbox| mailbox.pop());
        }
        if let Some(own) = own {
            own.is_on = own.signals.is_on.load(Relaxed);
        }
    }

    #[inline(always)]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on
    }

    #[inline(never)]
    pub(crate) fn write(&mut self, event: FlowLogEvent, tables: &Tables, stats: &Stats) {
        let listener = tables.listener_of(&event.record);
        if !listener.is_some_and(|(label, service)| self.events.push(label, service, event)) {
            stats.lost_flow_log_events.add(1);
        }
    }

    /// Takes one step of a listing. Returns whether there was any to take.
    pub(crate) fn list(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        at: Millis,
    ) -> bool {
        let wanted = self.signals.wanted_listing.load(Relaxed);
        if wanted != self.listing {
            (self.listing, self.scan) = (wanted, Some(FlowScan::new(Wanted::All)));
        }
        // With this much room, no push below can fail.
        if self.scan.is_none() || self.listed.slots() < SCAN_EFFORT {
            return false;
        }
        let kind = FlowLogKind::Listed;
        let found = |record| _ = self.listed.push(FlowLogEvent { kind, at, record });
        if self.scan.take_if(|scan| pipeline.scan(scan, tables, SCAN_EFFORT, found)).is_some() {
            self.signals.completed_listing.store(self.listing, Release);
        }
        true
    }

    /// For a worker that forwards no more, and so may wait.
    pub(crate) fn list_at_stop(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        at: Millis,
        stats: &Stats,
    ) {
        let (start, mut scan) = (Instant::now(), FlowScan::new(Wanted::All));
        loop {
            while self.listed.slots() < SCAN_EFFORT && start.elapsed() < STOP_PATIENCE {
                std::thread::sleep(STOP_POLL);
            }
            let found = |record| {
                let event = FlowLogEvent { kind: FlowLogKind::Stopped, at, record };
                stats.lost_flow_log_events.add(self.listed.push(event).is_err().into());
            };
            if pipeline.scan(&mut scan, tables, SCAN_EFFORT, found) {
                return;
            }
        }
    }
}
