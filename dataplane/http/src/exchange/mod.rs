//! One request, from its head to its line in the log.

mod challenge;
mod deadlines;
mod downstream;
mod forward;
mod mirror;
mod record;
mod upload;

use std::{future::poll_fn, panic::AssertUnwindSafe, sync::Arc, task::Poll};

use futures_util::FutureExt;
use http::Method;
use tenbin_identity::{Cookies, Verdict, Visit};
use tenbin_route::{Action, Decision, Request, Response, forwarded};
use tenbin_site::Scheme;
use tokio::time::Instant;

use self::{deadlines::Deadlines, forward::Forward, upload::Upload};
pub(crate) use self::{
    downstream::{Departure, Downstream},
    record::Record,
};
use crate::{
    Site,
    backend::Attempts,
    body::{Nothing, Relay},
    failure::Failure,
    message::{Length, RequestHead, ResponseHead},
    server::Client,
    timer::Timer,
    tunnel,
};

/// One site may stand in front of another, but past this it is a loop.
const MOST_HOPS: usize = 5;

struct Exchange<'a> {
    client: &'a Client,
    downstream: &'a mut dyn Downstream,
    timer: &'a mut Timer,
    record: Record<'a>,
    /// Once a rule has taken the request.
    decision: Option<Decision<'a>>,
    /// Of sessions that were renewed.
    cookies: Vec<String>,
}

/// Answers a request, or what failed to be one. It says whether the client gave up at once.
pub(crate) async fn serve(
    client: &Client,
    downstream: &mut dyn Downstream,
    head: &mut Result<RequestHead, Failure>,
    timer: &mut Timer,
) -> bool {
    let (site, listener) = client.listener(head.as_ref().ok().map(|head| head.request.host()));
    let mut record = Record::new(client, site.as_deref());
    if let Ok(head) = head {
        record.describe(head);
    }
    let mut exchange =
        Exchange { client, downstream, timer, record, decision: None, cookies: vec![] };
    let result = match (&mut *head, &site, listener) {
        (Ok(head), ..) if let Some((response, body)) = challenge::answer(client, &head.request) => {
            Box::pin(exchange.respond(response, body, Some(&head.request))).await
        }
        (Ok(head), Some(site), Ok(listener)) => {
            let routed = AssertUnwindSafe(exchange.route(site, listener, head)).catch_unwind();
            routed.await.unwrap_or(Err(Failure::PANIC))
        }
        (&mut Err(failure), ..) | (_, _, Err(failure)) => Err(failure),
        (_, None, _) => Err(Failure::NO_LISTENER),
    };
    let request = head.as_ref().ok().map(|head| &head.request);
    if let Err(failure) = result {
        Box::pin(exchange.fail(failure, request)).await;
    }
    exchange.record.finish()
}

impl<'a> Exchange<'a> {
    async fn route(
        &mut self,
        site: &'a Arc<Site>,
        listener: usize,
        head: &mut RequestHead,
    ) -> Result<(), Failure> {
        let (client, limits) = (self.client, &site.limits);
        if !client.connection.charge(site) {
            return Err(Failure::CONNECTIONS);
        }
        if head.bytes > limits.head_bytes {
            return Err(Failure::LARGE_HEAD);
        }
        let worker = &client.connection.worker;
        let slot = worker.proxy.requests.slot(&site.usage.requests, limits.requests);
        let _slot = slot.ok_or(Failure::REQUESTS)?;

        let sender = forwarded::Client {
            address: client.from.ip(),
            address_text: &client.address_text,
            scheme: if client.session.is_some() { Scheme::Https } else { Scheme::Http },
            certificate: client.session.as_ref().and_then(|session| session.certificate.as_deref()),
        };
        let trusted = &site.router.site.trusted_proxies;
        forwarded::vouch(&mut head.request, &sender, trusted, self.record.id());
        let hops = Some(forwarded::hops(&head.request))
            .filter(|&hops| hops < MOST_HOPS)
            .ok_or(Failure::LOOP)?;
        let cookies = Cookies::take(&mut head.request.fields);
        let found = site.router.find(listener, &head.request);
        found.iter().for_each(|&found| self.record.routed(found));
        let mut admission = None;
        if let Some(guard) = &site.guard {
            let (router, request, proxy_keys) =
                (&site.router, &head.request, &site.managed.session_keys);
            let visit = Visit {
                router,
                listener,
                found: found.ok(),
                request,
                cookies: &cookies,
                proxy_keys,
            };
            let verdict = match guard.recall(&visit, &worker.admissions) {
                Some(verdict) => verdict,
                None => Box::pin(guard.decide(&visit, &worker.admissions)).await,
            };
            match verdict {
                Verdict::Open => {}
                Verdict::Admitted(admitted, renewed) => {
                    self.record.identified(Some(admitted.user()), None);
                    admitted.remove_token(&mut head.request.fields);
                    (admission, self.cookies) = (Some(admitted), renewed);
                }
                Verdict::Answered(answer) => {
                    self.record.identified(answer.user.as_deref(), answer.refusal);
                    return Box::pin(self.respond(
                        answer.response,
                        answer.body.into(),
                        Some(request),
                    ))
                    .await;
                }
            }
        }
        drop(cookies);
        let found = found?;
        let (action, decision) = found.decide(&mut head.request, rand::random());
        admission.into_iter().for_each(|admission| admission.vouch(&mut head.request.fields));
        self.decision = Some(decision);
        let backend = match action {
            Action::Forward(backend) => backend,
            Action::Respond(response) => {
                return self.respond(response, vec![], Some(&head.request)).await;
            }
            Action::Fail(why) => return Err(why.into()),
        };

        forwarded::count_hop(&mut head.request, hops);
        let head = &*head;
        let mirrors =
            mirror::Mirrors::new(worker, site, found.route, decision.mirrors(rand::random));
        let upload = Upload::new(head, limits.body_bytes, mirrors)?;
        let deadlines = Deadlines::new(limits, decision.timeouts, self.record.started);
        let attempts = Attempts::new(worker, site, found.route, backend)?;
        let mut forward = Forward::new(head, attempts, upload, deadlines);
        let result = self.forward(&mut forward, head, site).await;
        forward.report(&mut self.record);
        result
    }

    async fn forward(
        &mut self,
        forward: &mut Forward<'_>,
        head: &RequestHead,
        site: &Site,
    ) -> Result<(), Failure> {
        let (mut upstream, mut response) = forward.fetch(self.downstream, self.timer).await?;
        self.send_head(&mut response, Some(&head.request))?;
        if response.upgrade.is_none() {
            return forward.deliver(upstream, &response, self.downstream, self.timer).await;
        }
        let (client, backend) =
            self.downstream.as_http1().zip(upstream.as_http1()).ok_or(Failure::PANIC)?;
        let passed = Box::pin(tunnel::run(client, backend, &site.limits, self.timer)).await;
        self.record.add_bytes(passed.received, passed.sent);
        passed.failure.map_or(Ok(()), Err)
    }

    fn send_head(
        &mut self,
        head: &mut ResponseHead,
        request: Option<&Request>,
    ) -> Result<(), Failure> {
        let Response { status, fields } = &mut head.response;
        if fields.get("date").is_none() {
            fields.add("date", httpdate::fmt_http_date(std::time::SystemTime::now()));
        }
        fields.set(forwarded::REQUEST_ID, self.record.id());
        if let Some((decision, request)) = self.decision.zip(request) {
            decision.filter_response(request, fields);
        }
        for cookie in self.cookies.drain(..) {
            fields.add("set-cookie", cookie);
            // A shared cache would hand the session to whoever comes next.
            fields.set("cache-control", "no-store");
        }
        self.record.answered(status.as_u16());
        self.downstream.send_head(head).or(Err(Failure::CLIENT_GONE))
    }

    /// With an answer of the proxy's own.
    async fn respond(
        &mut self,
        response: Response,
        mut body: Vec<u8>,
        request: Option<&Request>,
    ) -> Result<(), Failure> {
        let method = request.map_or(&Method::GET, |request| &request.method);
        let length = Length::of(body.len() as u64).for_response(method, response.status);
        body.retain(|_| !length.is_empty);
        self.send_head(&mut (response, length).into(), request)?;
        let deadline = Instant::now() + self.client.limits.get().stall;
        let mut relay = Relay::preloaded(body);
        self.record.add_bytes(0, relay.bytes);
        poll_fn(|cx| match relay.poll(cx, &mut Nothing, self.downstream.sink(), |_| {}) {
            Poll::Ready(result) => Poll::Ready(result.or(Err(Failure::CLIENT_GONE))),
            Poll::Pending => {
                self.timer.poll_until(cx, deadline).map(|()| Err(Failure::SLOW_READER))
            }
        })
        .await
    }

    /// Says why, if the client can still be told.
    async fn fail(&mut self, failure: Failure, request: Option<&Request>) {
        if matches!(failure, Failure::CONNECTIONS | Failure::STALE_SESSION) || failure.status == 408
        {
            self.downstream.retire();
        }
        let can_tell = !self.record.is_answered() && !failure.has_no_audience();
        let (response, body) = failure.response(request.is_some_and(Request::is_grpc));
        if !can_tell || self.respond(response, body.into(), request).await.is_err() {
            self.downstream.abort();
        }
        self.record.failed(failure, can_tell);
    }
}
