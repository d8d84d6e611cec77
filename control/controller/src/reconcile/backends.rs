//! From Services to a listener's backends and their weights.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
};

use num_integer::gcd;
use tenbin_slice::{
    Backend, Forwarding, Listener, ProbeProtocol, limits::BACKENDS_PER_LISTENER, why_not_a_host,
};

use super::endpoints::{Endpoints, Members, Readiness, Resolver, Share};
use crate::{
    fleet::{Label, ProxyAddresses, Reserved},
    index::Unknown,
    kinds::{Family, Fault},
    names::Key,
    state::View,
};

/// Over all of an instance's listeners. It keeps the instance within what etcd takes, and one
/// Gateway from filling a chassis or slowing every pass.
pub(super) const MOST_BACKENDS: usize = 8192;
pub(super) const CHECK_REFUSED: &str =
    "a TCP health check may `send` to another port only of pods in its own namespace";

/// Where an instance is, which limits what it can reach.
pub(super) struct Reachability<'a> {
    reserved: &'a Reserved,
    proxies: &'a ProxyAddresses,
    pub(super) label: &'a Label,
    pub(super) vips: &'a [IpAddr],
    uses_node_ports: bool,
}

/// What a Gateway's or a Service's policy says of the backends of all its listeners.
pub(super) struct Selection<'a> {
    /// Its own.
    pub(super) namespace: &'a str,
    pub(super) uses_node_ports: bool,
    pub(super) backup_services: &'a [String],
}

impl Selection<'_> {
    pub(super) fn backups(&self) -> impl Iterator<Item = Key> {
        self.backup_services.iter().map(|name| {
            let (namespace, name) = name.split_once('/').unwrap_or((self.namespace, name));
            (namespace.into(), name.into())
        })
    }

    /// Of nodes, and of others' pods, only the endpoints' own ports have been offered.
    fn may_check(&self, listener: &Listener, service: &Key, families: &[Members]) -> bool {
        let is_own = service.0 == self.namespace && !self.uses_node_ports;
        let mut endpoints = families.iter().flat_map(|members| members.iter());
        is_own
            || port_written_to(listener).is_none_or(|port| endpoints.all(|it| it.1.port() == port))
    }
}

/// One Service's part in a listener.
struct ServiceShare {
    weight: u64,
    is_backup: bool,
    /// Its endpoints in each family that the listener uses.
    families: Vec<Members>,
}

/// By endpoint. `None` has the share that is refused.
type Weights = BTreeMap<Option<SocketAddr>, u32>;

/// What a route asks of one listener.
#[derive(Default)]
pub(super) struct RouteBackends {
    shares: Vec<ServiceShare>,
    fault: Option<Fault>,
    /// Whether a Service is left out because of the listener's health check.
    pub(super) has_refused_check: bool,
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

    fn families(
        &self,
        Endpoints { v4, v6 }: Endpoints,
        listener: &Listener,
    ) -> Result<Vec<Members>, Fault> {
        if listener.forwarding.is_tunnel() {
            // Either family would do, and both would count each pod twice.
            return Ok(vec![if v4.is_empty() { v6 } else { v4 }]);
        }
        let has_vip = |family| self.vips.iter().any(|&vip| Family::of(vip) == family);
        let all = [(Family::IPv4, v4), (Family::IPv6, v6)].into_iter();
        if !listener.translate_family {
            return Ok(all.filter(|it| has_vip(it.0)).map(|(_, members)| members).collect());
        }
        // The same here, and a VIP's own family needs no translation.
        let best = all.filter(|it| !it.1.is_empty()).min_by_key(|it| !has_vip(it.0));
        match best {
            Some((family, _)) if !has_vip(family) && !self.label.has_nat_address(family) => {
                let message = format!("its Target has no {family:?} NAT address to translate to");
                Err(("UnsupportedValue", message))
            }
            _ => Ok(Vec::from_iter(best.map(|(_, members)| members))),
        }
    }

    fn endpoint_fault(&self, listener: &Listener, endpoint: SocketAddr) -> Option<Fault> {
        let port = listener.port;
        let misled = match listener.end_port {
            _ if endpoint.port() == port => None,
            Some(_) => Some(format!("a range can't lead port {port} to {endpoint}")),
            None if listener.forwarding == Forwarding::Nat => None,
            None => Some(format!("only nat can lead port {port} to {endpoint}")),
        };
        self.refusal(endpoint).or(misled.map(|why| ("UnsupportedValue", why)))
    }
}

impl RouteBackends {
    pub(super) fn new<'s>(
        shares: impl IntoIterator<Item = &'s Share<'s>>,
        listener: &Listener,
        selection: &Selection,
        resolver: &Resolver,
        reach: &Reachability,
    ) -> Result<Self, Unknown> {
        let mut demand = Self::default();
        for Share { weight, service, port } in shares {
            let endpoints = match port {
                // Its owner has offered the Service's port, and not the other ports of its pods.
                Ok(_) if listener.end_port.is_some() && service.0 != selection.namespace => {
                    let why = "a port range leads only to Services in the Gateway's namespace";
                    Err(("RefNotPermitted", why.into()))
                }
                Ok(port) => resolver.endpoints(port, selection.uses_node_ports)?,
                Err(fault) => Err(fault.clone()),
            };
            let families = endpoints.and_then(|endpoints| reach.families(endpoints, listener));
            let families = families.and_then(|families| {
                match selection.may_check(listener, service, &families) {
                    true => Ok(families),
                    false => Err(("RefNotPermitted", CHECK_REFUSED.into())),
                }
            });
            let families = families.unwrap_or_else(|fault| {
                demand.has_refused_check |= fault.1 == CHECK_REFUSED;
                demand.fault.get_or_insert(fault);
                vec![]
            });
            let is_backup = selection.backups().any(|backup| backup == *service);
            demand.shares.push(ServiceShare { weight: *weight, is_backup, families });
        }
        Ok(demand)
    }

    fn members(&self) -> impl Iterator<Item = &Members> {
        self.shares.iter().flat_map(|share| &share.families)
    }

    /// Why a Service or an endpoint is left out.
    pub(super) fn fault(&self, listener: &Listener, reach: &Reachability) -> Option<Fault> {
        let mut members = self.members().flat_map(|members| members.iter());
        let left_out =
            || members.find_map(|&(_, endpoint)| reach.endpoint_fault(listener, endpoint));
        self.fault.clone().or_else(left_out)
    }

    fn size(&self, cap: usize) -> usize {
        self.members().map(|members| members.len().min(cap)).sum()
    }

    /// A Service that is invalid or has no endpoints keeps its share, and that share is refused,
    /// unless it is a backup or only backups are left.
    pub(super) fn fill(self, listener: &mut Listener, cap: usize, reach: &Reachability) {
        let [mut first, mut backups] = [false, true].map(|is_backup| {
            let shares = self.shares.iter().filter(|share| share.is_backup == is_backup);
            weigh(shares, cap, |endpoint| reach.endpoint_fault(listener, endpoint).is_none())
        });
        let (refused, _) = (first.remove(&None), backups.remove(&None));
        let can_serve = |weights: &Weights| weights.values().any(|&weight| weight > 0);
        if let Some(weight) = refused.filter(|_| can_serve(&first) || !can_serve(&backups)) {
            listener.reject_weight = weight;
        }
        // An endpoint of both kinds is a backup only while that is all it is good for.
        backups.retain(|endpoint, _| first.get(endpoint).is_none_or(|&weight| weight == 0));
        first.retain(|endpoint, _| !backups.contains_key(endpoint));
        for (weights, backup) in [(first, false), (backups, true)] {
            listener.backends.extend(weights.into_iter().filter_map(|(endpoint, weight)| {
                let backend = Backend::new(endpoint?.ip(), Some(endpoint?.port()), weight);
                Some(Backend { backup, ..backend })
            }));
        }
    }
}

/// The port to which its check writes bytes of the tenant's choosing over TCP, if it names one.
pub(super) fn port_written_to(listener: &Listener) -> Option<u16> {
    let check = listener.health_check.as_ref()?;
    let writes = check.protocol_for(listener) == ProbeProtocol::Tcp && !check.send.is_empty();
    check.port.filter(|_| writes)
}

fn weigh<'a>(
    services: impl Iterator<Item = &'a ServiceShare>,
    cap: usize,
    is_usable: impl Fn(SocketAddr) -> bool,
) -> Weights {
    let (mut shares, mut weights) = (vec![], BTreeMap::new());
    for ServiceShare { weight, families, .. } in services {
        let others = shares.len();
        // A VIP sees only its own family, so each family gets the whole weight.
        for members in families {
            let (mut best, mut takers) = (None, vec![]);
            for &(readiness, endpoint) in members.iter().take(cap).filter(|it| is_usable(it.1)) {
                weights.insert(Some(endpoint), 0);
                if *best.get_or_insert(readiness) == readiness && readiness != Readiness::Unready {
                    takers.push(Some(endpoint));
                }
            }
            shares.extend((!takers.is_empty()).then_some((*weight, takers)));
        }
        if shares.len() == others {
            shares.push((*weight, vec![None]));
        }
    }
    divide(&shares).for_each(|(taker, weight)| *weights.entry(taker).or_default() += weight);
    let divisor = weights.values().fold(0, |divisor, &weight| gcd(divisor, weight)).max(1);
    let reduced = |weight: u64| u32::try_from(weight / divisor).unwrap_or(u32::MAX);
    weights.into_iter().map(|(taker, weight)| (taker, reduced(weight))).collect()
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
