//! Moves a session's bytes from and to its connection.

use std::{
    cell::RefCell,
    rc::Rc,
    task::{Context, Poll},
};

use super::{Code, Session, Settings, Stream};
use crate::{
    failure::Failure,
    message::RequestHead,
    wire::{BUFFER_BYTES, Wire},
};

/// Read, or unpacked from header blocks. Then the streams and other connections get a turn.
const BYTES_PER_TURN: usize = 2 * BUFFER_BYTES;

pub(crate) struct Driver {
    pub(crate) session: Rc<RefCell<Session>>,
    wire: Wire,
    read_bytes: usize,
}

/// A new stream with its request; or the connection's end, with the error that the peer was told.
type Next = Result<(Stream, Result<RequestHead, Failure>), Code>;

impl Driver {
    pub(crate) fn new(wire: Wire, settings: Settings) -> Self {
        Self { session: Rc::new(Session::new(settings).into()), wire, read_bytes: 0 }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context) -> Poll<Next> {
        let (session, wire) = (&mut *self.session.borrow_mut(), &mut self.wire);
        session.streams.output.driver = None;
        let is_held_back = loop {
            // A peer that provokes output and reads none is not read.
            if session.is_over() || session.streams.output.is_backed_up() {
                break true;
            }
            if self.read_bytes + session.decoded_bytes > BYTES_PER_TURN {
                cx.waker().wake_by_ref();
                break false;
            }
            if let Some((len, opened)) = session.receive(wire.input.data())? {
                wire.input.consume(len);
                let Some((id, head)) = opened else { continue };
                return Poll::Ready(Ok((Stream::new(self.session.clone(), id), head)));
            }
            match wire.poll_fill(cx) {
                Poll::Ready(Ok(len @ 1..)) => self.read_bytes += len,
                Poll::Ready(_) => return Poll::Ready(Err(Code::NO_ERROR)),
                Poll::Pending => break false,
            }
        };
        (self.read_bytes, session.decoded_bytes) = (0, 0);

        let output = &mut session.streams.output;
        let is_flushed = loop {
            let flushed = wire.poll_flush(cx);
            // The peer's last frames may still be there to read, and after them the error.
            if let Poll::Ready(Err(_)) = flushed {
                wire.output.clear();
            }
            if flushed.is_pending() || output.buffer.is_empty() {
                break flushed.is_ready();
            }
            std::mem::swap(&mut wire.output, &mut output.buffer);
        };
        let has_room = !output.is_backed_up();
        output.driver = Some(cx.waker().clone());
        session.streams.give_turns();
        match session.is_over() {
            true if is_flushed => return Poll::Ready(Err(Code::NO_ERROR)),
            false if is_held_back && has_room => cx.waker().wake_by_ref(),
            _ => {}
        }
        Poll::Pending
    }

    /// Ends every stream. The connection's output has whatever is still to be sent.
    pub(crate) fn close(mut self, code: Code) -> Wire {
        let mut session = self.session.borrow_mut();
        session.close(code);
        let rest = &mut session.streams.output.buffer;
        self.wire.output.vec().extend_from_slice(rest.data());
        rest.clear();
        self.wire
    }
}
