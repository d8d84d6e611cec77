//! Copies of a request, which its client never waits for.

use std::{rc::Rc, sync::Arc};

use tenbin_route::{Backend, Route};
use tenbin_site::{Duration, Timeouts};
use tokio::{task::spawn_local, time::Instant};

use super::{Deadlines, Forward, Upload};
use crate::{
    Event, Site, backend::Attempts, body::Nothing, failure::Failure, limits::Slot,
    message::RequestHead, timer::Timer, worker::Worker,
};

/// In progress for one site, so that a slow mirror holds little.
const MOST_MIRRORS: u32 = 256;

/// Those that are dropped unsent are counted.
pub(super) struct Mirrors<'a> {
    worker: &'a Rc<Worker>,
    site: &'a Arc<Site>,
    route: &'a Arc<Route>,
    backends: Vec<Backend>,
    /// For the copy of the body that is kept meanwhile.
    slot: Option<[Slot<'a>; 2]>,
}

impl<'a> Mirrors<'a> {
    pub(super) fn new(
        worker: &'a Rc<Worker>,
        site: &'a Arc<Site>,
        route: &'a Arc<Route>,
        backends: Vec<Backend>,
    ) -> Option<Self> {
        backends.first()?;
        let slot = worker.proxy.requests.slot(&site.usage.mirrors, MOST_MIRRORS);
        Some(Self { worker, site, route, backends, slot }).filter(|mirrors| mirrors.slot.is_some())
    }

    pub(super) fn send(mut self, head: &RequestHead, body: &[u8]) {
        let copy = Rc::new((RequestHead { upgrade: None, ..head.clone() }, body.to_vec()));
        for backend in std::mem::take(&mut self.backends) {
            let (worker, site, route) =
                (self.worker.clone(), self.site.clone(), self.route.clone());
            let copy = copy.clone();
            spawn_local(async move {
                if send(&worker, &site, &route, &backend, &copy.0, &copy.1).await.is_err() {
                    worker.note(&route, Event::MirrorDropped);
                }
            });
        }
    }
}

impl Drop for Mirrors<'_> {
    fn drop(&mut self) {
        self.backends.iter().for_each(|_| self.worker.note(self.route, Event::MirrorDropped));
    }
}

async fn send(
    worker: &Worker,
    site: &Site,
    route: &Arc<Route>,
    backend: &Backend,
    head: &RequestHead,
    body: &[u8],
) -> Result<(), Failure> {
    let _slot =
        worker.proxy.requests.slot(&site.usage.mirrors, MOST_MIRRORS).ok_or(Failure::REQUESTS)?;
    let timeouts =
        Timeouts { request: Some(Duration(site.limits.response)), backend_request: None };
    let deadlines = Deadlines::new(&site.limits, timeouts, Instant::now());
    let attempts = Attempts::new(worker, site, route, backend)?;
    let mut forward = Forward::new(head, attempts, Upload::of_copy(head, body.into()), deadlines);
    let mut timer = Timer::default();
    let (upstream, response) = forward.fetch(&mut Nothing, &mut timer).await?;
    forward.deliver(upstream, &response, &mut Nothing, &mut timer).await
}
