//! Starts the parts in order, wires them together, and stops them. Nothing names this module.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use tenbin_forward::Steering;
use tenbin_server::{Credentials, Supervisor, every, systemd};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    sync::watch,
    time::timeout,
};
use tracing::{info, warn};

use crate::{
    announce::{Announcer, Orders, RouteTable},
    api::{self, Api},
    catch_up::CatchUp,
    config::Chassis,
    counters::Counters,
    devices::{self, Devices, Ports},
    flow_log::{self, FlowLog},
    kernel::{self, Kernel},
    labels::{self, Labels, Store},
    layer2::Layer2,
    maintenance::{BackendDrains, Drained, Drains, Maintenance},
    metrics,
    overview::Overview,
    preflight,
    reload::Reloader,
    routing,
    sync::{self, FlowSync},
    tables::{self, Draft, Tables},
    workers::{self, Ends, Vitals, Workers},
};

const UPKEEP: Duration = Duration::from_secs(1);
/// For the last routes to go, if their writer has hung.
const WITHDRAWAL_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) async fn run(path: &Path) -> Result<()> {
    let hang_up = signal(SignalKind::hangup())?;
    let mut stops = [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
    let (supervisor, mut failures) = Supervisor::new();
    let Running { workers, routes, overview, maintenance, reloader, flow_log } =
        start(&supervisor, path).await?;
    let reloads = supervisor.spawn("reloads", reloader.run(hang_up));

    let stop = async {
        any(&mut stops).await;
        info!("stopping");
        systemd::stopping("moving the traffic away");
        reloads.abort();
        tokio::select! {
            () = maintenance.stop() => {}
            () = any(&mut stops) => warn!("told again to stop, so traffic is not given time to move"),
        }
        Ok(())
    };
    let result = tokio::select! {
        failure = failures.next() => Err(failure),
        result = report_to_systemd(&supervisor, &workers, &overview) => result,
        result = stop => result,
    };
    let _ = timeout(WITHDRAWAL_PATIENCE, routes.close()).await;
    workers.view.stop();
    flow_log.close().await;
    result
}

async fn any([first, second]: &mut [Signal; 2]) {
    tokio::select! {
        _ = first.recv() => {}
        _ = second.recv() => {}
    }
}

/// Returns only if forwarding can't go on.
async fn report_to_systemd(
    supervisor: &Supervisor,
    workers: &Workers,
    overview: &Overview,
) -> Result<()> {
    let (mut upkeep, mut tables, mut has_started) =
        (every(UPKEEP), overview.tables.snapshot.clone(), false);
    loop {
        tokio::select! {
            true = async { tables.wait_for(|tables| tables.settled.is_some()).await.is_ok() }, if !has_started => {
                systemd::ready("forwarding");
                has_started = true;
            }
            _ = upkeep.tick() => {
                ensure!(workers.all_running(), "a worker has died");
                if supervisor.stalled().is_none() && overview.vitals.borrow().stuck_worker.is_none() {
                    systemd::alive();
                }
            }
        }
    }
}

/// The parts that packets need.
struct Forwarding {
    workers: Workers,
    ports: Ports,
    steering: Arc<Steering>,
    vitals: watch::Receiver<Vitals>,
    kernel: Kernel,
    draft: Draft,
    ends: Ends,
}

async fn start_forwarding(
    supervisor: &Supervisor,
    labels: &Arc<labels::Snapshot>,
    drained: &Drained,
    counters: &Counters,
) -> Result<Forwarding> {
    let chassis = &labels.chassis;
    let Devices { eal, steering, ports, links } = devices::start(supervisor, chassis)?;
    let (samples, vitals) = watch::channel(Vitals::of(&ports));
    let setup = kernel::Setup {
        interfaces: chassis.interfaces().collect(),
        macs: ports.by_interface().map(|port| port.mac).collect(),
        backends: tables::backends(labels.held.iter().map(|held| &held.edition.slice().instances)),
        vitals: vitals.clone(),
        repairs: counters.kernel_repairs.clone(),
        full_reads: counters.kernel_full_reads.clone(),
    };
    let (kernel, taps) = Kernel::start(supervisor, setup).await?;

    let snapshot = kernel.snapshot.borrow().clone();
    let awaits_flows = chassis.sync.is_some() || sync::flows_path(chassis).exists();
    let mut draft = Draft::new(supervisor, labels, &snapshot, awaits_flows, drained.addresses())?;
    let (workers, ends) = Workers::start(
        chassis,
        (eal, steering.clone(), links),
        (ports.clone(), taps),
        draft.build(),
    )?;
    workers::monitor(supervisor, (workers.view.clone(), ports.clone()), samples)?;
    Ok(Forwarding { workers, ports, steering, vitals, kernel, draft, ends })
}

struct Running {
    workers: Workers,
    routes: RouteTable,
    overview: Overview,
    maintenance: Maintenance,
    reloader: Reloader,
    flow_log: FlowLog,
}

async fn start(supervisor: &Supervisor, path: &Path) -> Result<Running> {
    let (chassis, counters) = (Chassis::read(path)?, Counters::new()?);
    let credentials = Credentials::new(chassis.read_credentials()?, &counters.registry)?;
    preflight::before_start(&chassis)?;
    let mut store = Store::open(&chassis.state_dir)?;
    let loaded = labels::load(chassis, &mut store)?;
    let (chassis, drains) = (loaded.chassis.clone(), Drains::new(&loaded.chassis));
    let (orders, ordered) = watch::channel(Orders { drained: drains.list()?, ..Orders::default() });
    let drained = Drained::load(&chassis.state_dir);

    workers::keep_off_their_cpus(&chassis)?;
    let routes =
        RouteTable::start(supervisor, &chassis.routing, counters.kernel_repairs.clone()).await?;
    let Forwarding { workers, ports, steering, vitals, kernel, draft, ends } =
        start_forwarding(supervisor, &loaded, &drained, &counters).await?;
    let Ends { control, scanner, bulk_scanner, reports, adoptions, captures, layer2, flow_log } =
        ends;
    let tables = Tables::start(supervisor, draft, control, kernel.clone())?;
    let labels = Labels::start(supervisor, (loaded, store), tables.clone())?;

    let ((assessed, readiness), view, clock) =
        (watch::channel(Default::default()), &workers.view, workers.clock);
    let setup = flow_log::Setup {
        reader: flow_log,
        view: view.clone(),
        clock,
        tables: tables.snapshot.clone(),
        counters: counters.flow_log.clone(),
    };
    let flow_log = FlowLog::start(supervisor, &chassis, setup)?;
    let setup = sync::Setup {
        clock,
        view: view.clone(),
        steering,
        reports,
        adoptions,
        scanner: scanner.clone(),
        bulk_scanner,
        labels: labels.snapshot.clone(),
        tables: tables.clone(),
        readiness: readiness.clone(),
    };
    let sync = FlowSync::start(supervisor, setup, &counters);
    let announcer = Announcer {
        labels: labels.snapshot.clone(),
        kernel: kernel.snapshot.clone(),
        vitals: vitals.clone(),
        tables: tables.snapshot.clone(),
        hearing: routing::follow(supervisor, labels.snapshot.clone(), kernel.clone()),
        sync: sync.clone(),
        orders: ordered,
        routes: routes.clone(),
        layer2: Layer2::new((&chassis, &ports), (layer2, view.clone()), sync.clone()),
        readiness: assessed,
    };
    let catch_up =
        CatchUp { labels: labels.clone(), sync: sync.clone(), readiness: readiness.clone() };
    let maintenance = Maintenance {
        labels: labels.clone(),
        tables: tables.clone(),
        sync: sync.clone(),
        orders,
        readiness: readiness.clone(),
        drains: Arc::new(drains.into()),
    };
    let reloader = Reloader {
        path: path.into(),
        labels: labels.clone(),
        tables: tables.clone(),
        maintenance: maintenance.clone(),
        flow_log: flow_log.clone(),
        credentials: credentials.clone(),
        results: counters.reloads,
    };
    let backend_drains = BackendDrains::new(&chassis.state_dir, drained, tables.clone());
    let overview = Overview {
        drained: backend_drains.subscribe(),
        credentials: credentials.clone(),
        labels,
        readiness: readiness.clone(),
        kernel: kernel.snapshot,
        vitals,
        tables,
        sync,
        workers: view.clone(),
        ports,
        clock,
    };

    // Only now, since an address may be a tap's.
    let api = Api {
        overview: overview.clone(),
        readiness,
        maintenance: maintenance.clone(),
        backend_drains,
        scanner,
        captures: Arc::new(captures.into()),
        credentials,
        pushes: counters.pushes,
    };
    api::serve(supervisor, api, &chassis)?;
    if let Some(settings) = &chassis.metrics {
        let (overview, registry, supervisor) =
            (overview.clone(), counters.registry, supervisor.clone());
        metrics::serve(metrics::Sources { overview, registry, supervisor }, settings.listen)
            .await?;
    }
    // Last, so that a start which fails has announced nothing.
    announcer.start(supervisor);
    supervisor.spawn("catching up", catch_up.run());
    Ok(Running { workers, routes, overview, maintenance, reloader, flow_log })
}
