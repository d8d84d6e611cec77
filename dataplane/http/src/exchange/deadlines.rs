//! When to give up on an exchange, by what it is waiting for.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tenbin_site::Timeouts;
use tokio::time::Instant;

use super::downstream::{Departure, Downstream};
use crate::{
    failure::Failure,
    limits::Limits,
    timer::{FOREVER, Timer},
};

/// Most clients that send a FIN have left, but some scripts then wait for their answer.
const HALF_CLOSED_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Awaited {
    /// It has a limit of its own.
    Connection,
    RequestBody,
    BackendToRead,
    ResponseHead,
    ResponseBody,
    ClientToRead,
}

pub(super) struct Deadlines<'a> {
    limits: &'a Limits,
    timeouts: Timeouts,
    /// Either side of a call may be silent for as long as the other allows.
    pub(super) is_grpc: bool,
    request_ends: Instant,
    attempt_ends: Instant,
    progress: u64,
    moved_at: Instant,
    is_half_closed: bool,
}

fn or_forever(timeout: Option<tenbin_site::Duration>) -> Duration {
    timeout.map(|timeout| timeout.0).filter(|timeout| !timeout.is_zero()).unwrap_or(FOREVER)
}

impl<'a> Deadlines<'a> {
    pub(super) fn new(limits: &'a Limits, timeouts: Timeouts, started: Instant) -> Self {
        let request_ends = started + or_forever(timeouts.request);
        Self {
            limits,
            timeouts,
            is_grpc: false,
            request_ends,
            attempt_ends: request_ends.min(started + or_forever(timeouts.backend_request)),
            progress: 0,
            moved_at: started,
            is_half_closed: false,
        }
    }

    pub(super) fn start_again(&mut self) {
        self.moved_at = Instant::now();
        self.attempt_ends =
            self.request_ends.min(self.moved_at + or_forever(self.timeouts.backend_request));
    }

    /// Before any work, so that none is done for nobody.
    pub(super) fn check_client(
        &mut self,
        cx: &mut Context,
        client: &mut dyn Downstream,
    ) -> Result<(), Failure> {
        if !self.is_half_closed
            && let Poll::Ready(departure) = client.poll_departure(cx)
        {
            (self.is_half_closed, self.moved_at) = (true, Instant::now());
            if departure == Departure::Gone {
                return Err(Failure::CLIENT_GONE);
            }
        }
        Ok(())
    }

    /// `progress` is any number that changes when something moves.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context,
        timer: &mut Timer,
        awaited: Awaited,
        progress: u64,
    ) -> Poll<Failure> {
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.moved_at = Instant::now();
        }
        let Limits { stall, response, idle, .. } = *self.limits;
        let has_timeouts = self.timeouts != Timeouts::default();
        let (patience, failure) = match awaited {
            Awaited::Connection => (FOREVER, Failure::CONNECT_TIMEOUT),
            Awaited::ClientToRead => (stall, Failure::SLOW_READER),
            _ if self.is_half_closed => (HALF_CLOSED_TIME, Failure::CLIENT_GONE),
            Awaited::ResponseHead if has_timeouts => (FOREVER, Failure::RESPONSE_TIMEOUT),
            _ if self.is_grpc => (idle, Failure::IDLE_TIMEOUT),
            Awaited::RequestBody => (stall, Failure::SLOW_BODY),
            Awaited::BackendToRead => (stall, Failure::WRITE_TIMEOUT),
            Awaited::ResponseHead => (response, Failure::RESPONSE_TIMEOUT),
            Awaited::ResponseBody => (idle, Failure::IDLE_TIMEOUT),
        };
        match self.moved_at + patience {
            // A body that never pauses would keep the timer from being looked at.
            _ if self.moved_at >= self.attempt_ends => Poll::Ready(Failure::RESPONSE_TIMEOUT),
            deadline if deadline < self.attempt_ends => {
                timer.poll_until(cx, deadline).map(|()| failure)
            }
            _ => timer.poll_until(cx, self.attempt_ends).map(|()| Failure::RESPONSE_TIMEOUT),
        }
    }
}
