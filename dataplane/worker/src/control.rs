//! The control thread's end: it publishes tables, frees the old ones, and reads what workers say.

use std::sync::{Arc, atomic::Ordering};

use tenbin_forward::{Request, Tables};

use crate::{FlowLogReader, Shared, Stats};

/// Dropping it tells the workers and the host path to stop.
pub struct Control {
    shared: Arc<Shared>,
    /// Kept until no worker has them, so that a worker's reference is never the last.
    retired: Vec<Arc<Tables>>,
    requests: Vec<rtrb::Consumer<Request>>,
    flow_log: Option<FlowLogReader>,
    swaps: u64,
    freed: u64,
}

impl Control {
    pub(crate) fn new(shared: Arc<Shared>, requests: Vec<rtrb::Consumer<Request>>) -> Self {
        let flow_log = Some(FlowLogReader::new(shared.clone()));
        Self { shared, retired: vec![], requests, flow_log, swaps: 0, freed: 0 }
    }

    /// Each worker takes the tables up between two bursts.
    pub fn publish(&mut self, tables: Arc<Tables>) {
        let version = tables.version();
        self.retired.push(self.shared.tables.swap(tables));
        self.shared.version.store(version, Ordering::Release);
        self.swaps += 1;
    }

    /// Frees the versions that every worker has left.
    pub fn reclaim(&mut self) {
        for tables in std::mem::take(&mut self.retired) {
            match Arc::try_unwrap(tables) {
                Ok(_last) => self.freed += 1,
                Err(in_use) => self.retired.push(in_use),
            }
        }
    }

    pub fn view(&self) -> View {
        View(self.shared.clone())
    }

    /// Whether every worker forwards with the latest tables.
    pub fn is_settled(&self) -> bool {
        self.view().have_reached(self.shared.version.load(Ordering::Relaxed))
    }

    pub fn swaps(&self) -> u64 {
        self.swaps
    }

    /// How many versions [`reclaim`](Self::reclaim) has freed.
    pub fn freed(&self) -> u64 {
        self.freed
    }

    pub fn take_requests(&mut self) -> Vec<Request> {
        let rings = self.requests.iter_mut();
        rings.filter_map(|ring| ring.read_chunk(ring.slots()).ok()).flatten().collect()
    }

    /// `None` once it has been taken.
    pub fn take_flow_log(&mut self) -> Option<FlowLogReader> {
        self.flow_log.take()
    }

    /// One for each worker.
    pub fn stats(&self) -> impl Iterator<Item = &Stats> + Clone {
        self.shared.stats.iter().map(|stats| &**stats)
    }

    pub fn is_stopping(&self) -> bool {
        self.view().is_stopping()
    }

    pub fn stop(&self) {
        self.view().stop();
    }
}

/// What any task on the control side may read of the workers.
#[derive(Clone)]
pub struct View(Arc<Shared>);

impl View {
    /// The latest. Holding them delays the reuse of removed backends' slots.
    pub fn tables(&self) -> Arc<Tables> {
        self.0.tables.load_full()
    }

    /// Whether every worker forwards with this version of the tables, or a later one.
    pub fn have_reached(&self, version: u64) -> bool {
        self.stats().all(|stats| stats.tables_version.get() >= version)
    }

    pub fn stats(&self) -> impl Iterator<Item = &Stats> {
        self.0.stats.iter().map(|stats| &**stats)
    }

    pub fn is_stopping(&self) -> bool {
        self.0.stopping.load(Ordering::Relaxed)
    }

    /// Tells the workers and the host path to stop.
    pub fn stop(&self) {
        self.0.stopping.store(true, Ordering::Relaxed);
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.stop();
    }
}
