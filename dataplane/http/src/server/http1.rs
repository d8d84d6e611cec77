//! An HTTP/1.1 client's requests, one after another.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

use http::StatusCode;
use tokio::time::Instant;

use super::{Client, http2};
use crate::{
    Phase,
    body::{Broken, Nothing, Relay, Sink, Source},
    exchange::{self, Departure, Downstream},
    failure::Failure,
    http1::{
        Framed,
        framing::{Decoder, Encoder},
        head::{parse_request, write_response},
    },
    message::{Length, RequestHead, ResponseHead, Version},
    timer::Timer,
    wire::Wire,
};

/// Of a body that nobody wanted, so much is read to keep the connection.
const DRAIN_BYTES: u64 = 256 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * ";

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
enum Next {
    Request(Result<RequestHead, Failure>),
    Http2,
    Close,
}

struct Http1<'a> {
    client: &'a Client,
    framed: Framed,
    version: Version,
    keeps_alive: bool,
    /// The client may be holding its body back until it is asked for it.
    awaits_continue: bool,
    is_aborted: bool,
}

pub(super) async fn serve(client: Client, wire: Wire, mut timer: Timer) {
    let (framed, version) = (Framed::new(wire), Version::Http11);
    let mut http = Http1 {
        client: &client,
        framed,
        version,
        keeps_alive: true,
        awaits_continue: false,
        is_aborted: false,
    };
    let mut is_first = true;
    loop {
        let mut head = match http.next(&mut timer, std::mem::take(&mut is_first)).await {
            Next::Request(head) => head,
            Next::Http2 => break,
            Next::Close => return http.framed.wire.close_at_once(),
        };
        http.begin(&head);
        exchange::serve(&client, &mut http, &mut head, &mut timer).await;
        let asked_to_close = head.is_ok_and(|head| !head.keeps_alive);
        if http.is_aborted {
            return;
        }
        if !(http.keeps_alive && (http.framed.has_read_body() || http.drain(&mut timer).await)) {
            if asked_to_close && http.framed.has_read_body() && http.framed.wire.input.is_empty() {
                return http.framed.wire.close_at_once();
            }
            return Box::pin(client.connection.linger(&mut http.framed.wire)).await;
        }
    }
    let wire = http.framed.wire;
    Box::pin(http2::serve(client, wire, timer)).await;
}

/// An answer to a request that has not even been read.
pub(super) fn refuse(wire: &mut Wire, failure: Failure) {
    let (response, body) = failure.response(false);
    let head = (response, Length::of(body.len() as u64)).into();
    write_response(wire.output.vec(), &head, Version::Http11, false);
    wire.output.vec().extend(body.bytes());
}

impl Http1<'_> {
    async fn next(&mut self, timer: &mut Timer, is_first: bool) -> Next {
        let (client, wire, now) = (self.client, &mut self.framed.wire, Instant::now());
        let (connection, limits) = (&client.connection, client.limits.get());
        connection.entry.idle_since.set(Some(now));
        let (mut head_ends, mut parsed) = (is_first.then(|| now + limits.head), 0);
        poll_fn(|cx| {
            loop {
                if wire.input.len() > std::mem::replace(&mut parsed, wire.input.len()) {
                    if is_first
                        && client.session.is_none()
                        && wire.input.data().starts_with(HTTP2_PREFACE)
                    {
                        return Poll::Ready(Next::Http2);
                    }
                    if let Some(head) = parse_request(wire.input.data(), client.to).transpose() {
                        return Poll::Ready(Next::Request(head));
                    }
                    if parsed >= limits.head_bytes {
                        return Poll::Ready(Next::Request(Err(Failure::LARGE_HEAD)));
                    }
                    head_ends.get_or_insert_with(|| Instant::now() + limits.head);
                }
                match wire.poll_fill(cx) {
                    Poll::Ready(Ok(1..)) => {}
                    Poll::Ready(_) => return Poll::Ready(Next::Close),
                    Poll::Pending => break,
                }
            }
            let is_stopping =
                connection.worker.phase.get() >= Phase::Closing && head_ends.is_none();
            if is_stopping || connection.entry.is_shed.get() {
                return Poll::Ready(Next::Close);
            }
            timer.poll_until(cx, head_ends.unwrap_or(now + limits.keep_alive)).map(|()| {
                let is_silent = wire.input.data().trim_ascii().is_empty();
                if is_silent { Next::Close } else { Next::Request(Err(Failure::SLOW_HEAD)) }
            })
        })
        .await
    }

    fn begin(&mut self, head: &Result<RequestHead, Failure>) {
        let entry = &self.client.connection.entry;
        entry.idle_since.set(None);
        self.keeps_alive = head.as_ref().is_ok_and(|head| head.keeps_alive) && !entry.is_shed.get();
        if let Ok(RequestHead { request, length, version, bytes, .. }) = head {
            self.framed.begin_body(*bytes, Decoder::new(*length));
            self.awaits_continue = !length.is_empty && request.fields.get("expect").is_some();
            self.version = *version;
        }
    }

    /// Whether the rest of the request's body has been read and dropped.
    async fn drain(&mut self, timer: &mut Timer) -> bool {
        let (client, mut relay) = (self.client, Relay::bounded(DRAIN_BYTES, 0));
        let deadline = Instant::now() + client.limits.get().head;
        let poll = |cx: &mut Context| {
            relay.poll(cx, &mut self.framed, &mut Nothing, |_| {}).map_err(|_| None)
        };
        client.connection.wait(timer, deadline, poll).await.is_ok()
    }
}

impl Downstream for Http1<'_> {
    fn source(&mut self) -> &mut dyn Source {
        &mut self.framed
    }

    fn send_head(&mut self, head: &ResponseHead) -> Result<(), Broken> {
        let (status, length) = (head.response.status, head.length);
        self.awaits_continue &= status != StatusCode::CONTINUE;
        if !status.is_informational() || head.upgrade.is_some() {
            let can_finish_request = match self.framed.decoder {
                Decoder::ENDED => true,
                _ if self.awaits_continue => false,
                Decoder::Length(left) => left <= DRAIN_BYTES || status.is_success(),
                _ => status.is_success(),
            };
            let is_open_ended =
                self.version == Version::Http10 && !length.is_empty && length.declared.is_none();
            let is_serving = self.client.connection.worker.phase.get() == Phase::Serving;
            self.keeps_alive &=
                can_finish_request && !is_open_ended && is_serving && head.upgrade.is_none();
        }
        self.framed.encoder =
            write_response(self.framed.wire.output.vec(), head, self.version, self.keeps_alive);
        Ok(())
    }

    fn sink(&mut self) -> &mut dyn Sink {
        &mut self.framed
    }

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure> {
        // Until the body has ended, reading that tells. Once the next request has begun, nothing does.
        if !self.framed.has_read_body() || !self.framed.wire.input.is_empty() {
            return Poll::Pending;
        }
        match self.framed.wire.poll_fill(cx) {
            Poll::Ready(Ok(0)) => Poll::Ready(Departure::HalfClosed),
            Poll::Ready(Err(_)) => Poll::Ready(Departure::Gone),
            _ => Poll::Pending,
        }
    }

    fn abort(&mut self) {
        self.is_aborted = true;
        let wire = &mut self.framed.wire;
        let is_stuck =
            wire.poll_flush(&mut Context::from_waker(std::task::Waker::noop())).is_pending();
        if is_stuck || self.framed.encoder == Encoder::UntilClose {
            wire.reset_on_close();
        }
    }

    fn retire(&mut self) {
        self.keeps_alive = false;
    }

    fn as_http1(&mut self) -> Option<&mut Framed> {
        Some(&mut self.framed)
    }
}
