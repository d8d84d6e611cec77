//! Poll loops over NIC queues, and the rings that join them to each other, the kernel and the
//! control thread. [`assemble`] makes them.

// Workers never panic.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod adoptions;
mod capture;
mod control;
mod frames;
mod host;
mod housekeeping;
mod intake;
mod link;
mod pacer;
mod rings;
mod scans;
mod sink;
mod stats;
mod worker;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64},
};

use arc_swap::ArcSwap;
use crossbeam_queue::ArrayQueue;
use crossbeam_utils::CachePadded;
use tenbin_forward::{BURST, Handoff, Pipeline, Tables};

pub use self::{
    adoptions::{Adoptions, Watermark},
    capture::{Captured, Captures, Stage},
    control::{Control, View},
    host::HostPath,
    housekeeping::Reports,
    link::Link,
    scans::FlowScans,
    stats::{Stats, TableStats},
    worker::{Idle, Worker, WorkerRings},
};
use crate::{housekeeping::Housekeeping, link::Packet};

#[deprecated = "renamed to `FlowScans`"]
pub type Surveys = FlowScans;
#[deprecated = "renamed to `WorkerRings`"]
pub type Seat = WorkerRings;

const INBOX_LEN: usize = 4096;
const REQUESTS_LEN: usize = 256;

/// The most buffers that one worker keeps from a pool, besides those in the device's queues.
pub const BUFFERS_PER_WORKER: usize = Pipeline::<Packet>::MAX_HELD + INBOX_LEN + 4 * BURST;

struct Shared {
    tables: ArcSwap<Tables>,
    /// The version in `tables`, which a worker can check with one plain load.
    version: CachePadded<AtomicU64>,
    stopping: CachePadded<AtomicBool>,
    inboxes: Box<[ArrayQueue<Handoff<Packet>>]>,
    stats: Box<[CachePadded<Stats>]>,
}

/// Both ends of every ring.
pub struct Assembly {
    pub control: Control,
    pub surveys: FlowScans,
    pub reports: Reports,
    pub adoptions: Adoptions,
    pub captures: Captures,
    /// For the thread that serves the taps.
    pub host_path: HostPath,
    /// One for each worker.
    pub seats: Vec<WorkerRings>,
}

pub fn assemble(workers: usize, tables: Arc<Tables>) -> Assembly {
    let shared = Arc::new(Shared {
        version: CachePadded::new(tables.version().into()),
        tables: ArcSwap::new(tables),
        stopping: CachePadded::default(),
        inboxes: (0..workers).map(|_| ArrayQueue::new(INBOX_LEN)).collect(),
        stats: (0..workers).map(|_| CachePadded::default()).collect(),
    });
    let (mut surveys, mut reports, mut adoptions) = Default::default();
    let mut captures = Captures::default();
    let (mut host_path, from_host) = HostPath::new(shared.clone());
    let mut from_host = Some(from_host);
    let (seats, requests) = (0..workers)
        .map(|index| {
            let (requests, request_reader) = rings::resident(REQUESTS_LEN);
            let (housekeeping, reports) =
                Housekeeping::connect(shared.clone(), &mut surveys, &mut reports, &mut adoptions);
            let ends = WorkerRings {
                index,
                shared: shared.clone(),
                to_host: host_path.connect_worker(),
                // The first worker sends for the kernel.
                from_host: from_host.take(),
                requests,
                reports,
                housekeeping,
                recorder: captures.connect_worker(),
            };
            (ends, request_reader)
        })
        .unzip();
    let control = Control::new(shared, requests);
    Assembly { control, surveys, reports, adoptions, captures, host_path, seats }
}
