//! The immutable tables that workers read, and the control side that builds them.

mod builder;
mod cache;
mod counters;
mod departed;
mod directory;
mod health;
mod installed;
mod labels;
mod listener;
mod listeners;
mod members;
mod network;
mod plan;
mod probes;
mod ranges;
mod recipe;
mod retired;
mod routes;
mod sharded;
mod sharing;
mod template;
mod translation;
mod versioned;

use std::{net::SocketAddr, sync::Arc};

pub use builder::{Builder, Label};
pub(crate) use counters::MemberCounters;
pub use counters::{Counter, Traffic};
pub(crate) use directory::{Directory, Role};
pub use health::{Health, UnhealthyBackends};
pub use installed::{BackendTraffic, ListenerTraffic};
pub use labels::{Duty, LabelUsage, ShareUsage};
pub(crate) use labels::{LabelCounters, LabelId, Labels};
pub(crate) use listener::{Delivery, Listener};
pub use listener::{NAT_PORTS, Service};
pub use listeners::Listeners;
pub(crate) use members::{Handle, Member, Members, Target, Templates};
pub use network::{Mac, Network, NextHop, Port, PortId, Route};
pub use plan::{Plan, TooLarge};
pub use probes::{PROBE_MAC, ProbeKey, ProbeRoute, ProbeSources};
pub use recipe::share_moved;
pub(crate) use routes::{Hop, Path, Routed, Router};
use rpds::HashTrieMapSync;
use sharded::ShardedMap;
pub use sharing::{Described, Flow, FlowSummary, Reports, Sharing};
pub(crate) use template::{Action, RewriteTemplate, Shape};
use tenbin_slice::Protocol;
pub(crate) use translation::Translation;

use crate::{DropReason, watch::Watch};

/// One version of everything that forwarding depends on.
pub struct Tables {
    version: u64,
    pub(crate) members: Members,
    departed: HashTrieMapSync<Handle, departed::Departed>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) router: Arc<Router>,
    pub(crate) probe_routes: Arc<ShardedMap<ProbeKey, ProbeRoute>>,
    pub(crate) sharing: Sharing,
    pub(crate) labels: Labels,
    /// Goes up whenever a label loses a NAT address.
    pub(crate) nat_epoch: u64,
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

    /// Chooses as the pipeline does for the first packet of a flow.
    pub fn explain(
        &self,
        protocol: Protocol,
        client: SocketAddr,
        vip: SocketAddr,
    ) -> Result<Choice, DropReason> {
        let service = Service { address: vip.ip(), protocol, port: vip.port() };
        let listener = self.directory.listener(&service).ok_or(DropReason::NoListener)?;
        listener.admits(client.ip())?;
        let slot = listener.maglev().slot_between(listener.service.protocol, client, vip);
        let member =
            self.members.get(listener.maglev().backend_at(slot)?).ok_or(DropReason::NoBackend)?;
        Ok(Choice { backend: SocketAddr::new(member.address, member.port), slot })
    }
}

#[cfg(test)]
mod tests;
