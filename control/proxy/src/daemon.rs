//! Wires the parts together, and runs them until it is told to stop.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use prometheus::Registry;
use tenbin_http::{Phase, Proxy};
use tenbin_server::{
    Credentials, Supervisor, every, metrics::Results, poll_for, systemd, unblocked,
};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::{
    acme,
    api::{self, Api},
    config::{Config, Stop},
    metrics::{self, Sources},
    session_keys,
    setup::{Setup, raise_limit_on_files},
    store::Store,
};

const UPKEEP: Duration = Duration::from_secs(1);
/// With no health check for this long, there is nobody to give notice to.
const UNWATCHED: Duration = Duration::from_secs(60);
/// For the workers to end when they must, and for the access log's last lines.
const LAST_MOMENT: Duration = Duration::from_secs(1);

struct Daemon {
    path: PathBuf,
    config: Config,
    proxy: Arc<Proxy>,
    setup: Arc<Mutex<Setup>>,
    store: Arc<Mutex<Store>>,
    credentials: Credentials,
    reloads: Results,
    /// It is closed when the last worker has ended.
    workers: mpsc::Receiver<()>,
}

pub(crate) async fn run(path: &Path) -> Result<()> {
    let mut hang_up = signal(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut told_to_stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let (supervisor, mut failures) = Supervisor::new();
    let mut daemon = Daemon::start(&supervisor, path).await?;
    supervisor.spawn("the watchdog", feed_systemd(supervisor.clone(), daemon.proxy.clone()));
    systemd::ready("serving");
    loop {
        tokio::select! {
            failure = failures.next() => return Err(failure),
            _ = hang_up.recv() => daemon.reload().await,
            () = told_to_stop() => break,
        }
    }
    info!("stopping");
    systemd::stopping("letting requests finish");
    tokio::select! {
        () = daemon.let_requests_finish() => {}
        () = told_to_stop() => warn!("told again to stop, so requests are not given time to finish"),
    }
    daemon.end().await;
    Ok(())
}

async fn feed_systemd(supervisor: Supervisor, proxy: Arc<Proxy>) -> Result<()> {
    let mut upkeep = every(UPKEEP);
    loop {
        upkeep.tick().await;
        // Workers that have finished feed nothing.
        if supervisor.stalled().is_none() || proxy.phase() >= Phase::Closing {
            systemd::alive();
        }
    }
}

impl Daemon {
    async fn start(supervisor: &Supervisor, path: &Path) -> Result<Self> {
        let config = Config::read(path)?;
        raise_limit_on_files();
        let (threads, lost_lines) = (config.threads(), Arc::default());
        let proxy = Arc::new(Proxy::new(threads));
        let mut store = Store::open(proxy.clone(), &config.state_dir)?;
        session_keys::start(supervisor, proxy.sites().managed.clone(), &config.state_dir)?;
        if config.sites.is_none() {
            store.restore();
        }
        let mut setup = Setup {
            proxy: proxy.clone(),
            threads,
            lost_lines: Arc::clone(&lost_lines),
            writer: None,
        };
        let authenticator = setup.apply(&config, &store, None)?;
        let orders =
            acme::start(supervisor, &proxy, &config.state_dir, store.acme.subscribe()).await?;

        let (running, workers) = mpsc::channel(1);
        for index in 0..threads {
            let (proxy, watchdog, running) =
                (proxy.clone(), supervisor.watchdog("a worker"), running.clone());
            let work =
                move || (proxy.work(index, || watchdog.feed()), running).0.context("its runtime");
            supervisor.spawn_thread("worker", work)?;
        }

        let registry = Registry::new_custom(Some("tenbin_proxy".into()), None)?;
        let (credentials, store) =
            (Credentials::new(authenticator, &registry)?, Arc::new(Mutex::new(store)));
        let reloads = Results::register(&registry, "reloads_total", "Reloads after SIGHUP.")?;
        let pushes =
            Results::register(&registry, "pushes_total", "Writes to the sites through the API.")?;
        let (name, owner) = (config.name.clone(), config.sites.clone());
        let routes = api::routes(Api {
            name,
            owner,
            proxy: proxy.clone(),
            store: store.clone(),
            pushes,
            pushes_taken: Store::lock(&store).pushes.subscribe(),
            credentials: credentials.clone(),
            orders: orders.clone(),
        });
        let socket = (&*config.socket_path(), config.socket.is_some());
        tenbin_server::api::serve(
            supervisor,
            routes,
            credentials.clone(),
            socket,
            config.api.as_ref(),
        )?;
        let (name, supervisor) = (config.name.clone(), supervisor.clone());
        let sources =
            Sources { name, proxy: proxy.clone(), registry, lost_lines, orders, supervisor };
        metrics::start(sources, config.metrics.as_ref().map(|metrics| metrics.listen)).await?;

        let addresses: Vec<_> = config.listen.iter().map(|listen| listen.address).collect();
        info!(threads, connections = proxy.capacity().connections, "listening on {addresses:?}");
        let setup = Arc::new(Mutex::new(setup));
        Ok(Self { path: path.into(), config, proxy, setup, store, credentials, reloads, workers })
    }

    async fn reload(&mut self) {
        systemd::reloading();
        let (path, running) = (self.path.clone(), self.config.clone());
        let (setup, store, credentials) =
            (self.setup.clone(), self.store.clone(), self.credentials.clone());
        let applied = unblocked(move || {
            let (config, ignored) = running.reloaded(Config::read(&path)?);
            let mut setup = setup.lock().expect("a panic in a reload ends the process");
            anyhow::Ok((
                setup.apply(&config, &Store::lock(&store), Some(&credentials))?,
                config,
                ignored,
            ))
        });
        let result = applied.await.context("the reload changed nothing").map(
            |(authenticator, config, ignored)| {
                authenticator.into_iter().for_each(|new| self.credentials.replace(new));
                for setting in ignored {
                    warn!("{}: the change to `{setting}` takes a restart", self.path.display());
                }
                self.config = config;
            },
        );
        self.reloads.conclude_reload("serving", &result).await;
    }

    async fn let_requests_finish(&mut self) {
        let Stop { notice_seconds, grace_seconds } = self.config.stop;
        self.proxy.enter(Phase::Leaving);
        if self.proxy.last_check().is_some_and(|at| at.elapsed() < UNWATCHED) {
            sleep(Duration::from_secs(notice_seconds)).await;
        }
        self.proxy.enter(Phase::Closing);
        if timeout(Duration::from_secs(grace_seconds), self.workers.recv()).await.is_err() {
            warn!(requests = self.proxy.load().requests, "stop.grace_seconds is over");
        }
    }

    async fn end(mut self) {
        self.proxy.enter(Phase::Stopped);
        let _ = timeout(LAST_MOMENT, self.workers.recv()).await;
        let writer = self.setup.lock().ok().and_then(|mut setup| setup.writer.take());
        let has_ended = || writer.as_ref().is_none_or(|writer| writer.is_finished()).then_some(());
        poll_for(Duration::from_millis(5), LAST_MOMENT, has_ended).await;
    }
}
