//! A connection's streams, and the flow control between them.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::{
    frame::{self, Code, MOST, PAYLOAD_BYTES},
    output::Output,
    state::{Reset, State},
    window::{DEFAULT_WINDOW, Window},
};
use crate::wire::BUFFER_BYTES;

pub(super) struct Streams {
    /// Each until its task has let go of it, which may be after it was reset.
    pub(super) all: HashMap<u32, State>,
    pub(super) resets: usize,
    pub(super) output: Output,
    window: Window,
    send_window: i64,
    initial_send_window: i64,
    /// Those that wait for the connection's window, or for room in the output.
    queue: VecDeque<u32>,
}

impl Streams {
    pub(super) fn new(window: u32) -> Self {
        let (all, resets, output, queue) = Default::default();
        let [send_window, initial_send_window] = [DEFAULT_WINDOW.into(); 2];
        Self {
            all,
            resets,
            output,
            window: Window::new(window),
            send_window,
            initial_send_window,
            queue,
        }
    }

    /// Frames for any other may have crossed its end, and are dropped.
    pub(super) fn live(&mut self, id: u32) -> Option<&mut State> {
        self.all.get_mut(&id).filter(|state| state.reset.is_none())
    }

    /// With a `code`, the peer is told.
    pub(super) fn reset(&mut self, id: u32, why: Reset, code: Option<Code>) {
        if let Some(state) = self.live(id) {
            state.reset = Some(why);
            state.wake();
            self.resets += 1;
            code.into_iter().for_each(|code| self.output.reset(id, code));
        }
    }

    pub(super) fn reset_after(&mut self, last_id: u32, why: Reset) {
        let later: Vec<_> = self.all.keys().copied().filter(|&id| id > last_id).collect();
        later.into_iter().for_each(|id| self.reset(id, why, None));
    }

    pub(super) fn remove(&mut self, id: u32) {
        let Some(state) = self.all.remove(&id) else { return };
        self.output.window_update(0, self.window.free(state.held));
        // A server that has answered in full may stop the request with no error (RFC 9113, 8.1).
        let has_answered = state.has_sent_end && state.is_request;
        match state.reset {
            Some(_) => self.resets -= 1,
            None if state.has_sent_end && state.has_received_end => {}
            None => self.output.reset(id, if has_answered { Code::NO_ERROR } else { Code::CANCEL }),
        }
        if state.is_queued {
            self.queue.retain(|&other| other != id);
        }
    }

    /// An error is the connection's, here and below.
    pub(super) fn receive_data(
        &mut self,
        id: u32,
        data: &[u8],
        cost: usize,
        is_end: bool,
    ) -> Result<(), Code> {
        self.window.take(cost).ok_or(Code::FLOW_CONTROL_ERROR)?;
        let kept = match self.live(id).map(|state| state.receive_data(data, cost, is_end)) {
            Some(Ok(())) => data.len(),
            Some(Err(code)) => {
                self.reset(id, Reset::Malformed, Some(code));
                0
            }
            None => 0,
        };
        self.free(id, cost - kept);
        Ok(())
    }

    /// So much of what came has been passed on or dropped.
    pub(super) fn free(&mut self, id: u32, bytes: usize) {
        self.output.window_update(0, self.window.free(bytes));
        let open = self.live(id).filter(|state| !state.has_received_end);
        let increment = open.and_then(|state| state.window.free(bytes));
        self.output.window_update(id, increment);
    }

    pub(super) fn receive_window_update(&mut self, id: u32, bytes: u32) -> Result<(), Code> {
        let check = |window: i64| match bytes {
            0 => Err(Code::PROTOCOL_ERROR),
            _ if window > MOST.into() => Err(Code::FLOW_CONTROL_ERROR),
            _ => Ok(()),
        };
        let initial = self.initial_send_window;
        if id == 0 {
            self.send_window += i64::from(bytes);
            return check(self.send_window);
        }
        let Some(state) = self.live(id) else { return Ok(()) };
        state.credit += i64::from(bytes);
        state.wake();
        if let Err(code) = check(initial + state.credit) {
            self.reset(id, Reset::Malformed, Some(code));
        }
        Ok(())
    }

    pub(super) fn set_initial_send_window(&mut self, bytes: u32) {
        if std::mem::replace(&mut self.initial_send_window, bytes.into()) < bytes.into() {
            self.all.values_mut().for_each(State::wake);
        }
    }

    fn room(&self) -> usize {
        let window = usize::try_from(self.send_window).unwrap_or(0);
        if self.output.buffer.len() < BUFFER_BYTES { window.min(PAYLOAD_BYTES) } else { 0 }
    }

    /// How much it took. With zero, the stream is woken when there is room. `None` if it is reset.
    pub(super) fn send_data(&mut self, id: u32, data: &[u8], is_last: bool) -> Option<usize> {
        let (room, initial) = (self.room(), self.initial_send_window);
        let state = self.all.get_mut(&id).filter(|state| state.reset.is_none())?;
        let own = usize::try_from(initial + state.credit).unwrap_or(0);
        let len = data.len().min(own).min(room);
        if len == 0 {
            if own > 0 && !std::mem::replace(&mut state.is_queued, true) {
                self.queue.push_back(id);
            }
            return Some(0);
        }
        let cost = i64::try_from(len).ok()?;
        (state.credit, self.send_window) = (state.credit - cost, self.send_window - cost);
        state.has_sent_end = is_last && len == data.len();
        self.output.frame(
            frame::DATA,
            if state.has_sent_end { frame::END_STREAM } else { 0 },
            id,
            &data[..len],
        );
        Some(len)
    }

    /// Wakes those that wait, if there is room. The first may take it all, so another is first each time.
    pub(super) fn give_turns(&mut self) {
        if self.room() > 0 && !self.queue.is_empty() {
            self.queue.rotate_left(1);
            for id in self.queue.drain(..) {
                if let Some(state) = self.all.get_mut(&id) {
                    (state.is_queued, state.turns) = (false, state.turns + 1);
                    state.wake();
                }
            }
        }
    }
}
