//! Every site's listeners, by destination and hostname.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use tenbin_site::{self as site, Protocol, Site};

use crate::{Router, hosts::Hosts};

/// `S` is a site's [`Router`], with whatever else its user keeps for a site.
pub struct Table<S> {
    /// Versions of the table share the ports that no change has touched.
    pub(crate) ports: HashMap<Destination, Arc<Port<S>>>,
}

/// With no address, it is for those that no site names.
type Destination = (Option<IpAddr>, u16);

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

impl<S> Clone for Port<S> {
    fn clone(&self) -> Self {
        Self { first: self.first.clone(), listeners: self.listeners.clone(), ..*self }
    }
}

impl<S> Clone for Listener<S> {
    fn clone(&self) -> Self {
        Self { site: self.site.clone(), index: self.index }
    }
}

/// Each of its listeners' places, at each of its addresses.
fn destinations(site: &Site) -> impl Iterator<Item = (Destination, usize)> {
    let named = site.addresses.iter().flatten().map(|to| Some(to.to_canonical()));
    named.chain(site.addresses.is_none().then_some(None)).flat_map(|address| {
        site.listeners.iter().enumerate().map(move |(index, one)| ((address, one.port), index))
    })
}

impl<S: AsRef<Router>> Table<S> {
    pub fn with<'a>(mut self, sites: impl IntoIterator<Item = &'a Arc<S>>) -> Result<Self, Conflict>
    where
        S: 'a,
    {
        for site in sites {
            for (to, index) in destinations(&(**site).as_ref().site) {
                self.insert(to, &Listener { site: site.clone(), index })?;
            }
        }
        Ok(self)
    }

    pub fn without(&self, sites: &[&Arc<S>]) -> Self {
        let gone: HashSet<_> = sites.iter().copied().map(Arc::as_ptr).collect();
        let touched = sites.iter().flat_map(|site| destinations(&(***site).as_ref().site));
        let mut ports = self.ports.clone();
        for to in touched.map(|(to, _)| to).collect::<HashSet<_>>() {
            let rest = ports.remove(&to).and_then(|port| port.without(&gone));
            ports.extend(rest.map(|port| (to, port.into())));
        }
        Self { ports }
    }

    fn insert(
        &mut self,
        (address, number): Destination,
        new: &Listener<S>,
    ) -> Result<(), Conflict> {
        let site::Listener { protocol, hostname, .. } = new.document();
        let is_tls = *protocol != Protocol::Http;
        let port = Arc::make_mut(self.ports.entry((address, number)).or_insert_with(|| {
            let (first, listeners) = (new.clone(), Hosts::default());
            Port { is_tls, has_streams: false, first, is_shared: false, listeners }.into()
        }));
        port.has_streams |= *protocol == Protocol::Tls;
        port.is_shared |= !Arc::ptr_eq(&port.first.site, &new.site);
        let holder = port.listeners.get_or_insert(hostname.as_deref(), || new.clone());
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
        port(Some(to.ip())).or_else(|| port(None)).map(Arc::as_ref)
    }
}

impl<S: AsRef<Router>> Port<S> {
    /// `None` if no listener is left.
    fn without(&self, sites: &HashSet<*const S>) -> Option<Self> {
        let mut listeners = self.listeners.clone();
        listeners.retain(|one| !sites.contains(&Arc::as_ptr(&one.site)));
        let first = listeners.values().next()?.clone();
        let is_stream = |one: &Listener<S>| one.document().protocol == Protocol::Tls;
        let has_streams = self.has_streams && listeners.values().any(is_stream);
        let is_shared = listeners.values().any(|one| !Arc::ptr_eq(&one.site, &first.site));
        Some(Self { is_tls: self.is_tls, has_streams, first, is_shared, listeners })
    }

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
