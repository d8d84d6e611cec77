//! A listener on one VIP, as workers use it.

use std::{
    fmt,
    hash::{Hash, Hasher},
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    sync::Arc,
};

use foldhash::HashMap;
use tenbin_slice::{Affinity, Balance, Forwarding, Protocol};

use super::{
    Handle, LabelId,
    balancer::{Balancer, Maglev},
    counters::FlowCount,
    installed::{NatAddresses, Source},
    source_filter::SourceFilter,
    source_usage::SourceLimits,
};
use crate::{
    DropReason, EndCause,
    flow::Owner,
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
    pub(crate) preserves_source: bool,
    pub(crate) translates_family: bool,
    /// All of a client's flows have one NAT address (RFC 4787), as FTP's servers demand.
    pub(crate) has_paired_pooling: bool,
    /// Whether a new flow needs more than the slot of its hash, and a NAT port.
    pub(crate) has_extra_steps: bool,
    /// How many ports it has after the first.
    further_ports: u16,
    nat_addresses: NatAddresses,
    pub(crate) filter: SourceFilter,
    pub(crate) source_limits: Option<SourceLimits>,
    pub(crate) balancer: Balancer,
    pub(super) label: Arc<str>,
    pub(crate) label_id: LabelId,
    /// The backends that may have flows.
    handles: HashMap<SocketAddr, Handle>,
    /// The latest [epoch](super::Tables::epoch) in which it may have come to [refuse](Self::refuses)
    /// flows that were open; 0 for none.
    pub(crate) narrowed_in: u64,
}

impl Listener {
    pub(super) fn new(
        service: Service,
        Source { label, label_id, nat_addresses, filter, .. }: &Source,
        spec: &tenbin_slice::Listener,
        flow_count: Arc<FlowCount>,
        balancer: Balancer,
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
            preserves_source: spec.preserve_source,
            translates_family: spec.translate_family,
            has_paired_pooling: spec.affinity == Affinity::Client,
            has_extra_steps: spec.balance != Balance::Maglev
                || spec.quic.is_some()
                || spec.per_source.is_some()
                || spec.preserve_source
                || spec.translate_family,
            further_ports: spec.ports().end().saturating_sub(spec.port),
            nat_addresses: nat_addresses.clone(),
            filter: filter.clone(),
            source_limits: spec.per_source.map(SourceLimits::new),
            balancer,
            label: label.clone(),
            label_id: *label_id,
            handles,
            narrowed_in: 0,
        }
    }

    pub(super) fn is_narrower_than(&self, earlier: &Self) -> bool {
        self.further_ports < earlier.further_ports
            || self.filter.may_deny_more_than(&earlier.filter)
            || self.is_nat() && !self.nat_addresses.includes(&earlier.nat_addresses)
    }

    /// Why an open flow can't go on. `port_offset` is from the listener's first port to the flow's.
    #[inline(always)]
    pub(crate) fn refuses(
        &self,
        client: IpAddr,
        port_offset: u16,
        nat_address: Option<IpAddr>,
    ) -> Option<EndCause> {
        let is_gone = |address| !self.preserves_source && !self.has_nat_address(address);
        if nat_address.is_some_and(is_gone) {
            Some(EndCause::NatAddressRemoved)
        } else if port_offset > self.further_ports {
            Some(EndCause::PortRemoved)
        } else {
            self.filter.denies(client).then_some(EndCause::Denied)
        }
    }

    /// `None` for a single port.
    pub(super) fn end_port(&self) -> Option<u16> {
        (self.further_ports > 0).then(|| self.service.port.saturating_add(self.further_ports))
    }

    #[inline(always)]
    pub(crate) fn serves(&self, Service { address, protocol, port }: Service) -> bool {
        port.wrapping_sub(self.service.port) <= self.further_ports
            && (address, protocol) == (self.service.address, self.service.protocol)
    }

    #[inline]
    pub(super) fn handle_of(&self, backend: SocketAddr) -> Option<Handle> {
        self.handles.get(&backend).copied()
    }

    pub(super) fn backends(&self) -> impl Iterator<Item = &SocketAddr> {
        self.handles.keys()
    }

    #[inline(always)]
    pub(crate) fn is_per_packet(&self) -> bool {
        self.balancer.balance == Balance::PerPacket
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
    pub(crate) fn owner<A: Family>(&self, worker: usize) -> Option<Owner<'_>> {
        let account = self.flow_count.of_worker(worker)?.accounts.get(usize::from(A::IS_V6))?;
        Some(Owner { listener: self.flow_count.serial, label: self.label_id, account })
    }

    #[inline(always)]
    pub(crate) fn admits(&self, client: IpAddr) -> Result<(), DropReason> {
        let one_host = match client {
            IpAddr::V4(client) => client.is_one_host(),
            IpAddr::V6(client) => client.is_one_host(),
        };
        if one_host { self.filter.admits(client) } else { Err(DropReason::BadSource) }
    }

    #[inline(always)]
    pub(crate) fn maglev(&self) -> Maglev<'_> {
        self.balancer.maglev()
    }
}
