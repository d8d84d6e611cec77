//! The metrics listener: `/metrics`, `/healthz`, `/readyz` and the status page. It changes nothing.

mod busy;
mod chassis;
mod control;
mod families;
mod traffic;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    extract::State,
    http::{
        StatusCode,
        header::{CONNECTION, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::sync::{Semaphore, mpsc};
use tokio_stream::wrappers::ReceiverStream;

pub(crate) use self::{busy::BusyMeter, control::Tally};
use self::{families::Families, traffic::Listeners};
use crate::{daemon::Daemon, http, page};

/// Each holds a copy of every counter.
static SCRAPES: Semaphore = Semaphore::const_new(4);

type Shared = State<Arc<Daemon>>;

pub(crate) fn serve(daemon: &Arc<Daemon>, address: SocketAddr) -> Result<()> {
    let routes = page::routes()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    http::serve_tcp(address, routes.with_state(daemon.clone()), || None)
        .with_context(|| format!("metrics.listen: cannot listen on {address}"))
}

async fn metrics(State(daemon): Shared) -> impl IntoResponse {
    let turn = SCRAPES.acquire().await;
    let (mut families, listeners) = {
        let (appliance, mut families) = (daemon.appliance().await, Families::default());
        chassis::describe(&appliance, &mut families);
        control::describe(&appliance, &mut families);
        (families, Listeners::read(&appliance))
    };
    // A hundred megabytes of text at the limits, so another thread makes it as it is read.
    let (sender, pieces) = mpsc::channel(4);
    tokio::task::spawn_blocking(move || {
        let _turn = turn;
        listeners.describe_nat_ports(&mut families);
        let text = TextEncoder::new().encode_to_string(&families.into_vec());
        sender.blocking_send(text.expect("every family has a name and a sample"))?;
        listeners.write(|piece| sender.blocking_send(piece))
    });
    // A connection's time is bounded, and must not run out in the middle of a later scrape.
    let headers = [(CONTENT_TYPE, TEXT_FORMAT), (CONNECTION, "close")];
    (headers, http::streamed(ReceiverStream::new(pieces)))
}

async fn health(State(daemon): Shared) -> impl IntoResponse {
    drop(daemon.appliance().await);
    ([(CONNECTION, "close")], "ok\n")
}

async fn readiness(State(daemon): Shared) -> impl IntoResponse {
    let appliance = daemon.appliance().await;
    let is_ready = appliance.is_ready() && appliance.workers.stuck().is_none();
    ([(CONNECTION, "close")], is_ready.then_some("ready\n").ok_or(StatusCode::SERVICE_UNAVAILABLE))
}
