//! A chassis without DPDK: real pipelines, joined by a plain queue, on a clock that its user winds.
//! It panics as soon as a packet is not accounted for.

mod tally;

use std::sync::Arc;

use tenbin_forward::{
    BURST, Builder, Burst, Capacity, Flow, FlowDetail, FlowRecord, FlowScan, HeapBuffer,
    InstructionSet, Millis, Origin, Pipeline, Steering, Tables, Usage, Wanted, vlan::Trunk,
};

pub use self::tally::Tally;

/// The same as `tenbin replay`'s, so that both choose the same NAT ports.
pub const SEED: [u8; 32] = [0; 32];

/// The frames that one step sent.
pub type Sent = Vec<(Origin, Vec<u8>)>;

pub struct Simulator {
    pub builder: Builder,
    pub tally: Tally,
    /// As if the rings between workers were full, for all but packets.
    pub loses_updates: bool,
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
        let mut simulator = Self {
            builder,
            tally,
            loses_updates: false,
            tables,
            steering,
            pipelines: vec![],
            now,
            received: 0,
        };
        simulator.restart(capacity);
        simulator
    }

    /// Starts each worker afresh.
    pub fn restart(&mut self, capacity: Capacity) {
        let pipeline = |worker| Pipeline::new(worker, self.steering.clone(), capacity, SEED);
        self.pipelines = (0..self.steering.workers()).map(pipeline).collect();
        self.tally.flows = 0;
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

    /// The same as a busy worker would: each burst is prepared before the one before it is completed.
    pub fn receive_overlapped(&mut self, queue: usize, frames: &[Vec<u8>]) -> Sent {
        self.receive_on_trunk(queue, frames, &Trunk::new([(0, None)]))
    }

    /// The same for frames that may have tags. All must be the trunk's.
    pub fn receive_on_trunk(&mut self, queue: usize, frames: &[Vec<u8>], trunk: &Trunk) -> Sent {
        self.received += frames.len();
        let (queue, mut waiting) = (queue % self.pipelines.len(), Burst::default());
        let pipeline = &mut self.pipelines[queue];
        for frames in frames.chunks(BURST).chain([&[][..]]) {
            let mut burst = Burst::default();
            burst.packets_mut().extend(frames.iter().map(|frame| HeapBuffer::new(frame)));
            pipeline.prepare_on_trunk(&self.tables, 0, trunk, &mut burst);
            pipeline.complete(
                &self.tables,
                self.now,
                &mut waiting,
                burst.packets(),
                &mut self.tally,
            );
            waiting = burst;
        }
        self.settle()
    }

    pub fn set_instruction_set(&mut self, set: InstructionSet) {
        self.pipelines.iter_mut().for_each(|pipeline| pipeline.set_instruction_set(set));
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

    /// `None` if the label has no place for the flow. Version 1 of flow sync carries no detail.
    pub fn adopt(&mut self, label: &str, flow: &Flow, detail: Option<FlowDetail>) -> Option<Sent> {
        let (worker, record) = self.tables.place(label, flow, &self.steering)?;
        let record = detail.map_or(record, |detail| record.with_detail(detail));
        self.pipelines[worker].adopt(&self.tables, self.now, &[record], &mut self.tally);
        Some(self.settle())
    }

    pub fn scan(&mut self, wanted: Wanted) -> Vec<FlowRecord> {
        let mut records = vec![];
        for pipeline in &mut self.pipelines {
            let scan = &mut FlowScan::new(wanted);
            while !pipeline.scan(scan, &self.tables, 10, |record| records.push(record)) {}
        }
        records
    }

    fn settle(&mut self) -> Sent {
        while let Some((worker, handoff)) = self.tally.handoffs.pop_front() {
            if !self.loses_updates || handoff.packet().is_some() {
                self.pipelines[worker].accept(&self.tables, self.now, handoff, &mut self.tally);
            }
        }
        let Tally { forwarded, to_host, dropped, .. } = &self.tally;
        let settled = forwarded + to_host.len() + dropped.values().sum::<usize>();
        assert_eq!(self.received, settled + self.held(), "a packet is not accounted for");
        std::mem::take(&mut self.tally.frames)
    }
}
