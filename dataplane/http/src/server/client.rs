//! Who is at the other end, and which listener each of its requests is for.

use std::{cell::Cell, net::SocketAddr, sync::Arc};

use tenbin_site::Protocol;

use super::connection::Connection;
use crate::{Site, failure::Failure, limits::Limits, tls::Session};

pub(crate) struct Client {
    pub(crate) connection: Connection,
    pub(crate) from: SocketAddr,
    pub(crate) address_text: String,
    pub(crate) to: SocketAddr,
    pub(crate) session: Option<Session>,
    /// Those of the site that it was last known to be for.
    pub(crate) limits: Cell<Limits>,
}

impl Client {
    pub(super) fn new(connection: Connection, from: SocketAddr, to: SocketAddr) -> Self {
        let address_text = from.ip().to_string();
        Self { connection, from, address_text, to, session: None, limits: Cell::default() }
    }

    /// Whether the destination has TLS, and its site if it has only one.
    pub(super) fn port(&self) -> Option<(bool, Option<Arc<Site>>)> {
        let sites = self.connection.worker.proxy.sites.load();
        let Some(port) = sites.table.port(self.to) else {
            // An authority asks on port 80, whether or not a listener has it.
            return sites.challenge(self.to.ip(), |_| true).map(|_| (false, None));
        };
        port.sole_site().inspect(|site| self.limits.set(site.limits));
        Some((port.is_tls, port.sole_site().cloned()))
    }

    /// The site that a request counts for, as the sites are now, and its listener's place there.
    pub(crate) fn listener(
        &self,
        host: Option<&str>,
    ) -> (Option<Arc<Site>>, Result<usize, Failure>) {
        let sites = self.connection.worker.proxy.sites.load();
        let Some(port) = sites.table.port(self.to) else {
            return (None, Err(Failure::NO_LISTENER));
        };
        let Some((host, listener)) = host.and_then(|host| Some((host, port.listener(host)?)))
        else {
            return (port.sole_site().cloned(), Err(Failure::NO_LISTENER));
        };
        let fits = match &self.session {
            None if port.is_tls => Err(Failure::STALE_SESSION),
            None => Ok(()),
            Some(session) => {
                let named = || port.listener(&session.server_name);
                let scope =
                    listener.site.terminations[listener.index].as_ref().map(|tls| tls.scope);
                if *session.server_name != *host
                    && named().is_none_or(|named| !std::ptr::eq(named, listener))
                {
                    Err(Failure::MISDIRECTED)
                } else if scope != Some(session.scope)
                    || listener.document().protocol != Protocol::Https
                {
                    Err(Failure::STALE_SESSION)
                } else {
                    Ok(())
                }
            }
        };
        if fits.is_ok() {
            self.limits.set(listener.site.limits);
        }
        (Some(listener.site.clone()), fits.map(|()| listener.index))
    }
}
