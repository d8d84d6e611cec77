//! One try of one probe: a future that the prober polls whenever its sockets are ready.
//!
//! No runtime is involved, so that the prober decides whose work comes next and sees what it costs.

use std::{
    io,
    pin::Pin,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Wake, Waker},
    time::{Duration, Instant},
};

use tenbin_slice::Protocol;

use super::{
    closed_ports::UdpPort,
    exchange::{self, Progress},
    probe::Probe,
    sockets::BoundSocket,
    verdict::Outcome,
};

/// Set when one part of an exchange has made work for another, as in HTTP/2.
#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(super) struct Attempt {
    exchange: Pin<Box<dyn Future<Output = ()>>>,
    progress: Rc<Progress>,
    woken: Arc<Woken>,
    stream: Option<Rc<BoundSocket>>,
    timeout: Duration,
    deadline: Instant,
    has_outcome: bool,
}

pub(super) struct Step {
    /// Given once, and perhaps before the connection has been closed.
    pub(super) outcome: Option<Outcome>,
    pub(super) is_over: bool,
}

impl Attempt {
    /// `open` gives a socket for each of the probe's targets. `port` is a UDP probe's.
    pub(super) fn begin(
        probe: &Probe,
        port: Option<&Rc<UdpPort>>,
        mut open: impl FnMut(Protocol) -> io::Result<BoundSocket>,
    ) -> io::Result<Self> {
        let progress = Rc::new(Progress::default());
        let (exchange, stream): (Pin<Box<dyn Future<Output = ()>>>, _) = match port {
            Some(port) => (
                Box::pin(exchange::over_udp(probe, &mut open, port.clone(), progress.clone())?),
                None,
            ),
            None => {
                let stream = Rc::new(open(Protocol::Tcp)?);
                (
                    Box::pin(exchange::over_tcp(probe, stream.clone(), progress.clone())?),
                    Some(stream),
                )
            }
        };
        let (timeout, woken) = (probe.timeout(), Arc::default());
        let deadline = Instant::now() + timeout;
        Ok(Self { exchange, progress, woken, stream, timeout, deadline, has_outcome: false })
    }

    /// When to call `advance` if no socket gets ready.
    pub(super) fn due(&self) -> Instant {
        self.progress.alarm().map_or(self.deadline, |alarm| alarm.min(self.deadline))
    }

    /// For time that an answer spent waiting for the prober, which is not the backend's fault.
    pub(super) fn extend(&mut self, delay: Duration) {
        self.deadline += delay;
    }

    pub(super) fn advance(&mut self, now: Instant) -> Step {
        let waker = Waker::from(self.woken.clone());
        let has_ended = loop {
            let has_ended =
                self.exchange.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
            if has_ended || !self.woken.0.swap(false, Ordering::Relaxed) {
                break has_ended;
            }
        };
        let is_over = has_ended || now >= self.deadline;
        if self.has_outcome {
            return Step { outcome: None, is_over };
        }
        let outcome = self.progress.take_outcome().or_else(|| is_over.then(|| self.timed_out()));
        self.has_outcome = outcome.is_some();
        Step { outcome, is_over }
    }

    fn timed_out(&self) -> Outcome {
        let (missing, millis) = (self.progress.awaited(), self.timeout.as_millis());
        Outcome::Failed(format!("no {missing} within {millis} ms").into())
    }

    /// About how many it has received.
    pub(super) fn packets(&self) -> u64 {
        self.progress.packets()
    }

    /// Only a TCP probe's. A UDP socket is not kept, or a late reply would pass the next attempt.
    pub(super) fn into_socket(self) -> Option<BoundSocket> {
        drop(self.exchange);
        Rc::into_inner(self.stream?)
    }
}
