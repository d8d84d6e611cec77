//! An HTTP/2 client's streams, each in a task of its own.

use std::{
    cell::Cell,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll},
};

use tokio::{task::spawn_local, time::Instant};

use super::Client;
use crate::{
    Event, Phase,
    body::{Broken, Sink, Source},
    exchange::{self, Departure, Downstream},
    failure::Failure,
    http2::{Code, Driver, Settings, Stream},
    message::{RequestHead, ResponseHead},
    timer::Timer,
    wire::Wire,
};

/// A client that has given up on so many streams at once, if that is most of them, is asked to move
/// to a new connection. At twice as many it is cut off.
const HASTY_RESETS: u64 = 500;

/// What a connection's tasks share.
struct Shared {
    client: Client,
    active: Cell<u32>,
    hasty: Cell<u64>,
    is_retired: Cell<bool>,
}

struct Server {
    driver: Driver,
    shared: Rc<Shared>,
    opened: u64,
    has_said_goodbye: bool,
}

pub(super) async fn serve(client: Client, wire: Wire, mut timer: Timer) {
    let limits = client.limits.get();
    let settings =
        Settings { is_server: true, streams: limits.streams, head_bytes: limits.head_bytes };
    let (active, hasty, is_retired) = Default::default();
    let shared = Rc::new(Shared { client, active, hasty, is_retired });
    let driver = Driver::new(wire, settings);
    let mut server = Server { driver, shared: shared.clone(), opened: 0, has_said_goodbye: false };
    let (code, client) = (poll_fn(|cx| server.poll(cx, &mut timer)).await, &shared.client);
    if code != Code::NO_ERROR {
        let (worker, site) = (&client.connection.worker, client.listener(None).0);
        let route = site.as_ref().map_or(&worker.proxy.nowhere, |site| &site.router.unrouted);
        worker.note(route, Event::Closed("http2"));
    }
    client.connection.linger(&mut server.driver.close(code)).await;
}

impl Server {
    /// Ready with the code to close with.
    fn poll(&mut self, cx: &mut Context, timer: &mut Timer) -> Poll<Code> {
        let (shared, connection) = (&self.shared, &self.shared.client.connection);
        while let Poll::Ready(next) = self.driver.poll(cx) {
            match next {
                Ok((stream, head)) => Request::new(shared, stream).spawn(head),
                Err(code) => return Poll::Ready(code),
            }
            self.opened += 1;
        }
        let hasty = Some(shared.hasty.get()).filter(|hasty| 2 * hasty > self.opened).unwrap_or(0);
        if hasty >= 2 * HASTY_RESETS {
            return Poll::Ready(Code::ENHANCE_YOUR_CALM);
        }
        let (limits, idle_since) = (shared.client.limits.get(), &connection.entry.idle_since);
        let is_settled = self.opened > 0 && !self.has_said_goodbye;
        let patience = if is_settled { limits.keep_alive } else { limits.head };
        let is_idle =
            idle_since.get().is_some_and(|at| timer.poll_until(cx, at + patience).is_ready());
        if is_idle && !is_settled || idle_since.get().is_some() && connection.entry.is_shed.get() {
            return Poll::Ready(Code::NO_ERROR);
        }
        let is_leaving = hasty >= HASTY_RESETS
            || shared.is_retired.get()
            || connection.worker.phase.get() > Phase::Serving;
        if is_settled && (is_idle || is_leaving) {
            self.driver.session.borrow_mut().say_goodbye();
            self.has_said_goodbye = true;
            idle_since.set(idle_since.get().map(|_| Instant::now()));
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

/// It counts as active until it is dropped.
struct Request {
    stream: Stream,
    shared: Rc<Shared>,
}

impl Request {
    fn new(shared: &Rc<Shared>, stream: Stream) -> Self {
        shared.active.set(shared.active.get() + 1);
        shared.client.connection.entry.idle_since.set(None);
        Self { stream, shared: shared.clone() }
    }

    fn spawn(mut self, mut head: Result<RequestHead, Failure>) {
        // Boxed, since spawning moves a future several times.
        spawn_local(Box::pin(async move {
            let shared = self.shared.clone();
            let (client, timers) = (&shared.client, &shared.client.connection.worker.timers);
            let mut timer = timers.take();
            if exchange::serve(client, &mut self, &mut head, &mut timer).await {
                shared.hasty.set(shared.hasty.get() + 1);
                client.connection.entry.wake();
            }
            timers.give_back(timer);
        }));
    }
}

impl Downstream for Request {
    fn source(&mut self) -> &mut dyn Source {
        &mut self.stream
    }

    fn send_head(&mut self, head: &ResponseHead) -> Result<(), Broken> {
        self.stream.send_head(head)
    }

    fn sink(&mut self) -> &mut dyn Sink {
        &mut self.stream
    }

    fn poll_departure(&mut self, cx: &mut Context) -> Poll<Departure> {
        self.stream.poll_reset(cx).map(|()| Departure::Gone)
    }

    fn abort(&mut self) {
        self.stream.abort();
    }

    fn retire(&mut self) {
        self.shared.is_retired.set(true);
        self.shared.client.connection.entry.wake();
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let (active, entry) = (&self.shared.active, &self.shared.client.connection.entry);
        active.set(active.get() - 1);
        if active.get() == 0 {
            entry.idle_since.set(Some(Instant::now()));
            entry.wake();
        }
    }
}
