//! What a Gateway or a Service asks for, in terms that fit both.

use std::net::IpAddr;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use tenbin_slice::Protocol;

use crate::{
    index::Unknown,
    kinds::{Family, Fault, PolicySettings},
    reconcile::endpoints::Routing,
};

#[derive(Default)]
pub(super) struct Request<'a> {
    pub(super) reference: Option<OwnerReference>,
    /// Why it is not accepted. It then stays as it is, and its backends are kept current.
    pub(super) refusal: Option<Fault>,
    /// Why a part of it can't be served.
    pub(super) fault: Option<Fault>,
    pub(super) ports: Vec<Port<'a>>,
    /// The ports of listeners that can't be served. What was on each before stays.
    pub(super) doubtful_ports: Vec<i64>,
    /// Not all of its listeners can be told, so no port is closed.
    pub(super) keeps_ports: bool,
    /// Its site stays as it is, so it keeps the ports and the VIPs that the site has.
    pub(super) is_site_frozen: bool,
    /// The ProxyPool of its class.
    pub(super) pool: Option<&'a str>,
    pub(super) addresses: Vec<IpAddr>,
    /// A family that it can do without.
    pub(super) optional_family: Option<Family>,
    /// What a Service says that a Gateway would say in a policy.
    pub(super) fields: PolicySettings,
    /// Where a node says whether it has any of a Service's endpoints.
    pub(super) health_check_node_port: Option<i32>,
}

pub(super) struct Port<'a> {
    pub(super) protocol: Protocol,
    pub(super) number: u16,
    /// It leads to proxies, and its routes are theirs to know.
    pub(super) is_proxied: bool,
    /// `None` if it has no route.
    pub(super) routing: Result<Option<Routing<'a>>, Unknown>,
}

impl Port<'_> {
    pub(super) fn proxied(protocol: Protocol, number: u16) -> Self {
        // For while a frozen port still leads to the backends that it had.
        let routing = Err(Unknown("its routes are in its site".into()));
        Self { protocol, number, is_proxied: true, routing }
    }
}
