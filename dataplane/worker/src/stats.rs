//! What each worker counts.

use strum::EnumCount;
use tenbin_forward::{Counter, DropReason, HostKind, TableUsage};

/// Over all workers, `received` is `forwarded`, `to_host` and `dropped`, plus what is `held`, in
/// a burst that is under way, or between two workers.
#[derive(Debug, Default)]
pub struct Stats {
    pub received: Counter,
    pub forwarded: Counter,
    pub generated: Counter,
    pub handed_off: Counter,
    pub from_host: Counter,
    pub held: Counter,
    pub busy_nanoseconds: Counter,
    pub tables_version: Counter,
    /// Grows about once a millisecond, unless the worker is stuck.
    pub pulse: Counter,
    /// Changes to flows that found their ring full.
    pub lost_reports: Counter,
    /// Likewise for the packets of a capture.
    pub capture_misses: Counter,
    /// Likewise for updates from one entry of a NAT flow to the other, on another worker.
    pub lost_updates: Counter,
    /// Likewise for the flow log's events.
    pub lost_flow_log_events: Counter,
    pub ipv4: TableStats,
    pub ipv6: TableStats,
    to_host: [Counter; HostKind::COUNT],
    dropped: Drops,
}

#[derive(Debug)]
struct Drops([Counter; DropReason::COUNT]);

impl Default for Drops {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Counter::default()))
    }
}

impl Stats {
    pub fn to_host(&self, kind: HostKind) -> u64 {
        self.to_host.get(kind as usize).map_or(0, Counter::get)
    }

    pub fn dropped(&self, reason: DropReason) -> u64 {
        self.dropped.0.get(reason as usize).map_or(0, Counter::get)
    }

    pub(crate) fn count_to_host(&self, kind: HostKind) {
        self.to_host.get(kind as usize).inspect(|counter| counter.add(1));
    }

    pub(crate) fn count_drops(&self, reason: DropReason, count: u64) {
        self.dropped.0.get(reason as usize).inspect(|counter| counter.add(count));
    }
}

/// A copy of [`TableUsage`] that the control thread can read.
#[derive(Debug, Default)]
pub struct TableStats {
    pub entries: Counter,
    pub capacity: Counter,
    pub evictions: Counter,
    pub unpinned: Counter,
}

impl TableStats {
    pub(crate) fn copy(&self, usage: TableUsage) {
        self.entries.set(usage.entries as u64);
        self.capacity.set(usage.capacity as u64);
        self.evictions.set(usage.evictions);
        self.unpinned.set(usage.unpinned);
    }
}
