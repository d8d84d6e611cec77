//! What one worker knows of one endpoint of one site: its load, its health and its connections.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    ops::Deref,
    rc::Rc,
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};

use super::multiplexed::Multiplexed;
use crate::http1::Framed;

/// Then a connection is closed, and an endpoint with none is forgotten.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(30);
const MOST_IDLE: usize = 1024;
/// Answers of 5xx, or none, in a row.
const FAILURES_TO_EJECT: u32 = 5;
/// It doubles with each ejection that no success has come before.
const FIRST_EJECTION: Duration = Duration::from_secs(2);
const MOST_DOUBLINGS: u32 = 4;

pub(crate) struct Endpoint {
    pub(crate) address: SocketAddr,
    /// Requests in progress.
    pub(super) load: Cell<u32>,
    was_used: Cell<bool>,
    last_used: Cell<Instant>,
    failures: Cell<u32>,
    ejections: Cell<u32>,
    ejected_until: Cell<Option<Instant>>,
    /// HTTP/1.1's, the latest last. Each has the time of the first sweep that found it.
    idle: RefCell<Vec<(Box<Framed>, Option<Instant>)>>,
    pub(super) multiplexed: RefCell<Vec<Rc<Multiplexed>>>,
    /// Held while an HTTP/2 connection is made, since the requests that wait can share it.
    pub(super) connecting: Mutex<()>,
}

impl Endpoint {
    pub(super) fn new(address: SocketAddr) -> Self {
        let (load, was_used, failures, ejections, ejected_until) = Default::default();
        let (idle, multiplexed, connecting) = Default::default();
        let last_used = Instant::now().into();
        Self {
            address,
            load,
            was_used,
            last_used,
            failures,
            ejections,
            ejected_until,
            idle,
            multiplexed,
            connecting,
        }
    }

    pub(super) fn is_ejected(&self) -> bool {
        self.ejected_until.get().is_some_and(|until| Instant::now() < until)
    }

    pub(crate) fn succeeded(&self) {
        self.failures.set(0);
        self.ejections.set(0);
        self.ejected_until.set(None);
    }

    /// Whether it has now failed often enough to be ejected.
    pub(crate) fn failed(&self) -> bool {
        self.failures.set(self.failures.get().saturating_add(1));
        self.failures.get() >= FAILURES_TO_EJECT
    }

    /// Whether that is news.
    pub(crate) fn eject(&self) -> bool {
        let is_news = !self.is_ejected();
        if is_news {
            let doublings = self.ejections.replace((self.ejections.get() + 1).min(MOST_DOUBLINGS));
            self.ejected_until.set(Some(Instant::now() + FIRST_EJECTION * (1 << doublings)));
        }
        is_news
    }

    /// The one that was used last, and is least likely to be about to close.
    pub(super) fn take_idle(&self) -> Option<Box<Framed>> {
        let mut idle = self.idle.borrow_mut();
        std::iter::from_fn(|| idle.pop())
            .find_map(|(mut one, _)| one.wire.is_quiet().then_some(one))
    }

    pub(super) fn keep(&self, connection: Box<Framed>) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < MOST_IDLE {
            idle.push((connection, None));
        }
    }

    pub(super) fn close_idle(&self) -> usize {
        let mut multiplexed = self.multiplexed.borrow_mut();
        self.idle.take().len()
            + multiplexed.extract_if(.., |one| Rc::strong_count(one) == 1).count()
    }

    /// Closes what has been idle too long, and says whether the endpoint is still worth knowing.
    pub(super) fn sweep(&self, now: Instant) -> bool {
        if self.was_used.take() || self.load.get() > 0 {
            self.last_used.set(now);
        }
        self.idle.borrow_mut().retain_mut(|(connection, since)| {
            now < *since.get_or_insert(now) + IDLE_TIME && connection.wire.is_quiet()
        });
        self.multiplexed.borrow_mut().retain(|connection| connection.sweep(now));
        now < self.last_used.get() + IDLE_TIME || self.is_ejected()
    }
}

/// One request's part of an endpoint's load.
pub(crate) struct Lease(Rc<Endpoint>);

impl Lease {
    pub(super) fn new(endpoint: Rc<Endpoint>) -> Self {
        endpoint.load.set(endpoint.load.get() + 1);
        endpoint.was_used.set(true);
        Self(endpoint)
    }
}

impl Deref for Lease {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.load.set(self.0.load.get() - 1);
    }
}
