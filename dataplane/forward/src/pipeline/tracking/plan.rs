//! Works out ahead, for a whole burst, where its new flows would go. Each step is a short loop that
//! starts loading what the next will read.

use arrayvec::ArrayVec;

use super::{
    admission,
    extras::{self, Sources},
    nat_ports::NatPorts,
    per_packet::InTurn,
    reverses::Reverses,
};
use crate::{
    BURST, Buffer, InstructionSet, Service,
    flow::{FlowFamily, Flows, Hash},
    pipeline::{
        Context,
        families::PerFamily,
        fast_path::FastPath,
        indexes::{PacketIndex, PacketSet, PerPacket},
        metadata::Metadata,
    },
    tables::{Handle, Listener, Templates},
    wire::{
        Tuple, ip_of, rewrite,
        tcp_flags::{FIN, RST},
    },
};

/// Packets that follow each other among those without a flow, with one listener and the same flags.
/// This worker owns them, and the listener admits them.
pub(super) struct Run<'a> {
    pub(super) listener: &'a Listener,
    pub(super) flags: u8,
    pub(super) packets: PacketSet,
    /// Those that were taken from `packets`, since their backends are of the other family.
    pub(super) translated: PacketSet,
}

pub(super) type Runs<'a> = ArrayVec<Run<'a>, BURST>;

/// The backends go into the burst's metadata.
pub(super) struct Plan<A: FlowFamily> {
    maglev_slots: PerPacket<usize>,
    pub(super) reverses: Reverses<A>,
    pub(super) translated: Reverses<A::Other>,
    pub(super) has_translated: bool,
    pub(super) left: LeftOut,
    pub(super) in_turn: InTurn,
    pub(super) sources: Sources,
}

/// A filter of the packets that are left to the slow path. Others of their flows must follow them.
#[derive(Clone, Copy)]
pub(super) struct LeftOut(u64);

impl LeftOut {
    #[inline(always)]
    pub(super) fn insert(&mut self, hash: Hash) {
        self.0 |= 1 << (hash.entropy() % u64::BITS);
    }

    #[inline(always)]
    pub(super) fn may_have(self, hash: Hash) -> bool {
        self.0 >> (hash.entropy() % u64::BITS) & 1 != 0
    }
}

impl<A: PerFamily> Plan<A> {
    pub(super) fn new() -> Box<Self> {
        Box::new(Self {
            maglev_slots: PerPacket([0; _]),
            reverses: Reverses::new(),
            translated: Reverses::new(),
            has_translated: false,
            left: LeftOut(0),
            in_turn: InTurn::NONE,
            sources: Sources::new(),
        })
    }

    #[inline(always)]
    pub(super) fn make<'a>(
        &mut self,
        cx: &Context<'a>,
        which: PacketSet,
        fast_path: &mut FastPath<impl Buffer>,
        (flows @ Flows { table, .. }, nat_ports): (&Flows<A>, &mut NatPorts),
        runs: &mut Runs<'a>,
    ) {
        let (templates, packets, burst) =
            (fast_path.templates, &*fast_path.packets, &mut *fast_path.burst);
        fast_path.instruction_set.run(
            #[inline(always)]
            move |set| {
                let mut rest = which;
                (self.in_turn, self.has_translated) = (InTurn::NONE, false);
                while let Some(first) = rest.peek() {
                    if let Some(run) = self.run_from(cx, (first, &mut rest), packets, burst, set) {
                        let _ = runs.try_push(run);
                    }
                }
                let (mut planned, mut in_nat) = (PacketSet::NONE, PacketSet::NONE);
                let mut counted = PacketSet::NONE;
                for run in runs.iter_mut() {
                    self.choose_backends(run, templates, burst);
                    if run.listener.has_extra_steps {
                        self.sources.prefetch::<A>(cx, run, burst);
                        counted = counted.with(extras::choose_again::<A>(
                            cx,
                            run,
                            (flows, &self.maglev_slots),
                            (packets, burst),
                        ));
                        planned = planned.with(run.translated);
                        self.has_translated |= run.translated != PacketSet::NONE;
                    }
                }
                if counted != PacketSet::NONE {
                    extras::uncount(cx, counted, burst);
                }
                for run in runs.iter_mut() {
                    if run.listener.is_nat() {
                        let members = (templates, &*burst);
                        if run.listener.preserves_source {
                            self.reverses.keep_ports(cx, run, members, table);
                        } else {
                            let ports = (table, &mut *nat_ports);
                            self.reverses.draw_ports::<A>(cx, run, members, ports, set);
                        }
                        in_nat = in_nat.with(run.packets);
                    }
                    planned = planned.with(run.packets);
                }
                for index in in_nat {
                    table.prefetch_room(set, self.reverses.hashes[index]);
                }
                self.left = LeftOut(0);
                which
                    .without(planned.with(self.in_turn.all()))
                    .for_each(|index| self.left.insert(burst.hashes[index]));
            },
        );
    }

    /// Takes from `rest` the packets that are like its first.
    #[inline(always)]
    fn run_from<'a>(
        &mut self,
        cx: &Context<'a>,
        (first, rest): (PacketIndex, &mut PacketSet),
        packets: &[impl Buffer],
        burst: &mut Metadata,
        set: InstructionSet,
    ) -> Option<Run<'a>> {
        let (segment, service) = (burst.segment::<A>(first), *burst.key::<A>(first));
        let listener = cx.tables.directory.listener(&Service::of(&segment.tuple));
        let is_simple = |listener: &&Listener| {
            segment.flags & (FIN | RST) == 0
                && !listener.sends_proxy_header
                && admission::may_open(cx, listener, &segment).is_ok()
        };
        let Some(listener) = listener.filter(is_simple) else {
            rest.remove(first);
            return None;
        };

        if listener.is_per_packet() {
            self.in_turn.take_run::<A>(cx, listener, rest, (packets, burst));
            return None;
        }
        // Each check that the listener doesn't need is then one branch, and most need none.
        let has_own_checks =
            cx.steering.workers() > 1 || !listener.filter.is_open() || listener.preserves_source;
        let (lowers_hop_limit, maglev) = (listener.lowers_hop_limit(), listener.maglev());
        let mut run =
            Run { listener, flags: segment.flags, packets: *rest, translated: PacketSet::NONE };
        while let Some(index) = rest.peek() {
            let key = burst.key::<A>(index);
            let is_of_listener =
                key.has_service_of(&service, set) || listener.serves(Service::of(&key.tuple()));
            if !is_of_listener || burst.tcp_flags[index] != run.flags {
                break;
            }
            rest.next();
            let tuple = Tuple { protocol: listener.service.protocol, ..key.tuple() };
            let has_hops_left =
                |packet: &_| rewrite::has_hops_left::<A>(ip_of(Buffer::data(packet)));
            let client = tuple.source.address;
            if !client.is_one_host()
                || has_own_checks
                    && (cx.other_owner(&tuple).is_some()
                        || cx.tables.admits(listener, client.into()).is_err())
                || lowers_hop_limit && !packets.get(index.get()).is_some_and(has_hops_left)
            {
                std::hint::cold_path();
                run.packets.remove(index);
                continue;
            }
            let slot = maglev.slot_for(&tuple);
            maglev.prefetch(slot);
            self.maglev_slots[index] = slot;
        }
        run.packets = run.packets.without(*rest);
        Some(run)
    }

    #[inline(always)]
    fn choose_backends(&self, run: &mut Run, templates: Templates, burst: &mut Metadata) {
        let maglev = run.listener.maglev();
        for index in run.packets {
            let member = maglev.backend_at(self.maglev_slots[index]).unwrap_or_else(|_| {
                std::hint::cold_path();
                run.packets.remove(index);
                Handle::NONE
            });
            templates.prefetch::<A>(member);
            burst.members[index] = member;
        }
    }
}
