//! Poll loops over NIC queues, and the rings that join them to each other, the kernel and the
//! control thread. [`assemble`] makes them.

// Workers never panic.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod adoptions;
mod bond;
mod capture;
mod control;
mod fair_queue;
mod flow_log;
mod frames;
mod host;
mod housekeeping;
mod intake;
mod layer2;
mod link;
mod links;
mod pacer;
mod queue;
mod raw;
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
    bond::{MAX_MEMBERS, MemberControl},
    capture::{Captured, Captures, Stage},
    control::{Control, View},
    fair_queue::FairQueue,
    flow_log::{FlowLogEvent, FlowLogKind, FlowLogReader},
    host::HostPath,
    housekeeping::Reports,
    layer2::{ADVERT_ETHER_TYPE, Layer2Path},
    link::Link,
    queue::{QueueControl, QueueStats},
    raw::RawPorts,
    scans::FlowScans,
    stats::{Stats, TableStats},
    worker::{Idle, Worker, WorkerRings},
};
use crate::{flow_log::FlowLogWriter, housekeeping::Housekeeping, link::Packet};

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
    /// Each worker's end of the flow log, on its way there.
    flow_logs: Box<[ArrayQueue<FlowLogWriter>]>,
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
        flow_logs: (0..workers).map(|_| ArrayQueue::new(1)).collect(),
    });
    let (mut surveys, mut reports, mut adoptions) = Default::default();
    let mut captures = Captures::default();
    let (host_path, to_host, mut from_host) = HostPath::new(shared.clone(), workers);
    let (seats, requests) = (to_host.into_iter().enumerate())
        .map(|(index, to_host)| {
            let (requests, request_reader) = rings::resident(REQUESTS_LEN);
            let (housekeeping, reports) =
                Housekeeping::connect(shared.clone(), &mut surveys, &mut reports, &mut adoptions);
            let ends = WorkerRings {
                index,
                shared: shared.clone(),
                to_host,
                // The first worker sends for the kernel and the control side.
                from_host: std::mem::take(&mut from_host),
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
