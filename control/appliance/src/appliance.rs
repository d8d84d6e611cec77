//! All that the control thread knows, and the step that turns it into the workers' tables.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tenbin_api::{LabelStatus, Status};
use tenbin_forward::{Builder, Plan, TooLarge, watch::Watch};
use tenbin_worker::{Captures, Surveys};
use tracing::{info, warn};

use crate::{
    announce::{Announcer, Facts, RouteTable},
    config::Chassis,
    devices::{self, Devices},
    health::Checks,
    kernel::Kernel,
    labels::{self, Held},
    metrics::{BusyMeter, Tally},
    store::Store,
    sync::Hub,
    systemd,
    workers::{self, Ends, Workers},
};

/// How long a link that is down, or a neighbour that doesn't answer, may hold up readiness.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// So that new Maglev tables hold this thread for some milliseconds at a time.
const LISTENERS_PER_STEP: usize = 32;

pub(crate) struct Appliance {
    pub(crate) chassis: Arc<Chassis>,
    pub(crate) labels: Arc<[Held]>,
    // Before the ports, so that polling stops before the devices do.
    pub(crate) workers: Workers,
    pub(crate) ports: Vec<devices::Port>,
    pub(crate) kernel: Kernel,
    pub(crate) builder: Builder,
    pub(crate) checks: Checks,
    pub(crate) announcer: Announcer,
    pub(crate) hub: Arc<Hub>,
    pub(crate) tally: Tally,
    pub(crate) busy: BusyMeter,
    fullness: f64,
    /// Since when start-up has been waiting for links and neighbours; `None` once ready.
    starting: Option<Instant>,
}

impl Appliance {
    pub(crate) async fn start(
        chassis: Chassis,
        labels: Vec<Held>,
        store: &Store,
    ) -> Result<(Self, Surveys, Captures)> {
        workers::keep_off_their_cpus(&chassis)?;
        let routes = RouteTable::clear(chassis.routing.table).await?;
        let Devices { eal, steering, ports, links } = devices::start(&chassis)?;
        let (mut kernel, taps) = Kernel::open(&chassis, &ports).await?;
        kernel.follow_links(&ports).await;

        let (mut builder, mut checks) =
            (Builder::new(chassis.dpdk.workers.len()), Checks::start()?);
        builder.set_network(kernel.update().await?.unwrap_or_default());
        checks.follow_network(&builder);
        let plan = builder.plan(labels.iter().map(Held::for_tables).collect())?;
        let fullness = plan.fullness();
        checks.set_labels(plan.labels(), &mut builder);
        builder.apply(plan);
        let is_restoring = store.flows_path().exists();
        builder.sharing.awaits_flows = is_restoring || chassis.sync.is_some();

        let devices = (eal, steering.clone(), links);
        let (workers, Ends { surveys, reports, adoptions, captures }) =
            Workers::start(&chassis, devices, taps, builder.build())?;
        kernel.add_backends(&labels::backends_only_in(&labels, &[])).await;
        let hub = Hub::new(
            &chassis.name,
            (workers.control.view(), workers.clock, steering),
            (reports, adoptions),
            is_restoring,
        );
        let mut appliance = Self {
            busy: BusyMeter::new(&workers.control),
            chassis: chassis.into(),
            labels: labels.into(),
            workers,
            ports,
            kernel,
            builder,
            checks,
            announcer: Announcer::new(routes),
            hub: hub.into(),
            tally: Tally::default(),
            fullness,
            starting: Some(Instant::now()),
        };
        appliance.reconfigure(appliance.chassis.clone(), &appliance.labels.clone(), store);
        Ok((appliance, surveys, captures))
    }

    pub(crate) fn configuration(&self) -> (Arc<Chassis>, Arc<[Held]>) {
        (self.chassis.clone(), self.labels.clone())
    }

    pub(crate) fn label(&self, name: &str) -> Option<&Held> {
        self.labels.iter().find(|held| held.name() == name)
    }

    pub(crate) fn reconfigure(&mut self, chassis: Arc<Chassis>, labels: &[Held], store: &Store) {
        self.announcer.configure(&chassis, store);
        self.chassis = chassis;
        for Held { edition, .. } in labels.iter().filter(|held| held.lacking.is_none()) {
            let (slice, digest) = (edition.slice(), edition.digest());
            info!(label = slice.label, instances = slice.instances.len(), %digest, "loaded");
        }
    }

    pub(crate) fn plan(&mut self, labels: &[Held]) -> Result<Plan, TooLarge> {
        self.builder.release_retired();
        self.builder.plan(labels.iter().map(Held::for_tables).collect())
    }

    /// The kernel must already have the backends that these labels bring.
    pub(crate) fn install(&mut self, labels: Vec<Held>, plan: Plan) {
        self.kernel.remove_backends(&labels::backends_only_in(&self.labels, &labels));
        (self.labels, self.fullness) = (labels.into(), plan.fullness());
        self.checks.set_labels(plan.labels(), &mut self.builder);
        self.builder.apply(plan);
        self.publish();
    }

    pub(crate) fn set_watch(&mut self, watch: Option<Watch>) {
        self.builder.watch = watch;
        self.publish();
    }

    fn publish(&mut self) {
        self.workers.control.publish(self.builder.build());
    }

    /// Does whatever has become possible, and publishes the result in one swap.
    pub(crate) async fn advance(&mut self) {
        for request in self.workers.control.take_requests() {
            self.kernel.serve(request).await;
        }
        let network = self.kernel.update().await.unwrap_or_else(|error| {
            warn!("{error:#}");
            None
        });
        let mut changed = network.map(|network| self.builder.set_network(network)).is_some();
        if changed {
            self.checks.follow_network(&self.builder);
        }
        self.check_readiness();
        self.review();
        self.checks.collect(&mut self.builder);
        changed |= self.builder.follow_health(LISTENERS_PER_STEP);
        let sharing = self.hub.sharing();
        changed |= std::mem::replace(&mut self.builder.sharing, sharing) != sharing;
        if changed {
            self.publish();
        }
        self.workers.control.reclaim();
        self.builder.release_retired();
    }

    /// Lets probes and routes catch up with the workers.
    pub(crate) fn review(&mut self) {
        let is_settled = self.is_ready() && self.workers.control.is_settled();
        if is_settled {
            self.checks.begin_probing();
        }
        let links_are_down = !self.kernel.links().any(|up| up);
        let facts = Facts {
            fault: (self.workers.stuck().map(|index| format!("worker {index} is stuck")))
                .or(links_are_down.then(|| "every link is down".into())),
            is_settled: is_settled && !self.hub.is_restoring(),
            knows_health: &|label| {
                self.checks.are_complete_for(label) && !self.builder.lags_behind_health(label)
            },
        };
        self.announcer.review(&self.labels, &facts, &self.hub);
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.starting.is_none()
    }

    fn check_readiness(&mut self) {
        let Some(since) = self.starting else { return };
        let silent = self.kernel.unresolved().next();
        let connected = self.kernel.links().all(|up| up) && silent.is_none();
        if self.workers.control.is_settled() && (connected || since.elapsed() > START_PATIENCE) {
            if let Some((_, first)) = silent {
                let count = self.kernel.unresolved().count();
                warn!("{count} neighbour(s) don't answer, such as {first}");
            }
            info!(chassis = ?self.chassis.name, "ready");
            systemd::ready("forwarding");
            self.starting = None;
        }
    }

    pub(crate) fn label_statuses(&self) -> Vec<LabelStatus> {
        self.labels.iter().map(|held| self.announcer.status_of(held)).collect()
    }

    pub(crate) fn status(&self) -> Status {
        Status {
            name: self.chassis.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            labels: self.label_statuses(),
            peers: self.hub.peer_statuses(),
            load: self.busy.load(),
            fullness: self.fullness,
        }
    }
}
