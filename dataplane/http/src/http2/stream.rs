//! A task's hold on one stream. Dropping it resets a stream that has not ended.

use std::{
    cell::{RefCell, RefMut},
    rc::Rc,
    task::{Context, Poll},
};

use tenbin_route::Fields;

use super::{
    Code, Reset, Session,
    frame::{DATA, END_STREAM},
    head::{encode_fields, encode_response},
    state::State,
};
use crate::{
    body::{Broken, Sink, Source},
    failure::Failure,
    message::ResponseHead,
    wire::Buffer,
};

pub(crate) struct Stream {
    session: Rc<RefCell<Session>>,
    id: u32,
    /// What has been taken from the session.
    data: Buffer,
    trailers: Option<Box<Fields>>,
    has_all: bool,
}

impl From<Reset> for Broken {
    fn from(reset: Reset) -> Self {
        if reset == Reset::Malformed {
            Self::Malformed("the body breaks HTTP/2's rules")
        } else {
            Self::Closed
        }
    }
}

/// One task drives both directions, so a stream has one waker.
fn wait<T>(state: &mut State, cx: &Context) -> Poll<T> {
    state.waker.get_or_insert_with(|| cx.waker().clone());
    Poll::Pending
}

impl Stream {
    /// For a stream that the session has just opened.
    pub(crate) fn new(session: Rc<RefCell<Session>>, id: u32) -> Self {
        Self { session, id, data: Buffer::default(), trailers: None, has_all: false }
    }

    fn state(&self) -> RefMut<'_, State> {
        RefMut::map(self.session.borrow_mut(), |session| {
            session.streams.all.get_mut(&self.id).expect("a stream is kept until it is dropped")
        })
    }

    /// A server's. It may be an interim one.
    pub(crate) fn send_head(&mut self, head: &ResponseHead) -> Result<(), Broken> {
        let is_end = head.length.is_empty && !head.response.status.is_informational();
        let streams = &mut self.session.borrow_mut().streams;
        streams.live(self.id).ok_or(Broken::Closed)?.has_sent_end = is_end;
        streams.output.block(self.id, is_end, |out| encode_response(out, head));
        Ok(())
    }

    /// A client's next one.
    pub(crate) fn poll_head(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Result<ResponseHead, Failure>, Reset>> {
        let mut state = self.state();
        match (state.heads.pop_front(), state.reset) {
            (Some(head), _) => Poll::Ready(Ok(head)),
            (None, Some(reset)) => Poll::Ready(Err(reset)),
            (None, None) => wait(&mut state, cx),
        }
    }

    pub(crate) fn poll_reset(&mut self, cx: &mut Context) -> Poll<()> {
        let mut state = self.state();
        if state.reset.is_some() { Poll::Ready(()) } else { wait(&mut state, cx) }
    }

    pub(crate) fn abort(&mut self) {
        self.session.borrow_mut().streams.reset(self.id, Reset::Stream, Some(Code::INTERNAL_ERROR));
    }
}

impl Source for Stream {
    fn poll_data(&mut self, cx: &mut Context) -> Poll<Result<(), Broken>> {
        if self.data.is_empty() && !self.has_all {
            let mut state = self.state();
            match state.reset {
                // A whole response may be followed by a reset, which only stops the request.
                _ if state.has_received_end || !state.data.is_empty() => {}
                Some(reset) => return Poll::Ready(Err(reset.into())),
                None => return wait(&mut state, cx),
            }
            let taken =
                (std::mem::take(&mut state.data), state.trailers.take(), state.has_received_end);
            drop(state);
            (self.data, self.trailers, self.has_all) = taken;
        }
        Poll::Ready(Ok(()))
    }

    fn data(&self) -> &[u8] {
        self.data.data()
    }

    fn is_last(&self) -> bool {
        self.has_all && self.trailers.is_none()
    }

    fn consume(&mut self, len: usize) {
        self.data.consume(len);
        self.state().held -= len;
        self.session.borrow_mut().streams.free(self.id, len);
    }

    fn trailers(&mut self) -> Option<&mut Fields> {
        self.trailers.as_deref_mut()
    }
}

impl Sink for Stream {
    fn poll_write(
        &mut self,
        cx: &mut Context,
        data: &[u8],
        is_last: bool,
    ) -> Poll<Result<usize, Broken>> {
        let sent = self.session.borrow_mut().streams.send_data(self.id, data, is_last);
        match sent.ok_or(Broken::Closed)? {
            0 => wait(&mut self.state(), cx),
            len => Poll::Ready(Ok(len)),
        }
    }

    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Broken> {
        if std::mem::replace(&mut self.state().has_sent_end, true) {
            return Ok(());
        }
        let streams = &mut self.session.borrow_mut().streams;
        streams.live(self.id).ok_or(Broken::Closed)?;
        match trailers.filter(|fields| !fields.is_empty()) {
            Some(fields) => {
                streams.output.block(self.id, true, |out| encode_fields(out, fields, None))
            }
            None => streams.output.frame(DATA, END_STREAM, self.id, &[]),
        }
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }

    fn progress(&self) -> u64 {
        self.state().turns
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut session = self.session.borrow_mut();
        session.streams.remove(self.id);
        if session.is_over() {
            session.streams.output.wake_driver();
        }
    }
}
