//! One request's use of a connection to a backend.

use std::{
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use h2::{Reason, client::ResponseFuture};
use http::Method;
use tenbin_site::{Scheme, limits::HEAD_BYTES};

use super::{Lease, multiplexed::Multiplexed};
use crate::{
    body::{Nothing, Sink, Source},
    failure::Failure,
    http1::{self, Framed},
    http2::{self, Receiver, Sender},
    message::{RequestHead, ResponseHead},
};

pub(crate) struct Upstream {
    kind: Kind,
    pub(crate) is_reused: bool,
    nothing: Nothing,
}

enum Kind {
    Http1 { connection: Box<Framed>, sent_before: u64 },
    Http2(Box<Stream>),
}

struct Stream {
    connection: Rc<Multiplexed>,
    request: Option<(ResponseFuture, Sender)>,
    response: Option<Receiver>,
}

/// Why no response came.
pub(crate) struct Unanswered {
    pub(crate) failure: Failure,
    /// The backend's application can't have seen any of the request.
    pub(crate) is_unseen: bool,
}

impl From<Failure> for Unanswered {
    fn from(failure: Failure) -> Self {
        Self { failure, is_unseen: false }
    }
}

impl Upstream {
    pub(super) fn http1(connection: Box<Framed>, is_reused: bool) -> Self {
        let kind = Kind::Http1 { sent_before: connection.wire.sent, connection };
        Self { kind, is_reused, nothing: Nothing }
    }

    pub(super) fn http2(connection: Rc<Multiplexed>, is_reused: bool) -> Self {
        let stream = Stream { connection, request: None, response: None };
        Self { kind: Kind::Http2(stream.into()), is_reused, nothing: Nothing }
    }

    /// It goes out with the body's first piece, or with the sink's first flush. The outer error is the
    /// request's own.
    pub(crate) fn send_head(
        &mut self,
        head: &RequestHead,
        scheme: Scheme,
    ) -> Result<Result<(), Unanswered>, Failure> {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => {
                connection.encoder = http1::head::write_request(connection.wire.output.vec(), head);
            }
            Kind::Http2(stream) => {
                let (request, is_empty) =
                    (http2::head::write_request(head, scheme)?, head.length.is_empty);
                let Ok((response, body)) = stream.connection.open(request, is_empty) else {
                    return Ok(Err(Unanswered { failure: Failure::TERMINATED, is_unseen: true }));
                };
                stream.request = Some((response, Sender::new(body, is_empty)));
            }
        }
        Ok(Ok(()))
    }

    /// The next head, which may be an interim one.
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context,
        method: &Method,
    ) -> Poll<Result<ResponseHead, Unanswered>> {
        match &mut self.kind {
            Kind::Http1 { connection, sent_before } => {
                poll_http1(cx, connection, *sent_before, method)
            }
            Kind::Http2(stream) => stream.poll_head(cx, method),
        }
    }

    /// For the request's body.
    pub(crate) fn sink(&mut self) -> &mut dyn Sink {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => &mut **connection,
            Kind::Http2(stream) => match &mut stream.request {
                Some((_, sender)) => sender,
                None => &mut self.nothing,
            },
        }
    }

    /// Of the response's body.
    pub(crate) fn source(&mut self) -> &mut dyn Source {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => &mut **connection,
            Kind::Http2(stream) => match &mut stream.response {
                Some(receiver) => receiver,
                None => &mut self.nothing,
            },
        }
    }

    pub(crate) fn as_http1(&mut self) -> Option<&mut Framed> {
        if let Kind::Http1 { connection, .. } = &mut self.kind { Some(connection) } else { None }
    }

    /// After a timeout: the connection may be dead, and HTTP/2's would go on being used.
    pub(crate) fn distrust(&self) {
        if let Kind::Http2(stream) = &self.kind {
            stream.connection.retire();
        }
    }

    /// After a whole request and a whole response.
    pub(crate) fn give_back(self, endpoint: &Lease) {
        if let Kind::Http1 { connection, .. } = self.kind
            && connection.wire.input.is_empty()
        {
            endpoint.keep(connection);
        }
    }
}

fn poll_http1(
    cx: &mut Context,
    connection: &mut Framed,
    sent_before: u64,
    method: &Method,
) -> Poll<Result<ResponseHead, Unanswered>> {
    loop {
        let wire = &mut connection.wire;
        if !wire.input.is_empty() {
            if let Some((head, bytes, decoder)) =
                http1::head::parse_response(wire.input.data(), method)?
            {
                connection.begin_body(bytes, decoder);
                return Poll::Ready(Ok(head));
            }
            if wire.input.len() >= HEAD_BYTES as usize {
                return Poll::Ready(Err(Failure::LARGE_ANSWER.into()));
            }
        }
        let (read, sent) = (ready!(wire.poll_head(cx)), wire.sent - sent_before);
        let (failure, is_unseen) = match read {
            Ok(1..) => continue,
            _ if !wire.input.is_empty() => (Failure::INCOMPLETE, false),
            // A FIN acknowledges all that came before it, so this one crossed the whole request.
            Ok(0) => (Failure::TERMINATED, wire.unacknowledged() >= sent),
            // Under TLS 1.3 a refusal of our certificate comes only now.
            Err(error) => (Failure::unreachable(&error), sent == 0),
        };
        return Poll::Ready(Err(Unanswered { failure, is_unseen }));
    }
}

impl Stream {
    fn poll_head(
        &mut self,
        cx: &mut Context,
        method: &Method,
    ) -> Poll<Result<ResponseHead, Unanswered>> {
        let (future, _) = self.request.as_mut().ok_or(Failure::TERMINATED)?;
        if let Some(Ok(interim)) = ready!(future.poll_informational(cx)) {
            return Poll::Ready(Ok(http2::head::read_response(
                &interim.into_parts().0,
                method,
                true,
            )?));
        }
        let (parts, body) = ready!(Pin::new(future).poll(cx)).map_err(unanswered)?.into_parts();
        let head = http2::head::read_response(&parts, method, body.is_end_stream())?;
        self.response = Some(Receiver::new(body, head.length.is_empty));
        Poll::Ready(Ok(head))
    }
}

/// Either of these is a promise that the stream was not processed (RFC 9113, 8.7).
fn unanswered(error: h2::Error) -> Unanswered {
    let is_unseen = error.is_remote()
        && match error.reason() {
            Some(Reason::NO_ERROR) => error.is_go_away(),
            reason => error.is_reset() && reason == Some(Reason::REFUSED_STREAM),
        };
    let malformed = Failure::bad_response("the backend's answer is not HTTP/2");
    Unanswered {
        failure: if error.is_library() { malformed } else { Failure::TERMINATED },
        is_unseen,
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, io::Read, net::TcpListener, time::Duration};

    use socket2::SockRef;
    use tokio::net::TcpStream;

    use super::*;
    use crate::wire::Wire;

    /// The moment between the pool's look at a connection and the write is too short to aim at
    /// from outside.
    #[tokio::test]
    async fn a_request_counts_as_unseen_only_if_the_backend_closed_before_it_came() {
        for (reads, resets) in [(false, false), (true, false), (true, true)] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            let backend = Some(listener.accept().unwrap().0).filter(|_| reads);
            let mut upstream = Upstream::http1(Framed::new(Wire::plain(socket)).into(), true);
            upstream.as_http1().unwrap().wire.output.vec().extend(b"POST");
            assert!(poll_fn(|cx| upstream.sink().poll_flush(cx)).await.is_ok());
            if let Some(mut backend) = backend {
                backend.read_exact(&mut [0; 4]).unwrap();
                SockRef::from(&backend).set_linger(resets.then_some(Duration::ZERO)).unwrap();
            }
            let head = poll_fn(|cx| upstream.poll_head(cx, &Method::POST)).await;
            assert_eq!(head.err().unwrap().is_unseen, !reads, "{reads} {resets}");
        }
    }
}
