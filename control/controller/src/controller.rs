//! Wires the parts together. The engine has this thread to itself, watches, writes and pushes share
//! the runtime's workers, and whatever must answer in time has a thread of its own.

use std::{sync::Arc, thread, time::Duration};

use anyhow::{Context, Result};
use kube::{Api, Client, Config};
use tokio::{
    runtime,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot, watch},
    task::JoinSet,
    time::timeout,
};
use tracing::{info, warn};

use crate::{
    chassis::Fleet,
    cluster::{Election, Events, NamedReader, Watcher, Writer},
    dns,
    driver::{Driver, Outputs},
    engine::Engine,
    http,
    index::Kind,
    managed::Services,
    metrics::Metrics,
    proxies::Pools,
    settings::Settings,
};

const UPDATES_WAITING: usize = 1024;
const RELEASE_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn run(settings: Settings) -> Result<()> {
    let config = Config::infer().await.context("cannot find a cluster")?;
    let (settings, client) = (Arc::new(settings), Client::try_from(config.clone())?);
    let (metrics, outputs) = (Metrics::new()?, Outputs::default());
    let events = Events::start(client.clone(), &settings.controller_name);
    let (updates, inbox) = mpsc::channel(UPDATES_WAITING);
    let (scrapes, scraped) = mpsc::channel(1);
    let (health, is_leader) = (watch::Sender::default(), watch::Sender::new(false));

    let mut tasks = JoinSet::new();
    let watcher = Watcher {
        client: client.clone(),
        settings: settings.clone(),
        updates: updates.clone(),
        rounds: outputs.rounds.subscribe(),
        health: health.clone(),
        events: events.clone(),
    };
    Kind::ALL.iter().for_each(|&kind| _ = tasks.spawn(watcher.clone().run(kind)));
    tasks.spawn(NamedReader::new(client.clone(), updates.clone()).run(outputs.needed.subscribe()));
    let (orders, pushes) = (outputs.proxy_orders.subscribe(), metrics.proxy_pushes.clone());
    tasks.spawn(Pools { orders, updates: updates.clone(), pushes }.run());
    let (secrets, requests) =
        (Api::namespaced(client.clone(), &settings.namespace), outputs.requests.subscribe());
    tasks.spawn(
        Services { secrets, requests, updates: updates.clone() }.run(outputs.needs.subscribe()),
    );
    let (access, orders) = (outputs.access.subscribe(), outputs.orders.subscribe());
    tasks.spawn(Fleet { access, orders, updates, pushes: metrics.pushes.clone() }.run());

    let front = Front {
        dns: dns::Server {
            settings: settings.clone(),
            zone: outputs.zone.clone(),
            queries: metrics.queries.clone(),
        },
        http: http::Server {
            metrics: metrics.clone(),
            scrapes,
            has_started: outputs.has_started.subscribe(),
            watches: health.subscribe(),
        },
        is_leader: is_leader.clone(),
    };
    let writer = Writer { client, events, writes: metrics.writes.clone() };
    let (engine, is_leader) = (Engine::new(settings), is_leader.subscribe());
    let driver =
        Driver { engine, updates: inbox, scrapes: scraped, is_leader, writer, outputs, metrics };
    tokio::select! {
        biased;
        ended = front.start(config)? => ended?,
        Some(ended) = tasks.join_next() => ended?,
        result = driver.run() => result,
    }
}

/// DNS, HTTP, the Lease and signals, which no amount of reconciling may delay.
struct Front {
    dns: dns::Server,
    http: http::Server,
    is_leader: watch::Sender<bool>,
}

impl Front {
    fn start(self, config: Config) -> Result<oneshot::Receiver<Result<()>>> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let (end, ended) = oneshot::channel();
        thread::Builder::new()
            .name("front".into())
            .spawn(move || end.send(runtime.block_on(self.run(config))))?;
        Ok(ended)
    }

    async fn run(self, config: Config) -> Result<()> {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let (settings, gauge) = (self.dns.settings.clone(), self.http.metrics.is_leader.clone());
        // A client's connections are served by the runtime that made it.
        let mut election = Election::new(Client::try_from(config)?, &settings);
        let lead = |is_leader: bool| {
            gauge.set(is_leader.into());
            self.is_leader.send_replace(is_leader);
        };
        let terms = async {
            loop {
                election.acquire().await;
                info!("leading");
                lead(true);
                election.hold().await;
                warn!("no longer leading");
                lead(false);
            }
        };
        let result = tokio::select! {
            result = terms => result,
            result = self.dns.serve() => result,
            result = self.http.serve(settings.http_listen) => result,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        lead(false);
        let _ = timeout(RELEASE_PATIENCE, election.release()).await;
        result
    }
}
