//! A listener on one VIP, as workers use it.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    sync::Arc,
};

use foldhash::HashMap;
use tenbin_slice::{Affinity, Forwarding, Protocol};

use super::{
    Handle, LabelId,
    counters::FlowCount,
    installed::{NatAddresses, Source},
    ranges::PrefixMap,
};
use crate::{
    DropReason,
    flow::Owner,
    maglev,
    wire::{Family, Tuple, tunnel::Encapsulation},
};

/// The source ports that one NAT address has for each backend.
pub const NAT_PORTS: RangeInclusive<u16> = 1024..=65535;

/// What clients connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Service {
    pub address: IpAddr,
    pub protocol: Protocol,
    pub port: u16,
}

/// In one piece, since every new flow looks up its listener.
impl Hash for Service {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let address = match self.address {
            IpAddr::V4(address) => address.to_u128(),
            IpAddr::V6(address) => {
                hasher.write_u128(address.to_bits());
                0
            }
        };
        hasher.write_u128(address << 32 | u128::from(self.port) << 8 | self.protocol as u128);
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.protocol, self.endpoint())
    }
}

impl Service {
    pub fn new(vip: IpAddr, listener: &tenbin_slice::Listener) -> Self {
        Self { address: vip, protocol: listener.protocol, port: listener.port }
    }

    #[inline]
    pub fn endpoint(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port)
    }

    #[inline(always)]
    pub(crate) fn of<A: Family>(Tuple { destination, protocol, .. }: &Tuple<A>) -> Self {
        Self { address: destination.address.into(), protocol: *protocol, port: destination.port }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Delivery {
    Nat,
    Link,
    Tunnel(Encapsulation),
}

impl Delivery {
    pub(super) fn new(spec: &tenbin_slice::Listener, vip: IpAddr) -> Self {
        match Encapsulation::new(spec, vip.is_ipv6()) {
            Some(encapsulation) => Self::Tunnel(encapsulation),
            None if spec.forwarding == Forwarding::Nat => Self::Nat,
            None => Self::Link,
        }
    }
}

pub(crate) struct Listener {
    pub(crate) service: Service,
    pub(crate) delivery: Delivery,
    pub(crate) max_segment_size: Option<u16>,
    pub(crate) idle_millis: u32,
    pub(crate) max_flows: Option<u32>,
    pub(crate) flow_count: Arc<FlowCount>,
    pub(crate) sends_proxy_header: bool,
    nat_addresses: NatAddresses,
    affinity: Affinity,
    allowed_sources: Option<Arc<PrefixMap<()>>>,
    pub(super) table: Arc<maglev::Table>,
    /// The backend behind each of the table's contenders; `None` refuses.
    contenders: Box<[Option<Handle>]>,
    pub(super) label: Arc<str>,
    pub(crate) label_id: LabelId,
    /// The backends that may have flows.
    handles: HashMap<SocketAddr, Handle>,
}

impl Listener {
    pub(super) fn new(
        service: Service,
        Source { label, label_id, nat_addresses, allowed_sources, .. }: &Source,
        spec: &tenbin_slice::Listener,
        flow_count: Arc<FlowCount>,
        (table, contenders): (Arc<maglev::Table>, Box<[Option<Handle>]>),
        handles: HashMap<SocketAddr, Handle>,
    ) -> Self {
        Self {
            service,
            delivery: Delivery::new(spec, service.address),
            max_segment_size: spec.max_segment_size,
            idle_millis: spec.effective_idle_timeout_seconds().saturating_mul(1000),
            max_flows: spec.max_flows,
            flow_count,
            sends_proxy_header: spec.proxy_protocol.is_some(),
            nat_addresses: nat_addresses.clone(),
            affinity: spec.affinity,
            allowed_sources: allowed_sources.clone(),
            table,
            contenders,
            label: label.clone(),
            label_id: *label_id,
            handles,
        }
    }

    #[inline]
    pub(super) fn handle_of(&self, backend: SocketAddr) -> Option<Handle> {
        self.handles.get(&backend).copied()
    }

    #[inline(always)]
    pub(crate) fn is_nat(&self) -> bool {
        matches!(self.delivery, Delivery::Nat)
    }

    /// A tunnel's own header has a hop limit that ends any loop.
    #[inline(always)]
    pub(crate) fn lowers_hop_limit(&self) -> bool {
        !matches!(self.delivery, Delivery::Tunnel(_))
    }

    #[inline]
    pub(crate) fn nat_addresses_toward(&self, backend: IpAddr) -> &[IpAddr] {
        self.nat_addresses.toward(backend)
    }

    #[inline]
    pub(crate) fn has_nat_address(&self, address: IpAddr) -> bool {
        self.nat_addresses.toward(address).contains(&address)
    }

    #[inline(always)]
    pub(crate) fn owner(&self, worker: usize) -> Option<Owner<'_>> {
        let account = &self.flow_count.of_worker(worker)?.account;
        Some(Owner { listener: self.flow_count.serial, label: self.label_id, account })
    }

    #[inline(always)]
    pub(crate) fn admits(&self, client: IpAddr) -> Result<(), DropReason> {
        let one_host = match client {
            IpAddr::V4(client) => client.is_one_host(),
            IpAddr::V6(client) => client.is_one_host(),
        };
        match &self.allowed_sources {
            _ if !one_host => Err(DropReason::BadSource),
            Some(allowed) => allowed.get(client).ok_or(DropReason::NotAllowed),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub(crate) fn restricts_sources(&self) -> bool {
        self.allowed_sources.is_some()
    }

    #[inline(always)]
    pub(crate) fn maglev(&self) -> Maglev<'_> {
        Maglev { slots: self.table.slots(), affinity: self.affinity, contenders: &self.contenders }
    }
}

/// Chooses a listener's backends. It is a copy, which a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct Maglev<'a> {
    slots: maglev::Slots<'a>,
    affinity: Affinity,
    contenders: &'a [Option<Handle>],
}

impl Maglev<'_> {
    #[inline(always)]
    pub(crate) fn slot_for<A: Family>(self, tuple: &Tuple<A>) -> usize {
        self.slot_between(tuple.protocol, tuple.source.socket(), tuple.destination.socket())
    }

    #[inline(always)]
    pub(crate) fn slot_between(
        self,
        protocol: Protocol,
        client: SocketAddr,
        vip: SocketAddr,
    ) -> usize {
        self.slots.of(maglev::flow_hash(self.affinity, protocol, client, vip))
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, slot: usize) {
        self.slots.prefetch(slot);
    }

    #[inline(always)]
    pub(crate) fn backend_at(self, slot: usize) -> Result<Handle, DropReason> {
        let winner = self.slots.winner(slot).and_then(|index| self.contenders.get(index));
        winner.ok_or(DropReason::NoBackend)?.ok_or(DropReason::Rejected)
    }
}
