//! What the builder remembers of a listener on one VIP.

use std::{
    collections::BTreeMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use tenbin_slice::Instance;

use super::{
    Delivery, Handle, Label, LabelId, Listener, Member, Router, Service, Traffic,
    balancer::ServerIds,
    cache::TableUse,
    members::{MemberSlots, SlotCounters},
    recipe::Recipe,
    slow_start::Warmth,
    source_filter::SourceFilter,
};
use crate::wire::quic::ServerId;

pub struct ListenerTraffic<'a> {
    pub label: &'a str,
    pub instance: &'a Arc<Instance>,
    pub spec: &'a tenbin_slice::Listener,
    pub service: Service,
    /// Those that it uses: none with direct return or `preserveSource`, and of both families with
    /// `translateFamily`.
    pub nat_addresses: &'a [IpAddr],
    /// Includes what went to backends that have been removed.
    pub total: Traffic,
    pub backends: Vec<BackendTraffic>,
}

#[derive(Clone, Copy, Debug)]
pub struct BackendTraffic {
    pub endpoint: SocketAddr,
    pub takes_new_flows: bool,
    pub traffic: Traffic,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct NatAddresses {
    /// IPv4's come first.
    all: Arc<[IpAddr]>,
    ipv4_count: usize,
}

impl NatAddresses {
    fn new(all: &[IpAddr]) -> Self {
        let (ipv4, ipv6): (Vec<_>, Vec<_>) = all.iter().partition(|address| address.is_ipv4());
        Self { ipv4_count: ipv4.len(), all: [ipv4, ipv6].concat().into() }
    }

    /// Those from which a backend can be reached.
    #[inline]
    pub(super) fn toward(&self, backend: IpAddr) -> &[IpAddr] {
        let (ipv4, ipv6) = self.all.split_at_checked(self.ipv4_count).unwrap_or_default();
        if backend.is_ipv4() { ipv4 } else { ipv6 }
    }

    pub(super) fn includes(&self, others: &Self) -> bool {
        self == others || others.all.iter().all(|other| self.all.contains(other))
    }
}

/// A label, apart from its instances.
#[derive(Clone)]
pub(super) struct InstalledLabel {
    pub(super) name: Arc<str>,
    /// Given when its plan is applied.
    pub(super) id: LabelId,
    pub(super) nat_addresses: NatAddresses,
    pub(super) answers_neighbours: bool,
    pub(super) listeners: usize,
    pub(super) members: usize,
}

impl InstalledLabel {
    /// With nothing counted yet.
    pub(super) fn new(label: &Label) -> Self {
        Self {
            name: label.slice.label.as_str().into(),
            id: LabelId::default(),
            nat_addresses: NatAddresses::new(&label.nat_addresses),
            answers_neighbours: label.answers_neighbours,
            listeners: 0,
            members: 0,
        }
    }
}

/// Each of an instance's listeners on each of its VIPs, with the listener's index.
pub(super) fn services(
    instance: &Instance,
) -> impl Iterator<Item = (Service, usize, &tenbin_slice::Listener)> {
    instance.listeners.iter().enumerate().flat_map(|(index, spec)| {
        instance.addresses.iter().map(move |&vip| (Service::new(vip, spec), index, spec))
    })
}

/// Where a listener is written down.
#[derive(Clone)]
pub(super) struct Source {
    pub(super) label: Arc<str>,
    pub(super) label_id: LabelId,
    pub(super) nat_addresses: NatAddresses,
    pub(super) instance: Arc<Instance>,
    /// Into the instance's listeners.
    pub(super) index: usize,
    pub(super) filter: SourceFilter,
}

impl Source {
    pub(super) fn spec(&self) -> Option<&tenbin_slice::Listener> {
        self.instance.listeners.get(self.index)
    }
}

#[derive(Clone)]
pub(super) struct Installed {
    pub(super) source: Source,
    pub(super) listener: Arc<Listener>,
    pub(super) table: TableUse,
    pub(super) backends: BTreeMap<SocketAddr, InstalledBackend>,
    /// Handles that have been given up, but whose counters a worker may still write.
    pub(super) departing: Vec<(SocketAddr, Handle)>,
    /// Of backends that have been removed.
    pub(super) departed: Traffic,
}

/// One backend. It gets a new handle when it must lose its flows.
#[derive(Clone, Copy)]
pub(super) struct InstalledBackend {
    pub(super) handle: Handle,
    pub(super) takes_new_flows: bool,
    pub(super) is_drained: bool,
    pub(super) is_healthy: bool,
    pub(super) has_lost_its_flows: bool,
    pub(super) warmth: Warmth,
    /// Of its weight, in its listener's table.
    pub(super) steps: u32,
    pub(super) server_id: ServerId,
    /// Under its earlier handles.
    pub(super) earlier: Traffic,
}

/// The handle of each of the recipe's shares. A name with port 0 is of the one backend at its address.
pub(super) fn contenders(
    recipe: &Recipe,
    backends: &BTreeMap<SocketAddr, InstalledBackend>,
) -> Box<[Option<Handle>]> {
    recipe.shares.iter().map(|&(name, _)| Some(backends.range(name?..).next()?.1.handle)).collect()
}

pub(super) fn server_ids(
    spec: &tenbin_slice::Listener,
    vip: IpAddr,
    backends: &BTreeMap<SocketAddr, InstalledBackend>,
) -> Option<Box<ServerIds>> {
    let len = spec.quic?.server_id_length;
    let mut named = Vec::from_iter(backends.iter().filter(|(_, of)| !of.has_lost_its_flows));
    // Of a server's two addresses the last wins, and that is the one in the VIP's family.
    named.sort_by_key(|(endpoint, _)| endpoint.is_ipv4() == vip.is_ipv4());
    let backends = named.into_iter().map(|(_, of)| (of.server_id, (of.handle, of.takes_new_flows)));
    Some(ServerIds { len, backends: backends.collect() }.into())
}

impl Installed {
    /// A quick test, which fails for an instance that is merely equal.
    pub(super) fn is_current(&self, label: &InstalledLabel, instance: &Arc<Instance>) -> bool {
        Arc::ptr_eq(&self.source.instance, instance)
            && self.source.label == label.name
            && self.source.nat_addresses == label.nat_addresses
    }

    pub(super) fn write_members(&self, slots: &mut MemberSlots, router: &Router) {
        let tunnelled = matches!(self.listener.delivery, Delivery::Tunnel(_));
        for (backend, &InstalledBackend { handle, takes_new_flows, server_id, .. }) in
            &self.backends
        {
            let (address, port) = (backend.ip(), backend.port());
            let path = router.path_to_backend(address, tunnelled);
            let listener = self.listener.clone();
            slots.set(
                Member { handle, address, port, takes_new_flows, server_id, path, listener },
                router,
            );
        }
    }

    /// Keeps the final counts of a handle that no worker can reach any more.
    pub(super) fn absorb_counts(&mut self, handle: Handle, counters: &SlotCounters) {
        let Some(position) = self.departing.iter().position(|&(_, h)| h == handle) else { return };
        let (backend, _) = self.departing.swap_remove(position);
        let traffic = counters.traffic(handle);
        self.listener.flow_count.orphaned.add(traffic.flows);
        let heir = self
            .backends
            .get_mut(&backend)
            .map_or(&mut self.departed, |backend| &mut backend.earlier);
        *heir = *heir + Traffic { flows: 0, ..traffic };
    }

    pub(super) fn traffic(&self, counters: &SlotCounters) -> Option<ListenerTraffic<'_>> {
        let Self { source, listener, backends, departing, departed, .. } = self;
        let backends = backends.iter().map(|(&endpoint, backend)| BackendTraffic {
            endpoint,
            takes_new_flows: backend.takes_new_flows,
            traffic: backend.earlier + counters.traffic(backend.handle),
        });
        let (mut backends, mut gone) = (backends.collect::<Vec<_>>(), *departed);
        for &(endpoint, handle) in departing {
            let index = backends.binary_search_by_key(&endpoint, |backend| backend.endpoint).ok();
            let heir =
                index.and_then(|i| backends.get_mut(i)).map_or(&mut gone, |b| &mut b.traffic);
            *heir = *heir + Traffic { flows: 0, ..counters.traffic(handle) };
        }
        let spec = source.spec()?;
        let nat_addresses = match &source.nat_addresses {
            _ if !listener.is_nat() || spec.preserve_source => &[],
            both if spec.translate_family => &*both.all,
            both => both.toward(listener.service.address),
        };
        Some(ListenerTraffic {
            label: &source.label,
            instance: &source.instance,
            spec,
            service: listener.service,
            nat_addresses,
            total: backends.iter().fold(gone, |total, backend| total + backend.traffic),
            backends,
        })
    }
}
