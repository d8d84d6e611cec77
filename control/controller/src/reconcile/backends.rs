//! From Services to a listener's backends and their weights.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use num_integer::gcd;
use tenbin_slice::{Backend, Forwarding, Listener, limits::BACKENDS_PER_LISTENER, why_not_a_host};

use super::endpoints::{Endpoints, Members, Readiness, Resolver, Share};
use crate::{
    fleet::{Label, ProxyAddresses, Reserved},
    index::Unknown,
    kinds::Fault,
    state::View,
};

/// Over all of an instance's listeners. It keeps the instance within what etcd takes, and one
/// Gateway from filling a chassis or slowing every pass.
pub(super) const MOST_BACKENDS: usize = 8192;

/// Where an instance is, which limits what it can reach.
pub(super) struct Reachability<'a> {
    reserved: &'a Reserved,
    proxies: &'a ProxyAddresses,
    pub(super) label: &'a Label,
    pub(super) vips: &'a [IpAddr],
    uses_node_ports: bool,
}

/// What a route asks of one listener.
#[derive(Default)]
pub(super) struct RouteBackends {
    /// Each Service's weight, and its endpoints in each family that the listener uses.
    shares: Vec<(u64, Vec<Members>)>,
    fault: Option<Fault>,
}

impl<'a> Reachability<'a> {
    pub(super) fn new(
        view: &View<'a>,
        label: &str,
        vips: &'a [IpAddr],
        uses_node_ports: bool,
    ) -> Self {
        let (reserved, proxies) = (view.reserved(), view.proxy_addresses());
        Self { reserved, proxies, label: view.label(label), vips, uses_node_ports }
    }

    /// Whether its chassis would take it as a backend.
    pub(super) fn allows_host(&self, address: IpAddr) -> bool {
        why_not_a_host(address).is_none()
            && !self.reserved.contains(address)
            && self.label.allows_backend(address)
    }

    /// Why a tenant's traffic may not go there, from a chassis or from a proxy.
    pub(super) fn refusal(&self, endpoint: SocketAddr) -> Option<Fault> {
        let address = endpoint.ip();
        let why = if !self.allows_host(address) {
            "outside the backends that the chassis allow"
        } else {
            self.proxies.contains(endpoint, self.uses_node_ports).then_some("a proxy")?
        };
        Some(("RefNotPermitted", format!("endpoint {address} is {why}")))
    }

    fn families(&self, Endpoints { v4, v6 }: Endpoints, mode: Forwarding) -> Vec<Members> {
        if mode.is_tunnel() {
            // Either family would do, and both would count each pod twice.
            return vec![if v4.is_empty() { v6 } else { v4 }];
        }
        let has = |is_v4| self.vips.iter().any(|vip| vip.is_ipv4() == is_v4);
        has(true).then_some(v4).into_iter().chain(has(false).then_some(v6)).collect()
    }

    fn endpoint_fault(&self, listener: &Listener, endpoint: SocketAddr) -> Option<Fault> {
        let port = listener.port;
        let is_misled = listener.forwarding != Forwarding::Nat && endpoint.port() != port;
        let misled =
            || ("UnsupportedValue", format!("only nat can lead port {port} to {endpoint}"));
        self.refusal(endpoint).or_else(|| is_misled.then(misled))
    }
}

impl RouteBackends {
    pub(super) fn new(
        shares: &[Share],
        listener: &Listener,
        uses_node_ports: bool,
        resolver: &Resolver,
        reach: &Reachability,
    ) -> Result<Self, Unknown> {
        let mut demand = Self::default();
        for Share { weight, port } in shares {
            let endpoints = match port {
                Ok(port) => resolver.endpoints(port, uses_node_ports)?,
                Err(fault) => Err(fault.clone()),
            };
            let endpoints = endpoints.unwrap_or_else(|fault| {
                demand.fault.get_or_insert(fault);
                Endpoints::default()
            });
            demand.shares.push((*weight, reach.families(endpoints, listener.forwarding)));
        }
        Ok(demand)
    }

    /// Why a Service or an endpoint is left out.
    pub(super) fn fault(&self, listener: &Listener, reach: &Reachability) -> Option<Fault> {
        let mut members = self.shares.iter().flat_map(|(_, all)| all).flat_map(|m| m.iter());
        let left_out =
            || members.find_map(|&(_, endpoint)| reach.endpoint_fault(listener, endpoint));
        self.fault.clone().or_else(left_out)
    }

    fn size(&self, cap: usize) -> usize {
        self.shares.iter().flat_map(|(_, all)| all).map(|members| members.len().min(cap)).sum()
    }

    /// A Service that is invalid or has no endpoints keeps its share, and that share is refused.
    pub(super) fn fill(self, listener: &mut Listener, cap: usize, reach: &Reachability) {
        let (mut shares, mut weights) = (vec![], BTreeMap::new());
        for (weight, families) in self.shares {
            let others = shares.len();
            // A VIP sees only its own family, so each family gets the whole weight.
            for members in families {
                let (mut best, mut takers) = (None, vec![]);
                for &(readiness, endpoint) in members.iter().take(cap) {
                    if reach.endpoint_fault(listener, endpoint).is_some() {
                        continue;
                    }
                    weights.insert(Some(endpoint), 0);
                    if *best.get_or_insert(readiness) == readiness
                        && readiness != Readiness::Unready
                    {
                        takers.push(Some(endpoint));
                    }
                }
                shares.extend((!takers.is_empty()).then_some((weight, takers)));
            }
            if shares.len() == others {
                shares.push((weight, vec![None]));
            }
        }
        divide(&shares).for_each(|(taker, weight)| *weights.entry(taker).or_default() += weight);
        let divisor = weights.values().fold(0, |divisor, &weight| gcd(divisor, weight)).max(1);
        for (taker, weight) in weights {
            let weight = u32::try_from(weight / divisor).unwrap_or(u32::MAX);
            match taker.map(|endpoint| (endpoint.ip(), Some(endpoint.port()))) {
                Some((address, port)) => {
                    listener.backends.push(Backend::new(address, port, weight))
                }
                None => listener.reject_weight = weight,
            }
        }
    }
}

/// How many endpoints of each Service fit, unless all do. A Service that outgrows a limit is better
/// served in part than frozen, with endpoints that go stale and grants that can't be withdrawn.
pub(super) fn cap<'a>(demands: impl Iterator<Item = &'a RouteBackends> + Clone) -> Option<usize> {
    let fits = |cap| {
        let mut sizes = demands.clone().map(|demand| demand.size(cap));
        sizes.clone().sum::<usize>() <= MOST_BACKENDS && sizes.all(|n| n <= BACKENDS_PER_LISTENER)
    };
    let bits = (0..=BACKENDS_PER_LISTENER.ilog2()).rev().map(|bit| 1 << bit);
    (!fits(usize::MAX))
        .then(|| bits.fold(0, |cap, bit| if fits(cap | bit) { cap | bit } else { cap }))
}

/// Divides each weight over its takers: exactly where 31 bits allow it, and never down to 0.
fn divide<T: Copy>(shares: &[(u64, Vec<T>)]) -> impl Iterator<Item = (T, u64)> {
    let total: u64 = shares.iter().map(|(weight, _)| weight).sum();
    let most = (1 << 31) / total.max(1);
    let common = shares.iter().try_fold(1, |multiple: u64, (_, takers)| {
        let count = takers.len() as u64;
        (multiple / gcd(multiple, count)).checked_mul(count).filter(|&multiple| multiple <= most)
    });
    shares.iter().filter(|(weight, _)| *weight > 0).flat_map(move |(weight, takers)| {
        let each = (weight * common.unwrap_or(most) / takers.len() as u64).max(1);
        takers.iter().map(move |&taker| (taker, each))
    })
}
