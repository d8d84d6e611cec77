//! Flows between the workers and the control side: scans, reports, adoptions and the flow log's
//! listings.
//!
//! A worker looks for housekeeping once a millisecond. While there is some, it takes short steps
//! between its turns at the ports, as the [`Pacer`] allows.

use std::{sync::Arc, time::Instant};

use rtrb::{Consumer, Producer};
use tenbin_forward::{FlowRecord, Pipeline, Tables};

use crate::{
    Shared,
    adoptions::{Adopter, Adoptions},
    link::Packet,
    pacer::Pacer,
    scans::{FlowScans, Scanner},
    sink::WorkerSink,
};

const REPORTS_LEN: usize = 32_768;

/// The control side's end of the flows' changes.
#[derive(Default)]
pub struct Reports(Vec<Consumer<FlowRecord>>);

impl Reports {
    pub fn take(&mut self) -> impl Iterator<Item = FlowRecord> {
        self.0.iter_mut().filter_map(|ring| ring.read_chunk(ring.slots()).ok()).flatten()
    }
}

/// A worker's end.
pub(crate) struct Housekeeping {
    scanner: Scanner,
    adopter: Adopter,
    pacer: Pacer,
}

impl Housekeeping {
    pub(crate) fn connect(
        shared: Arc<Shared>,
        scans: &mut FlowScans,
        Reports(reports): &mut Reports,
        adoptions: &mut Adoptions,
    ) -> (Self, Producer<FlowRecord>) {
        let (report_writer, report_reader) = crate::rings::resident(REPORTS_LEN);
        reports.push(report_reader);
        let (scanner, adopter) = (scans.connect_worker(), adoptions.connect_worker(shared));
        (Self { scanner, adopter, pacer: Pacer::default() }, report_writer)
    }

    /// Whether to take a further step, after a turn with this many packets.
    #[inline]
    pub(crate) fn is_due(&self, packets: usize) -> bool {
        self.pacer.is_due(packets, Instant::now)
    }

    /// Takes one step. Returns whether there was anything to do.
    #[inline(never)]
    pub(crate) fn run(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        sink: &mut WorkerSink,
    ) -> bool {
        let step = || {
            self.scanner.run(pipeline, tables)
                | self.adopter.run(pipeline, tables, sink)
                | sink.flow_log.as_mut().is_some_and(|log| log.list(pipeline, tables, sink.now))
        };
        self.pacer.time(Instant::now, step)
    }
}
