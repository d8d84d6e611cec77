//! Connection tracking: everything that changes a flow table.
//!
//! | Module | Job |
//! |---|---|
//! | `packets` | takes a packet to its flow, and on |
//! | `tracker` | finds, stores and ends entries |
//! | `transitions` | moves a flow to its next state, and keeps a NAT flow's entries in step |
//! | `events` | reports what happened, and counts it |
//! | `admission`, `nat_ports`, `room` | open a flow |
//! | `plan`, `openings` | open a burst's flows together, where nothing is in the way |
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
mod openings;
mod packets;
mod plan;
pub(super) mod proxy;
mod room;
mod successor;
mod sweep;
mod tracker;
pub(super) mod transitions;

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

pub(super) use self::tracker::{Found, Tracker};
use self::{
    nat_ports::NatPorts,
    openings::Openings,
    packets::FlowPath,
    plan::{Plan, Runs},
    proxy::HeaderTimers,
    sweep::Sweep,
};
use super::{
    Egress, Outcome, deliver::Ingress, families::PerFamily, fast_path::FastPath, indexes::PacketSet,
};
use crate::{
    Buffer, PacketSink, PortId, Tables,
    flow::{FlowFamily, Flows, Hash, Key},
    wire::Segment,
};

/// One worker's flows of one family, and their upkeep.
pub(super) struct FamilyState<A: FlowFamily> {
    pub(super) flows: Flows<A>,
    nat_ports: NatPorts,
    plan: Box<Plan<A>>,
    header_timers: HeaderTimers<A>,
    sweep: Sweep,
}

impl<A: PerFamily> FamilyState<A> {
    pub(super) fn new(entries: usize, random: &mut ChaCha8Rng) -> Self {
        Self {
            flows: Flows::new(entries, random),
            nat_ports: NatPorts::new(ChaCha8Rng::from_rng(random)),
            plan: Plan::new(),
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
        FlowPath { tracker: Tracker::new(flows, egress), nat_ports, header_timers, ingress }
            .take(packet, segment, key, hash)
    }

    /// Opens what flows it can for packets that have none, and gives those to the fast path.
    #[inline(never)]
    pub(super) fn open_flows<S: PacketSink>(
        &mut self,
        egress: &mut Egress<S>,
        which: PacketSet,
        fast_path: &mut FastPath<impl Buffer>,
    ) {
        let Self { flows, nat_ports, plan, .. } = self;
        let (cx, mut runs) = (egress.cx, Runs::new());
        plan.make(&cx, which, fast_path, (&flows.table, nat_ports), &mut runs);
        let mut openings = Openings { tracker: Tracker::new(flows, egress), plan, fast_path };
        runs.iter_mut().for_each(|run| openings.open(run));
        for run in runs.iter().rev() {
            plan.give_back_ports(&cx, run, fast_path.burst, nat_ports);
        }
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
