//! Counters that one worker writes and the control thread reads.

use std::{
    ops::Add,
    sync::{
        OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
};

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
    /// When a search last found no free NAT port, plus one; 0 for never.
    pub(crate) ports_ran_out: Counter,
}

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
        let Self { inbound, outbound, new_flows, flows, ports_ran_out } = self;
        let volumes = [&inbound.packets, &inbound.bytes, &outbound.packets, &outbound.bytes];
        volumes.into_iter().chain([new_flows, flows, ports_ran_out]).for_each(|c| c.set(0));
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

/// How many flows a listener has, for `maxFlows`. It outlives the listener's versions.
pub(crate) struct Census {
    shares: Box<[Share]>,
    /// Flows of removed backends, which their workers can no longer trace to this listener.
    pub(crate) orphaned: Counter,
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Share {
    pub(crate) flows: Counter,
    /// A ring of the flow-table slots of unproven flows: those that give way at the limit.
    candidates: OnceLock<Box<[AtomicU32]>>,
    pushed: Counter,
    popped: Counter,
}

impl Census {
    const MAX_CANDIDATES: u32 = 8192;

    pub(crate) fn new(workers: usize) -> Self {
        Self {
            shares: (0..workers).map(|_| Share::default()).collect(),
            orphaned: Counter::default(),
        }
    }

    /// Makes the rings, when the listener first gets a limit.
    pub(crate) fn prepare_for(&self, max_flows: u32) {
        let len = max_flows.saturating_mul(2).clamp(256, Self::MAX_CANDIDATES);
        for share in &self.shares {
            share.candidates.get_or_init(|| (0..len).map(|_| AtomicU32::new(0)).collect());
        }
    }

    #[inline]
    pub(crate) fn share(&self, worker: usize) -> Option<&Share> {
        self.shares.get(worker)
    }

    pub(crate) fn flows(&self) -> u64 {
        let counted: u64 = self.shares.iter().map(|share| share.flows.get()).sum();
        counted.saturating_sub(self.orphaned.get())
    }
}

impl Share {
    /// Overwrites the oldest candidate when the ring is full.
    #[inline]
    pub(crate) fn push_candidate(&self, slot: u32) {
        if let Some(cell) = self.cell(self.pushed.get()) {
            cell.store(slot, Relaxed);
            self.pushed.add(1);
        }
    }

    /// The oldest candidate, whose slot may hold another flow by now.
    pub(crate) fn pop_candidate(&self) -> Option<u32> {
        let (pushed, len) = (self.pushed.get(), self.candidates.get()?.len() as u64);
        let oldest = self.popped.get().max(pushed.saturating_sub(len));
        let cell = self.cell(oldest).filter(|_| oldest < pushed)?;
        self.popped.set(oldest + 1);
        Some(cell.load(Relaxed))
    }

    #[inline]
    fn cell(&self, position: u64) -> Option<&AtomicU32> {
        let ring = self.candidates.get()?;
        ring.get(usize::try_from(position).ok()?.checked_rem(ring.len())?)
    }
}
