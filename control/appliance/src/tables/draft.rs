//! The next version of the tables, and what is published of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_forward::{Builder, Duty, Health, Listeners, Network, Plan, Service, TooLarge};
use tenbin_server::Supervisor;
use tenbin_slice::Changes;
use tenbin_worker::Control;

use super::outages::{Evidence, Outages};
use crate::{
    health::{self, Checks},
    kernel,
    labels::{self, Proposal},
};

/// The most that new Maglev tables for health may take of a turn, but for the one in hand.
const HEALTH_BUDGET: Duration = Duration::from_millis(10);

/// What the workers do for flow sync.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Sharing {
    pub(crate) chassis: tenbin_forward::Sharing,
    /// The labels whose traffic may be ahead of its flows' records.
    pub(crate) awaiting: BTreeSet<String>,
    pub(crate) duties: BTreeMap<String, Duty>,
}

/// What every worker is known to forward with.
pub(crate) struct Settled {
    pub(crate) labels: Arc<labels::Snapshot>,
    /// Those whose every probe has had a result, which is in the tables.
    pub(crate) probed: BTreeSet<String>,
    /// By label.
    pub(crate) outages: BTreeMap<String, Outages>,
    /// How many changes to the drained backends have reached all their listeners.
    pub(crate) drains: u64,
}

pub(crate) struct Snapshot {
    /// The revision of the labels in the latest tables.
    pub(crate) revision: u64,
    /// `None` until the workers have tables and the links and neighbours are up, or have had their time.
    pub(crate) settled: Option<Arc<Settled>>,
    pub(crate) listeners: Listeners,
    pub(crate) health: health::Snapshot,
    pub(crate) sharing: Arc<Sharing>,
    pub(crate) fullness: f64,
    pub(crate) swaps: u64,
    pub(crate) freed: u64,
}

pub(crate) struct Draft {
    pub(super) builder: Builder,
    pub(super) checks: Checks,
    pub(super) labels: Arc<labels::Snapshot>,
    pub(super) network: Arc<Network>,
    sharing: Arc<Sharing>,
    outages: BTreeMap<String, Outages>,
    /// How many changes there have been to the drained backends, and how many are in the builder whole.
    drains: (u64, u64),
    fullness: f64,
    started: Instant,
    pub(super) is_unpublished: bool,
}

impl Draft {
    pub(crate) fn new(
        supervisor: &Supervisor,
        labels: &Arc<labels::Snapshot>,
        kernel: &kernel::Snapshot,
        awaits_flows: bool,
        drained_backends: Arc<BTreeSet<IpAddr>>,
    ) -> Result<Self> {
        let unheld =
            labels::Snapshot { revision: 0, chassis: labels.chassis.clone(), held: vec![] };
        let mut draft = Self {
            builder: Builder::new(labels.chassis.dpdk.workers.len()),
            checks: Checks::start(supervisor)?,
            labels: unheld.into(),
            network: Arc::default(),
            sharing: Arc::default(),
            outages: BTreeMap::new(),
            drains: (0, 0),
            fullness: 0.0,
            started: Instant::now(),
            is_unpublished: true,
        };
        draft.builder.sharing.awaits_flows = awaits_flows;
        draft.builder.hold_elections();
        draft.builder.set_drained_backends(drained_backends);
        draft.follow_kernel(kernel);
        let proposal = Proposal {
            labels: labels.clone(),
            changes: labels.changes_since(&[]),
            is_reload: true,
        };
        let plan = draft.plan(&proposal)?;
        draft.install(&proposal, Some(plan));
        Ok(draft)
    }

    pub(super) fn plan(&mut self, proposal: &Proposal) -> Result<Plan, TooLarge> {
        self.builder.release_retired();
        match &proposal.changes[..] {
            [(label, changes)] if !proposal.is_reload => self.builder.plan_change(label, changes),
            _ => self.builder.plan(proposal.labels.for_tables()),
        }
    }

    pub(super) fn install(&mut self, proposal: &Proposal, plan: Option<Plan>) {
        let before = std::mem::replace(&mut self.labels, proposal.labels.clone());
        if self.labels.chassis.flow_log.is_some() {
            self.builder.remember_removed_backends();
        }
        if let Some(plan) = plan {
            (self.fullness, self.is_unpublished) = (plan.fullness(), true);
            self.checks.apply(&proposal.changes, &mut self.builder);
            self.builder.apply(plan);
        }
        self.judge_outages(&proposal.changes, &before);
        if proposal.is_reload {
            let labels = self.labels.chassis.labels.iter();
            let shares = labels.map(|label| (label.name.clone(), label.flow_share));
            self.is_unpublished |= self.builder.set_flow_shares(shares.collect());
        }
    }

    /// After these changes to the labels as they were `before`, and after any new verdicts.
    fn judge_outages(&mut self, changes: &[(String, Changes)], before: &labels::Snapshot) {
        let reviewed = std::mem::take(&mut self.checks.reviewed);
        if changes.is_empty() && reviewed.is_empty() {
            return;
        }
        let (checks, mut old) = (self.checks.snapshot(), std::mem::take(&mut self.outages));
        let drained = self.builder.drained_backends();
        let health = |service: &Service, backend: SocketAddr| match drained.contains(&backend.ip())
        {
            true => Some(Health::Down),
            false => Some(checks.verdict(service, backend)?.health),
        };
        for held in &self.labels.held {
            let (name, mut outages) =
                old.remove_entry(held.name()).unwrap_or((held.name().into(), Outages::default()));
            let evidence = Evidence { users: &held.vips, health: &health };
            for (_, changes) in changes.iter().filter(|(label, _)| *label == name) {
                let earlier = before.get(&name);
                let was_there = |vip| earlier.is_some_and(|it| it.vips.contains_key(&vip));
                outages.apply(changes, was_there, &evidence);
            }
            outages.follow_health(&reviewed, &evidence);
            self.outages.insert(name, outages);
        }
    }

    pub(super) fn follow_kernel(&mut self, kernel: &kernel::Snapshot) {
        self.is_unpublished |= self.builder.set_kernel_addresses(kernel.addresses.clone());
        let network = kernel.network.clone();
        if !Arc::ptr_eq(&self.network, &network) {
            self.builder.set_network(Network::clone(&network));
            self.checks.follow_network(&self.builder);
            (self.network, self.is_unpublished) = (network, true);
        }
    }

    pub(super) fn follow_health(&mut self) {
        self.builder.set_time(self.started.elapsed());
        self.checks.collect(&mut self.builder);
        self.judge_outages(&[], &self.labels.clone());
        let start = Instant::now();
        while start.elapsed() < HEALTH_BUDGET && self.builder.follow_health(1) {
            self.is_unpublished = true;
        }
        if !self.builder.lags_behind_drains() {
            self.drains.1 = self.drains.0;
        }
    }

    /// The listeners follow as they do for health. Returns the change's number.
    pub(super) fn drain_backends(&mut self, addresses: Arc<BTreeSet<IpAddr>>) -> u64 {
        let concerned = self.builder.set_drained_backends(addresses);
        self.checks.reviewed.extend(concerned.iter().map(|service| service.address));
        self.drains.0 += 1;
        self.drains.0
    }

    pub(super) fn share(&mut self, sharing: Sharing) {
        self.sharing = Arc::new(sharing.clone());
        let Sharing { chassis, awaiting, duties } = sharing;
        self.is_unpublished |= std::mem::replace(&mut self.builder.sharing, chassis) != chassis;
        self.is_unpublished |= self.builder.set_awaiting_flows(awaiting);
        self.is_unpublished |= self.builder.set_duties(duties);
    }

    pub(crate) fn build(&mut self) -> Arc<tenbin_forward::Tables> {
        self.is_unpublished = false;
        self.builder.build()
    }

    pub(super) fn as_settled(&self) -> Settled {
        let health = self.checks.snapshot();
        let is_probed = |label: &String| {
            health.counts(label).iter().all(|counts| counts.untested == 0)
                && !self.builder.lags_behind_health(label)
        };
        Settled {
            labels: self.labels.clone(),
            probed: self.labels.names().filter(is_probed).collect(),
            outages: self.outages.clone(),
            drains: self.drains.1,
        }
    }

    pub(super) fn snapshot(
        &mut self,
        settled: Option<Arc<Settled>>,
        control: &Control,
    ) -> Arc<Snapshot> {
        Arc::new(Snapshot {
            revision: self.labels.revision,
            settled,
            listeners: self.builder.listeners(),
            health: self.checks.snapshot(),
            sharing: self.sharing.clone(),
            fullness: self.fullness,
            swaps: control.swaps(),
            freed: control.freed(),
        })
    }
}
