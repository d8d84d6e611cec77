//! The API: its routes, and who may call each.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
};

use axum::{
    Extension, Json, Router,
    extract::{Query, Request, State},
    http::StatusCode,
    middleware::from_fn_with_state,
    response::Response,
    routing::{get, post, put},
};
use serde::{Deserialize, de::DeserializeOwned};
use tenbin_api::{
    Problem,
    proxy::{self, Digests, Explanation, Question, Status},
};
use tenbin_http::{Phase, Proxy};
use tenbin_server::{
    Caller, Credentials, Refusal, Role, api::tagged, authorize, body, metrics::Results, unblocked,
};
use tokio::sync::watch;
use tracing::{info, warn};

use crate::{
    acme::Progress,
    faults,
    store::{Change, Push, Store, written},
};

const MOST_FAULTS: usize = 1000;

pub(crate) struct Api {
    pub(crate) name: String,
    /// The file that owns the sites.
    pub(crate) owner: Option<PathBuf>,
    pub(crate) proxy: Arc<Proxy>,
    pub(crate) store: Arc<Mutex<Store>>,
    pub(crate) pushes: Results,
    pub(crate) pushes_taken: watch::Receiver<u64>,
    pub(crate) credentials: Credentials,
    pub(crate) orders: watch::Receiver<Progress>,
}

type Shared = State<Arc<Api>>;

pub(crate) fn routes(api: Api) -> Router {
    let reading = Router::new()
        .route("/v1/status", get(status))
        .route("/v1/sites", get(sites))
        .route("/v1/digests", get(digests))
        .route("/v1/explain", post(explain));
    let put_sites = async |api, caller, query, request| {
        write(api, caller, query, request, Change::Replace).await
    };
    let patch_sites =
        async |api, caller, query, request| write(api, caller, query, request, Change::Patch).await;
    let writing = Router::new().route("/v1/sites", put(put_sites).patch(patch_sites));
    let only = |roles: &'static [Role]| from_fn_with_state(roles, authorize);
    let all =
        reading.route_layer(only(&[Role::Read])).merge(writing.route_layer(only(&[Role::Write])));
    all.with_state(api.into())
}

pub(crate) fn state(proxy: &Proxy) -> proxy::State {
    match proxy.phase() {
        Phase::Serving if proxy.has_sites() => proxy::State::Serving,
        Phase::Serving => proxy::State::Empty,
        _ => proxy::State::Stopping,
    }
}

async fn status(State(api): Shared) -> Json<Status> {
    // First, so that it is never newer than the sites.
    let pushes = Some(*api.pushes_taken.borrow());
    let (sites, load, orders) = (api.proxy.sites(), api.proxy.load(), api.orders.borrow().clone());
    Json(Status {
        name: api.name.clone(),
        version: env!("CARGO_PKG_VERSION").into(),
        features: Vec::from_iter(proxy::FEATURES.map(Into::into)),
        state: state(&api.proxy),
        written: written(&sites),
        file_owned: api.owner.is_some(),
        sites: sites.iter().len(),
        faults: faults::now(&sites, &orders).take(MOST_FAULTS).collect(),
        connections: load.connections,
        requests: load.requests,
        pushes,
        credentials: api.credentials.status(),
    })
}

async fn sites(State(api): Shared) -> Response {
    let sites = api.proxy.sites();
    unblocked(move || {
        let mut document = sites.document();
        document.sites.iter_mut().for_each(|site| *site = site.redacted().into());
        tagged(sites.digest, Json(document))
    })
    .await
}

async fn digests(State(api): Shared) -> Response {
    let all = api.proxy.sites();
    let sites = all.iter().map(|site| (site.name().to_string(), site.digest)).collect();
    body::large_json(Digests { written: written(&all), sites }).await
}

async fn explain(State(api): Shared, request: Request) -> Result<Json<Explanation>, Refusal> {
    let ((question, _), sites) = (body::parse::<Question>(request).await?, api.proxy.sites());
    let explained = unblocked(move || sites.table.explain(&question)).await;
    Ok(Json(explained.map_err(|why| Problem::new(StatusCode::UNPROCESSABLE_ENTITY, why))?))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WriteQuery {
    takeover: bool,
    dry_run: bool,
    if_pushes: Option<u64>,
}

async fn write<T: DeserializeOwned + Send + 'static>(
    State(api): Shared,
    Extension(caller): Extension<Caller>,
    Query(WriteQuery { takeover, dry_run, if_pushes }): Query<WriteQuery>,
    request: Request,
    change: fn(T) -> Change,
) -> Result<Response, Refusal> {
    let result = async {
        if let Some(path) = &api.owner {
            let detail = format_args!("the file {} owns the sites", path.display());
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        }
        let if_match = body::if_match(request.headers());
        let ((body, room), store) = (body::parse(request).await?, api.store.clone());
        let push = Push { change: change(body), if_match, if_pushes, takeover, dry_run };
        // The body's room is taken for as long as the write is queued, even if its caller hangs up.
        unblocked(move || (Store::lock(&store).push(push), room).0).await
    };
    let result = result.await;
    if !dry_run {
        api.pushes.count(&result);
        match &result {
            Ok(written) => info!(%caller, digest = %written.digest, "pushed"),
            Err(Problem { status, detail, .. }) => {
                warn!(%caller, status, ?detail, "a push was refused")
            }
        }
    }
    let written = result?;
    Ok(tagged(written.digest, Json(written)))
}
