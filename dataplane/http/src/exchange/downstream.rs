//! The client's side of an exchange.

use std::task::{Context, Poll};

use crate::{
    body::{Broken, Nothing, Sink, Source},
    http1::Framed,
    message::ResponseHead,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Departure {
    Gone,
    /// It has sent its FIN, and may or may not still be reading.
    HalfClosed,
}

pub(crate) trait Downstream {
    /// Of the request's body.
    fn source(&mut self) -> &mut dyn Source;
    /// An interim head, or the final one. It goes out when the sink is flushed.
    fn send_head(&mut self, head: &ResponseHead) -> Result<(), Broken>;
    /// For the response's body.
    fn sink(&mut self) -> &mut dyn Sink;
    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure>;
    /// Shows the client that the response is not whole.
    fn abort(&mut self);
    /// The connection is to take no more requests.
    fn retire(&mut self);

    fn as_http1(&mut self) -> Option<&mut Framed> {
        None
    }
}

/// A mirrored request's.
impl Downstream for Nothing {
    fn source(&mut self) -> &mut dyn Source {
        self
    }

    fn send_head(&mut self, _: &ResponseHead) -> Result<(), Broken> {
        Ok(())
    }

    fn sink(&mut self) -> &mut dyn Sink {
        self
    }

    fn poll_departure(&mut self, _: &mut Context) -> Poll<Departure> {
        Poll::Pending
    }

    fn abort(&mut self) {}

    fn retire(&mut self) {}
}
