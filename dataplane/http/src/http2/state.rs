//! What a connection keeps of one stream.

use std::{collections::VecDeque, task::Waker};

use http::Method;
use tenbin_route::Fields;

use super::{STREAM_WINDOW, frame::Code, head::Block, window::Window};
use crate::{failure::Failure, message::ResponseHead, wire::Buffer};

/// Of a response's, before any has been taken.
const MOST_HEADS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reset {
    /// The peer promises that it did nothing with the stream (RFC 9113, 8.7).
    Refused,
    /// By either side.
    Stream,
    /// With the whole connection.
    Closed,
    /// The peer broke the protocol.
    Malformed,
}

pub(super) struct State {
    /// The peer opened it.
    pub(super) is_request: bool,
    pub(super) window: Window,
    /// What we may send, beyond the peer's initial window.
    pub(super) credit: i64,
    /// A request of ours, until its final response's head has come.
    pub(super) asked: Option<Method>,
    pub(super) heads: VecDeque<Result<ResponseHead, Failure>>,
    pub(super) data: Buffer,
    /// Received and not yet passed on. It is owed to the connection's window.
    pub(super) held: usize,
    /// Of the body, if its length is known.
    pub(super) left: Option<u64>,
    pub(super) trailers: Option<Box<Fields>>,
    pub(super) has_received_end: bool,
    pub(super) has_sent_end: bool,
    pub(super) reset: Option<Reset>,
    pub(super) waker: Option<Waker>,
    pub(super) is_queued: bool,
    /// How often it has had its turn after waiting for the connection.
    pub(super) turns: u64,
}

impl State {
    pub(super) fn new(is_request: bool) -> Self {
        Self {
            is_request,
            window: Window::new(STREAM_WINDOW),
            credit: 0,
            asked: None,
            heads: VecDeque::new(),
            data: Buffer::default(),
            held: 0,
            left: None,
            trailers: None,
            has_received_end: false,
            has_sent_end: false,
            reset: None,
            waker: None,
            is_queued: false,
            turns: 0,
        }
    }

    pub(super) fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// An error is the stream's, here and below.
    pub(super) fn receive_data(
        &mut self,
        data: &[u8],
        cost: usize,
        is_end: bool,
    ) -> Result<(), Code> {
        if self.has_received_end {
            return Err(Code::STREAM_CLOSED);
        }
        self.window.take(cost).ok_or(Code::FLOW_CONTROL_ERROR)?;
        let left =
            self.left.map(|left| left.checked_sub(data.len() as u64).ok_or(Code::PROTOCOL_ERROR));
        self.left = left.transpose()?;
        if self.asked.is_some() || is_end && self.left.is_some_and(|left| left > 0) {
            return Err(Code::PROTOCOL_ERROR);
        }
        if !data.is_empty() {
            self.data.vec().extend_from_slice(data);
        }
        (self.held, self.has_received_end) = (self.held + data.len(), is_end);
        self.wake();
        Ok(())
    }

    /// A response's head, or either side's trailers.
    pub(super) fn receive_block(&mut self, block: Block, is_end: bool) -> Result<(), Code> {
        if self.has_received_end {
            return Err(Code::STREAM_CLOSED);
        }
        let Some(method) = &self.asked else {
            let trailers = block.into_trailers().filter(|_| is_end).ok_or(Code::PROTOCOL_ERROR)?;
            self.receive_data(&[], 0, true)?;
            self.trailers = Some(trailers.into());
            return Ok(());
        };
        let head = block.into_response(method, is_end);
        let is_sound = head.is_ok() && self.heads.len() < MOST_HEADS;
        if let Ok(ResponseHead { response, length, .. }) = &head
            && !response.status.is_informational()
        {
            self.left = if length.is_empty { Some(0) } else { length.declared };
            (self.asked, self.has_received_end) = (None, is_end);
        }
        self.heads.push_back(head);
        self.wake();
        is_sound.then_some(()).ok_or(Code::PROTOCOL_ERROR)
    }
}
