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

/// Bodies stop well short of this. A peer that provokes so much more, and reads none, is not read.
const MOST_OUTPUT: usize = 4 * BUFFER_BYTES;
/// Then the streams and other connections get a turn.
const READS_PER_TURN: u8 = 4;

pub(crate) struct Driver {
    pub(crate) session: Rc<RefCell<Session>>,
    wire: Wire,
    reads: u8,
}

/// A new stream with its request; or the connection's end, with the error that the peer was told.
type Next = Result<(Stream, Result<RequestHead, Failure>), Code>;

impl Driver {
    pub(crate) fn new(wire: Wire, settings: Settings) -> Self {
        Self { session: Rc::new(Session::new(settings).into()), wire, reads: 0 }
    }

    pub(crate) fn poll(&mut self, cx: &mut Context) -> Poll<Next> {
        let (session, wire) = (&mut *self.session.borrow_mut(), &mut self.wire);
        session.streams.output.driver = None;
        let is_held_back = loop {
            if session.is_over() || session.streams.output.buffer.len() > MOST_OUTPUT {
                break true;
            }
            if let Some((len, opened)) = session.receive(wire.input.data())? {
                wire.input.consume(len);
                let Some((id, head)) = opened else { continue };
                return Poll::Ready(Ok((Stream::new(self.session.clone(), id), head)));
            }
            if self.reads == READS_PER_TURN {
                cx.waker().wake_by_ref();
                break false;
            }
            match wire.poll_fill(cx) {
                Poll::Ready(Ok(1..)) => self.reads += 1,
                Poll::Ready(_) => return Poll::Ready(Err(Code::NO_ERROR)),
                Poll::Pending => break false,
            }
        };
        self.reads = 0;

        let output = &mut session.streams.output;
        let is_flushed = loop {
            match wire.poll_flush(cx).map_err(|_| Code::NO_ERROR)? {
                Poll::Ready(()) if !output.buffer.is_empty() => {
                    std::mem::swap(&mut wire.output, &mut output.buffer)
                }
                flushed => break flushed.is_ready(),
            }
        };
        let has_room = output.buffer.len() <= MOST_OUTPUT;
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
