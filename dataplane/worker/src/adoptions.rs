//! The flows of peers, from the control side to the workers' tables.

use std::sync::{Arc, atomic::Ordering};

use rtrb::{Consumer, Producer};
use tenbin_forward::{FlowRecord, PacketSink, Pipeline, Tables};

use crate::{Shared, link::Packet, rings, sink::WorkerSink};

const RING_LEN: usize = 16_384;
const BATCH: usize = 16;
const BATCHES_PER_STEP: usize = 4;

/// The control side's end.
#[derive(Default)]
pub struct Adoptions(Vec<Offers>);

struct Offers {
    ring: Producer<FlowRecord>,
    count: u64,
}

impl Offers {
    fn backlog(&self) -> usize {
        RING_LEN - self.ring.slots()
    }
}

/// How many offers each worker had been made at one moment.
pub struct Watermark(Vec<u64>);

impl Adoptions {
    pub(crate) fn connect_worker(&mut self, shared: Arc<Shared>) -> Adopter {
        let (ring, offers) = rings::resident(RING_LEN);
        self.0.push(Offers { ring, count: 0 });
        Adopter { offers, shared }
    }

    /// Takes what published tables have placed. Returns `None` if the worker has no room yet.
    #[inline]
    pub fn offer(&mut self, worker: usize, record: FlowRecord) -> Option<()> {
        let Offers { ring, count } = self.0.get_mut(worker)?;
        ring.push(record).ok().map(|()| *count += 1)
    }

    /// How many offers the workers have yet to take.
    pub fn backlog(&self) -> usize {
        self.0.iter().map(Offers::backlog).sum()
    }

    pub fn watermark(&self) -> Watermark {
        Watermark(self.0.iter().map(|offers| offers.count).collect())
    }

    /// Whether the workers have taken every offer that came before the mark.
    pub fn have_passed(&self, Watermark(counts): &Watermark) -> bool {
        self.0.iter().zip(counts).all(|(now, &then)| now.count - then >= now.backlog() as u64)
    }
}

/// A worker's end.
pub(crate) struct Adopter {
    offers: Consumer<FlowRecord>,
    shared: Arc<Shared>,
}

impl Adopter {
    /// Takes one step. Returns whether there was any to take.
    pub(crate) fn run(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        sink: &mut WorkerSink,
    ) -> bool {
        let offered = self.offers.slots().min(BATCH * BATCHES_PER_STEP);
        // Read after the ring: these records may name backends that only newer tables have.
        if offered == 0 || self.shared.version.load(Ordering::Acquire) != tables.version() {
            return false;
        }
        // An update to a flow's other entry must not be lost, nor crowd out packets.
        if (0..sink.inboxes.len()).any(|worker| sink.is_backed_up(worker)) {
            return false;
        }
        let Ok(step) = self.offers.read_chunk(offered) else { return false };
        for batch in <[_; 2]>::from(step.as_slices()).into_iter().flat_map(|s| s.chunks(BATCH)) {
            pipeline.adopt(tables, sink.now, batch, sink);
        }
        step.commit_all();
        true
    }
}
