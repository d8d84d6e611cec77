//! What became of one request, for the metrics and the access log.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use http::Method;
use tenbin_identity::Refusal;
use tenbin_route::{Found, Route};
use tokio::time::Instant;

use crate::{
    Event, Site, access_log::Line, backend::Attempts, failure::Failure, message::RequestHead,
    server::Client,
};

/// A client that gives up sooner than this can't have wanted the answer.
const HASTY: Duration = Duration::from_secs(1);

pub(crate) struct Record<'a> {
    client: &'a Client,
    id: [u8; 32],
    pub(crate) started: Instant,
    /// Only while there is a log.
    asked: Option<Box<Asked>>,
    route: &'a Arc<Route>,
    rule: Option<&'a str>,
    endpoint: Option<(SocketAddr, u8)>,
    /// With how long the head took.
    answer: Option<(u16, Duration)>,
    failure: Option<Failure>,
    refusal: Option<Refusal>,
    received: u64,
    sent: u64,
}

/// The request before any filter changed it.
#[derive(Default)]
struct Asked {
    protocol: &'static str,
    host: String,
    method: Option<Method>,
    path: Option<String>,
    user_agent: Option<String>,
    trace_id: Option<String>,
    user: Option<String>,
}

/// Of a `traceparent`.
fn trace_id(parent: &[u8]) -> Option<String> {
    let id = str::from_utf8(parent).ok()?.split('-').nth(1)?;
    (id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}

impl<'a> Record<'a> {
    pub(crate) fn new(client: &'a Client, site: Option<&'a Site>) -> Self {
        let mut id = [0; 32];
        hex::encode_to_slice(rand::random::<u128>().to_ne_bytes(), &mut id)
            .expect("two digits a byte");
        Self {
            client,
            id,
            started: Instant::now(),
            asked: None,
            route: site
                .map_or(&client.connection.worker.proxy.nowhere, |site| &site.router.unrouted),
            rule: None,
            endpoint: None,
            answer: None,
            failure: None,
            refusal: None,
            received: 0,
            sent: 0,
        }
    }

    pub(crate) fn id(&self) -> &str {
        str::from_utf8(&self.id).unwrap_or_default()
    }

    fn is_logged(&self) -> bool {
        self.client.connection.worker.access_log.borrow().is_some()
    }

    pub(crate) fn describe(&mut self, head: &RequestHead) {
        let request = &head.request;
        self.asked = self.is_logged().then(|| {
            Box::new(Asked {
                protocol: head.version.into(),
                host: request.host().into(),
                method: Some(request.method.clone()),
                path: Some(request.path().into()),
                user_agent: request
                    .fields
                    .get("user-agent")
                    .map(|a| String::from_utf8_lossy(a).into()),
                trace_id: request.fields.get("traceparent").and_then(trace_id),
                user: None,
            })
        });
    }

    /// For a connection to a TLS listener.
    pub(crate) fn describe_stream(&mut self, server_name: &str) {
        let asked =
            || Asked { protocol: "TLS", host: server_name.into(), ..Asked::default() }.into();
        self.asked = self.is_logged().then(asked);
    }

    pub(crate) fn routed(&mut self, found: Found<'a>) {
        (self.route, self.rule) = (found.route, Some(found.rule_name()));
    }

    pub(crate) fn identified(&mut self, user: Option<&str>, refusal: Option<Refusal>) {
        self.asked.iter_mut().for_each(|asked| asked.user = user.map(Into::into));
        self.refusal = refusal;
    }

    /// The type of the proxy's own error, and its details.
    fn error(&self) -> Option<(&'static str, &'static str)> {
        let refusal = || self.refusal.map(|refusal| (refusal.error(), refusal.reason));
        self.failure.map(|failure| (failure.error, failure.details)).or_else(refusal)
    }

    pub(crate) fn tried(&mut self, attempts: &Attempts) {
        self.endpoint = Some((attempts.endpoint.address, attempts.count));
    }

    pub(crate) fn add_bytes(&mut self, received: u64, sent: u64) {
        self.received += received;
        self.sent += sent;
    }

    pub(crate) fn answered(&mut self, status: u16) {
        self.answer = Some((status, self.started.elapsed()));
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.answer.is_some()
    }

    /// `was_told` if the answer was this failure's. It then counts by the failure's status, though
    /// gRPC's was 200.
    pub(crate) fn failed(&mut self, failure: Failure, was_told: bool) {
        self.failure = Some(failure);
        if was_told {
            self.answered(failure.status);
        }
    }

    /// Whether the client gave up at once.
    pub(crate) fn finish(&self) -> bool {
        let worker = &self.client.connection.worker;
        let status =
            self.answer.map(|answer| answer.0).or(self.failure.map(|f| f.status)).unwrap_or(0);
        worker.count(self.route, |counts| {
            counts.request(status, self.answer.map(|answer| answer.1));
            counts.received += self.received;
            counts.sent += self.sent;
            self.error().inspect(|&(error, _)| counts.event(Event::Error(error)));
        });
        if let Some(log) = &mut *worker.access_log.borrow_mut() {
            log.write(&self.line(status));
        }
        self.failure == Some(Failure::CLIENT_GONE)
            && !self.is_answered()
            && self.started.elapsed() < HASTY
    }

    fn line(&self, status: u16) -> Line<'_> {
        let (asked, named) = (self.asked.as_deref(), |name: &&str| !name.is_empty());
        Line {
            request_id: self.id(),
            trace_id: asked.and_then(|asked| asked.trace_id.as_deref()),
            client: self.client.from,
            destination: self.client.to,
            protocol: asked.map(|asked| asked.protocol),
            method: asked.and_then(|asked| asked.method.as_ref()).map(Method::as_str),
            host: asked.map(|asked| asked.host.as_str()),
            path: asked.and_then(|asked| asked.path.as_deref()),
            user: asked.and_then(|asked| asked.user.as_deref()),
            site: Some(&*self.route.site).filter(named),
            route: Some(&*self.route.name).filter(named),
            rule: self.rule,
            endpoint: self.endpoint.map(|endpoint| endpoint.0),
            attempts: self.endpoint.map(|endpoint| endpoint.1),
            status,
            error: self.error().map(|(error, _)| error),
            details: self.error().map(|(_, details)| details),
            received_bytes: self.received,
            sent_bytes: self.sent,
            duration_seconds: self.started.elapsed().as_micros() as f64 / 1e6,
            user_agent: asked.and_then(|asked| asked.user_agent.as_deref()),
        }
    }
}
