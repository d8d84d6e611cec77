//! Flows between the workers and the control side: surveys, reports and adoptions.
//!
//! A worker runs its errands once a millisecond, and each has a budget, so that they take a few
//! percent of its time however many flows there are.

use std::sync::{Arc, atomic::Ordering};

use rtrb::{Consumer, Producer};
use tenbin_forward::{Millis, Pin, Pipeline, Survey, Tables, Wanted};

use crate::{INBOX_LEN, Shared, link::Packet, outlet::WorkerOutlet};

const ORDERS_LEN: usize = 16;
const FINDINGS_LEN: usize = 16_384;
const REPORTS_LEN: usize = 32_768;
const ADOPTIONS_LEN: usize = 16_384;
const SURVEY_EFFORT: usize = 1024;
const ADOPTION_BATCH: usize = 16;
const ADOPTION_BATCHES: usize = 18;

enum Finding {
    Begun(u64),
    Flow(Pin),
    Ended,
}

/// The control side's end of the surveys. A new one replaces any that is under way.
#[derive(Default)]
pub struct Surveys {
    number: u64,
    workers: Vec<Surveyor>,
}

struct Surveyor {
    orders: Producer<(u64, Wanted)>,
    findings: Consumer<Finding>,
    unsent: Option<Wanted>,
    has_begun: bool,
    has_ended: bool,
}

impl Surveys {
    pub fn begin(&mut self, wanted: Wanted) {
        self.number += 1;
        for worker in &mut self.workers {
            (worker.unsent, worker.has_begun, worker.has_ended) = (Some(wanted), false, false);
        }
    }

    /// Passes on what has been found, and returns whether that was all.
    pub fn collect(&mut self, mut found: impl FnMut(&Pin)) -> bool {
        for worker in &mut self.workers {
            worker.unsent.take_if(|&mut wanted| worker.orders.push((self.number, wanted)).is_ok());
            for finding in worker.findings.read_chunk(worker.findings.slots()).into_iter().flatten()
            {
                match finding {
                    Finding::Begun(number) => worker.has_begun = number == self.number,
                    Finding::Flow(pin) if worker.has_begun => found(&pin),
                    Finding::Flow(_) => {}
                    Finding::Ended => worker.has_ended = worker.has_begun,
                }
            }
        }
        self.workers.iter().all(|worker| worker.has_ended)
    }
}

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
pub(crate) struct Errands {
    orders: Consumer<(u64, Wanted)>,
    findings: Producer<Finding>,
    survey: Option<Survey>,
    adoptions: Consumer<Pin>,
    shared: Arc<Shared>,
}

impl Errands {
    pub(crate) fn connect(
        shared: Arc<Shared>,
        surveys: &mut Surveys,
        Reports(reports): &mut Reports,
        Adoptions(offers): &mut Adoptions,
    ) -> (Self, Producer<Pin>) {
        let (order_writer, orders) = crate::rings::resident(ORDERS_LEN);
        let (findings, finding_reader) = crate::rings::resident(FINDINGS_LEN);
        let (report_writer, report_reader) = crate::rings::resident(REPORTS_LEN);
        let (offer_writer, adoptions) = crate::rings::resident(ADOPTIONS_LEN);
        surveys.workers.push(Surveyor {
            orders: order_writer,
            findings: finding_reader,
            unsent: None,
            has_begun: false,
            has_ended: true,
        });
        reports.push(report_reader);
        offers.push(offer_writer);
        (Self { orders, findings, survey: None, adoptions, shared }, report_writer)
    }

    /// Returns whether there was anything to do.
    pub(crate) fn run(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        now: Millis,
        outlet: &mut WorkerOutlet,
    ) -> bool {
        self.survey(pipeline, tables) | self.adopt(pipeline, tables, now, outlet)
    }

    fn survey(&mut self, pipeline: &mut Pipeline<Packet>, tables: &Tables) -> bool {
        let is_idle = self.survey.is_none() && self.orders.is_empty();
        // With this much room, no push below can fail.
        if is_idle || self.findings.slots() < SURVEY_EFFORT {
            return false;
        }
        let mut tell = |finding| drop(self.findings.push(finding));
        if let Ok((number, wanted)) = self.orders.pop() {
            self.survey = Some(Survey::new(wanted));
            tell(Finding::Begun(number));
        }
        let is_complete = |survey: &mut _| {
            pipeline.survey(survey, tables, SURVEY_EFFORT, |pin| tell(Finding::Flow(pin)))
        };
        if self.survey.take_if(is_complete).is_some() {
            tell(Finding::Ended);
        }
        true
    }

    fn adopt(
        &mut self,
        pipeline: &mut Pipeline<Packet>,
        tables: &Tables,
        now: Millis,
        outlet: &mut WorkerOutlet,
    ) -> bool {
        let offered = self.adoptions.slots().min(ADOPTION_BATCH * ADOPTION_BATCHES);
        // Read after the ring: these pins may name backends that only newer tables have.
        if offered == 0 || self.shared.version.load(Ordering::Acquire) != tables.version() {
            return false;
        }
        for done in (0..offered).step_by(ADOPTION_BATCH) {
            // A twin's note must not be lost, nor crowd out packets.
            if self.shared.inboxes.iter().any(|inbox| inbox.len() > INBOX_LEN / 4) {
                break;
            }
            let Ok(batch) = self.adoptions.read_chunk(ADOPTION_BATCH.min(offered - done)) else {
                break;
            };
            for pins in <[_; 2]>::from(batch.as_slices()) {
                pipeline.adopt(tables, now, pins, outlet);
            }
            batch.commit_all();
        }
        true
    }
}
