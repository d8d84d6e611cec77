//! Poll loops over NIC queues, and the rings that join them to each other, the kernel and the
//! control thread.
//!
//! [`assemble`] makes the three ends: a [`Control`] for the control thread, a [`Seat`] for each
//! worker, and a [`HostPath`] for the thread that serves the taps.

// Workers never panic.
#![deny(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod control;
mod frames;
mod host;
mod link;
mod outlet;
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
    control::Control,
    host::HostPath,
    link::Link,
    stats::{Stats, TableStats},
    worker::{Idle, Seat, Worker},
};
use crate::link::Packet;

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

pub fn assemble(workers: usize, tables: Arc<Tables>) -> (Control, Vec<Seat>, HostPath) {
    let shared = Arc::new(Shared {
        version: CachePadded::new(tables.version().into()),
        tables: ArcSwap::new(tables),
        stopping: CachePadded::default(),
        inboxes: (0..workers).map(|_| ArrayQueue::new(INBOX_LEN)).collect(),
        stats: (0..workers).map(|_| CachePadded::default()).collect(),
    });
    let (mut host_path, from_host) = HostPath::new(shared.clone());
    let mut from_host = Some(from_host);
    let (seats, requests) = (0..workers)
        .map(|index| {
            let (requests, request_reader) = rtrb::RingBuffer::new(REQUESTS_LEN);
            let (shared, to_host) = (shared.clone(), host_path.connect_worker());
            // The first worker sends for the kernel.
            (Seat { index, shared, to_host, from_host: from_host.take(), requests }, request_reader)
        })
        .unzip();
    (Control::new(shared, requests), seats, host_path)
}
