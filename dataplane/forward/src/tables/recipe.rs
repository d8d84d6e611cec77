//! All that a listener's Maglev table depends on. Listeners with equal recipes share a table.

use std::net::{IpAddr, SocketAddr};

use foldhash::HashMap;
use num_integer::gcd;
use tenbin_slice::{Forwarding, Listener};

use super::health::HealthPolicy;
use crate::maglev::{Contender, Table};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    size: u32,
    /// Sorted, with weights in lowest terms. `None` is the share that is refused.
    pub(super) shares: Vec<(Option<SocketAddr>, u32)>,
}

impl Recipe {
    pub(super) fn new(listener: &Listener, vip: IpAddr, policy: &HealthPolicy) -> Self {
        // With direct return a backend is its address alone, so that a VIP's ports agree.
        let is_nat = listener.forwarding == Forwarding::Nat;
        let backends = listener.backends_for(vip).filter(|backend| policy.takes_new_flows(backend));
        let mut shares: Vec<_> = backends
            .map(|backend| {
                let port = if is_nat { listener.port_of(backend) } else { 0 };
                (Some(SocketAddr::new(backend.address, port)), backend.weight)
            })
            .collect();
        if listener.reject_weight > 0 && !shares.is_empty() {
            shares.push((None, listener.reject_weight));
        }
        shares.sort_unstable();
        let divisor = shares.iter().fold(0, |divisor, &(_, weight)| gcd(divisor, weight));
        shares.iter_mut().for_each(|(_, weight)| *weight /= divisor);
        Self { size: listener.table_size, shares }
    }

    /// The size of the listener's table when all its backends are up.
    pub(super) fn most_bytes(listener: &Listener, vip: IpAddr) -> usize {
        let backends = listener.backends_for(vip).filter(|backend| backend.weight > 0).count();
        let refuses = backends > 0 && listener.reject_weight > 0;
        Table::bytes(listener.table_size, backends + usize::from(refuses))
    }

    pub(super) fn bytes(&self) -> usize {
        Table::bytes(self.size, self.shares.len())
    }

    pub(super) fn table(&self) -> Table {
        let contenders =
            self.shares.iter().map(|&(backend, weight)| Contender::new(backend, weight, self.size));
        Table::new(self.size, &contenders.collect::<Vec<_>>())
    }
}

/// The share of new flows, from 0 to 1, that would go elsewhere if `old` became `new` with every
/// backend up. Being refused counts as a place to go.
pub fn share_moved(old: &Listener, new: &Listener, vip: IpAddr) -> f64 {
    let [before, after] = [old, new].map(|listener| {
        let recipe = Recipe::new(listener, vip, &HealthPolicy::new(listener, vip, None));
        let table = recipe.table();
        let winner = |slot| {
            let backend = recipe.shares.get(table.winner(slot)?)?.0?;
            Some((backend.ip(), if backend.port() == 0 { listener.port } else { backend.port() }))
        };
        (0..recipe.size as usize).map(winner).collect::<Vec<_>>()
    });
    let mut staying = 0;
    if old.affinity == new.affinity {
        // Each table cuts the same range of hashes into equal parts.
        let (mut slot_before, mut slot_after, mut from) = (0, 0, 0);
        while let (Some(was), Some(is)) = (before.get(slot_before), after.get(slot_after)) {
            let ends = [(slot_before + 1) * after.len(), (slot_after + 1) * before.len()];
            let to = ends[0].min(ends[1]);
            staying += if was == is { to - from } else { 0 };
            slot_before += usize::from(to == ends[0]);
            slot_after += usize::from(to == ends[1]);
            from = to;
        }
    } else {
        // The two hashes have nothing to do with each other.
        let mut slots = HashMap::<_, usize>::default();
        before.iter().for_each(|winner| *slots.entry(winner).or_default() += 1);
        staying = after.iter().filter_map(|winner| slots.get(winner)).sum();
    }
    1.0 - staying as f64 / (before.len() * after.len()) as f64
}
