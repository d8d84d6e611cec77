//! Opens the flows of a [`Run`] in one loop, and gives their packets to the fast path.
//!
//! It does what [`admission`] would, but refuses nothing: a packet with anything in its way is left
//! to the slow path.

use tenbin_slice::Protocol;

use super::{
    Tracker, admission,
    events::{self, FlowCounts},
    open_flows,
    plan::{Plan, Run},
    room::{self, Newcomer},
};
use crate::{
    Buffer, EndCause, FlowChange, PacketSink, Shortage,
    flow::{Batch, Entry, FlowState, Mode, Observation, Owner, Side},
    pipeline::{families::PerFamily, fast_path::FastPath, indexes::PacketSet},
    tables::SourceLimits,
    wire::{Endpoint, Segment, ip_of, ip_of_mut, rewrite, tcp_flags::SYN},
};

pub(super) const EVICTED: FlowChange = FlowChange::Ended(EndCause::Evicted(Shortage::Table));

pub(super) struct Openings<'o, 'a, 'f, A: PerFamily, S: PacketSink, B> {
    pub(super) tracker: Tracker<'o, 'a, A, S>,
    pub(super) plan: &'o mut Plan<A>,
    pub(super) fast_path: &'o mut FastPath<'f, B>,
}

impl<A: PerFamily, S: PacketSink, B: Buffer> Openings<'_, '_, '_, A, S, B> {
    /// Leaves in the run the packets that have opened no flow.
    #[inline(always)]
    pub(super) fn open<const IS_TRANSLATED: bool>(&mut self, run: &mut Run) {
        let (listener, mut untried, worker) = (run.listener, run.packets, self.tracker.cx().worker);
        let (is_nat, is_tcp) = (listener.is_nat(), listener.service.protocol == Protocol::Tcp);
        let mode = if is_nat { Mode::NatForward } else { Mode::DirectReturn };
        // In each table.
        let entries: u8 = if is_nat && !IS_TRANSLATED { 2 } else { 1 };
        let (own, other, _) = self.tracker.parts();
        let is_within_limits = |[owner, across]: &[Owner; 2]| {
            let flows_after = || listener.flow_count.total() + u64::from(untried.len());
            let may_be_proven = || {
                own.admits_proven(*owner, entries.into())
                    && (!IS_TRANSLATED || other.admits_proven(*across, 1))
            };
            listener.max_flows.is_none_or(|limit| flows_after() <= limit.into())
                && (!is_nat || !is_tcp || may_be_proven())
        };
        let owners = listener.owner::<A>(worker).and_then(|owner| {
            Some([owner, if IS_TRANSLATED { listener.owner::<A::Other>(worker)? } else { owner }])
        });
        let owners = owners.filter(is_within_limits);
        let cx = *self.tracker.cx();
        let limits = open_flows::limits_for(&cx, self.tracker.flows, listener, run.flags);
        if let Some(limits) = limits {
            untried = self.plan.sources.admit(&cx, run.packets, limits);
            run.packets
                .without(untried)
                .for_each(|index| self.plan.left.insert(self.fast_path.burst.hashes[index]));
        }
        let admitted = untried;
        while let Some(owners) = owners {
            let newcomers @ [newcomer, across] =
                owners.map(|owner| Newcomer { owner, is_open: run.flags & SYN == 0 });
            let opened = match (is_nat, is_tcp) {
                _ if IS_TRANSLATED => self.open_translated_batch(run, &mut untried, newcomers),
                (false, false) => self.open_batch::<1, false>(run, &mut untried, newcomer),
                (false, true) => self.open_batch::<1, true>(run, &mut untried, newcomer),
                (true, false) => self.open_batch::<2, false>(run, &mut untried, newcomer),
                (true, true) => self.open_batch::<2, true>(run, &mut untried, newcomer),
            };
            let Some(opened) = opened else { break };
            run.packets = run.packets.without(opened);
            self.plan.sources.release_evicted(&cx);
            if limits.is_some_and(SourceLimits::counts_flows) {
                let newest = (opened.len(), entries);
                self.tracker.flows.mark_counted(newcomer.owner, newcomer.class(), newest);
            }
            if let Some(limit) = listener.max_segment_size.filter(|_| run.flags & SYN != 0) {
                self.clamp_segment_sizes(opened, limit);
            }
            // Before anything else can evict them.
            self.fast_path.rewrite(opened, mode, &mut self.tracker.flows.table.hot_halves());
            if untried == PacketSet::NONE
                || !room::in_table(&mut self.tracker, newcomer, entries.into())
                || IS_TRANSLATED && !room::in_table(&mut self.tracker.across(), across, 1)
            {
                break;
            }
        }
        if let Some(limits) = limits {
            self.plan.sources.refund(&cx, admitted.within(run.packets), limits);
        }
        untried.for_each(|index| self.plan.left.insert(self.fast_path.burst.hashes[index]));
    }

    /// Goes on until a packet needs an eviction that a batch can't do. Returns those that it opened.
    #[inline(always)]
    fn open_batch<const ENTRIES: u32, const IS_TCP: bool>(
        &mut self,
        run @ &Run { listener, flags, .. }: &Run,
        untried: &mut PacketSet,
        newcomer @ Newcomer { owner, .. }: Newcomer,
    ) -> Option<PacketSet> {
        let (flows, egress) = (&mut *self.tracker.flows, &mut *self.tracker.egress);
        let (templates, packets) = (self.fast_path.templates, &*self.fast_path.packets);
        let (plan, burst) = (&mut *self.plan, &mut *self.fast_path.burst);
        self.fast_path.instruction_set.run(
            #[inline(always)]
            move |set| {
                let (cx, flags) = (egress.cx, if IS_TCP { flags } else { 0 });
                let of_listener = &listener.flow_count.of_worker(cx.worker)?.flows;
                let counts = |member| FlowCounts { member, listener: of_listener };
                let guessed = admission::is_guess(&cx, listener, flags);
                let mut batch = Batch::<A, ENTRIES>::begin(flows, owner, newcomer.class())?;
                // Here two flows of one client may each have left one entry, and look like one flow.
                if ENTRIES == 2 && listener.preserves_source && cx.steering.workers() > 1 {
                    batch.forgo_turns();
                }
                let (mut opened, mut rest) = (*untried, *untried);
                while let Some(index) = rest.peek() {
                    // An earlier packet of this burst may have opened the flow, or taken the port.
                    if plan.left.may_have(burst.hashes[index])
                        || batch.table().tagged(set, burst.hashes[index]).is_some()
                        || ENTRIES == 2
                            && batch.table().tagged(set, plan.reverses.hashes[index]).is_some()
                    {
                        std::hint::cold_path();
                        plan.left.insert(burst.hashes[index]);
                        opened.remove(index);
                        rest.next();
                        continue;
                    }
                    if !batch.has_room() {
                        let Some(victim) = batch.evict_oldest() else { break };
                        let counts = templates.counters_of(victim.member).map(counts);
                        events::publish(egress, EVICTED, &victim, counts, false);
                        plan.sources.note_evicted(&cx, run, &victim);
                    }
                    rest.next();

                    let (key, member) =
                        (burst.key::<A>(index).of_protocol(IS_TCP), burst.members[index]);
                    let segment = Segment::of_plain(key.tuple(), flags, burst.len::<A>(index));
                    let packet = packets.get(index.get()).map_or(&[][..], |packet| packet.data());
                    let seen = Observation::new(Side::Client, &segment, ip_of(packet));
                    let state = FlowState { guessed, ..FlowState::begin(&seen, cx.now) };
                    let entry = if ENTRIES == 2 {
                        let (reverse_key, client) =
                            (plan.reverses.keys[index].of_protocol(IS_TCP), key.tuple().source);
                        let reverse =
                            Entry::new(reverse_key, Mode::NatReverse, member, client, state);
                        batch.insert(set, plan.reverses.hashes[index], &reverse);
                        Entry::new(
                            key,
                            Mode::NatForward,
                            member,
                            reverse_key.tuple().destination,
                            state,
                        )
                    } else {
                        Entry::new(
                            key,
                            Mode::DirectReturn,
                            member,
                            Endpoint::<A>::UNSPECIFIED,
                            state,
                        )
                    };
                    let hash = &mut burst.hashes[index];
                    if let Some(slot) = batch.insert(set, *hash, &entry).filter(|_| ENTRIES == 2) {
                        *hash = hash.toward(slot);
                    }
                    let counts = templates.counters_in_slot(member).map(counts);
                    events::opened(egress, &entry, owner.label, counts);
                }
                room::count_evictions(&cx, owner.label, Shortage::Table, batch.finish(cx.now));
                *untried = rest;
                Some(opened.without(rest))
            },
        )
    }

    fn clamp_segment_sizes(&mut self, which: PacketSet, limit: u16) {
        for index in which {
            let packet = self.fast_path.packets.get_mut(index.get());
            let tcp =
                packet.and_then(|packet| ip_of_mut(packet.data_mut()).get_mut(A::HEADER_LEN..));
            tcp.and_then(|tcp| rewrite::clamp_segment_size(tcp, limit));
        }
    }
}
