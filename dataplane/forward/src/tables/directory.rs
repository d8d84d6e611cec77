//! Which addresses and listeners are ours. Only packets that match no flow look here.

use std::{net::IpAddr, sync::Arc};

use foldhash::HashMap;

use super::{Label, Listener, Service, ranges::PrefixMap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Vip,
    /// In a label's VIP ranges, but in no instance.
    UnusedVip,
    Nat,
}

#[derive(Clone)]
pub(crate) struct Directory {
    listeners: HashMap<Service, Arc<Listener>>,
    /// With whether ARP and NDP are answered for the address.
    addresses: HashMap<IpAddr, (Role, bool)>,
    vip_ranges: PrefixMap<Role>,
}

impl Directory {
    pub(super) fn new(labels: &[Label], listeners: HashMap<Service, Arc<Listener>>) -> Self {
        let addresses = labels.iter().flat_map(|label| {
            let vips = label.slice.instances.iter().flat_map(|instance| &instance.addresses);
            let nat = label.nat_addresses.iter().map(|address| (address, Role::Nat));
            let all = vips.map(|vip| (vip, Role::Vip)).chain(nat);
            all.map(|(&address, role)| (address, (role, label.answers_neighbours)))
        });
        let ranges = labels.iter().flat_map(|label| &label.vip_ranges);
        let vip_ranges = PrefixMap::new(ranges.map(|range| (range.0, Role::UnusedVip)));
        Self { listeners, addresses: addresses.collect(), vip_ranges }
    }

    pub(super) fn replace(&mut self, listener: Arc<Listener>) {
        self.listeners.insert(listener.service, listener);
    }

    #[inline]
    pub(crate) fn listener(&self, service: &Service) -> Option<&Listener> {
        self.listeners.get(service).map(Arc::as_ref)
    }

    /// `None` for an address whose packets are the kernel's business.
    pub(crate) fn role(&self, address: IpAddr) -> Option<Role> {
        self.addresses.get(&address).map(|&(role, _)| role).or_else(|| self.vip_ranges.get(address))
    }

    pub(crate) fn answers_for(&self, address: IpAddr) -> bool {
        self.addresses.get(&address).is_some_and(|&(_, answers)| answers)
    }
}
