//! The credentials that are in force, and the layers that hold requests to them.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderValue, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use prometheus::{IntCounter, PullingGauge, Registry};
use rustls::ServerConfig;
use tenbin_api::{CredentialStatus, Problem};
use tokio::sync::watch;
use tracing::{debug, info, warn};

use crate::{
    Access, Authenticator, Caller, Refusal, Role, WarnOnce, every, http::Remote,
    problem::as_problem, unblocked,
};

const REREAD: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Credentials {
    /// `None` for a daemon that has only its Unix socket.
    current: watch::Sender<Option<Arc<Authenticator>>>,
    /// Why the files were last refused, until they are taken.
    refusal: watch::Sender<Option<String>>,
    unauthenticated: IntCounter,
}

impl Credentials {
    pub fn new(authenticator: Option<Authenticator>, metrics: &Registry) -> Result<Self> {
        let unauthenticated =
            IntCounter::new("unauthenticated_requests_total", "Requests refused with 401.")?;
        metrics.register(Box::new(unauthenticated.clone()))?;
        if let Some(Err(error)) = authenticator.as_ref().map(Authenticator::check_certificate) {
            warn!("{error:#}");
        }
        let (current, refusal) =
            (watch::Sender::new(authenticator.map(Arc::new)), watch::Sender::new(None));
        let credentials = Self { current, refusal, unauthenticated };
        if credentials.status().is_some() {
            credentials.register_gauges(metrics)?;
        }
        Ok(credentials)
    }

    fn register_gauges(&self, metrics: &Registry) -> Result<()> {
        let register = |name, help, read: fn(CredentialStatus) -> u64| {
            let this = self.clone();
            let read = Box::new(move || this.status().map_or(f64::NAN, |it| read(it) as f64));
            metrics.register(Box::new(PullingGauge::new(name, help, read)?))
        };
        register(
            "api_certificate_expiry_timestamp_seconds",
            "When the API's certificate expires.",
            |it| it.certificate_expires_at / 1000,
        )?;
        register("api_certificate_lifetime_seconds", "How long it was issued for.", |it| {
            it.certificate_lifetime_seconds
        })?;
        register(
            "api_credentials_refused",
            "Whether the API's files are not those in force.",
            |it| it.refused.is_some().into(),
        )?;
        Ok(())
    }

    pub fn status(&self) -> Option<CredentialStatus> {
        let current = self.current.borrow().clone()?;
        let seconds_from = |start| {
            current.certificate.not_after.duration_since(start).unwrap_or_default().as_secs()
        };
        Some(CredentialStatus {
            certificate_expires_at: 1000 * seconds_from(SystemTime::UNIX_EPOCH),
            certificate_lifetime_seconds: seconds_from(current.certificate.not_before),
            refused: self.refusal.borrow().clone(),
        })
    }

    pub fn tls(&self) -> Option<Arc<ServerConfig>> {
        Some(self.current.borrow().as_ref()?.tls.clone())
    }

    /// Refuses a certificate that would lock out the callers of the one in force.
    pub fn check(&self, new: Option<&Authenticator>) -> Result<()> {
        let old = self.current.borrow().clone();
        old.zip(new).map_or(Ok(()), |(old, new)| new.check_replaces(&old))
    }

    /// For credentials that have passed [`check`](Self::check).
    pub fn replace(&self, new: Authenticator) {
        self.refusal.send_replace(None);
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
            let reread =
                move || old.reread().and_then(|new| new.check_replaces(&old).map(|()| new));
            match unblocked(reread).await {
                // A reload has come between.
                _ if current.has_changed()? => {}
                Ok(new) => {
                    log.clear();
                    self.replace(new);
                }
                Err(error) => {
                    log.warn(format!("the old credentials stay: {error:#}"));
                    self.refusal.send_replace(Some(format!("{error:#}")));
                }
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
    Extension(remote): Extension<Remote>,
    mut request: Request,
    next: Next,
) -> Response {
    let authorization = request.headers().get(header::AUTHORIZATION);
    let token = authorization.and_then(|value| value.to_str().ok()?.split_once(' '));
    let token =
        token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, t)| t.trim());
    let proven = match (remote.address, &*credentials.current.borrow()) {
        (None, _) => {
            let user = remote.uid.map_or("a user".into(), |uid| format!("uid {uid}"));
            Some((Access::full(), format!("{user} on the socket")))
        }
        (Some(address), current) => (current.as_ref())
            .and_then(|current| current.access(token, &remote.certificates))
            .map(|(access, proof)| (access, format!("{proof} from {}", address.to_canonical()))),
    };
    let Some((access, proven)) = proven else {
        debug!(address = ?remote.address, "an unknown caller was refused");
        credentials.unauthenticated.inc();
        let detail = "the API needs a valid bearer token or client certificate";
        let headers = [(header::WWW_AUTHENTICATE, "Bearer"), (header::CONNECTION, "close")];
        let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
        return (headers, Refusal(Problem::new(StatusCode::UNAUTHORIZED, detail))).into_response();
    };
    remote.mark_known();
    let caller = Caller::new(proven, request.headers());
    request.extensions_mut().insert(caller);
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
