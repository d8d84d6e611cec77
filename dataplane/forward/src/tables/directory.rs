//! Which addresses and listeners are ours. Only packets that match no flow look here.

use std::{net::IpAddr, sync::Arc};

use tenbin_slice::Instance;

use super::{
    Label, LabelId, Listener, Service, ShardedMap, installed::InstalledLabel, ranges::PrefixMap,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Vip,
    /// In a label's VIP ranges, but in no instance.
    UnusedVip,
    Nat,
}

#[derive(Clone, Copy)]
struct Address {
    role: Role,
    label: LabelId,
    /// Whether ARP and NDP are answered for it.
    answers: bool,
    /// Instances may share a VIP.
    users: u32,
}

impl Address {
    fn unused(role: Role, label: &InstalledLabel) -> Self {
        Self { role, label: label.id, answers: label.answers_neighbours, users: 0 }
    }
}

#[derive(Clone)]
pub(crate) struct Directory {
    listeners: ShardedMap<Service, Arc<Listener>>,
    addresses: ShardedMap<IpAddr, Address>,
    vip_ranges: Arc<PrefixMap<Role>>,
}

impl Default for Directory {
    fn default() -> Self {
        let vip_ranges = PrefixMap::new(std::iter::empty()).into();
        Self { listeners: ShardedMap::default(), addresses: ShardedMap::default(), vip_ranges }
    }
}

impl Directory {
    /// Replaces every address and range.
    pub(super) fn set_addresses(&mut self, labels: &[Label], installed: &[InstalledLabel]) {
        self.addresses = ShardedMap::default();
        for (label, installed) in labels.iter().zip(installed) {
            let nat = Address { users: 1, ..Address::unused(Role::Nat, installed) };
            label.nat_addresses.iter().for_each(|&address| self.addresses.set(address, Some(nat)));
            label.slice.instances.iter().for_each(|instance| self.add_vips(instance, installed));
        }
        let ranges = labels.iter().flat_map(|label| &label.vip_ranges);
        self.vip_ranges = PrefixMap::new(ranges.map(|range| (range.0, Role::UnusedVip))).into();
    }

    pub(super) fn add_vips(&mut self, instance: &Instance, label: &InstalledLabel) {
        let unused = Address::unused(Role::Vip, label);
        for &vip in &instance.addresses {
            let old = self.addresses.get(&vip).copied().unwrap_or(unused);
            self.addresses.set(vip, Some(Address { users: old.users + 1, ..old }));
        }
    }

    pub(super) fn remove_vips(&mut self, instance: &Instance) {
        for &vip in &instance.addresses {
            let shared = self.addresses.get(&vip).copied().filter(|old| old.users > 1);
            self.addresses.set(vip, shared.map(|old| Address { users: old.users - 1, ..old }));
        }
    }

    /// `None` removes it.
    pub(super) fn set_listener(&mut self, service: Service, listener: Option<Arc<Listener>>) {
        self.listeners.set(service, listener);
    }

    #[inline(always)]
    pub(crate) fn listener(&self, service: &Service) -> Option<&Listener> {
        self.listeners.get(service).map(Arc::as_ref)
    }

    /// `None` for an address whose packets are the kernel's business.
    pub(crate) fn role(&self, address: IpAddr) -> Option<Role> {
        self.addresses
            .get(&address)
            .map(|known| known.role)
            .or_else(|| self.vip_ranges.get(address))
    }

    /// For a VIP that is in use, or a NAT address.
    pub(crate) fn label_of(&self, address: IpAddr) -> Option<LabelId> {
        self.addresses.get(&address).map(|known| known.label)
    }

    pub(crate) fn answers_for(&self, address: IpAddr) -> bool {
        self.addresses.get(&address).is_some_and(|known| known.answers)
    }
}
