//! Connection tracking: everything that changes a flow table.
//!
//! | Module | Job |
//! |---|---|
//! | `packets` | takes a packet to its flow, and on |
//! | `tracker` | finds, stores and ends entries |
//! | `transitions` | moves a flow to its next state, and keeps a NAT flow's entries in step |
//! | `events` | reports what happened, and counts it |
//! | `admission`, `nat_ports`, `room` | open a flow |
//! | `successor` | a second connection on the tuple of an open flow |
//! | `proxy` | gets the PROXY header through |
//! | `notices` | tells the ends that their flow is gone |
//! | `adoption` | takes the flows of peers |
//! | `sweep` | clears what has ended |

mod admission;
pub(super) mod adoption;
mod events;
mod nat_ports;
mod notices;
mod packets;
pub(super) mod proxy;
mod room;
mod successor;
mod sweep;
mod tracker;
pub(super) mod transitions;

use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

pub(super) use self::tracker::{Found, Tracker};
use self::{nat_ports::NatPorts, packets::FlowPath, proxy::HeaderTimers, sweep::Sweep};
use super::{Egress, Outcome, deliver::Ingress, indexes::PerPacket};
use crate::{
    PacketSink, PortId, Tables,
    flow::{FlowFamily, Flows, Hash, Key},
    wire::Segment,
};

/// One worker's flows of one family, and their upkeep.
pub(super) struct FamilyState<A: FlowFamily> {
    pub(super) flows: Flows<A>,
    /// Of the current burst. They are kept here so that no burst has to clear them.
    pub(super) keys: PerPacket<Key<A>>,
    nat_ports: NatPorts,
    header_timers: HeaderTimers<A>,
    sweep: Sweep,
}

impl<A: FlowFamily> FamilyState<A> {
    pub(super) fn new(entries: usize, random: &mut ChaCha8Rng) -> Self {
        Self {
            flows: Flows::new(entries, std::array::from_fn(|_| random.next_u64())),
            keys: PerPacket([Key::NONE; _]),
            nat_ports: NatPorts::new(ChaCha8Rng::from_rng(random)),
            header_timers: HeaderTimers::new(),
            sweep: Sweep::default(),
        }
    }

    #[inline(always)]
    pub(super) fn tracker<'t, 'a, S: PacketSink>(
        &'t mut self,
        egress: &'t mut Egress<'a, S>,
    ) -> Tracker<'t, 'a, A, S> {
        Tracker::new(&mut self.flows, egress)
    }

    /// Takes a TCP or UDP packet, with its key.
    #[inline(always)]
    pub(super) fn take<S: PacketSink>(
        &mut self,
        egress: &mut Egress<S>,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        (key, hash): (Key<A>, Hash),
        port: PortId,
    ) -> Outcome {
        let Self { flows, nat_ports, header_timers, .. } = self;
        let ingress = Ingress { port, entropy: hash.entropy() };
        let tracker = Tracker::new(flows, egress);
        FlowPath { tracker, nat_ports, header_timers, ingress }.take(packet, segment, key, hash)
    }

    pub(super) fn maintain<S: PacketSink>(&mut self, egress: &mut Egress<S>) {
        let tracker = &mut Tracker::new(&mut self.flows, egress);
        self.header_timers.fire(tracker);
        self.sweep.advance(tracker);
    }

    /// Whether the table may still have flows of a NAT address that has been removed.
    #[inline(always)]
    pub(super) fn may_have_removed_nat_addresses(&self, tables: &Tables) -> bool {
        self.sweep.cleared_nat_epoch() != tables.nat_epoch
    }
}
