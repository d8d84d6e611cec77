//! A device's queue as a worker holds it, and the control side's means to watch it and to take it
//! away for a reset.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arrayvec::ArrayVec;
use bytemuck::TransparentWrapper;
use crossbeam_utils::CachePadded;
use dpdk::{Mbuf, Queue};
use rtrb::{Consumer, Producer, RingBuffer};
use tenbin_forward::{BURST, Counter};

#[derive(Default)]
pub struct QueueStats {
    /// Packets that the device took.
    pub sent: Counter,
    /// Times that it left some.
    pub refusals: Counter,
    /// Turns after which a whole queue's worth had been received, and still more waited.
    pub backlogs: Counter,
}

#[derive(Default)]
struct Shared {
    stats: CachePadded<QueueStats>,
    is_recalled: AtomicBool,
}

/// The control side's end.
pub struct QueueControl {
    shared: Arc<Shared>,
    recalled: Consumer<Queue>,
    restored: Producer<Queue>,
}

impl QueueControl {
    pub fn stats(&self) -> &QueueStats {
        &self.shared.stats
    }

    /// Asks the worker for the queue. Call it until it gives that, which takes about a millisecond.
    pub fn recall(&mut self) -> Option<Queue> {
        self.shared.is_recalled.store(true, Relaxed);
        self.recalled.pop().ok()
    }

    /// For a queue that was recalled.
    pub fn restore(&mut self, queue: Queue) {
        self.shared.is_recalled.store(false, Relaxed);
        let _ = self.restored.push(queue);
    }
}

/// While it is recalled, it receives nothing and takes nothing.
pub(crate) struct WorkerQueue {
    queue: Option<Queue>,
    shared: Arc<Shared>,
    recalled: Producer<Queue>,
    restored: Consumer<Queue>,
}

impl WorkerQueue {
    pub(crate) fn new(queue: Queue) -> (Self, QueueControl) {
        let (shared, [out, back]) = (Arc::<Shared>::default(), [1, 1].map(RingBuffer::new));
        (
            Self { queue: Some(queue), shared: shared.clone(), recalled: out.0, restored: back.1 },
            QueueControl { shared, recalled: out.1, restored: back.0 },
        )
    }

    pub(crate) fn follow_control(&mut self) {
        match self.queue.take() {
            None => self.queue = self.restored.pop().ok(),
            Some(queue) if self.shared.is_recalled.load(Relaxed) => drop(self.recalled.push(queue)),
            kept => self.queue = kept,
        }
    }

    #[inline(always)]
    pub(crate) fn get(&mut self) -> Option<&mut Queue> {
        self.queue.as_mut()
    }

    #[inline(always)]
    pub(crate) fn stats(&self) -> &QueueStats {
        &self.shared.stats
    }

    /// Returns how many the device took. The others stay.
    #[inline(always)]
    pub(crate) fn transmit(
        &mut self,
        packets: &mut ArrayVec<impl TransparentWrapper<Mbuf>, BURST>,
    ) -> u64 {
        let offered = packets.len();
        let Some(queue) = &mut self.queue else { return 0 };
        queue.transmit_wrapped(packets);
        let (stats, sent) = (self.stats(), (offered - packets.len()) as u64);
        stats.sent.add(sent);
        stats.refusals.add((!packets.is_empty()).into());
        sent
    }
}
