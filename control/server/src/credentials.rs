//! The credentials that are in force, and the layers that hold requests to them.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use prometheus::{IntCounter, Registry};
use rustls::ServerConfig;
use tenbin_api::Problem;
use tokio::sync::watch;
use tracing::{debug, info};

use crate::{
    Access, Authenticator, Refusal, Role, WarnOnce, every, http::Caller, problem::as_problem,
    unblocked,
};

const REREAD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Credentials {
    /// `None` for a daemon that has only its Unix socket.
    current: watch::Sender<Option<Arc<Authenticator>>>,
    unauthenticated: IntCounter,
}

impl Credentials {
    pub fn new(authenticator: Option<Authenticator>, metrics: &Registry) -> Result<Self> {
        let unauthenticated =
            IntCounter::new("unauthenticated_requests_total", "Requests refused with 401.")?;
        metrics.register(Box::new(unauthenticated.clone()))?;
        Ok(Self { current: watch::Sender::new(authenticator.map(Arc::new)), unauthenticated })
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.current.borrow().as_ref()?.tls.clone())
    }

    pub fn replace(&self, new: Authenticator) {
        if self.current.borrow().as_ref().is_some_and(|old| !old.is_same_as(&new)) {
            self.current.send_replace(Some(new.into()));
            info!("the API has new credentials");
        }
    }

    /// Ends at the next change, after which a long answer may be one that its caller can't have.
    pub fn changed(&self) -> impl Future<Output = ()> + use<> {
        let mut current = self.current.subscribe();
        async move { drop(current.changed().await) }
    }

    /// Rereads the files, so that whatever renews them need not send a signal.
    pub async fn follow_files(self) -> Result<()> {
        let (mut interval, mut log) = (every(REREAD), WarnOnce::default());
        loop {
            interval.tick().await;
            let mut current = self.current.subscribe();
            let Some(old) = current.borrow_and_update().clone() else { return Ok(()) };
            match unblocked(move || old.reread()).await {
                // A reload has come between.
                _ if current.has_changed()? => {}
                Ok(new) => {
                    log.clear();
                    self.replace(new);
                }
                Err(error) => log.warn(format!("the old credentials stay: {error:#}")),
            }
        }
    }

    /// Refuses unknown callers before anything reads a body.
    pub fn protect(&self, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), authenticate))
    }
}

async fn authenticate(
    State(credentials): State<Credentials>,
    Extension(caller): Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let token = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, t)| t.trim());
    let access = match (caller.address, &*credentials.current.borrow()) {
        (None, _) => Some(Access::full()),
        (Some(_), current) => current.as_ref().and_then(|c| c.access(token, &caller.certificates)),
    };
    let Some(access) = access else {
        debug!(address = ?caller.address, "an unknown caller was refused");
        credentials.unauthenticated.inc();
        let detail = "the API needs a valid bearer token or client certificate";
        let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        return (headers, Refusal(Problem::new(StatusCode::UNAUTHORIZED, detail))).into_response();
    };
    caller.mark_known();
    request.extensions_mut().insert(access);
    as_problem(next.run(request).await).await
}

/// A layer, inside [`Credentials::protect`], for routes that take one of these roles.
pub async fn authorize(
    State(allowed): State<&'static [Role]>,
    Extension(access): Extension<Access>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !access.roles.iter().any(|role| allowed.contains(role)) {
        let detail = format_args!("this takes the role `{}`", allowed[0]);
        return Err(Problem::new(StatusCode::FORBIDDEN, detail).into());
    }
    Ok(next.run(request).await)
}
