//! A chassis without DPDK: real pipelines, joined by a plain queue, on a clock that its user winds.
//! It panics as soon as a packet is not accounted for.

mod tally;

use std::sync::Arc;

use tenbin_forward::{
    Builder, Capacity, Flow, HeapBuffer, Millis, Origin, Pin, Pipeline, Steering, Survey, Tables,
    Usage, Wanted,
};

pub use self::tally::Tally;

/// The same as `tenbin replay`'s, so that both choose the same NAT ports.
pub const SEED: [u8; 32] = [0; 32];

/// The frames that one step sent.
pub type Sent = Vec<(Origin, Vec<u8>)>;

pub struct Simulator {
    pub builder: Builder,
    pub tally: Tally,
    tables: Arc<Tables>,
    steering: Arc<Steering>,
    pipelines: Vec<Pipeline<HeapBuffer>>,
    now: Millis,
    received: usize,
}

impl Simulator {
    pub fn new(steering: Arc<Steering>, capacity: Capacity, now: Millis) -> Self {
        let (mut builder, tally) = (Builder::new(steering.workers()), Tally::default());
        let tables = builder.build();
        let mut simulator =
            Self { builder, tally, tables, steering, pipelines: vec![], now, received: 0 };
        simulator.restart(capacity);
        simulator
    }

    /// Starts each worker afresh.
    pub fn restart(&mut self, capacity: Capacity) {
        let pipeline = |worker| Pipeline::new(worker, self.steering.clone(), capacity, SEED);
        self.pipelines = (0..self.steering.workers()).map(pipeline).collect();
    }

    /// Gives the workers what the builder has now.
    pub fn swap(&mut self) {
        self.tables = self.builder.build();
        self.builder.release_retired();
    }

    pub fn tables(&self) -> &Tables {
        &self.tables
    }

    pub fn now(&self) -> Millis {
        self.now
    }

    pub fn received(&self) -> usize {
        self.received
    }

    /// One for each worker.
    pub fn usages(&self) -> impl ExactSizeIterator<Item = Usage> {
        self.pipelines.iter().map(Pipeline::usage)
    }

    pub fn entries(&self) -> usize {
        self.usages().map(|usage| usage.ipv4.entries + usage.ipv6.entries).sum()
    }

    pub fn refused_adoptions(&self) -> u64 {
        self.pipelines.iter().map(Pipeline::refused_adoptions).sum()
    }

    pub fn held(&self) -> usize {
        self.usages().map(|usage| usage.held).sum()
    }

    /// Delivers the frames as one burst. Queues are counted round and round.
    pub fn receive(&mut self, queue: usize, frames: &[Vec<u8>]) -> Sent {
        self.received += frames.len();
        let (queue, burst) =
            (queue % self.pipelines.len(), frames.iter().map(|f| HeapBuffer::new(f)));
        self.pipelines[queue].process(&self.tables, self.now, 0, burst, &mut self.tally);
        self.settle()
    }

    pub fn probe(&mut self, frame: &[u8]) -> Sent {
        self.pipelines[0].send_probe(
            &self.tables,
            self.now,
            HeapBuffer::new(frame),
            &mut self.tally,
        );
        self.settle()
    }

    pub fn wait(&mut self, millis: u32) -> Sent {
        self.now = self.now + millis;
        for pipeline in &mut self.pipelines {
            pipeline.maintain(&self.tables, self.now, &mut self.tally);
        }
        self.settle()
    }

    /// Drops what is held.
    pub fn flush(&mut self) {
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.flush(&mut self.tally));
        self.settle();
    }

    /// `None` if the label has no place for the flow.
    pub fn adopt(&mut self, label: &str, flow: &Flow) -> Option<()> {
        let (worker, pin) = self.tables.place(label, flow, &self.steering)?;
        self.pipelines[worker].adopt(&self.tables, self.now, &[pin], &mut self.tally);
        self.settle();
        Some(())
    }

    pub fn survey(&mut self, wanted: Wanted) -> Vec<Pin> {
        let mut pins = vec![];
        for pipeline in &mut self.pipelines {
            let survey = &mut Survey::new(wanted);
            while !pipeline.survey(survey, &self.tables, 10, |pin| pins.push(pin)) {}
        }
        pins
    }

    fn settle(&mut self) -> Sent {
        while let Some((worker, handoff)) = self.tally.handoffs.pop_front() {
            self.pipelines[worker].accept(&self.tables, self.now, handoff, &mut self.tally);
        }
        let Tally { forwarded, to_host, dropped, .. } = &self.tally;
        let settled = forwarded + to_host.len() + dropped.values().sum::<usize>();
        assert_eq!(self.received, settled + self.held(), "a packet is not accounted for");
        std::mem::take(&mut self.tally.frames)
    }
}
