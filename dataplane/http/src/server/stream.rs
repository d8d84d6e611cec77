//! A connection to a TLS listener. It counts and is logged as one request.

use std::sync::Arc;

use super::Client;
use crate::{
    Site, backend::Attempts, exchange::Record, failure::Failure, http1::Framed, timer::Timer,
    tunnel, wire::Wire,
};

pub(super) struct Destination {
    pub(super) site: Arc<Site>,
    pub(super) listener: usize,
    pub(super) server_name: String,
}

pub(super) async fn serve(client: Client, wire: Wire, to: Destination, mut timer: Timer) {
    client.connection.entry.idle_since.set(None);
    let (mut record, mut framed) = (Record::new(&client, Some(&to.site)), Framed::new(wire));
    record.describe_stream(&to.server_name);
    let result = pass(&client, &mut framed, &to, &mut timer, &mut record).await;
    let was_refused = !record.is_answered();
    if let Err(failure) = result {
        record.failed(failure, was_refused);
    }
    record.finish();
    if was_refused {
        // With no alert, which Gateway API would take for a backend's answer.
        client.connection.linger(&mut framed.wire).await;
    }
}

async fn pass<'a>(
    client: &Client,
    framed: &mut Framed,
    to: &'a Destination,
    timer: &mut Timer,
    record: &mut Record<'a>,
) -> Result<(), Failure> {
    let (worker, site) = (&client.connection.worker, &to.site);
    let found = site.router.find_stream(to.listener, &to.server_name).ok_or(Failure::NO_ROUTE)?;
    record.routed(found);
    let slot = worker.proxy.requests.slot(&site.usage.requests, site.limits.requests);
    let _slot = slot.ok_or(Failure::REQUESTS)?;
    let mut attempts = Attempts::new(worker, site, found.route, found.backend(rand::random())?)?;
    let wire = loop {
        record.tried(&attempts);
        match attempts.connector.dial(attempts.endpoint.address, None).await {
            Ok(wire) => break wire,
            Err(failure) => {
                attempts.blame_for(failure);
                attempts.retry().then_some(()).ok_or(failure)?;
            }
        }
    };
    attempts.endpoint.succeeded();
    record.answered(200);
    let passed = tunnel::run(framed, &mut Framed::new(wire), &site.limits, timer).await;
    record.add_bytes(passed.received, passed.sent);
    passed.failure.map_or(Ok(()), Err)
}
