//! Asks the workers for their flows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use tenbin_api::Problem;
use tenbin_forward::{Described, FlowDetail, FlowRecord, Tables, Wanted};
use tenbin_worker::{FlowScans, View};
use tokio::sync::{Mutex, MutexGuard};

const POLL: Duration = Duration::from_millis(1);
/// From each worker. A batch stays in the cache, and holds up no other task for long.
const BATCH: usize = 1024;
const STALL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Scanner {
    scans: Arc<Mutex<FlowScans>>,
    view: View,
}

pub(crate) struct Scan<'a> {
    scans: MutexGuard<'a, FlowScans>,
    view: &'a View,
    is_complete: bool,
    /// The last batch left little or nothing in the rings.
    has_caught_up: bool,
    checked: Instant,
    /// Each worker's, at that time.
    pulses: Vec<u64>,
}

/// It holds a version of the tables, so don't keep it.
pub(crate) struct Batch(pub(crate) Vec<FlowRecord>, pub(crate) Arc<Tables>);

impl Batch {
    pub(crate) fn flows(&self) -> impl Iterator<Item = Described<'_>> {
        self.0.iter().filter_map(|record| self.1.describe(record))
    }

    pub(crate) fn detailed_flows(&self) -> impl Iterator<Item = (Described<'_>, FlowDetail)> {
        self.0.iter().filter_map(|record| Some((self.1.describe(record)?, record.detail())))
    }
}

fn pulses(view: &View) -> Vec<u64> {
    view.stats().map(|stats| stats.pulse.get()).collect()
}

impl Scanner {
    pub(super) fn new(scans: FlowScans, view: View) -> Self {
        Self { scans: Arc::new(scans.into()), view }
    }

    /// Waits for any scan that began earlier.
    pub(crate) async fn begin(&self, wanted: Wanted) -> Scan<'_> {
        let (mut scans, view) = (self.scans.lock().await, &self.view);
        scans.begin(wanted);
        let (checked, pulses) = (Instant::now(), pulses(view));
        Scan { scans, view, is_complete: false, has_caught_up: false, checked, pulses }
    }
}

impl Scan<'_> {
    /// The workers go no further ahead than their rings allow.
    pub(crate) async fn next(&mut self) -> Result<Option<Batch>, Problem> {
        if self.is_complete {
            return Ok(None);
        }
        if self.has_caught_up {
            tokio::time::sleep(POLL).await;
        } else {
            tokio::task::yield_now().await;
        }
        if self.checked.elapsed() > STALL {
            self.checked = Instant::now();
            let before = std::mem::replace(&mut self.pulses, pulses(self.view));
            if before.iter().zip(&self.pulses).any(|(before, now)| before == now) {
                return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "a worker is stuck"));
            }
        }
        let mut records = Vec::with_capacity(BATCH);
        self.is_complete = self.scans.collect_some(BATCH, |&record| records.push(record));
        self.has_caught_up = records.len() < BATCH / 2;
        Ok(Some(Batch(records, self.view.tables())))
    }
}
