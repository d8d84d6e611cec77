//! Gathers all that `h2` writes in one turn. It flushes after each frame of a body, which would
//! cost a TLS record and a system call for each response.

use std::{
    cell::RefCell,
    io,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::wire::Wire;

#[derive(Clone)]
pub(crate) struct Cork(Rc<RefCell<Wire>>);

impl Cork {
    pub(crate) fn new(wire: Wire) -> Self {
        Self(Rc::new(wire.into()))
    }

    /// After each poll of the connection. It goes on when the task is next woken.
    pub(crate) fn uncork(&self, cx: &mut Context) -> io::Result<()> {
        let mut wire = self.0.borrow_mut();
        let was_full = wire.is_full();
        let flushed = wire.poll_flush(cx)?;
        // `h2` may be waiting for the room that this has just made.
        if was_full && flushed.is_ready() {
            cx.waker().wake_by_ref();
        }
        Ok(())
    }

    /// Once `h2` has dropped its clone.
    pub(crate) fn into_wire(self) -> Option<Wire> {
        Rc::into_inner(self.0).map(RefCell::into_inner)
    }
}

impl AsyncRead for Cork {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context,
        out: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let mut wire = self.0.borrow_mut();
        if wire.input.is_empty() {
            ready!(wire.poll_fill(cx))?;
        }
        let len = wire.input.len().min(out.remaining());
        out.put_slice(&wire.input.data()[..len]);
        wire.input.consume(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Cork {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, data: &[u8]) -> Poll<io::Result<usize>> {
        let mut wire = self.0.borrow_mut();
        let len = ready!(wire.poll_room(cx))?.min(data.len());
        wire.output.vec().extend_from_slice(&data[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.0.borrow_mut().poll_flush(cx)
    }
}
