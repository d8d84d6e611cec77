//! The routes that show what the chassis is forwarding.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
    response::Response,
};
use tenbin_api::{
    ExplainQuery, Explanation, Flow, FlowQuery, Flows, ListenerQuery, ListenerStatus, Problem,
    Traffic,
};
use tenbin_forward::{Choice, Described, DropReason, Millis, SeenBy, Service, Wanted};
use tenbin_server::{Refusal, body::large_json, unblocked};
use tenbin_slice::Invalid;

use super::state::Shared;
use crate::overview::{Overview, backend_statuses, listener_status};

const FLOWS: usize = 1000;
const MOST_FLOWS: usize = 100_000;

fn allows<T: PartialEq>(filter: Option<T>, value: T) -> bool {
    filter.is_none_or(|wanted| wanted == value)
}

fn check_label(overview: &Overview, label: Option<&str>) -> Result<(), Problem> {
    label.map_or(Ok(()), |label| overview.labels.current().require(label).map(drop))
}

async fn listeners(
    overview: &Overview,
    query: ListenerQuery,
    with_backends: bool,
) -> Result<Vec<ListenerStatus>, Problem> {
    check_label(overview, query.label.as_deref())?;
    let (tables, clock) = (overview.tables.current(), overview.clock);
    let list = move || {
        let wanted = tables.listeners.traffic().filter(|listener| {
            allows(query.label.as_deref(), listener.label)
                && allows(query.instance.as_ref(), &listener.instance.name)
                && allows(query.vip, listener.service.address)
                && query.port.is_none_or(|port| listener.spec.ports().contains(&port))
                && query.backend.is_none_or(|prefix| {
                    listener.backends.iter().any(|it| prefix.0.contains(&it.endpoint.ip()))
                })
        });
        let mut wanted: Vec<_> = wanted.collect();
        wanted.sort_unstable_by_key(|listener| {
            (listener.label, &listener.instance.name, listener.service)
        });
        wanted
            .iter()
            .map(|listener| ListenerStatus {
                backends: with_backends.then(|| backend_statuses(listener, &tables, clock.now())),
                ..listener_status(listener, &tables)
            })
            .collect()
    };
    Ok(unblocked(list).await)
}

/// Listeners and their backends, with each one's health and the reason for it
#[utoipa::path(
    get, path = "/v1/backends", params(ListenerQuery),
    responses(
        (status = OK, body = Vec<ListenerStatus>),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn backends(
    State(api): Shared,
    Query(query): Query<ListenerQuery>,
) -> Result<Response, Refusal> {
    let listeners = listeners(&api.overview, query, true).await?;
    Ok(large_json(listeners).await)
}

/// Counters of the chassis and its listeners
#[utoipa::path(
    get, path = "/v1/traffic", params(ListenerQuery),
    responses(
        (status = OK, body = Traffic),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn traffic(
    State(api): Shared,
    Query(query): Query<ListenerQuery>,
) -> Result<Response, Refusal> {
    let traffic = api.overview.traffic_with(listeners(&api.overview, query, false).await?);
    Ok(large_json(traffic).await)
}

/// `None` if the flow has ended, and only the sweep has yet to reach it.
fn live(Described { label, flow, expires_at }: &Described, now: Millis) -> Option<Flow> {
    now.is_before(*expires_at).then(|| Flow {
        label: (*label).into(),
        protocol: flow.service.protocol,
        client: flow.client.into(),
        vip: flow.service.endpoint().into(),
        backend: flow.backend.into(),
        nat: flow.nat.map(Into::into),
        phase: <&str>::from(flow.state.phase).into(),
        synced: flow.state.witness != SeenBy::Us,
        expires_in_seconds: expires_at.since(now).div_ceil(1000),
    })
}

/// The flows that match every filter
#[utoipa::path(
    get, path = "/v1/flows", params(FlowQuery),
    responses(
        (status = OK, body = Flows),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn flows(
    State(api): Shared,
    Query(query): Query<FlowQuery>,
) -> Result<Response, Refusal> {
    let limit = query.limit.unwrap_or(FLOWS);
    if limit > MOST_FLOWS {
        return Err(Invalid::new(
            "limit",
            format_args!("{limit} is past the limit of {MOST_FLOWS}"),
        )
        .into());
    }
    check_label(&api.overview, query.label.as_deref())?;
    let matches = |Described { label, flow, .. }: &Described| {
        allows(query.label.as_deref(), label)
            && allows(query.protocol, flow.service.protocol)
            && allows(query.vip, flow.service.address)
            && allows(query.port, flow.service.port)
            && query.client.is_none_or(|prefix| prefix.0.contains(&flow.client.ip()))
            && query.backend.is_none_or(|prefix| prefix.0.contains(&flow.backend.ip()))
    };
    let (mut flows, mut scan) = (vec![], api.scanner.begin(Wanted::All).await);
    while flows.len() <= limit
        && let Some(batch) = scan.next().await?
    {
        let now = api.overview.clock.now();
        flows.extend(batch.flows().filter(matches).filter_map(|flow| live(&flow, now)));
    }
    drop(scan);
    let truncated = flows.drain(limit.min(flows.len())..).count() > 0;
    flows.sort_unstable_by_key(|f| (f.vip.address, f.vip.port, f.client.address, f.client.port));
    Ok(large_json(Flows { flows, truncated }).await)
}

/// Where a flow is pinned, and where it would go if it were new
#[utoipa::path(
    get, path = "/v1/explain", params(ExplainQuery),
    responses(
        (status = OK, body = Explanation),
        (status = "default", body = Problem, content_type = Problem::CONTENT_TYPE),
    ),
)]
pub(super) async fn explain(
    State(api): Shared,
    Query(ExplainQuery { protocol, client, vip, connection_id }): Query<ExplainQuery>,
) -> Result<Json<Explanation>, Refusal> {
    if client.is_ipv4() != vip.is_ipv4() {
        return Err(Invalid::new("client", "is not of the VIP's family").into());
    }
    let (service, mut pinned) = (Service { address: vip.ip(), protocol, port: vip.port() }, None);
    let mut scan = api.scanner.begin(Wanted::One { client, service }).await;
    while let Some(batch) = scan.next().await? {
        batch.flows().for_each(|flow| pinned = live(&flow, api.overview.clock.now()));
    }

    let (snapshot, tables) = (api.overview.tables.current(), api.overview.workers.tables());
    let listener = tables.listener_for(&service).and_then(|it| snapshot.listeners.traffic_of(&it));
    let listener = listener.ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, format_args!("there is no listener on {service}"))
    })?;
    let at_limit = tables.source_limit(&service, client.ip(), api.overview.clock.now());
    let choice = tables.explain(protocol, client, vip).and_then(|it| at_limit.map_or(Ok(it), Err));
    let named = connection_id.and_then(|id| tables.named_by(&service, id.as_bytes()));
    let slow_start_percent = choice.ok().and_then(|Choice { mut backend, .. }| {
        backend.set_port(backend.port() - (service.port - listener.service.port));
        snapshot.listeners.slow_start_percent(&listener.service, backend)
    });
    let explanation = Explanation {
        slow_start_percent,
        ..Explanation::new(listener.instance, listener.spec, client.ip())
    };
    let choice = choice.map(|Choice { backend, slot }| (backend, slot)).map_err(DropReason::name);
    Ok(Json(explanation.with_choice(listener.spec, choice, (named, pinned))))
}
