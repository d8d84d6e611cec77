//! The immutable tables that workers read, and the control side that builds them.

mod balancer;
mod builder;
mod cache;
mod counters;
mod departed;
mod directory;
mod drains;
mod health;
mod installed;
mod labels;
mod listener;
mod listeners;
mod members;
mod network;
mod plan;
mod prefix_set;
mod probes;
mod ranges;
mod recipe;
mod retired;
mod routes;
mod sharded;
mod sharing;
mod slow_start;
mod source_filter;
mod source_usage;
mod template;
mod translation;
mod unserved;
mod versioned;

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

pub use builder::{Builder, Label};
pub use counters::{Counter, Handshakes, Traffic};
pub(crate) use counters::{HandshakeCounters, MemberCounters};
pub(crate) use directory::{Directory, Role};
pub use health::{Health, UnhealthyBackends};
pub use installed::{BackendTraffic, ListenerTraffic};
pub use labels::{Duty, LabelUsage, ShareUsage};
pub(crate) use labels::{LabelCounters, LabelId, Labels};
pub(crate) use listener::{Delivery, Listener};
pub use listener::{NAT_PORTS, Service};
pub use listeners::{BackendDetails, Listeners};
pub(crate) use members::{Handle, Member, Members, Target, Templates};
pub use network::{Mac, Network, NextHop, Port, PortId, Route};
pub use plan::{Plan, TooLarge};
pub use probes::{PROBE_MAC, ProbeKey, ProbeRoute, ProbeSources};
pub use recipe::share_moved;
pub(crate) use routes::{Hop, Path, Routed, Router};
use rpds::HashTrieMapSync;
use sharded::ShardedMap;
pub use sharing::{Described, Flow, FlowSummary, Reports, Sharing};
pub(crate) use source_usage::{SourceKey, SourceLimits, SourceUsage};
pub(crate) use template::{Action, RewriteTemplate, Shape};
use tenbin_slice::{Balance, Protocol};
pub(crate) use translation::Translation;
pub use unserved::Unserved;

use crate::{DropReason, Millis, watch::Watch};

/// One version of everything that forwarding depends on.
pub struct Tables {
    version: u64,
    pub(crate) members: Members,
    departed: HashTrieMapSync<Handle, departed::Departed>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) router: Arc<Router>,
    kernel_addresses: Arc<BTreeSet<IpAddr>>,
    pub(crate) probe_routes: Arc<ShardedMap<ProbeKey, ProbeRoute>>,
    pub(crate) sharing: Sharing,
    pub(crate) labels: Labels,
    /// Goes up whenever a listener may have come to refuse flows that are open.
    pub(crate) epoch: u64,
    pub(crate) source_usage: Option<Arc<SourceUsage>>,
    pub(crate) watch: Option<Watch>,
}

/// Where a new flow would go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub backend: SocketAddr,
    /// The flow's slot in the listener's Maglev table.
    pub slot: usize,
}

impl Tables {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The listener whose ports include this one, as the builder names it.
    pub fn listener_for(&self, service: &Service) -> Option<Service> {
        self.directory.listener(service).map(|listener| listener.service)
    }

    /// Chooses as the pipeline would now for the first packet of a flow. With `perPacket` it is one
    /// of the backends that take turns.
    pub fn explain(
        &self,
        protocol: Protocol,
        client: SocketAddr,
        vip: SocketAddr,
    ) -> Result<Choice, DropReason> {
        let service = Service { address: vip.ip(), protocol, port: vip.port() };
        let listener = self.directory.listener(&service).ok_or(DropReason::NoListener)?;
        self.admits(listener, client.ip())?;
        let slot = listener.maglev().slot_between(protocol, client, vip);
        let member = match listener.balancer.balance {
            Balance::LeastFlows => listener.balancer.least_flows(&self.members, slot)?,
            _ => listener.maglev().backend_at(slot)?,
        };
        Ok(Choice { backend: self.backend_for(member, vip).ok_or(DropReason::NoBackend)?, slot })
    }

    /// The backend that a QUIC connection ID names, in a packet with a short header.
    pub fn named_by(&self, service: &Service, connection_id: &[u8]) -> Option<SocketAddr> {
        let ids = self.directory.listener(service)?.balancer.server_ids.as_ref()?;
        self.backend_for(ids.named_in(&[&[0], connection_id].concat())?, service.endpoint())
    }

    /// Why a client's next flow would be refused for `perSource`, if it would.
    pub fn source_limit(
        &self,
        service: &Service,
        client: IpAddr,
        now: Millis,
    ) -> Option<DropReason> {
        let (listener, usage) = (self.directory.listener(service)?, self.source_usage.as_ref()?);
        usage.refusal(usage.key(listener.flow_count.serial, client), listener.source_limits?, now)
    }

    fn backend_for(&self, member: Handle, vip: SocketAddr) -> Option<SocketAddr> {
        let Member { address, port, listener, .. } = self.members.get(member)?;
        Some((*address, port.wrapping_add(vip.port().wrapping_sub(listener.service.port))).into())
    }

    /// Whether a client may open flows.
    #[inline(always)]
    pub(crate) fn admits(&self, listener: &Listener, client: IpAddr) -> Result<(), DropReason> {
        // Its backend's replies would take the place of others' packets.
        if listener.preserves_source && self.is_ours(client) {
            return Err(DropReason::BadSource);
        }
        listener.admits(client)
    }

    #[inline(never)]
    fn is_ours(&self, address: IpAddr) -> bool {
        self.directory.label_of(address).is_some() || self.is_kernels(address)
    }

    /// Whether any interface of the chassis has the address.
    pub(crate) fn is_kernels(&self, address: IpAddr) -> bool {
        self.router.is_own(address) || self.kernel_addresses.contains(&address)
    }
}

#[cfg(test)]
mod tests;
