//! Sends a request to a backend, again where that is safe, and brings the response back.

use std::{
    future::poll_fn,
    task::{Context, Poll},
};

use http::StatusCode;
use tenbin_route::forwarded::remove_hop_by_hop;
use tenbin_site::{BackendProtocol, Scheme};

use super::{
    Downstream, Record,
    deadlines::{Awaited, Deadlines},
    upload::Upload,
};
use crate::{
    backend::{Attempts, Blame, Unanswered, Upstream},
    body::{Fault, Relay},
    failure::Failure,
    message::{RequestHead, ResponseHead, Version},
    timer::Timer,
};

const MOST_INTERIM: u8 = 16;

pub(super) struct Forward<'a> {
    head: &'a RequestHead,
    attempts: Attempts<'a>,
    upload: Upload<'a>,
    download: Relay,
    deadlines: Deadlines<'a>,
    interim_heads: u8,
}

/// Why an attempt ended with no response.
enum Miss {
    /// Another would end the same way.
    Final(Failure),
    Unreachable(Failure),
    Unanswered(Unanswered),
}

impl From<Failure> for Miss {
    fn from(failure: Failure) -> Self {
        Self::Final(failure)
    }
}

impl<'a> Forward<'a> {
    pub(super) fn new(
        head: &'a RequestHead,
        attempts: Attempts<'a>,
        upload: Upload<'a>,
        deadlines: Deadlines<'a>,
    ) -> Self {
        Self { head, attempts, upload, download: Relay::default(), deadlines, interim_heads: 0 }
    }

    pub(super) fn report(&self, record: &mut Record) {
        record.tried(&self.attempts);
        record.add_bytes(self.upload.relay.bytes, self.download.bytes);
    }

    /// Up to the final response's head.
    pub(super) async fn fetch(
        &mut self,
        client: &mut dyn Downstream,
        timer: &mut Timer,
    ) -> Result<(Upstream, ResponseHead), Failure> {
        let is_grpc = self.head.version == Version::Http2 && self.head.request.is_grpc();
        let protocol = self.attempts.backend.protocol;
        let is_http2 = self.head.upgrade.is_none()
            && protocol.map_or(is_grpc, |own| own == BackendProtocol::Http2);
        self.deadlines.is_grpc = is_grpc && is_http2;
        // Then it is only the client's word that the backend speaks HTTP/2.
        let is_guess = is_http2 && protocol.is_none();
        let mut pooled = self.attempts.connector.reuse(&self.attempts.endpoint, is_http2);
        loop {
            // Only the first attempt reuses a connection, since the others may be as stale.
            let upstream = match pooled.take() {
                Some(upstream) => Ok(upstream),
                None => Box::pin(self.connect(is_http2, client, timer)).await,
            };
            let (miss, upstream) = match upstream {
                Ok(mut upstream) => match self.ask(&mut upstream, client, timer).await {
                    Ok(head) => return Ok((upstream, head)),
                    Err(miss) => (miss, Some(upstream)),
                },
                Err(miss) => (miss, None),
            };
            self.prepare_retry(miss, upstream, is_guess)?;
        }
    }

    /// The error is the miss's own, if there is to be no retry.
    fn prepare_retry(
        &mut self,
        miss: Miss,
        upstream: Option<Upstream>,
        is_guess: bool,
    ) -> Result<(), Failure> {
        let (failure, is_safe) = match miss {
            Miss::Final(failure) => {
                if failure.status == StatusCode::GATEWAY_TIMEOUT {
                    upstream.inspect(Upstream::distrust);
                    self.attempts.blame(Blame::Failing);
                }
                (failure, false)
            }
            Miss::Unreachable(failure @ (Failure::TLS_ALERT | Failure::NOT_HTTP2)) if is_guess => {
                self.attempts.blame(Blame::Unsuitable);
                (failure, true)
            }
            Miss::Unreachable(failure) => {
                self.attempts.blame_for(failure);
                (failure, true)
            }
            Miss::Unanswered(Unanswered { failure, is_unseen }) => {
                let was_closed = failure == Failure::TERMINATED;
                let was_stale = upstream.is_some_and(|upstream| upstream.is_reused) && was_closed;
                let was_refused = is_unseen && failure == Failure::RESET;
                self.attempts.blame(if was_stale || was_refused {
                    Blame::Nobody
                } else {
                    Blame::Failing
                });
                (failure, is_unseen || was_closed && self.head.request.method.is_safe())
            }
        };
        if !(is_safe && self.upload.rewind() && self.attempts.retry()) {
            return Err(failure);
        }
        self.deadlines.start_again();
        Ok(())
    }

    async fn connect(
        &mut self,
        is_http2: bool,
        client: &mut dyn Downstream,
        timer: &mut Timer,
    ) -> Result<Upstream, Miss> {
        let mut open =
            std::pin::pin!(self.attempts.connector.open(&self.attempts.endpoint, is_http2));
        poll_fn(|cx| {
            self.deadlines.check_client(cx, client)?;
            match open.as_mut().poll(cx) {
                Poll::Ready(opened) => Poll::Ready(opened.map_err(Miss::Unreachable)),
                Poll::Pending => {
                    self.deadlines.poll(cx, timer, Awaited::Connection, 0).map(|f| Err(f.into()))
                }
            }
        })
        .await
    }

    async fn ask(
        &mut self,
        upstream: &mut Upstream,
        client: &mut dyn Downstream,
        timer: &mut Timer,
    ) -> Result<ResponseHead, Miss> {
        let has_tls = self.attempts.connector.transport.tls.is_some();
        let scheme = if has_tls { Scheme::Https } else { Scheme::Http };
        upstream.send_head(self.head, scheme);
        let head = poll_fn(|cx| self.poll_head(cx, upstream, client, timer)).await?;
        match head.response.status.is_server_error() {
            true => self.attempts.blame(Blame::Failing),
            false => self.attempts.endpoint.succeeded(),
        }
        Ok(head)
    }

    fn poll_head(
        &mut self,
        cx: &mut Context,
        upstream: &mut Upstream,
        client: &mut dyn Downstream,
        timer: &mut Timer,
    ) -> Poll<Result<ResponseHead, Miss>> {
        self.deadlines.check_client(cx, client)?;
        self.upload.advance(cx, client.source(), upstream.sink())?;
        while let Poll::Ready(head) = upstream.poll_head(cx, &self.head.request.method) {
            let head = head.map_err(Miss::Unanswered)?;
            let fault = |why| Miss::Unanswered(Failure::bad_response(why).into());
            match head.response.status.as_u16() {
                101 if self.head.upgrade.is_none() => {
                    Err(fault("the backend switched protocols unasked"))?
                }
                101 | 200.. => return Poll::Ready(Ok(head)),
                _ if self.interim_heads == MOST_INTERIM => {
                    Err(fault("too many interim responses"))?
                }
                _ if self.head.version == Version::Http10 => {}
                _ => client.send_head(&head).or(Err(Failure::CLIENT_GONE))?,
            }
            self.interim_heads += 1;
        }
        if self.interim_heads > 0 {
            let _ = client.sink().poll_flush(cx).map_err(|_| Failure::CLIENT_GONE)?;
        }
        // The request may have ended just now, and only then can the client's leaving be seen.
        if !self.head.length.is_empty {
            self.deadlines.check_client(cx, client)?;
        }
        let awaited = self.upload.awaited().unwrap_or(Awaited::ResponseHead);
        let progress = self.upload.relay.bytes + upstream.sink().progress();
        self.deadlines.poll(cx, timer, awaited, progress).map(|failure| Err(failure.into()))
    }

    /// The response's body, once the client has been given its head.
    pub(super) async fn deliver(
        &mut self,
        mut upstream: Upstream,
        head: &ResponseHead,
        client: &mut dyn Downstream,
        timer: &mut Timer,
    ) -> Result<(), Failure> {
        // A server may accept a body before it has read it.
        let wants_body = head.response.status.is_success();
        poll_fn(|cx| {
            match self.upload.advance(cx, client.source(), upstream.sink()) {
                Err(Failure::CLIENT_GONE) if self.download.is_done() => return Poll::Ready(Ok(())),
                advanced => advanced?,
            }
            let (awaited, download) = (self.upload.awaited(), &mut self.download);
            let awaited =
                match download.poll(cx, upstream.source(), client.sink(), remove_hop_by_hop) {
                    Poll::Ready(Ok(())) => match awaited {
                        Some(awaited) if wants_body && upstream.poll_reset(cx).is_pending() => {
                            awaited
                        }
                        _ => return Poll::Ready(Ok(())),
                    },
                    Poll::Ready(Err(Fault::Sink)) => return Poll::Ready(Err(Failure::CLIENT_GONE)),
                    Poll::Ready(Err(_)) => return Poll::Ready(Err(Failure::INCOMPLETE)),
                    Poll::Pending if download.is_blocked => Awaited::ClientToRead,
                    Poll::Pending => Awaited::ResponseBody,
                };
            // A client that has its answer may leave while we still hold the end of its request.
            if !download.is_done() {
                self.deadlines.check_client(cx, client)?;
            }
            let taken = self.upload.relay.bytes + download.bytes;
            let progress = taken + client.sink().progress() + upstream.sink().progress() + 1;
            self.deadlines.poll(cx, timer, awaited, progress).map(Err)
        })
        .await?;
        // One that refused an upgrade may still take what follows for the other protocol.
        if head.keeps_alive && self.upload.relay.is_done() && self.head.upgrade.is_none() {
            upstream.give_back(&self.attempts.endpoint);
        }
        Ok(())
    }
}
