//! The control thread's tasks: how they start and stop, and what they share.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::http::StatusCode;
use tenbin_api::Problem;
use tenbin_worker::Captures;
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::{Mutex, MutexGuard, watch},
};
use tracing::{info, warn};

use crate::{
    api::{self, Gate},
    appliance::Appliance,
    config::Chassis,
    labels, metrics, preflight,
    store::Store,
    survey::Surveyor,
    sync::{self, Hub},
    systemd,
    tasks::every,
};

/// Workers can't wake this thread, so it looks at what they ask this often.
const TICK: Duration = Duration::from_millis(10);
/// For links, the workers' pulses and the beats to peers.
pub(crate) const BEAT: Duration = Duration::from_millis(100);
const UPKEEP: Duration = Duration::from_secs(1);
const SETTLE_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Daemon {
    appliance: Mutex<Appliance>,
    /// Held from a change's first check to its tables, so that changes come one at a time. Take
    /// it before the appliance.
    pub(crate) store: Arc<Mutex<Store>>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) surveyor: Surveyor,
    pub(crate) captures: Arc<Mutex<Captures>>,
    /// `None` without `[api]`.
    pub(crate) gate: watch::Sender<Option<Arc<Gate>>>,
}

/// Checks those for flow sync too, which each connection reads afresh.
pub(crate) fn read_credentials(chassis: &Chassis) -> Result<Option<Gate>> {
    let gate = chassis.api.as_ref().map(Gate::read).transpose()?;
    chassis.sync.as_ref().map(sync::credentials).transpose().context("sync")?;
    Ok(gate)
}

pub(crate) async fn run(path: &Path) -> Result<()> {
    let hang_up = signal(SignalKind::hangup())?;
    let mut stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let daemon = Daemon::start(path).await?;
    let reloads = tokio::spawn(daemon.clone().reload_on(hang_up, path.into()));

    let stop = async {
        any(&mut stops).await;
        info!("stopping");
        systemd::stopping();
        reloads.abort();
        tokio::select! {
            () = daemon.retire() => {}
            () = any(&mut stops) => warn!("told again to stop, so traffic is not given time to move"),
        }
        Ok(())
    };
    let result = tokio::select! {
        result = daemon.keep_current() => result,
        result = stop => result,
    };
    daemon.appliance().await.announcer.withdraw_all().await;
    result
}

async fn any([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}

impl Daemon {
    async fn start(path: &Path) -> Result<Arc<Self>> {
        let chassis = Chassis::read(path)?;
        let gate = read_credentials(&chassis)?;
        preflight::before_start(&chassis)?;
        let mut store = Store::open(&chassis.state_dir)?;
        let labels = labels::load(&chassis, &[], &mut store)?;
        let (appliance, surveys, captures) = Appliance::start(chassis, labels, &store).await?;

        let (chassis, hub) = (appliance.chassis.clone(), appliance.hub.clone());
        hub.beat(appliance.label_statuses());
        let daemon = Arc::new(Self {
            surveyor: Surveyor::new(surveys, appliance.workers.control.view()),
            appliance: appliance.into(),
            store: Arc::new(store.into()),
            hub,
            captures: Arc::new(captures.into()),
            gate: watch::Sender::new(gate.map(Arc::new)),
        });
        // Only now, since an address may be a tap's.
        api::serve(&daemon, &chassis)?;
        if let Some(settings) = &chassis.metrics {
            metrics::serve(&daemon, settings.listen)?;
        }
        daemon.start_sync(chassis.sync.as_ref());
        Ok(daemon)
    }

    pub(crate) async fn appliance(&self) -> MutexGuard<'_, Appliance> {
        self.appliance.lock().await
    }

    async fn reload_on(self: Arc<Self>, mut hang_up: Signal, path: PathBuf) {
        while hang_up.recv().await.is_some() {
            self.reload(&path).await;
        }
    }

    /// Returns only if forwarding can't go on.
    async fn keep_current(&self) -> Result<()> {
        let (mut tick, mut beat, mut upkeep) = (every(TICK), every(BEAT), every(UPKEEP));
        loop {
            tokio::select! {
                _ = beat.tick() => {
                    let appliance = &mut *self.appliance().await;
                    appliance.kernel.follow_links(&appliance.ports).await;
                    appliance.workers.take_pulses();
                    self.hub.beat(appliance.label_statuses());
                }
                _ = upkeep.tick() => {
                    let appliance = &mut *self.appliance().await;
                    ensure!(appliance.workers.all_running(), "a worker has died");
                    ensure!(appliance.checks.is_running(), "the prober has died");
                    if appliance.workers.stuck().is_none() {
                        systemd::alive();
                    }
                    appliance.kernel.keep_fresh().await;
                    appliance.busy.sample(&appliance.workers.control);
                }
                _ = tick.tick() => self.appliance().await.advance().await,
            }
        }
    }

    /// Returns whether the condition came to hold in time.
    pub(crate) async fn wait_until(
        &self,
        patience: Duration,
        mut holds: impl FnMut(&mut Appliance) -> bool,
    ) -> bool {
        let start = Instant::now();
        while !holds(&mut *self.appliance().await) {
            if start.elapsed() > patience {
                return false;
            }
            tokio::time::sleep((start.elapsed() / 8).clamp(Duration::from_micros(500), BEAT)).await;
        }
        true
    }

    /// Waits until every worker has the tables as they are now, and the routes have followed.
    pub(crate) async fn settle(&self) -> Result<(), Problem> {
        let view = self.appliance().await.workers.control.view();
        let version = view.tables().version();
        if !self.wait_until(SETTLE_PATIENCE, |_| view.have_reached(version)).await {
            let detail = "the change is made, but a worker is stuck and has yet to take it up";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        let routes = {
            let mut appliance = self.appliance().await;
            appliance.review();
            appliance.announcer.routes_written()
        };
        // Trouble with the routes shows in the label's state.
        let _ = tokio::time::timeout(SETTLE_PATIENCE, routes).await;
        Ok(())
    }
}
