//! Scans of the workers' flow tables, for the control side.
//!
//! There are two lanes, each with rings of its own, so that a scan whose reader has paused keeps
//! none on the other lane waiting. They take turns at one budget.

use rtrb::{Consumer, Producer};
use tenbin_forward::{FlowRecord, FlowScan, Pipeline, Tables, Wanted};

use crate::{link::Packet, rings};

const REQUESTS_LEN: usize = 16;
const EVENTS_LEN: usize = 16_384;
const SCAN_EFFORT: usize = 1024;

enum ScanEvent {
    Begun(u64),
    Flow(FlowRecord),
    Ended,
}

/// The control side's end of a lane. A new scan replaces any that is under way on the same lane.
#[derive(Default)]
pub struct FlowScans {
    number: u64,
    workers: Vec<ScanReader>,
    second_lane: Vec<ScanReader>,
}

/// For one lane of one worker.
struct ScanReader {
    requests: Producer<(u64, Wanted)>,
    events: Consumer<ScanEvent>,
    unsent: Option<Wanted>,
    has_begun: bool,
    has_ended: bool,
}

impl FlowScans {
    pub(crate) fn connect_worker(&mut self) -> Scanner {
        Scanner([&mut self.workers, &mut self.second_lane].map(|readers| {
            let (request_writer, requests) = rings::resident(REQUESTS_LEN);
            let (events, event_reader) = rings::resident(EVENTS_LEN);
            readers.push(ScanReader {
                requests: request_writer,
                events: event_reader,
                unsent: None,
                has_begun: false,
                has_ended: true,
            });
            Lane { requests, events, scan: None }
        }))
    }

    /// `None` once it has been taken, and from the second lane itself.
    pub fn take_second_lane(&mut self) -> Option<Self> {
        let workers = std::mem::take(&mut self.second_lane);
        (!workers.is_empty()).then(|| Self { workers, ..Self::default() })
    }

    pub fn begin(&mut self, wanted: Wanted) {
        self.number += 1;
        for worker in &mut self.workers {
            (worker.unsent, worker.has_begun, worker.has_ended) = (Some(wanted), false, false);
        }
    }

    /// Passes on what has been found, and returns whether that was all.
    pub fn collect(&mut self, found: impl FnMut(&FlowRecord)) -> bool {
        self.collect_some(EVENTS_LEN, found)
    }

    /// The same with up to `most` from each worker.
    pub fn collect_some(&mut self, most: usize, mut found: impl FnMut(&FlowRecord)) -> bool {
        for worker in &mut self.workers {
            let ScanReader { requests, events, unsent, has_begun, has_ended } = worker;
            unsent.take_if(|&mut wanted| requests.push((self.number, wanted)).is_ok());
            for event in events.read_chunk(events.slots().min(most)).into_iter().flatten() {
                match event {
                    ScanEvent::Begun(number) => *has_begun = number == self.number,
                    ScanEvent::Flow(record) if *has_begun => found(&record),
                    ScanEvent::Flow(_) => {}
                    ScanEvent::Ended => *has_ended = *has_begun,
                }
            }
        }
        self.workers.iter().all(|worker| worker.has_ended)
    }
}

/// A worker's end of both lanes, with the one whose turn it is first.
pub(crate) struct Scanner([Lane; 2]);

impl Scanner {
    /// Takes one step of one scan. Returns whether there was any to take.
    pub(crate) fn run(&mut self, pipeline: &mut Pipeline<Packet>, tables: &Tables) -> bool {
        let [next, other] = &mut self.0;
        let has_had_its_turn = next.run(pipeline, tables);
        if has_had_its_turn {
            std::mem::swap(next, other);
        }
        has_had_its_turn || other.run(pipeline, tables)
    }
}

struct Lane {
    requests: Consumer<(u64, Wanted)>,
    events: Producer<ScanEvent>,
    scan: Option<FlowScan>,
}

impl Lane {
    fn run(&mut self, pipeline: &mut Pipeline<Packet>, tables: &Tables) -> bool {
        let is_idle = self.scan.is_none() && self.requests.is_empty();
        // With this much room, no push below can fail.
        if is_idle || self.events.slots() < SCAN_EFFORT {
            return false;
        }
        let mut tell = |event| drop(self.events.push(event));
        if let Ok((number, wanted)) = self.requests.pop() {
            self.scan = Some(FlowScan::new(wanted));
            tell(ScanEvent::Begun(number));
        }
        let is_complete = |scan: &mut _| {
            pipeline.scan(scan, tables, SCAN_EFFORT, |record| tell(ScanEvent::Flow(record)))
        };
        if self.scan.take_if(is_complete).is_some() {
            tell(ScanEvent::Ended);
        }
        true
    }
}
