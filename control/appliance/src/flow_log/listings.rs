//! When the open flows are listed, which of them, and how fast.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tenbin_worker::{FlowLogEvent, FlowLogReader};

use crate::config;

/// Listings get one part in this many of an output's rate.
const RATE_DIVISOR: u32 = 4;
/// Time in which no flow was taken earns no more than this.
const LONGEST_CREDIT: Duration = Duration::from_millis(100);

/// Which of the listed flows get a record.
#[derive(Default)]
pub(super) struct Selection {
    /// Those that this chassis is known to carry.
    pub(super) own_flows: bool,
    /// Every flow of these.
    pub(super) labels: BTreeSet<String>,
}

/// One listing runs at a time, and to its end, so that every flow gets its turn.
pub(super) struct Listings {
    pub(super) current: Selection,
    pub(super) next: Selection,
    period_began: Instant,
    paced_until: Instant,
}

impl Listings {
    pub(super) fn new() -> Self {
        let (current, next, now) = (Selection::default(), Selection::default(), Instant::now());
        Self { current, next, period_began: now, paced_until: now }
    }

    /// Begins a listing if one is due, and takes as many flows as the pace allows.
    pub(super) fn take(
        &mut self,
        reader: &mut FlowLogReader,
        settings: &config::FlowLog,
        into: &mut Vec<FlowLogEvent>,
    ) {
        let now = Instant::now();
        if now - self.period_began >= Duration::from_secs(settings.active_timeout_seconds.into()) {
            (self.period_began, self.next.own_flows) = (now, true);
        }
        if (self.next.own_flows || !self.next.labels.is_empty()) && !reader.is_listing() {
            self.current = std::mem::take(&mut self.next);
            reader.begin_listing();
        }
        let each = Duration::from_secs(RATE_DIVISOR.into()) / settings.max_records_per_second;
        let credit = (now - self.paced_until).min(LONGEST_CREDIT);
        let count = u32::try_from(credit.as_nanos() / each.as_nanos()).unwrap_or(0);
        self.paced_until = now - (credit - each * count);
        reader.take_listed(count as usize, into);
    }
}
