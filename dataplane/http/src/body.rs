//! A body's way from one side to the other, whatever version of HTTP each speaks.

use std::{
    io,
    task::{Context, Poll, ready},
};

use tenbin_route::Fields;
use tokio::net::TcpStream;

use crate::wire::Wire;

/// Less than this is copied sooner than it is spliced.
const LEAST_SPLICED: u64 = 16 << 10;

pub(crate) enum Broken {
    Closed,
    Malformed(&'static str),
}

impl From<io::Error> for Broken {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

pub(crate) trait Source {
    /// Ready when there is [data](Self::data), or when the body has ended and there is none.
    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>>;
    fn data(&self) -> &[u8];
    /// Whether nothing follows the data, not even trailers.
    fn is_last(&self) -> bool;
    fn consume(&mut self, len: usize);
    /// Once the body has ended.
    fn trailers(&mut self) -> Option<&mut Fields>;

    /// The socket, if the rest of the body lies in it as it is, and how long that rest is.
    fn unread(&self) -> Option<(&TcpStream, u64)> {
        None
    }

    /// So much was taken from the socket.
    fn skip(&mut self, _len: usize) {}
}

pub(crate) trait Sink {
    /// How much of the data it took. It may keep that until it is flushed.
    fn poll_write(
        &mut self,
        cx: &mut Context,
        data: &[u8],
        is_last: bool,
    ) -> Poll<Result<usize, Broken>>;
    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Broken>;
    fn poll_flush(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>>;

    /// Grows whenever the peer takes something that the sink had kept.
    fn progress(&self) -> u64 {
        0
    }

    /// The connection, if a body goes into its socket as it is.
    fn unframed(&mut self) -> Option<&mut Wire> {
        None
    }
}

pub(crate) enum Fault {
    Source(Broken),
    Sink,
    TooLong,
}

/// It reads no more than the sink takes, so a slow side slows the other.
#[derive(Default)]
pub(crate) struct Relay {
    /// Taken from the source.
    pub(crate) bytes: u64,
    /// Whether it last waited for the sink, and not for the source.
    pub(crate) is_blocked: bool,
    state: State,
    /// All of those bytes, while they are within `copy_limit`.
    copy: Vec<u8>,
    copy_limit: u64,
    limit: Option<u64>,
    /// How much of the copy the sink still lacks.
    owed: usize,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Moving,
    Flushing,
    Done,
}

impl Relay {
    /// One that fails past `limit`, and can start again with another sink until `copy_limit`.
    pub(crate) fn bounded(limit: u64, copy_limit: u64) -> Self {
        Self { limit: Some(limit), copy_limit, ..Self::default() }
    }

    /// One that sends the whole copy before it turns to its source.
    pub(crate) fn preloaded(copy: Vec<u8>) -> Self {
        let bytes = copy.len() as u64;
        Self { bytes, copy_limit: bytes, owed: copy.len(), copy, ..Self::default() }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.state == State::Done
    }

    pub(crate) fn copy(&self) -> Option<&[u8]> {
        (self.bytes <= self.copy_limit).then_some(&self.copy)
    }

    /// Starts again for another sink, if it can.
    pub(crate) fn rewind(&mut self) -> bool {
        (self.state, self.owed, self.is_blocked) = (State::Moving, self.copy.len(), false);
        self.copy().is_some()
    }

    pub(crate) fn poll(
        &mut self,
        cx: &mut Context,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
        clean_trailers: fn(&mut Fields),
    ) -> Poll<Result<(), Fault>> {
        self.is_blocked = true;
        while self.owed > 0 {
            let rest = &self.copy[self.copy.len() - self.owed..];
            let is_last =
                source.is_last() && source.data().is_empty() && source.trailers().is_none();
            self.owed -= ready!(sink.poll_write(cx, rest, is_last)).or(Err(Fault::Sink))?;
        }
        while self.state == State::Moving {
            if ready!(self.poll_splice(cx, source, sink))? {
                continue;
            }
            if source.poll_data(cx).map_err(Fault::Source)?.is_pending() {
                ready!(sink.poll_flush(cx)).or(Err(Fault::Sink))?;
                self.is_blocked = false;
                return Poll::Pending;
            }
            if source.data().is_empty() {
                source.trailers().map(clean_trailers);
                sink.finish(source.trailers().as_deref()).or(Err(Fault::Sink))?;
                self.state = State::Flushing;
                break;
            }
            if self.limit.is_some_and(|limit| self.bytes + source.data().len() as u64 > limit) {
                return Poll::Ready(Err(Fault::TooLong));
            }
            let written = sink.poll_write(cx, source.data(), source.is_last());
            let len = ready!(written).or(Err(Fault::Sink))?;
            self.bytes += len as u64;
            if self.bytes <= self.copy_limit {
                self.copy.extend_from_slice(&source.data()[..len]);
            } else {
                self.copy = vec![];
            }
            source.consume(len);
        }
        if self.state == State::Flushing {
            ready!(sink.poll_flush(cx)).or(Err(Fault::Sink))?;
        }
        (self.state, self.is_blocked) = (State::Done, false);
        Poll::Ready(Ok(()))
    }

    /// Whether it moved anything in the kernel. If not, the body must be copied.
    fn poll_splice(
        &mut self,
        cx: &mut Context,
        source: &mut dyn Source,
        sink: &mut dyn Sink,
    ) -> Poll<Result<bool, Fault>> {
        let is_worth_it = |&(_, left): &(_, u64)| left >= LEAST_SPLICED && self.copy_limit == 0;
        let unread = source.unread().filter(is_worth_it);
        let Some(((socket, left), wire)) = unread.and_then(|from| Some((from, sink.unframed()?)))
        else {
            return Poll::Ready(Ok(false));
        };
        ready!(wire.poll_flush(cx)).or(Err(Fault::Sink))?;
        match wire.poll_splice(cx, socket, left.try_into().unwrap_or(usize::MAX)) {
            None => Poll::Ready(Ok(false)),
            Some(Poll::Pending) => {
                self.is_blocked = false;
                Poll::Pending
            }
            Some(Poll::Ready(Ok(0) | Err(_))) => Poll::Ready(Err(Fault::Source(Broken::Closed))),
            Some(Poll::Ready(Ok(len))) => {
                self.bytes += len as u64;
                source.skip(len);
                Poll::Ready(Ok(true))
            }
        }
    }
}

/// An empty body, and a sink that takes anything.
pub(crate) struct Nothing;

impl Source for Nothing {
    fn poll_data(&mut self, _: &mut Context) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }

    fn data(&self) -> &[u8] {
        &[]
    }

    fn is_last(&self) -> bool {
        true
    }

    fn consume(&mut self, _: usize) {}

    fn trailers(&mut self) -> Option<&mut Fields> {
        None
    }
}

impl Sink for Nothing {
    fn poll_write(&mut self, _: &mut Context, data: &[u8], _: bool) -> Poll<Result<usize, Broken>> {
        Poll::Ready(Ok(data.len()))
    }

    fn finish(&mut self, _: Option<&Fields>) -> Result<(), Broken> {
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }
}
