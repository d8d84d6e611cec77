//! The metrics listener: `/metrics`, `/healthz` and `/readyz`. It changes nothing.

mod chassis;
mod families;
mod traffic;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::chassis::{BusyMeter, Reloads, Sources};
use self::{families::Families, traffic::Listener};

/// A question for the control thread, which owns all that the answers come from.
pub(crate) enum Query {
    Ready(oneshot::Sender<bool>),
    Metrics(oneshot::Sender<Snapshot>),
}

/// The counters at one moment. Turning many listeners into text takes a while, so that is left
/// to another thread.
pub(crate) struct Snapshot {
    families: Families,
    listeners: Vec<Listener>,
}

impl Snapshot {
    pub(crate) fn take(sources: &Sources) -> Self {
        let listeners = sources.builder.traffic().map(Listener::from).collect();
        Self { families: chassis::describe(sources), listeners }
    }

    fn render(mut self) -> prometheus::Result<String> {
        traffic::describe(self.listeners, &mut self.families);
        TextEncoder::new().encode_to_string(&self.families.into_vec())
    }
}

type Control = State<mpsc::Sender<Query>>;

pub(crate) async fn serve(address: SocketAddr, control: mpsc::Sender<Query>) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("metrics.listen: cannot listen on {address}"))?;
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness));
    tokio::spawn(axum::serve(listener, routes.with_state(control)).into_future());
    Ok(())
}

async fn ask<T>(control: Control, query: fn(oneshot::Sender<T>) -> Query) -> Result<T, StatusCode> {
    let (reply, answer) = oneshot::channel();
    control.send(query(reply)).await.or(Err(StatusCode::SERVICE_UNAVAILABLE))?;
    answer.await.or(Err(StatusCode::SERVICE_UNAVAILABLE))
}

async fn metrics(control: Control) -> Result<impl IntoResponse, StatusCode> {
    let snapshot = ask(control, Query::Metrics).await?;
    match tokio::task::spawn_blocking(|| snapshot.render()).await {
        Ok(Ok(text)) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        _ => Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
}

async fn health(control: Control) -> Result<&'static str, StatusCode> {
    ask(control, Query::Ready).await.map(|_| "ok\n")
}

async fn readiness(control: Control) -> Result<&'static str, StatusCode> {
    ask(control, Query::Ready).await?.then_some("ready\n").ok_or(StatusCode::SERVICE_UNAVAILABLE)
}
