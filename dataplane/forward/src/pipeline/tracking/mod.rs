//! Connection tracking: everything that changes a flow table.
//!
//! | Module | Job |
//! |---|---|
//! | `packets` | takes a packet to its flow, and on |
//! | `tracker` | finds, stores and ends entries |
//! | `transitions` | moves a flow to its next state, and keeps a NAT flow's entries in step |
//! | `events` | reports what happened, and counts it |
//! | `open_flows` | counts those that are not closed |
//! | `choice`, `admission`, `nat_ports`, `preserve`, `room` | open a flow |
//! | `plan`, `extras`, `reverses`, `openings`, `translated` | open a burst's flows together, where nothing is in the way |
//! | `per_packet` | deals a burst's datagrams out |
//! | `successor` | a second connection on the tuple of an open flow |
//! | `proxy` | gets the PROXY header through |
//! | `notices` | tells the ends that their flow is gone |
//! | `adoption` | takes the flows of peers |
//! | `sweep` | clears what has ended |

mod admission;
pub(super) mod adoption;
pub(super) mod choice;
mod events;
mod extras;
mod handshakes;
mod nat_ports;
mod notices;
mod open_flows;
mod openings;
mod packets;
mod per_packet;
mod plan;
mod preserve;
pub(super) mod proxy;
mod reverses;
mod room;
mod successor;
mod sweep;
mod tracker;
pub(super) mod transitions;
mod translated;

use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

pub(super) use self::{
    choice::Chosen,
    tracker::{Found, Tracker},
};
use self::{
    nat_ports::NatPorts,
    openings::Openings,
    packets::FlowPath,
    plan::{Plan, Runs},
    proxy::HeaderTimers,
    sweep::Sweep,
};
use super::{
    Arrival, Egress, Outcome, deliver::Ingress, families::PerFamily, fast_path::FastPath,
    indexes::PacketSet,
};
use crate::{
    Buffer, PacketSink,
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

    /// The table has no flow that its listener had come to refuse by this [epoch](crate::Tables::epoch).
    #[inline(always)]
    pub(super) fn swept_epoch(&self) -> u64 {
        self.sweep.swept_epoch()
    }
}

/// The same with the other family's flows, where a translated flow has its other entry.
pub(super) struct Tracking<'t, A: FlowFamily> {
    pub(super) state: &'t mut FamilyState<A>,
    pub(super) other: &'t mut Flows<A::Other>,
}

impl<'t, A: PerFamily> Tracking<'t, A> {
    #[inline(always)]
    pub(super) fn tracker<'a, S: PacketSink>(
        self,
        egress: &'t mut Egress<'a, S>,
    ) -> Tracker<'t, 'a, A, S> {
        Tracker::new(&mut self.state.flows, self.other, egress)
    }

    /// Takes a TCP or UDP packet, with its key.
    #[inline(always)]
    pub(super) fn take<S: PacketSink>(
        self,
        egress: &mut Egress<S>,
        packet: &mut S::Buffer,
        segment: &Segment<A>,
        (key, hash): (Key<A>, Hash),
        Arrival { port, chosen, .. }: &mut Arrival,
    ) -> Outcome {
        let FamilyState { flows, nat_ports, header_timers, .. } = self.state;
        let (tracker, ingress) = (
            Tracker::new(flows, self.other, egress),
            Ingress { port: *port, entropy: hash.entropy() },
        );
        FlowPath { tracker, nat_ports, header_timers, ingress, chosen }
            .take(packet, segment, key, hash)
    }

    /// Opens what flows it can for packets that have none, and gives those to the fast path.
    #[inline(never)]
    pub(super) fn open_flows<S: PacketSink>(
        self,
        egress: &mut Egress<S>,
        which: PacketSet,
        fast_path: &mut FastPath<impl Buffer>,
    ) {
        let FamilyState { flows, nat_ports, plan, .. } = self.state;
        let (cx, mut runs) = (egress.cx, Runs::new());
        plan.make(&cx, which, fast_path, (flows, nat_ports), &mut runs);
        if plan.in_turn.all() != PacketSet::NONE {
            plan.in_turn.rewrite(&cx, &mut flows.table, fast_path);
        }
        let mut openings =
            Openings { tracker: Tracker::new(flows, self.other, egress), plan, fast_path };
        runs.iter_mut().for_each(|run| openings.open::<false>(run));
        if openings.plan.has_translated {
            openings.open_translated(&runs, nat_ports);
        }
        for run in runs.iter().rev() {
            plan.reverses.give_back_ports::<A>(&cx, run, fast_path.burst, nat_ports);
        }
    }

    pub(super) fn maintain<S: PacketSink>(self, egress: &mut Egress<S>) {
        let FamilyState { flows, header_timers, sweep, .. } = self.state;
        let tracker = &mut Tracker::new(flows, self.other, egress);
        header_timers.fire(tracker);
        sweep.advance(tracker);
    }
}
