//! The API: its routes, who may call each, and the OpenAPI document that is made of them.

mod capture;
mod control;
mod observe;
mod slices;
mod state;

use std::sync::Arc;

use anyhow::Result;
use axum::{Json, Router, middleware::from_fn_with_state, routing::get};
use tenbin_server::{ALL_ROLES, Role, Supervisor, authorize};
use utoipa::openapi::{
    Info, OpenApi,
    security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(crate) use self::state::Api;
use crate::config::Chassis;

type Routes = OpenApiRouter<Arc<Api>>;

/// Each group, with the roles that may call it.
fn routes() -> [(&'static [Role], Routes); 4] {
    let reading = Routes::new()
        .routes(routes!(slices::history))
        .routes(routes!(observe::backends))
        .routes(routes!(observe::traffic))
        .routes(routes!(observe::flows))
        .routes(routes!(observe::explain));
    let writing = Routes::new()
        .routes(routes!(slices::put_slice, slices::patch_slice))
        .routes(routes!(control::drain))
        .routes(routes!(control::undrain))
        // Packets hold users' data.
        .routes(routes!(capture::capture));
    let common = Routes::new()
        .routes(routes!(control::status))
        .routes(routes!(slices::get_slice))
        .route("/v1/openapi.json", get(async || Json(document())));
    [
        (ALL_ROLES, common),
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

pub(crate) fn serve(supervisor: &Supervisor, api: Api, chassis: &Chassis) -> Result<()> {
    let guarded = routes().map(|(roles, group)| {
        Router::from(group).route_layer(from_fn_with_state(roles, authorize))
    });
    let (all, credentials) =
        (guarded.into_iter().fold(Router::new(), Router::merge), api.credentials.clone());
    let socket = (&*chassis.socket_path(), chassis.socket.is_some());
    let routes = all.with_state(api.into());
    tenbin_server::api::serve(supervisor, routes, credentials, socket, chassis.api.as_ref())
}
