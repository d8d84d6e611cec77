//! Every site's listeners, by destination and hostname.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use foldhash::HashMap;
use tenbin_site::{self as site, Protocol};

use crate::{Router, hosts::Hosts};

/// `S` is a site's [`Router`], with whatever else its user keeps for a site.
pub struct Table<S> {
    /// With no address, for the destinations that no site names.
    pub(crate) ports: HashMap<(Option<IpAddr>, u16), Port<S>>,
}

pub struct Port<S> {
    pub is_tls: bool,
    /// Whether a listener's protocol is `TLS`. Gateway API then wants a server name that has no route
    /// to get a close, not an alert.
    pub has_streams: bool,
    first: Listener<S>,
    is_shared: bool,
    listeners: Hosts<Listener<S>>,
}

pub struct Listener<S> {
    pub site: Arc<S>,
    /// Its place in the site.
    pub index: usize,
}

/// Two sites that can't both be served.
#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    /// The later of the two.
    pub site: String,
    pub listener: usize,
    pub reason: String,
}

impl<S> Default for Table<S> {
    fn default() -> Self {
        Self { ports: HashMap::default() }
    }
}

impl<S: AsRef<Router>> Table<S> {
    pub fn new<'a>(sites: impl IntoIterator<Item = &'a Arc<S>>) -> Result<Self, Conflict>
    where
        S: 'a,
    {
        let mut table = Self::default();
        for site in sites {
            let document = &(**site).as_ref().site;
            let named = document.addresses.iter().flatten().map(|to| Some(to.to_canonical()));
            for address in named.chain(document.addresses.is_none().then_some(None)) {
                for index in 0..document.listeners.len() {
                    table.insert(address, Listener { site: site.clone(), index })?;
                }
            }
        }
        Ok(table)
    }

    fn insert(&mut self, address: Option<IpAddr>, new: Listener<S>) -> Result<(), Conflict> {
        let copy = || Listener { site: new.site.clone(), index: new.index };
        let site::Listener { port: number, protocol, hostname, .. } = new.document();
        let is_tls = *protocol != Protocol::Http;
        let port = self.ports.entry((address, *number)).or_insert_with(|| Port {
            is_tls,
            has_streams: false,
            first: copy(),
            is_shared: false,
            listeners: Hosts::default(),
        });
        port.has_streams |= *protocol == Protocol::Tls;
        port.is_shared |= !Arc::ptr_eq(&port.first.site, &new.site);
        let holder = port.listeners.get_or_insert(hostname.as_deref(), copy);
        let (other, what) = if port.is_tls != is_tls {
            (&port.first, format!("for {}", port.first.document().protocol))
        } else if !Arc::ptr_eq(&holder.site, &new.site) {
            let any = || {
                "with no hostname; give the sites `addresses`, or the listeners a `hostname`".into()
            };
            (&*holder, hostname.as_ref().map_or_else(any, |name| format!("for {name}")))
        } else {
            return Ok(());
        };
        let (other, at) = (&other.router().site.name, address.map(|at| format!(" of {at}")));
        let reason = format!("site {other:?} has port {number}{} {what}", at.unwrap_or_default());
        Err(Conflict { site: new.router().site.name.clone(), listener: new.index, reason })
    }

    #[inline]
    pub fn port(&self, to: SocketAddr) -> Option<&Port<S>> {
        let port = |address| self.ports.get(&(address, to.port()));
        port(Some(to.ip())).or_else(|| port(None))
    }
}

impl<S> Port<S> {
    /// The most specific one, which alone gets the host's requests. With no host, pass "".
    #[inline]
    pub fn listener(&self, host: &str) -> Option<&Listener<S>> {
        self.listeners.matching(host).next()
    }

    /// The site, if the port has only one.
    #[inline]
    pub fn sole_site(&self) -> Option<&Arc<S>> {
        (!self.is_shared).then_some(&self.first.site)
    }
}

impl<S: AsRef<Router>> Listener<S> {
    #[inline]
    pub fn router(&self) -> &Router {
        (*self.site).as_ref()
    }

    pub fn document(&self) -> &site::Listener {
        &self.router().site.listeners[self.index]
    }
}
