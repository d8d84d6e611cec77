//! Where an API is served, and who may write over whom.

use std::{fmt::Display, path::Path};

use anyhow::{Context, Result};
use axum::{
    Router,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use tenbin_api::Problem;
use tracing::warn;

use crate::{ApiSettings, Credentials, Supervisor, http};

/// On the Unix socket, and with `settings` over TLS. A socket that nobody asked for may fail.
pub fn serve(
    supervisor: &Supervisor,
    routes: Router,
    credentials: Credentials,
    (socket, is_asked_for): (&Path, bool),
    settings: Option<&ApiSettings>,
) -> Result<()> {
    let router = credentials.protect(routes);
    let served = http::serve_unix(socket, router.clone());
    match served.with_context(|| format!("socket: cannot listen on {}", socket.display())) {
        Err(error) if !is_asked_for => warn!("{error:#}"),
        served => _ = supervisor.spawn("the API's socket", served?),
    }
    let Some(settings) = settings else { return Ok(()) };
    supervisor.spawn("the API's credentials", credentials.clone().follow_files());
    let tls = move || Some(credentials.tls().expect("[api] lasts until a restart"));
    let served = http::serve_tcp(settings.listen, router, tls);
    supervisor.spawn(
        "the API",
        served.with_context(|| format!("api.listen: cannot listen on {}", settings.listen))?,
    );
    Ok(())
}

pub fn tagged(digest: impl Display, response: impl IntoResponse) -> Response {
    ([(header::ETAG, format!("\"{digest}\""))], response).into_response()
}

/// A document's owner and generation, or a write's.
pub type Stamp<'a> = (&'a Option<String>, u64);

/// Refuses a write from another owner or of a lower generation. `what` names the document.
pub fn check_stamp(
    what: impl Display,
    current: Stamp,
    (owner, generation): Stamp,
) -> Result<(), Problem> {
    let detail = match current {
        (Some(holder), _) if owner != current.0 => format!("{holder:?} owns {what}"),
        (_, latest) if generation < latest => {
            format!("generation {generation} is lower than {what}'s {latest}")
        }
        _ => return Ok(()),
    };
    Err(Problem::new(StatusCode::CONFLICT, format_args!("{detail}; takeover overrides that")))
}

/// `if_match` is as [`body::if_match`](crate::body::if_match) gives it.
pub fn check_digest(
    what: impl Display,
    digest: impl Display,
    if_match: Option<&[String]>,
) -> Result<(), Problem> {
    if if_match.is_some_and(|digests| !digests.contains(&digest.to_string())) {
        let detail =
            format_args!("the digest of {what} is now {digest}, which is not the one given");
        return Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
    }
    Ok(())
}

/// Unlike a digest, the count also shows a push that changed nothing.
pub fn check_pushes(
    what: impl Display,
    pushes: u64,
    if_pushes: Option<u64>,
) -> Result<(), Problem> {
    if if_pushes.is_some_and(|expected| expected != pushes) {
        let detail = format_args!("{what} has now had {pushes} pushes");
        return Err(Problem::new(StatusCode::PRECONDITION_FAILED, detail));
    }
    Ok(())
}
