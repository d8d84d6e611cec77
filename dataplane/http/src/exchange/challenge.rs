//! ACME's challenges, which are answered before any listener, policy or route has a say.

use http::StatusCode;
use tenbin_route::{Request, Response};
use tenbin_site::acme::Challenge;

use crate::server::Client;

/// `None` for a token that is not ours, which may be the tenant's own.
#[inline]
pub(super) fn answer(client: &Client, request: &Request) -> Option<(Response, Vec<u8>)> {
    let token = request.path().strip_prefix(Challenge::PATH)?;
    let is_it = |it: &Challenge| it.token == token && it.hostname == request.host();
    let challenge = client.connection.worker.proxy.sites.load().challenge(client.to.ip(), is_it)?;
    let mut response = Response::new(StatusCode::OK);
    response.fields.add("content-type", "application/octet-stream");
    Some((response, challenge.key_authorization.into()))
}
