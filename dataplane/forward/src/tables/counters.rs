//! Counters that one worker writes and the control thread reads.

use std::{
    num::NonZeroU32,
    ops::Add,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
};

use crate::Millis;

/// Has one writer, so it needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    #[inline(always)]
    pub(crate) fn decrement(&self) {
        self.set(self.get().saturating_sub(1));
    }
}

/// The same in half the room.
#[derive(Default)]
pub(crate) struct ShortCounter(AtomicU32);

impl ShortCounter {
    #[inline(always)]
    pub(crate) fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn set(&self, value: u32) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct Volume {
    packets: Counter,
    bytes: Counter,
}

impl Volume {
    #[inline(always)]
    pub(crate) fn count(&self, len: usize) {
        self.packets.add(1);
        self.bytes.add(len as u64);
    }
}

/// One worker's cache line for one backend of one listener.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct MemberCounters {
    pub(crate) inbound: Volume,
    pub(crate) outbound: Volume,
    pub(crate) new_flows: Counter,
    pub(crate) flows: Counter,
    /// How far the round of NAT ports has got.
    pub(crate) port_cursor: Counter,
    /// When a search last found no free NAT port; 0 for never.
    pub(crate) ports_ran_out: ShortCounter,
    /// Those of `flows` that are closed or reset.
    pub(crate) closed_flows: ShortCounter,
}

const _: () = assert!(size_of::<MemberCounters>() == 64);

impl MemberCounters {
    pub(crate) fn read(&self) -> Traffic {
        Traffic {
            packets_in: self.inbound.packets.get(),
            bytes_in: self.inbound.bytes.get(),
            packets_out: self.outbound.packets.get(),
            bytes_out: self.outbound.bytes.get(),
            new_flows: self.new_flows.get(),
            flows: self.flows.get(),
        }
    }

    /// Only while no worker can reach the counters.
    pub(crate) fn clear(&self) {
        let Self { inbound, outbound, new_flows, flows, port_cursor, .. } = self;
        let volumes = [&inbound.packets, &inbound.bytes, &outbound.packets, &outbound.bytes];
        volumes.into_iter().chain([new_flows, flows, port_cursor]).for_each(|c| c.set(0));
        self.ports_ran_out.set(0);
        self.closed_flows.set(0);
    }
}

/// One worker's, for a backend of a listener or for a label. They are apart, since no packet needs them.
#[derive(Default)]
pub(crate) struct HandshakeCounters {
    pub(crate) unanswered: Counter,
    pub(crate) abandoned: Counter,
    pub(crate) last_unanswered: ShortCounter,
}

impl HandshakeCounters {
    /// Only while no worker can reach the counters.
    pub(crate) fn clear(&self) {
        self.unanswered.set(0);
        self.abandoned.set(0);
    }
}

/// A backend's TCP handshakes in `nat` that never finished, over all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Handshakes {
    /// No answer to the SYN came back from the backend.
    pub unanswered: u64,
    /// The backend answered, and the client did not.
    pub abandoned: u64,
    /// When the latest unanswered one was counted.
    pub last_unanswered: Option<Millis>,
}

impl Handshakes {
    pub(super) fn with(self, worker: &HandshakeCounters) -> Self {
        let unanswered = worker.unanswered.get();
        let last = (unanswered > 0).then(|| Millis(worker.last_unanswered.get()));
        let is_later = |&at: &Millis| self.last_unanswered.is_none_or(|other| other.is_before(at));
        Self {
            unanswered: self.unanswered + unanswered,
            abandoned: self.abandoned + worker.abandoned.get(),
            last_unanswered: last.filter(is_later).or(self.last_unanswered),
        }
    }
}

/// Totals over all workers. "In" is from clients; "out" is to them, which only `nat` sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub packets_in: u64,
    pub bytes_in: u64,
    pub packets_out: u64,
    pub bytes_out: u64,
    pub new_flows: u64,
    /// Flows in the flow tables now.
    pub flows: u64,
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            packets_in: self.packets_in + other.packets_in,
            bytes_in: self.bytes_in + other.bytes_in,
            packets_out: self.packets_out + other.packets_out,
            bytes_out: self.bytes_out + other.bytes_out,
            new_flows: self.new_flows + other.new_flows,
            flows: self.flows + other.flows,
        }
    }
}

/// How many flows a listener has. It outlives the listener's versions.
pub(crate) struct FlowCount {
    /// Tells the listener from any other that has entries.
    pub(crate) serial: NonZeroU32,
    workers: Box<[WorkerFlowCount]>,
    /// Flows of removed backends, which their workers can no longer trace to this listener.
    pub(super) orphaned: Counter,
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct WorkerFlowCount {
    pub(crate) flows: Counter,
    /// See [`Owner::account`](crate::flow::Owner::account). In IPv4's table and in IPv6's.
    pub(super) accounts: [Counter; 2],
    /// With `perPacket`, the next slot of the table.
    pub(crate) turn: Counter,
}

impl FlowCount {
    pub(super) fn new(serial: NonZeroU32, workers: usize) -> Self {
        let workers = (0..workers).map(|_| WorkerFlowCount::default()).collect();
        Self { serial, workers, orphaned: Counter::default() }
    }

    #[inline(always)]
    pub(crate) fn of_worker(&self, worker: usize) -> Option<&WorkerFlowCount> {
        self.workers.get(worker)
    }

    pub(crate) fn total(&self) -> u64 {
        let counted: u64 = self.workers.iter().map(|worker| worker.flows.get()).sum();
        counted.saturating_sub(self.orphaned.get())
    }
}
