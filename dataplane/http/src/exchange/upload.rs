//! A request's body on its way to the backend. It goes on while the response comes back.

use std::task::{Context, Poll};

use tenbin_route::forwarded::clean_trailers;

use super::{deadlines::Awaited, mirror::Mirrors};
use crate::{
    body::{Broken, Fault, Relay, Sink, Source},
    failure::Failure,
    message::RequestHead,
};

/// A body no longer than this is kept, for another attempt.
const RETRY_BYTES: u64 = 64 << 10;
/// The same if it is to be mirrored.
const MIRROR_BYTES: u64 = 1 << 20;

pub(super) struct Upload<'a> {
    head: &'a RequestHead,
    pub(super) relay: Relay,
    /// The backend takes no more. It may still have answered, and said why.
    is_refused: bool,
    mirrors: Option<Mirrors<'a>>,
}

impl<'a> Upload<'a> {
    pub(super) fn new(
        head: &'a RequestHead,
        limit: u64,
        mirrors: Option<Mirrors<'a>>,
    ) -> Result<Self, Failure> {
        let least = head.length.declared.unwrap_or(0);
        if least > limit {
            return Err(Failure::LARGE_BODY);
        }
        let most = if mirrors.is_some() { MIRROR_BYTES } else { RETRY_BYTES };
        let relay = Relay::bounded(limit, if least <= most { most } else { 0 });
        Ok(Self { head, relay, is_refused: false, mirrors })
    }

    pub(super) fn of_copy(head: &'a RequestHead, body: Vec<u8>) -> Self {
        Self { head, relay: Relay::preloaded(body), is_refused: false, mirrors: None }
    }

    /// Whether it can be sent again.
    pub(super) fn rewind(&mut self) -> bool {
        self.is_refused = false;
        self.relay.rewind()
    }

    /// `None` once it is over, for better or worse.
    pub(super) fn awaited(&self) -> Option<Awaited> {
        let awaited =
            if self.relay.is_blocked { Awaited::BackendToRead } else { Awaited::RequestBody };
        (!self.is_refused && !self.relay.is_done()).then_some(awaited)
    }

    pub(super) fn advance(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Source,
        backend: &mut dyn Sink,
    ) -> Result<(), Failure> {
        if self.awaited().is_none() {
            return Ok(());
        }
        match self.relay.poll(cx, client, backend, clean_trailers) {
            Poll::Ready(Ok(())) => {
                if let Some((mirrors, body)) =
                    self.relay.copy().and_then(|b| Some((self.mirrors.take()?, b)))
                {
                    mirrors.send(self.head, body);
                }
            }
            Poll::Ready(Err(Fault::Sink)) => self.is_refused = true,
            Poll::Ready(Err(Fault::TooLong)) => return Err(Failure::LARGE_BODY),
            Poll::Ready(Err(Fault::Source(Broken::Closed))) => return Err(Failure::CLIENT_GONE),
            Poll::Ready(Err(Fault::Source(Broken::Malformed(why)))) => {
                return Err(Failure::bad_request(why));
            }
            Poll::Pending => {}
        }
        Ok(())
    }
}
