//! The routes by which a controller, an operator or a peer runs the chassis.

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, Request, State},
    http::header,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_api::{Drain, Problem, Status, Written};
use tenbin_slice::{Patch, Slice};
use tracing::warn;
use utoipa::IntoParams;

use super::{
    Shared,
    request::{self, Refusal, large_json},
};
use crate::{
    http::streamed,
    labels::write::{Change, Write, not_held},
};

/// The chassis, its labels and its peers
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
pub(super) async fn status(State(daemon): Shared) -> Json<Status> {
    Json(daemon.appliance().await.status())
}

fn tagged(digest: impl std::fmt::Display, response: impl IntoResponse) -> Response {
    ([(header::ETAG, format!("\"{digest}\""))], response).into_response()
}

/// A label's slice, with its digest as the ETag
#[utoipa::path(
    get, path = "/v1/labels/{label}/slice", params(("label" = String, Path)),
    responses(
        (status = OK, body = Slice),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn get_slice(
    State(daemon): Shared,
    Path(label): Path<String>,
) -> Result<Response, Refusal> {
    let edition = daemon.appliance().await.label(&label).map(|held| held.edition.clone());
    let edition = edition.ok_or_else(|| not_held(&label))?;
    Ok(tagged(edition.digest(), large_json(edition.slice().clone()).await))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct WriteQuery {
    /// Overrides another owner and a higher generation.
    #[serde(default)]
    takeover: bool,
}

/// Replaces a label's slice
///
/// Success means that the change is on disk and that every worker forwards with it.
#[utoipa::path(
    put, path = "/v1/labels/{label}/slice",
    params(("label" = String, Path), ("If-Match" = Option<String>, Header), WriteQuery),
    request_body(content((Slice = "application/json"), (Slice = "application/yaml"))),
    responses(
        (status = OK, body = Written),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn put_slice(
    daemon: Shared,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(daemon, label, query, request, Change::Replace).await
}

/// Adds, replaces and removes instances, all or nothing
///
/// Success means that the change is on disk and that every worker forwards with it.
#[utoipa::path(
    patch, path = "/v1/labels/{label}/slice",
    params(("label" = String, Path), ("If-Match" = Option<String>, Header), WriteQuery),
    request_body(content((Patch = "application/json"), (Patch = "application/yaml"))),
    responses(
        (status = OK, body = Written),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn patch_slice(
    daemon: Shared,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(daemon, label, query, request, Change::Patch).await
}

async fn write<T: DeserializeOwned + Send + 'static>(
    State(daemon): Shared,
    Path(label): Path<String>,
    Query(WriteQuery { takeover }): Query<WriteQuery>,
    request: Request,
    change: fn(T) -> Change,
) -> Result<Response, Refusal> {
    daemon.appliance().await.label(&label).ok_or_else(|| not_held(&label))?;
    let if_match = request::if_match(request.headers());
    let result = async {
        let (body, _room) = request::parse(request).await?;
        let (label, change) = (label.clone(), change(body));
        daemon.clone().write(Write { label, change, if_match, takeover, is_push: true }).await
    };
    let result = result.await;
    let tally = &mut daemon.appliance().await.tally;
    *if result.is_ok() { &mut tally.pushes_applied } else { &mut tally.pushes_refused } += 1;
    let written = result.inspect_err(|Problem { status, detail, .. }| {
        warn!(label, status, ?detail, "a push was refused");
    })?;
    Ok(tagged(written.digest.clone(), Json(written)))
}

/// Moves labels' traffic to other chassis, and answers once it has gone
#[utoipa::path(
    post, path = "/v1/drain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn drain(
    State(daemon): Shared,
    request: Request,
) -> Result<Json<Status>, Refusal> {
    Ok(Json(daemon.set_drained(request::parse(request).await?.0, true).await?))
}

/// Lets labels take their traffic back
#[utoipa::path(
    post, path = "/v1/undrain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn undrain(
    State(daemon): Shared,
    request: Request,
) -> Result<Json<Status>, Refusal> {
    Ok(Json(daemon.set_drained(request::parse(request).await?.0, false).await?))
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
    State(daemon): Shared,
    Query(query): Query<SyncQuery>,
) -> Result<Body, Refusal> {
    let labels = query.labels.split(',').map(String::from).collect();
    Ok(streamed(daemon.serve_peer(query.version, labels)?))
}
