//! The routes by which a controller, an operator or a peer runs the chassis.

use std::time::Duration;

use axum::{
    Extension, Json,
    body::Body,
    extract::{Path, Query, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures_util::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_api::{Drain, Problem, Status, Written};
use tenbin_server::{Access, Refusal, api::tagged, body, detached, http::streamed, unblocked};
use tenbin_slice::{Patch, Slice};
use tokio::time::timeout;
use tracing::warn;
use utoipa::IntoParams;

use super::state::{Api, Shared};
use crate::{
    labels::{Change, Origin, Write},
    readiness,
};

/// Trouble with the routes shows in the label's state.
const ROUTE_PATIENCE: Duration = Duration::from_secs(5);

/// The chassis, its labels and its peers
#[utoipa::path(get, path = "/v1/status", responses((status = OK, body = Status)))]
pub(super) async fn status(
    State(api): Shared,
    Extension(access): Extension<Access>,
) -> Json<Status> {
    let mut status = api.overview.status();
    status.labels.retain(|label| access.covers(&label.name));
    Json(status)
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
    State(api): Shared,
    Extension(access): Extension<Access>,
    Path(label): Path<String>,
) -> Result<Response, Refusal> {
    if !access.covers(&label) {
        let detail = format_args!("label {label:?} is not among this credential's labels");
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).into());
    }
    let edition = api.overview.labels.current().require(&label)?.edition.clone();
    let digest = edition.digest();
    Ok(tagged(digest, unblocked(move || Json(edition.slice()).into_response()).await))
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
    api: Shared,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(api, label, query, request, Change::Replace).await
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
    api: Shared,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(api, label, query, request, Change::Patch).await
}

async fn write<T: DeserializeOwned + Send + 'static>(
    State(api): Shared,
    Path(label): Path<String>,
    Query(WriteQuery { takeover }): Query<WriteQuery>,
    request: Request,
    change: fn(T) -> Change,
) -> Result<Response, Refusal> {
    api.overview.labels.current().require(&label)?;
    let if_match = body::if_match(request.headers());
    let result = async {
        let (body, room) = body::parse(request).await?;
        let is_vouched =
            api.readiness.borrow().labels.get(&label).is_some_and(|label| label.is_vouched);
        let peers =
            api.overview.sync.elsewhere(&label).into_iter().map(|(_, theirs)| theirs).collect();
        let origin = Origin::Push { if_match, takeover, is_vouched, peers };
        let (api, write) =
            (api.clone(), Write { label: label.clone(), change: change(body), origin });
        // The body's room is taken for as long as the write is queued, even if its caller hangs up.
        detached(async move { (push(&api, write).await, room).0 }).await
    };
    let result = result.await;
    api.pushes.count(&result);
    let written = result.inspect_err(|Problem { status, detail, .. }| {
        warn!(label, status, ?detail, "a push was refused");
    })?;
    Ok(tagged(written.digest.clone(), Json(written)))
}

/// Waits until every worker has the change, and the routes have followed.
async fn push(api: &Api, write: Write) -> Result<Written, Problem> {
    let (written, revision) = api.overview.labels.write(write).await?;
    api.overview.tables.settle().await?;
    let has_routes = |now: &readiness::Snapshot| {
        now.revision >= revision
            && now.labels.get(&written.label).is_none_or(|label| label.is_written)
    };
    let _ = timeout(ROUTE_PATIENCE, api.readiness.clone().wait_for(has_routes)).await;
    Ok(written)
}

/// Moves labels' traffic to other chassis, and answers once it has gone
#[utoipa::path(
    post, path = "/v1/drain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn drain(State(api): Shared, request: Request) -> Result<Json<Status>, Refusal> {
    api.maintenance.set_drained(body::parse(request).await?.0, true).await?;
    Ok(Json(api.overview.status()))
}

/// Lets labels take their traffic back
#[utoipa::path(
    post, path = "/v1/undrain", request_body = Drain,
    responses(
        (status = OK, body = Status),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn undrain(State(api): Shared, request: Request) -> Result<Json<Status>, Refusal> {
    api.maintenance.set_drained(body::parse(request).await?.0, false).await?;
    Ok(Json(api.overview.status()))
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
