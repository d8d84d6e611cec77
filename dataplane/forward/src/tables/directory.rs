//! Which addresses and listeners are ours. Only packets that match no flow look here.

use std::{net::IpAddr, sync::Arc};

use tenbin_slice::{Instance, Protocol};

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

/// The first and last port of each listener that has a range, in order.
type PortRanges = Arc<[(u16, u16)]>;

#[derive(Clone)]
pub(crate) struct Directory {
    listeners: ShardedMap<Service, Arc<Listener>>,
    port_ranges: ShardedMap<(IpAddr, Protocol), PortRanges>,
    addresses: ShardedMap<IpAddr, Address>,
    /// The backends of listeners with `preserveSource`, each with its labels and their numbers of uses.
    preserving_backends: ShardedMap<IpAddr, Arc<[(LabelId, u32)]>>,
    vip_ranges: Arc<PrefixMap<Role>>,
}

impl Default for Directory {
    fn default() -> Self {
        let vip_ranges = PrefixMap::new(std::iter::empty()).into();
        let (listeners, port_ranges, addresses, preserving_backends) = Default::default();
        Self { listeners, port_ranges, addresses, preserving_backends, vip_ranges }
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
        let old = self.listeners.get(&service).cloned();
        let [was, is] = [&old, &listener].map(|of| of.as_ref().and_then(|of| of.end_port()));
        if was != is {
            self.set_port_range(service, is);
        }
        for (listener, change) in [(&listener, 1), (&old, -1)] {
            let Some(listener) = listener.as_ref().filter(|of| of.preserves_source) else {
                continue;
            };
            for backend in listener.backends() {
                self.count_preserving(backend.ip(), listener.label_id, change);
            }
        }
        self.listeners.set(service, listener);
    }

    fn count_preserving(&mut self, backend: IpAddr, label: LabelId, change: i32) {
        let mut labels = self.preserving_backends.get(&backend).map_or(vec![], |all| all.to_vec());
        let uses = labels.extract_if(.., |(of, _)| *of == label).map(|(_, uses)| uses).sum::<u32>();
        labels.extend(Some((label, uses.saturating_add_signed(change))).filter(|it| it.1 > 0));
        self.preserving_backends.set(backend, (!labels.is_empty()).then(|| labels.into()));
    }

    fn set_port_range(&mut self, Service { address, protocol, port }: Service, last: Option<u16>) {
        let mut ranges =
            self.port_ranges.get(&(address, protocol)).map_or(vec![], |all| all.to_vec());
        let [from, to] = [false, true].map(|past| {
            ranges.partition_point(|&(first, _)| first < port || past && first == port)
        });
        ranges.splice(from..to, last.map(|last| (port, last)));
        self.port_ranges.set((address, protocol), (!ranges.is_empty()).then(|| ranges.into()));
    }

    /// The service may have any port of a listener's range.
    #[inline(always)]
    pub(crate) fn listener(&self, service: &Service) -> Option<&Listener> {
        self.listeners.get(service).map(Arc::as_ref).or_else(|| self.listener_around(*service))
    }

    #[inline(never)]
    fn listener_around(&self, service @ Service { port, .. }: Service) -> Option<&Listener> {
        let ranges = self.port_ranges.get(&(service.address, service.protocol))?;
        let before = ranges.partition_point(|&(first, _)| first <= port).checked_sub(1)?;
        let &(first, _) = ranges.get(before).filter(|&&(_, last)| port <= last)?;
        self.listeners.get(&Service { port: first, ..service }).map(Arc::as_ref)
    }

    /// For a backend whose replies are addressed to clients: the labels that have it.
    pub(crate) fn preserving_labels(&self, backend: IpAddr) -> impl Iterator<Item = LabelId> {
        let labels = self.preserving_backends.get(&backend).map_or(&[][..], |all| all);
        labels.iter().map(|&(label, _)| label)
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
