//! Opens together the flows whose backends are of the other family, after the burst's others.

use tenbin_slice::Protocol;

use super::{
    admission,
    events::{self, FlowCounts},
    nat_ports::NatPorts,
    openings::{EVICTED, Openings},
    plan::{Run, Runs},
    room::{self, Newcomer},
};
use crate::{
    Buffer, PacketSink, Shortage,
    flow::{Entry, FlowState, Mode, Observation, Side, TranslatedBatch},
    pipeline::{families::PerFamily, indexes::PacketSet},
    wire::{Segment, ip_of},
};

impl<A: PerFamily, S: PacketSink, B: Buffer> Openings<'_, '_, '_, A, S, B> {
    #[inline(never)]
    pub(super) fn open_translated(&mut self, all: &Runs, nat_ports: &mut NatPorts) {
        let (cx, mut runs) = (*self.tracker.cx(), Runs::new());
        for run in all.iter().filter(|run| run.translated != PacketSet::NONE) {
            let _ = runs.try_push(Run { packets: run.translated, ..*run });
        }
        self.plan_translated(&mut runs, nat_ports);
        runs.iter_mut().for_each(|run| self.open::<true>(run));
        for run in runs.iter().rev() {
            self.plan.translated.give_back_ports::<A>(&cx, run, self.fast_path.burst, nat_ports);
        }
    }

    fn plan_translated(&mut self, runs: &mut Runs, nat_ports: &mut NatPorts) {
        let (cx, plan) = (*self.tracker.cx(), &mut *self.plan);
        let (templates, burst) = (self.fast_path.templates, &*self.fast_path.burst);
        let (own, other, _) = self.tracker.parts();
        other.follow(cx.tables);
        self.fast_path.instruction_set.run(
            #[inline(always)]
            move |set| {
                for run in runs.iter_mut() {
                    let ports = (&other.table, &mut *nat_ports);
                    plan.translated.draw_ports::<A>(&cx, run, (templates, burst), ports, set);
                    let portless = run.translated.without(run.packets);
                    portless.for_each(|index| plan.left.insert(burst.hashes[index]));
                }
                for index in runs.iter().flat_map(|run| run.packets) {
                    let hash = plan.translated.hashes[index];
                    other.table.prefetch_room(set, hash);
                    other.table.prefetch_foreign_room(set, hash);
                    own.table.prefetch_foreign_room(set, burst.hashes[index]);
                }
            },
        );
    }

    /// As [`open_batch`](Self::open_batch) does. Each table has its own newcomer.
    #[inline(always)]
    pub(super) fn open_translated_batch(
        &mut self,
        run @ &Run { listener, flags, .. }: &Run,
        untried: &mut PacketSet,
        newcomers @ [newcomer, _]: [Newcomer; 2],
    ) -> Option<PacketSet> {
        let (own, other, egress) = self.tracker.parts();
        let (templates, packets) = (self.fast_path.templates, &*self.fast_path.packets);
        let (plan, burst) = (&mut *self.plan, &mut *self.fast_path.burst);
        self.fast_path.instruction_set.run(
            #[inline(always)]
            move |set| {
                let (cx, label) = (egress.cx, newcomer.owner.label);
                let flags = if listener.service.protocol == Protocol::Tcp { flags } else { 0 };
                let of_listener = &listener.flow_count.of_worker(cx.worker)?.flows;
                let counts = |member| FlowCounts { member, listener: of_listener };
                let guessed = admission::is_guess(&cx, listener, flags);
                let owners = newcomers.map(|newcomer| newcomer.owner);
                let mut batch = TranslatedBatch::begin(own, other, owners, newcomer.class())?;
                let (mut opened, mut rest) = (*untried, *untried);
                while let Some(index) = rest.peek() {
                    let hashes = [burst.hashes[index], plan.translated.hashes[index]];
                    if plan.left.may_have(hashes[0]) || batch.may_have(set, hashes) {
                        std::hint::cold_path();
                        plan.left.insert(hashes[0]);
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

                    let (key, member) = (*burst.key::<A>(index), burst.members[index]);
                    let segment = Segment::of_plain(key.tuple(), flags, burst.len::<A>(index));
                    let packet = packets.get(index.get()).map_or(&[][..], |packet| packet.data());
                    let seen = Observation::new(Side::Client, &segment, ip_of(packet));
                    let state = FlowState { guessed, ..FlowState::begin(&seen, cx.now) };
                    let reverse_key = plan.translated.keys[index];
                    let (client, nat) = (key.tuple().source, reverse_key.tuple().destination);
                    let reverse = Entry::new(reverse_key, Mode::NatReverse, member, client, state);
                    let entry = Entry::new(key, Mode::NatForward, member, nat, state);
                    if let Some(slot) = batch.insert(set, hashes, &entry, &reverse) {
                        burst.hashes[index] = hashes[0].toward(slot);
                    }
                    let counts = templates.counters_in_slot(member).map(counts);
                    events::opened(egress, &entry, label, counts);
                }
                room::count_evictions(&cx, label, Shortage::Table, batch.finish(cx.now));
                *untried = rest;
                Some(opened.without(rest))
            },
        )
    }
}
