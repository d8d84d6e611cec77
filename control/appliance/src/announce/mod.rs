//! The announcer: it gathers the facts that readiness reads, and keeps each label's routes, and
//! its part in elections, as readiness says. It reads only snapshots, so it waits for nothing.

mod label;
mod routes;
mod table;
mod withdrawals;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_server::{Supervisor, Watchdog, every};
use tokio::sync::watch;
use tracing::info;

use self::label::{ChassisFacts, LabelFacts, Tracker};
pub(crate) use self::table::RouteTable;
use crate::{
    kernel, labels, layer2::Layer2, readiness, routing::Hearing, sync::FlowSync, tables,
    workers::Vitals,
};

const TICK: Duration = Duration::from_millis(10);
/// A longer gap between two reviews means that the process was stopped.
const PAUSE: Duration = Duration::from_secs(1);

/// What operators have asked of the labels.
#[derive(Default)]
pub(crate) struct Orders {
    pub(crate) drained: BTreeSet<String>,
    /// A reload is removing these.
    pub(crate) leaving: BTreeSet<String>,
    pub(crate) is_stopping: bool,
}

pub(crate) struct Announcer {
    pub(crate) labels: watch::Receiver<Arc<labels::Snapshot>>,
    pub(crate) kernel: watch::Receiver<kernel::Snapshot>,
    pub(crate) vitals: watch::Receiver<Vitals>,
    pub(crate) tables: watch::Receiver<Arc<tables::Snapshot>>,
    pub(crate) hearing: watch::Receiver<[Hearing; 2]>,
    pub(crate) sync: FlowSync,
    pub(crate) orders: watch::Receiver<Orders>,
    pub(crate) routes: RouteTable,
    pub(crate) layer2: Layer2,
    pub(crate) readiness: watch::Sender<readiness::Snapshot>,
}

impl Announcer {
    pub(crate) fn start(self, supervisor: &Supervisor) {
        supervisor.spawn("announcer", self.run(supervisor.watchdog("announcer")));
    }

    async fn run(mut self, watchdog: Watchdog) -> Result<()> {
        let (mut trackers, mut tick, mut reviewed) = (HashMap::new(), every(TICK), Instant::now());
        loop {
            // The tables' thread publishes at this pace too, so each review puts the next one off.
            tokio::select! {
                _ = tick.tick() => {}
                Ok(()) = self.tables.changed() => {}
                Ok(()) = self.routes.progress.changed() => {}
                Ok(()) = self.orders.changed() => {}
            }
            tick.reset_after(2 * TICK);
            let was_paused = std::mem::replace(&mut reviewed, Instant::now()).elapsed() > PAUSE;
            self.review(&mut trackers, was_paused);
            watchdog.feed();
        }
    }

    fn review(&mut self, trackers: &mut HashMap<String, Tracker>, was_paused: bool) {
        // In this order, so that the labels are no older than the tables.
        let (tables, labels) = (self.tables.borrow().clone(), self.labels.borrow().clone());
        let (kernel, vitals) = (self.kernel.borrow().clone(), self.vitals.borrow().clone());
        let chassis = ChassisFacts {
            now: Instant::now(),
            faults: label::faults(&kernel, &vitals),
            lacks_gateway: kernel.lacks_gateway,
            hearing: self.hearing.borrow().clone(),
            confirm_limit: labels.chassis.routing.confirm_limit(),
            was_paused,
        };
        let links =
            kernel.network.ports.iter().zip(&vitals.links).map(|(port, &link)| port.up && link);
        self.layer2.listen(&labels.chassis, links, vitals.is_flooded);
        let (orders, progress) = (self.orders.borrow(), self.routes.progress.borrow().clone());
        let settled = tables.settled.as_ref().filter(|_| !self.sync.is_restoring());

        let (mut old, mut announcements, mut all) =
            (std::mem::take(trackers), BTreeMap::new(), BTreeMap::new());
        for held in labels.held.iter().filter(|held| held.lacking.is_none()) {
            let name = held.name();
            let facts = LabelFacts {
                held,
                settled: settled.and_then(|settled| settled.labels.get(name)).map(Arc::as_ref),
                is_probed: settled.is_some_and(|settled| settled.probed.contains(name)),
                outages: settled.and_then(|settled| settled.outages.get(name)),
                counts: tables.health.counts(name),
                holders: self.sync.holders(held),
                layer2_impairments: self.layer2.impairments(&held.settings),
                is_drained: orders.drained.contains(name),
                is_leaving: orders.is_stopping || orders.leaving.contains(name),
                progress: progress.get(name),
            };
            let (name, mut tracker) =
                old.remove_entry(name).unwrap_or_else(|| (name.into(), Tracker::default()));
            let (announcement, mut readiness) = tracker.review(&chassis, &facts, self.sync.moves());
            let addresses = (&announcement.vips, &announcement.nat_addresses[..]);
            let outcome = self.layer2.elect(&held.settings, addresses, announcement.metrics);
            readiness.set_answerers(outcome.answers, outcome.answered_by);
            announcements.insert(name.clone(), announcement);
            all.insert(name.clone(), readiness);
            trackers.insert(name, tracker);
        }
        self.routes.set(announcements);
        self.layer2.announce();
        self.publish(
            tables.settled.as_ref().map_or(tables.revision, |settled| settled.labels.revision),
            all,
        );
    }

    fn publish(&self, revision: u64, all: BTreeMap<String, readiness::LabelReadiness>) {
        self.readiness.send_if_modified(|snapshot| {
            let has_changed = *snapshot.labels != all;
            if has_changed {
                let states = |label: &readiness::LabelReadiness| {
                    (label.state, Vec::from_iter(label.families.iter().map(|f| f.state)))
                };
                for (label, new) in all.iter().filter(|&(name, new)| {
                    snapshot.labels.get(name).map(states) != Some(states(new))
                }) {
                    info!(label, reason = ?new.reason, "{}", new.state);
                }
                snapshot.labels = all.into();
            }
            std::mem::replace(&mut snapshot.revision, revision) != revision || has_changed
        });
    }
}
