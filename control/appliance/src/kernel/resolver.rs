//! Which neighbours forwarding needs, and the queue of those that the kernel must be asked for.

use std::{
    collections::{BTreeSet, VecDeque},
    net::IpAddr,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use rtnetlink::Handle;
use tenbin_api::Family;
use tenbin_forward::Network;
use tenbin_server::WarnOnce;

use super::{
    neighbours::{Key, Neighbours},
    tap::Taps,
};

/// Between two looks at the kernel's events.
const BATCH: usize = 256;
/// For a new gateway to be asked, or a flushed one to be asked again.
const GATEWAY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Resolver {
    /// With how many listeners have each.
    backends: HashMap<IpAddr, usize>,
    gateways: BTreeSet<Key>,
    /// For each family: when it last had a gateway with a MAC address.
    gateway_answered: [Option<Instant>; 2],
    /// The gateways, and the backends that are on a link.
    needed: BTreeSet<Key>,
    queue: VecDeque<Key>,
    log: WarnOnce,
}

impl Resolver {
    pub(super) fn has_backend(&self, backend: IpAddr) -> bool {
        self.backends.contains_key(&backend)
    }

    /// Returns the neighbours that are needed only now.
    pub(super) fn add_backends(&mut self, backends: &[IpAddr], network: &Network) -> Vec<Key> {
        let mut unknown = backends.to_vec();
        unknown.retain(|&backend| {
            *self.backends.entry(backend).and_modify(|users| *users += 1).or_insert(1) == 1
        });
        let mut new = neighbours_of(unknown, network);
        new.retain(|&neighbour| self.needed.insert(neighbour));
        new.iter().for_each(|&neighbour| self.queue.push_front(neighbour));
        new
    }

    pub(super) fn remove_backends(&mut self, mut backends: Vec<IpAddr>, network: &Network) {
        backends.retain(|backend| {
            self.backends.entry(*backend).and_modify(|users| *users -= 1);
            self.backends.get(backend) == Some(&0) && self.backends.remove(backend).is_some()
        });
        for neighbour in neighbours_of(backends, network) {
            if !self.gateways.contains(&neighbour) {
                self.needed.remove(&neighbour);
            }
        }
    }

    /// Call this when the routes or the links have changed.
    pub(super) fn follow(&mut self, network: &Network) {
        let needed = network.neighbours_for(self.backends.keys().copied());
        self.queue.extend(&needed - &self.needed);
        (self.needed, self.gateways) = (needed, network.neighbours_for([]));
        self.gateways.iter().for_each(|&gateway| self.queue.push_front(gateway));
    }

    /// For a packet that is waiting.
    pub(super) fn hurry(&mut self, neighbour: Key) {
        self.queue.push_front(neighbour);
    }

    /// The kernel never sees the traffic to a neighbour, so it would neither confirm a known one
    /// nor try a failed one again. Call this every second.
    pub(super) fn refresh(&mut self, known: &Neighbours) {
        if self.is_idle() {
            self.queue = self.unresolved(known).chain(known.stale()).collect();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) async fn resolve_some(&mut self, netlink: &Handle, taps: &Taps, known: &Neighbours) {
        for neighbour in self.queue.drain(..BATCH.min(self.queue.len())) {
            if let Err(error) = known.resolve(netlink, taps, neighbour).await {
                let hint = "is net.ipv*.neigh.default.gc_thresh3 too low?";
                self.log.warn(format!("cannot resolve neighbours: {error}; {hint}"));
            }
        }
    }

    pub(super) fn unresolved(&self, known: &Neighbours) -> impl Iterator<Item = Key> {
        self.needed.iter().copied().filter(|neighbour| !known.is_resolved(neighbour))
    }

    /// Whether the family has gateways, and none of them answers.
    pub(super) fn lacks_gateway(&mut self, family: Family, known: &Neighbours) -> bool {
        let mut gateways = self.gateways.iter().filter(|(_, at)| Family::of(*at) == family);
        let answered = &mut self.gateway_answered[family as usize];
        if gateways.clone().any(|gateway| known.is_resolved(gateway)) {
            *answered = Some(Instant::now());
        }
        gateways.next().is_some() && answered.is_none_or(|at| at.elapsed() > GATEWAY_PATIENCE)
    }
}

/// Most changes bring no new backend, and then the routes need not be read.
fn neighbours_of(backends: Vec<IpAddr>, network: &Network) -> Vec<Key> {
    if backends.is_empty() { vec![] } else { Vec::from_iter(network.neighbours_for(backends)) }
}
