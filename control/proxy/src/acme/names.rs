//! The names that the sites want certificates for.

use std::{collections::BTreeSet, net::Ipv4Addr};

use tenbin_acme::Subject;
use tenbin_http::{Site, Sites, tenant};
use tenbin_site::{
    Listener,
    acme::{served_names, why_not_provable},
};

/// One name of one listener.
#[derive(Clone)]
pub(crate) struct Name {
    pub(crate) site: std::sync::Arc<tenbin_site::Site>,
    pub(crate) listener: String,
    /// Its hostname is empty for a listener that has none at all.
    pub(crate) subject: Subject,
    /// Why it is never ordered.
    pub(crate) refusal: Option<String>,
}

pub(crate) fn names(sites: &Sites, has_authority: bool) -> Vec<Name> {
    let mut all = vec![];
    for site in sites.ordering() {
        let document = &site.router.site;
        for listener in document.listeners.iter().filter(|listener| listener.acme) {
            all.extend(hostnames(site, listener).into_iter().map(|hostname| {
                Name {
                    site: document.clone(),
                    listener: listener.name.clone(),
                    subject: Subject {
                        tenant: tenant(&document.name).into(),
                        hostname: hostname.into(),
                    },
                    refusal: match hostname {
                        _ if !has_authority => Some("the proxy's file has no [acme]".into()),
                        "" => Some("give the listener a hostname, or its routes hostnames".into()),
                        _ => why_not_provable(hostname)
                            .map(Into::into)
                            .or_else(|| rival(sites, site, listener, hostname)),
                    },
                }
            }));
        }
    }
    all
}

fn hostnames<'a>(site: &'a Site, listener: &'a Listener) -> BTreeSet<&'a str> {
    let (own, routes) = (listener.hostname.as_deref(), site.router.site.routes.iter());
    let served = routes
        .filter(|route| route.is_on(listener))
        .flat_map(|it| served_names(own, &it.hostnames));
    let mut names: BTreeSet<_> = served.flatten().collect();
    if names.is_empty() {
        names.insert(own.unwrap_or_default());
    }
    names
}

/// Another tenant that gets the name's connections, where this listener is.
fn rival(sites: &Sites, site: &Site, listener: &Listener, hostname: &str) -> Option<String> {
    let any = [Ipv4Addr::UNSPECIFIED.into()];
    let addresses = site.router.site.addresses.as_deref().unwrap_or(&any).iter();
    let ports =
        addresses.filter_map(|at| sites.table.port((at.to_canonical(), listener.port).into()));
    let mut holders = ports.filter_map(|port| port.listener(hostname)).map(|it| it.site.name());
    let other = holders.find(|name| tenant(name) != tenant(site.name()))?;
    Some(format!("site {other:?} has this name"))
}
