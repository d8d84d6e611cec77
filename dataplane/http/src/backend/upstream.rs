//! One request's use of a connection to a backend.

use std::{
    rc::Rc,
    task::{Context, Poll, ready},
};

use http::Method;
use tenbin_site::{Scheme, limits::HEAD_BYTES};

use super::{Lease, multiplexed::Multiplexed};
use crate::{
    body::{Nothing, Sink, Source},
    failure::Failure,
    http1::{self, Framed},
    http2::{Reset, Stream},
    message::{RequestHead, ResponseHead},
};

pub(crate) struct Upstream {
    kind: Kind,
    pub(crate) is_reused: bool,
    nothing: Nothing,
}

enum Kind {
    Http1 {
        connection: Box<Framed>,
        sent_before: u64,
    },
    /// The stream is dropped first, and its last frame goes before the connection is closed.
    Http2 {
        stream: Option<Stream>,
        connection: Rc<Multiplexed>,
    },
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
        Self { kind: Kind::Http2 { stream: None, connection }, is_reused, nothing: Nothing }
    }

    /// It goes out with the body's first piece, or with the sink's first flush.
    pub(crate) fn send_head(&mut self, head: &RequestHead, scheme: Scheme) {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => {
                connection.encoder = http1::head::write_request(connection.wire.output.vec(), head);
            }
            Kind::Http2 { stream, connection } => *stream = connection.open(head, scheme),
        }
    }

    /// The next head, which may be an interim one.
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context,
        method: &Method,
    ) -> Poll<Result<ResponseHead, Unanswered>> {
        let reset = match &mut self.kind {
            Kind::Http1 { connection, sent_before } => {
                return poll_http1(cx, connection, *sent_before, method);
            }
            Kind::Http2 { stream: None, .. } => Reset::Refused,
            Kind::Http2 { stream: Some(stream), .. } => match ready!(stream.poll_head(cx)) {
                Ok(head) => return Poll::Ready(Ok(head?)),
                Err(reset) => reset,
            },
        };
        let failure = match reset {
            Reset::Malformed => Failure::NOT_HTTP2,
            Reset::Stream | Reset::Refused => Failure::RESET,
            Reset::Closed => Failure::TERMINATED,
        };
        Poll::Ready(Err(Unanswered { failure, is_unseen: reset == Reset::Refused }))
    }

    /// For the request's body.
    pub(crate) fn sink(&mut self) -> &mut dyn Sink {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => &mut **connection,
            Kind::Http2 { stream: Some(stream), .. } => stream,
            Kind::Http2 { stream: None, .. } => &mut self.nothing,
        }
    }

    /// Of the response's body.
    pub(crate) fn source(&mut self) -> &mut dyn Source {
        match &mut self.kind {
            Kind::Http1 { connection, .. } => &mut **connection,
            Kind::Http2 { stream: Some(stream), .. } => stream,
            Kind::Http2 { stream: None, .. } => &mut self.nothing,
        }
    }

    /// Ready once an HTTP/2 backend wants no more of the request.
    pub(crate) fn poll_reset(&mut self, cx: &mut Context) -> Poll<()> {
        if let Kind::Http2 { stream: Some(stream), .. } = &mut self.kind {
            stream.poll_reset(cx)
        } else {
            Poll::Pending
        }
    }

    pub(crate) fn as_http1(&mut self) -> Option<&mut Framed> {
        if let Kind::Http1 { connection, .. } = &mut self.kind { Some(connection) } else { None }
    }

    /// After a timeout: the connection may be dead, and HTTP/2's would go on being used.
    pub(crate) fn distrust(&self) {
        if let Kind::Http2 { connection, .. } = &self.kind {
            connection.retire();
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
