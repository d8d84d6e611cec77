//! All that a listener's Maglev table depends on. Listeners with equal recipes share a table.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
};

use foldhash::HashMap;
use num_integer::gcd;
use tenbin_slice::{Affinity, Backend, Balance, Forwarding, Listener};

use super::{
    health::HealthPolicy,
    slow_start::{STEPS, SlowStart},
};
use crate::maglev::{Contender, Table};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    size: u32,
    is_in_turn: bool,
    /// Sorted, with weights in lowest terms. `None` is the share that is refused.
    pub(super) shares: Vec<(Option<SocketAddr>, u32)>,
}

/// With direct return a backend is its address alone, so that a VIP's ports agree.
fn name_of(listener: &Listener, backend: &Backend) -> SocketAddr {
    let has_port = listener.forwarding == Forwarding::Nat && listener.affinity != Affinity::Client;
    SocketAddr::new(backend.address, if has_port { listener.port_of(backend) } else { 0 })
}

impl Recipe {
    pub(super) fn new(vip: IpAddr, policy: &HealthPolicy, slow_start: &SlowStart) -> Self {
        let (listener, mut full, mut reached) = (slow_start.listener, 0, 0);
        let share = |backend: &Backend| {
            let weight = u128::from(backend.weight);
            let so_far = weight * u128::from(slow_start.steps(slow_start.warmth(backend, policy)));
            (full, reached) = (full + weight, reached + so_far);
            (Some(name_of(listener, backend)), so_far)
        };
        let backends = listener.backends_for(vip).filter(|backend| policy.takes_new_flows(backend));
        let mut shares: Vec<_> = backends.map(share).collect();
        if listener.reject_weight > 0 && full > 0 {
            // The share that is refused stays the same throughout a slow start.
            shares.push((None, (u128::from(listener.reject_weight) * reached).div_ceil(full)));
        }
        shares.sort_unstable();
        let mut divisor = shares.iter().fold(0, |divisor, &(_, weight)| gcd(divisor, weight));
        if shares.iter().any(|&(_, weight)| weight / divisor > u32::MAX.into()) {
            divisor = STEPS.into();
        }
        let lowest = |weight: u128| weight.div_ceil(divisor).try_into().unwrap_or(u32::MAX);
        Self {
            size: listener.table_size,
            is_in_turn: listener.balance == Balance::PerPacket,
            shares: shares.into_iter().map(|(name, weight)| (name, lowest(weight))).collect(),
        }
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
        let fill = if self.is_in_turn { Table::in_turn } else { Table::new };
        fill(self.size, &contenders.collect::<Vec<_>>())
    }
}

/// The share of new flows, from 0 to 1, that would go elsewhere if `old` became `new` with every
/// backend up. Being refused counts as a place to go.
pub fn share_moved(old: &Listener, new: &Listener, vip: IpAddr) -> f64 {
    let none_drained = BTreeSet::new();
    let [before, after] = [old, new].map(|listener| {
        let policy = HealthPolicy::new(listener, vip, None, &none_drained);
        let recipe = Recipe::new(vip, &policy, &SlowStart::finished(listener));
        let named = |backend| (name_of(listener, backend), listener.endpoint_of(backend));
        let (table, endpoints) =
            (recipe.table(), HashMap::from_iter(listener.backends.iter().map(named)));
        let winner = |slot| endpoints.get(&recipe.shares.get(table.winner(slot)?)?.0?).copied();
        (0..recipe.size as usize).map(winner).collect::<Vec<_>>()
    });
    let count = |table: &[Option<SocketAddr>]| {
        let mut slots = HashMap::<_, usize>::default();
        table.iter().for_each(|&winner| *slots.entry(winner).or_default() += 1);
        slots
    };
    let mut staying = 0;
    if old.balance != Balance::Maglev || new.balance != Balance::Maglev {
        // No flow has a place of its own, so only the shares can differ.
        let (was, is) = (count(&before), count(&after));
        let kept = |(winner, slots): (_, &usize)| {
            Some((slots * after.len()).min(is.get(winner)? * before.len()))
        };
        staying = was.iter().filter_map(kept).sum();
    } else if (old.affinity == Affinity::Flow) == (new.affinity == Affinity::Flow) {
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
        let slots = count(&before);
        staying = after.iter().filter_map(|winner| slots.get(winner)).sum();
    }
    1.0 - staying as f64 / (before.len() * after.len()) as f64
}
