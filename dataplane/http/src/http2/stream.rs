//! A stream's two bodies. Flow control is their back-pressure, and `h2` holds each to its length.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::{RecvStream, SendStream};
use tenbin_route::Fields;

use super::head::{fields, header_map};
use crate::body::{Broken, Sink, Source};

/// A body's last piece goes to `h2` at once, if it is no larger than this.
const TAIL_BYTES: usize = 16 << 10;

impl From<h2::Error> for Broken {
    fn from(error: h2::Error) -> Self {
        if error.is_library() {
            Self::Malformed("the body breaks HTTP/2's rules")
        } else {
            Self::Closed
        }
    }
}

pub(crate) struct Receiver {
    stream: RecvStream,
    data: Bytes,
    is_last: bool,
    trailers: Option<Box<Fields>>,
}

impl Receiver {
    pub(crate) fn new(stream: RecvStream, is_empty: bool) -> Self {
        Self { stream, data: Bytes::new(), is_last: is_empty, trailers: None }
    }
}

impl Source for Receiver {
    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        while self.data.is_empty() && !self.is_last {
            if let Some(data) = ready!(self.stream.poll_data(cx)) {
                (self.data, self.is_last) = (data?, self.stream.is_end_stream());
            } else {
                let trailers = ready!(self.stream.poll_trailers(cx))?;
                (self.trailers, self.is_last) = (trailers.map(|map| fields(&map).into()), true);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn data(&self) -> &[u8] {
        &self.data
    }

    fn is_last(&self) -> bool {
        self.is_last
    }

    fn consume(&mut self, len: usize) {
        self.data.advance(len);
        // It fails only on a stream that was reset, which the next poll tells.
        let _ = self.stream.flow_control().release_capacity(len);
    }

    fn trailers(&mut self) -> Option<&mut Fields> {
        self.trailers.as_deref_mut()
    }
}

pub(crate) struct Sender {
    pub(crate) stream: SendStream<Bytes>,
    has_ended: bool,
}

impl Sender {
    pub(crate) fn new(stream: SendStream<Bytes>, has_ended: bool) -> Self {
        Self { stream, has_ended }
    }
}

impl Sink for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context,
        data: &[u8],
        is_last: bool,
    ) -> Poll<Result<usize, Broken>> {
        let mut len = data.len();
        if !is_last || len > TAIL_BYTES {
            self.stream.reserve_capacity(len);
            while self.stream.capacity() == 0 {
                ready!(self.stream.poll_capacity(cx)).ok_or(Broken::Closed)??;
            }
            len = len.min(self.stream.capacity());
        }
        self.has_ended = is_last && len == data.len();
        self.stream.send_data(Bytes::copy_from_slice(&data[..len]), self.has_ended)?;
        Poll::Ready(Ok(len))
    }

    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Broken> {
        match (std::mem::replace(&mut self.has_ended, true), trailers) {
            (true, _) => Ok(()),
            (_, Some(trailers)) => Ok(self.stream.send_trailers(header_map(trailers))?),
            (_, None) => Ok(self.stream.send_data(Bytes::new(), true)?),
        }
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }
}
