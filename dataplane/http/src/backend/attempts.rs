//! One request's attempts at one backend: which endpoint is next, and what each outcome says of it.

use std::{net::SocketAddr, sync::Arc};

use tenbin_route::{Backend, Route};

use super::{Connector, Lease};
use crate::{Event, Site, failure::Failure, worker::Worker};

const MOST_ENDPOINTS: usize = 3;
/// With those that were nobody's fault. A backend that replaces its connections may refuse a stream more than once.
const MOST_ATTEMPTS: u8 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Blame {
    /// No connection could be made.
    Unreachable,
    /// It gave no answer, or one of 5xx.
    Failing,
    /// It may be well, and can't take this request.
    Unsuitable,
    /// A pooled connection had been closed, a stream was refused, or the fault is the proxy's.
    Nobody,
}

pub(crate) struct Attempts<'a> {
    pub(crate) connector: Connector<'a>,
    pub(crate) backend: &'a Backend,
    route: &'a Arc<Route>,
    /// The current attempt's.
    pub(crate) endpoint: Lease,
    pub(crate) count: u8,
    failed: Vec<SocketAddr>,
}

impl<'a> Attempts<'a> {
    /// The backend must have an endpoint.
    pub(crate) fn new(
        worker: &'a Worker,
        site: &'a Site,
        route: &'a Arc<Route>,
        backend: &'a Backend,
    ) -> Result<Self, Failure> {
        let connector = Connector {
            worker,
            transport: site.transport(backend)?,
            patience: site.limits.connect,
        };
        let endpoint = worker.pool.choose(connector.transport.scope, &backend.endpoints, &[]);
        Ok(Self { connector, backend, route, endpoint, count: 1, failed: vec![] })
    }

    pub(crate) fn blame(&mut self, blame: Blame) {
        let Connector { worker, transport, .. } = self.connector;
        let is_due = match blame {
            Blame::Nobody => return,
            Blame::Unreachable => true,
            Blame::Unsuitable => false,
            Blame::Failing => {
                self.endpoint.failed()
                    && worker.pool.can_spare_one(transport.scope, &self.backend.endpoints)
            }
        };
        self.failed.push(self.endpoint.address);
        if is_due && self.endpoint.eject() {
            worker.note(self.route, Event::Ejection);
        }
    }

    /// For a connection that could not be made.
    pub(crate) fn blame_for(&mut self, failure: Failure) {
        self.blame(if failure == Failure::DESCRIPTORS {
            Blame::Nobody
        } else {
            Blame::Unreachable
        });
    }

    /// Moves on, if there is an attempt left and an endpoint that has not failed this request.
    pub(crate) fn retry(&mut self) -> bool {
        let (Connector { worker, transport, .. }, all) = (self.connector, &self.backend.endpoints);
        let may = self.count < MOST_ATTEMPTS && self.failed.len() < all.len().min(MOST_ENDPOINTS);
        if may {
            self.endpoint = worker.pool.choose(transport.scope, all, &self.failed);
            self.count += 1;
            worker.note(self.route, Event::Retry);
        }
        may
    }
}
