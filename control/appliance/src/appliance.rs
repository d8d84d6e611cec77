//! The control thread: it starts everything, then keeps the workers' tables current.

use std::{
    collections::HashSet,
    net::IpAddr,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tenbin_forward::{Builder, Label, PortId};
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Interval, MissedTickBehavior},
};
use tracing::{error, info, warn};

use crate::{
    config::Chassis,
    devices::{self, Devices},
    kernel::Kernel,
    labels,
    metrics::{self, BusyMeter, Query, Snapshot},
    preflight,
    workers::{self, Workers},
};

/// Workers can't wake this thread, so it looks at what they ask this often.
const TICK: Duration = Duration::from_millis(10);
const LINK_CHECK: Duration = Duration::from_millis(100);
const UPKEEP: Duration = Duration::from_secs(1);
/// How long a link that is down, or a neighbour that doesn't answer, may hold up readiness.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// How long new backends that don't answer may hold up a reload.
const RELOAD_PATIENCE: Duration = Duration::from_millis(500);

struct Appliance {
    chassis: Chassis,
    // Before the ports, so that polling stops before the devices do.
    workers: Workers,
    ports: Vec<devices::Port>,
    kernel: Kernel,
    builder: Builder,
    backends: HashSet<IpAddr>,
    reload: Option<Reload>,
    /// Since when start-up has been waiting for links and neighbours; `None` once ready.
    starting: Option<Instant>,
    reloads: metrics::Reloads,
    busy: BusyMeter,
}

/// Labels that take effect once their new backends are resolved.
struct Reload {
    chassis: Chassis,
    labels: Vec<Label>,
    awaited: Vec<(PortId, IpAddr)>,
    since: Instant,
}

fn every(period: Duration) -> Interval {
    let mut interval = tokio::time::interval(period);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}

pub(crate) async fn run(path: &Path) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let chassis = Chassis::read(path)?;
    let labels = labels::load(&chassis)?;
    preflight::check(&chassis)?;
    let mut appliance = Appliance::start(chassis, &labels).await?;
    // Only now, since the address may be a tap's.
    let (ask, mut queries) = tokio::sync::mpsc::channel(16);
    if let Some(settings) = &appliance.chassis.metrics {
        metrics::serve(settings.listen, ask.clone()).await?;
    }

    let (mut tick, mut link_check, mut upkeep) = (every(TICK), every(LINK_CHECK), every(UPKEEP));
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => {
                if let Err(error) = appliance.begin_reload(path).await {
                    appliance.refuse_reload(&error);
                }
            }
            Some(query) = queries.recv() => appliance.answer(query),
            _ = link_check.tick() => appliance.kernel.follow_links(&appliance.ports).await,
            _ = upkeep.tick() => {
                ensure!(appliance.workers.all_running(), "a worker has died");
                appliance.kernel.keep_fresh().await;
                appliance.busy.sample(&appliance.workers.control);
            }
            _ = tick.tick() => {}
        }
        appliance.advance().await;
    }
    info!("stopping");
    Ok(())
}

impl Appliance {
    async fn start(chassis: Chassis, labels: &[Label]) -> Result<Self> {
        workers::keep_off_their_cpus(&chassis)?;
        let Devices { eal, steering, ports, links } = devices::start(&chassis)?;
        let (mut kernel, taps) = Kernel::open(&chassis, &ports).await?;
        kernel.follow_links(&ports).await;
        let mut builder = Builder::new(chassis.dpdk.workers.len());
        builder.set_network(kernel.update().await?.unwrap_or_default());
        builder.set_labels(labels)?;
        let workers = Workers::start(&chassis, (eal, steering, links), taps, builder.build())?;
        let backends = labels::backends(labels);
        kernel.set_backends(backends.clone()).await;
        log_labels(labels);
        Ok(Self {
            busy: BusyMeter::new(&workers.control),
            chassis,
            workers,
            ports,
            kernel,
            builder,
            backends,
            reload: None,
            starting: Some(Instant::now()),
            reloads: metrics::Reloads::default(),
        })
    }

    async fn begin_reload(&mut self, path: &Path) -> Result<()> {
        let read = Chassis::read(path)?;
        let ignored = self.chassis.changes_needing_restart(&read);
        let chassis = self.chassis.with_labels(read.labels).context(path.display().to_string())?;
        let labels = labels::load(&chassis)?;
        for setting in ignored {
            warn!("{}: the change to `{setting}` takes a restart", path.display());
        }
        // The old backends carry traffic until the swap, so they stay resolved too.
        let mut awaited =
            self.kernel.set_backends(&self.backends | &labels::backends(&labels)).await;
        let mut since = Instant::now();
        if let Some(overtaken) = self.reload.take() {
            awaited.extend(overtaken.awaited);
            since = overtaken.since;
        }
        self.reload = Some(Reload { chassis, labels, awaited, since });
        Ok(())
    }

    fn refuse_reload(&mut self, error: &anyhow::Error) {
        self.reloads.refused += 1;
        error!("the reload changed nothing: {error:#}");
    }

    /// Does whatever has become possible, and publishes the result in one swap.
    async fn advance(&mut self) {
        for request in self.workers.control.take_requests() {
            self.kernel.serve(request).await;
        }
        let network = self.kernel.update().await.unwrap_or_else(|error| {
            warn!("{error:#}");
            None
        });
        let mut changed = network.map(|network| self.builder.set_network(network)).is_some();

        let is_due = |reload: &mut Reload| {
            reload.awaited.iter().all(|neighbour| self.kernel.is_resolved(neighbour))
                || reload.since.elapsed() > RELOAD_PATIENCE
        };
        if let Some(reload) = self.reload.take_if(is_due) {
            match self.finish_reload(reload).await {
                Ok(()) => changed = true,
                Err(error) => self.refuse_reload(&error),
            }
        }

        if changed {
            self.workers.control.publish(self.builder.build());
        }
        self.workers.control.reclaim();
        self.builder.release_retired();
        self.check_readiness();
    }

    async fn finish_reload(&mut self, Reload { chassis, labels, .. }: Reload) -> Result<()> {
        self.builder.set_labels(&labels)?;
        self.chassis = chassis;
        self.backends = labels::backends(&labels);
        self.kernel.set_backends(self.backends.clone()).await;
        self.reloads.applied += 1;
        log_labels(&labels);
        Ok(())
    }

    fn check_readiness(&mut self) {
        let Some(since) = self.starting else { return };
        let silent = self.kernel.unresolved().next();
        let connected = self.kernel.links_are_up() && silent.is_none();
        if self.workers.control.is_settled() && (connected || since.elapsed() > START_PATIENCE) {
            if let Some((_, first)) = silent {
                warn!(
                    "{} neighbour(s) don't answer, such as {first}",
                    self.kernel.unresolved().count()
                );
            }
            info!(chassis = ?self.chassis.name, "ready");
            self.starting = None;
        }
    }

    fn answer(&self, query: Query) {
        // A scraper that has hung up needs no answer.
        match query {
            Query::Ready(reply) => drop(reply.send(self.starting.is_none())),
            Query::Metrics(reply) => drop(reply.send(Snapshot::take(&metrics::Sources {
                chassis: &self.chassis,
                control: &self.workers.control,
                builder: &self.builder,
                ports: &self.ports,
                reloads: self.reloads,
                busy: &self.busy,
                unresolved_neighbours: self.kernel.unresolved().count(),
            }))),
        }
    }
}

fn log_labels(labels: &[Label]) {
    for Label { slice, .. } in labels {
        info!(label = slice.label, instances = slice.instances.len(), digest = %slice.digest(), "loaded");
    }
}
