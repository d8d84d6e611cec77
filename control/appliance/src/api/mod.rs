//! The API: its routes, who may call each, and the OpenAPI document that is made of them.

mod capture;
mod control;
mod gate;
mod observe;
mod request;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use tenbin_api::Problem;
use tracing::{debug, info, warn};
use utoipa::openapi::{
    Info, OpenApi,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) use self::gate::Gate;
use self::request::{Refusal, as_problem};
use crate::{
    config::{Chassis, Role},
    daemon::Daemon,
    http::{self, Caller},
    tasks::{every, unblocked},
};

const REREAD: Duration = Duration::from_secs(1);

type Shared = State<Arc<Daemon>>;
type Routes = OpenApiRouter<Arc<Daemon>>;

/// Each group, with the roles that may call it.
fn routes() -> [(&'static [Role], Routes); 4] {
    let reading = Routes::new()
        .routes(routes!(observe::backends))
        .routes(routes!(observe::traffic))
        .routes(routes!(observe::flows))
        .routes(routes!(observe::explain));
    let writing = Routes::new()
        .routes(routes!(control::put_slice, control::patch_slice))
        .routes(routes!(control::drain))
        .routes(routes!(control::undrain))
        // Packets hold users' data.
        .routes(routes!(capture::capture));
    let common = Routes::new()
        .routes(routes!(control::status))
        .routes(routes!(control::get_slice))
        .route("/v1/openapi.json", get(async || Json(document())));
    [
        (gate::ALL_ROLES, common),
        (&[Role::Read], reading),
        (&[Role::Write], writing),
        (&[Role::Peer], Routes::new().routes(routes!(control::sync))),
    ]
}

pub(crate) fn document() -> OpenApi {
    let all = routes().into_iter().fold(Routes::new(), |all, (_, group)| all.merge(group));
    let mut document = all.into_openapi();
    document.info = Info::new("Tenbin chassis API", env!("CARGO_PKG_VERSION"));
    let components = document.components.get_or_insert_default();
    components
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let mutual_tls =
        SecurityScheme::MutualTls { description: None, deprecated: None, extensions: None };
    components.add_security_scheme("certificate", mutual_tls);
    document.security =
        Some(["token", "certificate"].map(|s| SecurityRequirement::new(s, [""; 0])).into());
    document
}

fn router(daemon: &Arc<Daemon>) -> Router {
    let guarded = routes().map(|(roles, group)| {
        Router::from(group).route_layer(from_fn_with_state(roles, authorize))
    });
    let all = guarded.into_iter().fold(Router::new(), Router::merge);
    all.layer(from_fn_with_state(daemon.clone(), authenticate)).with_state(daemon.clone())
}

pub(crate) fn serve(daemon: &Arc<Daemon>, chassis: &Chassis) -> Result<()> {
    let (router, socket) = (router(daemon), chassis.socket_path());
    let served = http::serve_unix(&socket, router.clone());
    match served.with_context(|| format!("socket: cannot listen on {}", socket.display())) {
        // Nobody asked for this one, so it is no reason not to forward.
        Err(error) if chassis.socket.is_none() => warn!("{error:#}"),
        served => served?,
    }
    let Some(settings) = &chassis.api else { return Ok(()) };
    let gate = daemon.gate.subscribe();
    let tls =
        move || Some(gate.borrow().as_ref().expect("[api] lasts until a restart").tls.clone());
    http::serve_tcp(settings.listen, router, tls)
        .with_context(|| format!("api.listen: cannot listen on {}", settings.listen))?;
    tokio::spawn(daemon.clone().follow_credentials());
    Ok(())
}

impl Daemon {
    pub(crate) fn set_gate(&self, gate: Gate) {
        if self.gate.borrow().as_ref().is_some_and(|old| !old.is_same_as(&gate)) {
            self.gate.send_replace(Some(gate.into()));
            // They come back at once, if they still may.
            self.hub.drop_subscribers();
            info!("the API has new credentials");
        }
    }

    /// So that whatever renews the files need not send a signal.
    async fn follow_credentials(self: Arc<Self>) {
        let (mut interval, mut complaint) = (every(REREAD), None);
        loop {
            interval.tick().await;
            let mut gate = self.gate.subscribe();
            let Some(old) = gate.borrow_and_update().clone() else { return };
            match unblocked(move || old.reread()).await {
                // A reload has come between.
                _ if gate.has_changed().unwrap_or(true) => {}
                Ok(new) => {
                    complaint = None;
                    self.set_gate(new);
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    if complaint.replace(error.clone()) != Some(error.clone()) {
                        warn!("the old credentials stay: {error}");
                    }
                }
            }
        }
    }
}

#[derive(Clone)]
struct Roles(Vec<Role>);

/// Comes before anything reads the body.
async fn authenticate(
    State(daemon): Shared,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let token = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, t)| t.trim());
    let roles = match (caller.address, &*daemon.gate.borrow()) {
        (None, _) => gate::ALL_ROLES.into(),
        (Some(_), gate) => gate.iter().flat_map(|g| g.roles(token, &caller.certificates)).collect(),
    };
    let roles = Roles(roles);
    if roles.0.is_empty() {
        debug!(address = ?caller.address, "an unknown caller was refused");
        daemon.appliance().await.tally.unauthenticated += 1;
        let detail = "the API needs a valid bearer token or client certificate";
        let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        return (headers, Refusal(Problem::new(StatusCode::UNAUTHORIZED, detail))).into_response();
    }
    caller.welcome();
    request.extensions_mut().insert(roles);
    as_problem(next.run(request).await).await
}

async fn authorize(
    State(allowed): State<&'static [Role]>,
    Extension(Roles(roles)): Extension<Roles>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !roles.iter().any(|role| allowed.contains(role)) {
        let detail = format_args!("this takes the role `{}`", allowed[0]);
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).into());
    }
    Ok(next.run(request).await)
}
