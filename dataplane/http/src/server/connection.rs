//! A connection's place under the limits, for as long as it is open.

use std::{
    future::poll_fn,
    pin::pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll},
};

use tokio::time::Instant;

use super::Closed;
use crate::{Event, Site, clients::Entry, timer::Timer, wire::Wire, worker::Worker};

pub(crate) struct Connection {
    pub(crate) worker: Rc<Worker>,
    key: usize,
    pub(super) entry: Rc<Entry>,
}

impl Connection {
    /// At the limit, idle connections make room: first those that are no site's yet.
    pub(super) fn admit(worker: &Rc<Worker>) -> Option<Self> {
        let (quota, clients) = (&worker.proxy.connections, &worker.clients);
        let make_room = || clients.shed(&[&|entry| entry.usage.borrow().is_none(), &|_| true]);
        (quota.take() || make_room() && quota.used.take(u32::MAX)).then(|| {
            let (key, entry) = clients.insert();
            Self { worker: worker.clone(), key, entry }
        })
    }

    /// Counts it for the site, unless it counts for one already. At its share of the proxy, the
    /// site's own idle connections make room; at its own limit, none do.
    pub(crate) fn charge(&self, site: &Site) -> bool {
        if self.entry.usage.borrow().is_some() {
            return true;
        }
        let (count, limit) = (&site.usage.connections, site.limits.connections);
        let is_own = |other: &Entry| {
            other.usage.borrow().as_ref().is_some_and(|usage| Arc::ptr_eq(usage, &site.usage))
        };
        let fits = count.take(limit.min(self.worker.proxy.connections.share()))
            || count.get() < limit && self.worker.clients.shed(&[&is_own]) && count.take(limit);
        self.entry.usage.replace(fits.then(|| site.usage.clone()));
        fits
    }

    /// Polls a connection that has no request in progress, until the deadline or until it is shed.
    pub(super) async fn wait<T>(
        &self,
        timer: &mut Timer,
        deadline: Instant,
        mut poll: impl FnMut(&mut Context) -> Poll<Result<T, Closed>>,
    ) -> Result<T, Closed> {
        poll_fn(|cx| match poll(cx) {
            Poll::Pending if self.entry.is_shed.get() => Poll::Ready(Err(None)),
            Poll::Pending => timer.poll_until(cx, deadline).map(|()| Err(Some("timeout"))),
            ready => ready,
        })
        .await
    }

    /// Lets the client read what it has been sent, unless its place is needed.
    pub(super) async fn linger(&self, wire: &mut Wire) {
        self.entry.idle_since.set(Some(Instant::now()));
        let mut linger = pin!(wire.linger());
        poll_fn(|cx| match linger.as_mut().poll(cx) {
            Poll::Pending if !self.entry.is_shed.get() => Poll::Pending,
            _ => Poll::Ready(()),
        })
        .await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let worker = &self.worker;
        if self.entry.is_shed.get() {
            worker.note(&worker.proxy.nowhere, Event::Closed("shed"));
        }
        worker.clients.remove(self.key);
        worker.proxy.connections.used.release();
        self.entry.usage.take().inspect(|usage| usage.connections.release());
    }
}
