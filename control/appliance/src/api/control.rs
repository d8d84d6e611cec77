//! The routes by which an operator or a peer runs the chassis.

use axum::{
    Extension, Json,
    body::Body,
    extract::{Query, Request, State},
};
use futures_util::StreamExt;
use serde::Deserialize;
use tenbin_api::{Drain, Problem, Status};
use tenbin_server::{Access, Caller, Refusal, body, http::streamed};
use tenbin_slice::Invalid;
use tracing::warn;
use utoipa::IntoParams;

use super::state::{Api, Shared};

/// The chassis, its labels and its peers
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
pub(super) async fn status(
    State(api): Shared,
    Extension(access): Extension<Access>,
) -> Json<Status> {
    let mut status = api.overview.status();
    status.labels.retain(|label| access.covers(&label.name));
    // Hosts are not of any one label.
    status.drained_backends.retain(|_| access.covers_all());
    Json(status)
}

async fn set_drained(
    api: &Api,
    caller: Caller,
    request: Request,
    drained: bool,
) -> Result<Json<Status>, Refusal> {
    let result = match body::parse::<Drain>(request).await?.0 {
        Drain { backends: Some(backends), labels, .. } if labels.is_empty() => {
            api.backend_drains.set(&backends, drained, caller.clone()).await
        }
        Drain { backends: Some(_), .. } => {
            Err(Invalid::new("backends", "go in place of `labels`, not with them").into())
        }
        drain => api.maintenance.set_drained(drain, drained, caller.clone()).await,
    };
    result.inspect_err(|Problem { status, detail, .. }| {
        warn!(%caller, status, ?detail, "{} was refused", if drained { "a drain" } else { "an undrain" });
    })?;
    Ok(Json(api.overview.status()))
}

/// Moves labels' traffic to other chassis, and answers once it has gone
///
/// With `backends`, it instead takes those hosts out of every listener. Their open flows go on.
#[utoipa::path(
    post, path = "/v1/drain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn drain(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Status>, Refusal> {
    set_drained(&api, caller, request, true).await
}

/// Lets labels, or backends, take their traffic back
#[utoipa::path(
    post, path = "/v1/undrain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn undrain(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Result<Json<Status>, Refusal> {
    set_drained(&api, caller, request, false).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct SyncQuery {
    /// The latest version of the stream that the caller reads.
    version: u16,
    /// Separated by commas.
    labels: String,
}

/// The flows of these labels: all of them, and then their changes for as long as the caller reads
#[utoipa::path(
    get, path = "/v1/sync", params(SyncQuery),
    responses(
        (status = OK, content_type = "application/octet-stream"),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn sync(
    State(api): Shared,
    Extension(access): Extension<Access>,
    Query(query): Query<SyncQuery>,
) -> Result<Body, Refusal> {
    let labels = query.labels.split(',').map(String::from).collect();
    let stream = api.overview.sync.serve_peer(query.version, labels, access)?;
    // The peer comes back at once, if it still may.
    Ok(streamed(stream.take_until(api.credentials.changed())))
}
