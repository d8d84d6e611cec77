//! All that a listener's Maglev table depends on. Listeners with equal recipes share a table.

use std::net::{IpAddr, SocketAddr};

use tenbin_slice::{Forwarding, Listener};

use crate::maglev::{Contender, Table};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Recipe {
    size: u32,
    /// Sorted, with weights in lowest terms. `None` is the share that is refused.
    pub(super) shares: Vec<(Option<SocketAddr>, u32)>,
}

impl Recipe {
    pub(super) fn new(listener: &Listener, vip: IpAddr) -> Self {
        // With direct return a backend is its address alone, so that a VIP's ports agree.
        let is_nat = listener.forwarding == Forwarding::Nat;
        let backends = listener.backends_for(vip).filter(|backend| backend.weight > 0);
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

    pub(super) fn bytes(&self) -> usize {
        Table::bytes(self.size, self.shares.len())
    }

    pub(super) fn table(&self) -> Table {
        let contenders =
            self.shares.iter().map(|&(backend, weight)| Contender::new(backend, weight, self.size));
        Table::new(self.size, &contenders.collect::<Vec<_>>())
    }
}

fn gcd(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { gcd(b, a % b) }
}
