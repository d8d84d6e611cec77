//! The routes that read and write a label's slice, and its history.

use std::time::Duration;

use axum::{
    Extension, Json,
    extract::{Path, Query, Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_api::{Problem, Revision, Written};
use tenbin_server::{Access, Caller, Refusal, api::tagged, body, detached, unblocked};
use tenbin_slice::{Patch, Slice};
use tokio::{sync::Semaphore, time::timeout};
use tracing::warn;
use utoipa::IntoParams;

use super::state::{Api, Shared};
use crate::{
    labels::{Change, History, Origin, Write},
    readiness,
};

/// Trouble with the routes shows in the label's state.
const ROUTE_PATIENCE: Duration = Duration::from_secs(5);
/// Each holds a history's files in memory.
static HISTORY_READERS: Semaphore = Semaphore::const_new(2);

async fn from_history<T: Send + 'static>(
    api: &Api,
    label: &str,
    read: impl FnOnce(History) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    let (turn, labels) = (HISTORY_READERS.acquire().await, api.overview.labels.current());
    let current = labels.require(label)?.summary();
    unblocked(move || (History::read(&labels.chassis.state_dir, current).and_then(read), turn).0)
        .await
}

/// The latest changes to a label's slice on this chassis, newest first
#[utoipa::path(
    get, path = "/v1/labels/{label}/history", params(("label" = String, Path)),
    responses(
        (status = OK, body = Vec<Revision>),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn history(
    State(api): Shared,
    Path(label): Path<String>,
) -> Result<Json<Vec<Revision>>, Refusal> {
    Ok(Json(from_history(&api, &label, |history| Ok(history.revisions())).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ReadQuery {
    /// An earlier one, from the label's history.
    revision: Option<u64>,
}

/// A label's slice, with its digest as the ETag
#[utoipa::path(
    get, path = "/v1/labels/{label}/slice", params(("label" = String, Path), ReadQuery),
    responses(
        (status = OK, body = Slice),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn get_slice(
    State(api): Shared,
    Extension(access): Extension<Access>,
    Path(label): Path<String>,
    Query(ReadQuery { revision }): Query<ReadQuery>,
) -> Result<Response, Refusal> {
    if !access.covers(&label) {
        let detail = format_args!("label {label:?} is not among this credential's labels");
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).into());
    }
    let edition = match revision {
        Some(revision) => from_history(&api, &label, move |it| it.edition_at(revision)).await?,
        None => api.overview.labels.current().require(&label)?.edition.clone(),
    };
    let digest = edition.digest();
    Ok(tagged(digest, unblocked(move || Json(edition.slice()).into_response()).await))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[into_params(parameter_in = Query)]
pub(super) struct WriteQuery {
    /// Overrides another owner and a higher generation.
    #[serde(default)]
    takeover: bool,
    /// Answers as the write would, and changes nothing.
    #[serde(default)]
    dry_run: bool,
    /// Only while the label's status has this number of `pushes`.
    if_pushes: Option<u64>,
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
    caller: Extension<Caller>,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(api, caller, label, query, request, Change::Replace).await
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
    caller: Extension<Caller>,
    label: Path<String>,
    query: Query<WriteQuery>,
    request: Request,
) -> Result<Response, Refusal> {
    write(api, caller, label, query, request, Change::Patch).await
}

async fn write<T: DeserializeOwned + Send + 'static>(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Path(label): Path<String>,
    Query(WriteQuery { takeover, dry_run, if_pushes }): Query<WriteQuery>,
    request: Request,
    change: fn(T) -> Change,
) -> Result<Response, Refusal> {
    api.overview.labels.current().require(&label)?;
    let if_match = body::if_match(request.headers());
    let result = async {
        let ((body, warnings), room) = body::parse_with_warnings(request, Slice::warnings).await?;
        let is_vouched =
            api.readiness.borrow().labels.get(&label).is_some_and(|label| label.is_vouched);
        let peers =
            api.overview.sync.elsewhere(&label).into_iter().map(|(_, theirs)| theirs).collect();
        let origin = Origin::Push { if_match, if_pushes, takeover, is_vouched, peers };
        let (api, write) = (
            api.clone(),
            Write {
                label: label.clone(),
                change: change(body),
                origin,
                caller: caller.to_string(),
            },
        );
        // The body's room is taken for as long as the write is queued, even if its caller hangs up.
        let write = async move {
            if dry_run { api.overview.labels.dry_run(write).await } else { push(&api, write).await }
        };
        Ok(Written { warnings, ..detached(async move { (write.await, room).0 }).await? })
    };
    let result = result.await;
    if !dry_run {
        api.pushes.count(&result);
        match &result {
            Ok(written) => written.warnings.iter().for_each(|warning| warn!(label, "{warning}")),
            Err(Problem { status, detail, .. }) => {
                warn!(label, %caller, status, ?detail, "a push was refused")
            }
        }
    }
    let written = result?;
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
