//! Flows between the workers and the control side: scans, reports and adoptions.
//!
//! A worker does its housekeeping once a millisecond, and each part has a budget, so that it takes
//! a few percent of its time however many flows there are.

use std::sync::{Arc, atomic::Ordering};

use rtrb::{Consumer, Producer};
use tenbin_forward::{Millis, Pin, Pipeline, Tables};

use crate::{
    INBOX_LEN, Shared,
    link::Packet,
    scans::{FlowScans, Scanner},
    sink::WorkerSink,
};

const REPORTS_LEN: usize = 32_768;
const ADOPTIONS_LEN: usize = 16_384;
const ADOPTION_BATCH: usize = 16;
const ADOPTION_BATCHES: usize = 18;

/// The control side's end of the flows' changes.
#[derive(Default)]
pub struct Reports(Vec<Consumer<Pin>>);

impl Reports {
    pub fn take(&mut self) -> impl Iterator<Item = Pin> {
        self.0.iter_mut().filter_map(|ring| ring.read_chunk(ring.slots()).ok()).flatten()
    }
}

/// The control side's end for the flows of peers.
#[derive(Default)]
pub struct Adoptions(Vec<Producer<Pin>>);

impl Adoptions {
    /// Takes what published tables have placed. Returns `None` if the worker has no room yet.
    pub fn offer(&mut self, worker: usize, pin: Pin) -> Option<()> {
        self.0.get_mut(worker)?.push(pin).ok()
    }

    /// How many offers the workers have yet to take.
    pub fn backlog(&self) -> usize {
        self.0.iter().map(|ring| ADOPTIONS_LEN - ring.slots()).sum()
    }
}

/// A worker's end.
pub(crate) struct Housekeeping {
    scanner: Scanner,
    adoptions: Consumer<Pin>,
    shared: Arc<Shared>,
}

impl Housekeeping {
    pub(crate) fn connect(
        shared: Arc<Shared>,
        scans: &mut FlowScans,
        Reports(reports): &mut Reports,
        Adoptions(offers): &mut Adoptions,
    ) -> (Self, Producer<Pin>) {
        let (report_writer, report_reader) = crate::rings::resident(REPORTS_LEN);
        let (offer_writer, adoptions) = crate::rings::resident(ADOPTIONS_LEN);
        reports.push(report_reader);
        offers.push(offer_writer);
        (Self { scanner: scans.connect_worker(), adoptions, shared }, report_writer)
    }

    /// Returns whether there was anything to do.
    pub(crate) fn run(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        now: Millis,
        sink: &mut WorkerSink,
    ) -> bool {
        self.scanner.run(pipeline, tables) | self.adopt(pipeline, tables, now, sink)
    }

    fn adopt(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        now: Millis,
        sink: &mut WorkerSink,
    ) -> bool {
        let offered = self.adoptions.slots().min(ADOPTION_BATCH * ADOPTION_BATCHES);
        // Read after the ring: these pins may name backends that only newer tables have.
        if offered == 0 || self.shared.version.load(Ordering::Acquire) != tables.version() {
            return false;
        }
        for done in (0..offered).step_by(ADOPTION_BATCH) {
            // An update to a reverse entry must not be lost, nor crowd out packets.
            if self.shared.inboxes.iter().any(|inbox| inbox.len() > INBOX_LEN / 4) {
                break;
            }
            let Ok(batch) = self.adoptions.read_chunk(ADOPTION_BATCH.min(offered - done)) else {
                break;
            };
            for pins in <[_; 2]>::from(batch.as_slices()) {
                pipeline.adopt(tables, now, pins, sink);
            }
            batch.commit_all();
        }
        true
    }
}
