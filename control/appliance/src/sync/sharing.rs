//! What the workers should be doing for flow sync.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use tenbin_forward::Reports;
use tenbin_server::every;
use tokio::sync::watch;

use super::{duties::duty, moves::Moves, peers::Peers, subscribers::Subscribers};
use crate::{
    labels, readiness,
    tables::{Sharing, Tables},
    workers::Clock,
};

const TICK: Duration = Duration::from_millis(10);
/// Longer than any flow's timeout, and well inside the range of the workers' clock.
pub(super) const LOSS_MEMORY: Duration = Duration::from_secs(2 * 86_400);

pub(super) struct Policy {
    pub(super) clock: Clock,
    pub(super) labels: watch::Receiver<Arc<labels::Snapshot>>,
    pub(super) tables: Tables,
    pub(super) readiness: watch::Receiver<readiness::Snapshot>,
    pub(super) peers: watch::Receiver<Peers>,
    pub(super) moves: Arc<Moves>,
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) is_restoring: AtomicBool,
    /// What the tables were last told.
    pub(super) told: watch::Sender<Option<Sharing>>,
}

impl Policy {
    pub(super) fn wants_half_open_flows(&self) -> bool {
        self.moves.is_any_under_way()
    }

    pub(super) fn holds_any(&self, names: &BTreeSet<String>) -> bool {
        self.labels.borrow().held.iter().any(|held| names.contains(held.name()))
    }

    fn tell_workers(&self) {
        let reports = match (self.subscribers.len(), self.wants_half_open_flows()) {
            (0, _) => Reports::Nothing,
            (_, false) => Reports::Established,
            (_, true) => Reports::Everything,
        };
        let (mut awaiting, peers) = (self.moves.moving_labels(), self.peers.borrow());
        awaiting.extend(peers.labels_in_flux().cloned());
        let lost = peers.last_loss().filter(|at| at.elapsed() < LOSS_MEMORY);
        let chassis = tenbin_forward::Sharing {
            reports,
            // A peer that has yet to answer may hold any label.
            awaits_flows: self.is_restoring.load(Relaxed) || peers.has_untried(),
            peer_lost_at: lost.map(|at| (at - self.clock.0).into()),
        };
        let (labels, readiness) = (self.labels.borrow().clone(), self.readiness.borrow().clone());
        let duties = labels.held.iter().filter_map(|held| {
            let (name, preference) = (held.name(), held.settings.preference);
            Some((name.into(), duty(name, preference, readiness.labels.get(name)?, &peers)))
        });
        let sharing = Sharing { chassis, awaiting, duties: duties.collect() };
        if self.told.send_replace(Some(sharing.clone())).as_ref() != Some(&sharing) {
            self.tables.share(sharing);
        }
    }

    /// Until every worker does what is now wanted, or is stuck.
    pub(super) async fn await_workers(&self) {
        self.tell_workers();
        let _ = self.tables.settle().await;
    }

    pub(super) async fn run(self: Arc<Self>) -> Result<()> {
        let mut tick = every(TICK);
        loop {
            tick.tick().await;
            self.tell_workers();
        }
    }
}
