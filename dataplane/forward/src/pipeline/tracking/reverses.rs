//! The reverse entries that a burst's new `nat` flows would have.

use super::{
    nat_ports::{Addresses, NatPorts, Replies},
    plan::Run,
};
use crate::{
    InstructionSet,
    flow::{FlowFamily, FlowTable, Hash, Key, Mode},
    pipeline::{
        Context,
        families::PerFamily,
        indexes::{PacketSet, PerPacket},
        metadata::Metadata,
    },
    tables::Templates,
    wire::Tuple,
};

/// `B` is the backends' family. Each key has its member's next port, which may be taken.
pub(super) struct Reverses<B: FlowFamily> {
    pub(super) keys: PerPacket<Key<B>>,
    pub(super) hashes: PerPacket<Hash>,
    skipped_ports: PerPacket<usize>,
}

impl<B: FlowFamily> Reverses<B> {
    pub(super) fn new() -> Self {
        Self {
            keys: PerPacket([Key::NONE; _]),
            hashes: PerPacket([Hash::BLANK; _]),
            skipped_ports: PerPacket([0; _]),
        }
    }

    /// Takes from the run the packets that get no port.
    #[inline(always)]
    pub(super) fn draw_ports<A: PerFamily>(
        &mut self,
        cx: &Context,
        run: &mut Run,
        members: (Templates, &Metadata),
        ports: (&FlowTable<B>, &mut NatPorts),
        set: InstructionSet,
    ) {
        if run.listener.has_paired_pooling {
            self.draw_paired::<A>(cx, run, members, ports);
        } else {
            self.draw::<A, false>(cx, run, members, ports, set);
        }
    }

    #[inline(never)]
    fn draw_paired<A: PerFamily>(
        &mut self,
        cx: &Context,
        run: &mut Run,
        members: (Templates, &Metadata),
        (table, nat_ports): (&FlowTable<B>, &mut NatPorts),
    ) {
        table.hasher.instruction_set.run(
            #[inline(always)]
            move |set| self.draw::<A, true>(cx, run, members, (table, nat_ports), set),
        );
    }

    #[inline(always)]
    fn draw<A: PerFamily, const IS_PAIRED: bool>(
        &mut self,
        cx: &Context,
        run: &mut Run,
        (templates, burst): (Templates, &Metadata),
        (table, nat_ports): (&FlowTable<B>, &mut NatPorts),
        set: InstructionSet,
    ) {
        let Some(addresses) = Addresses::of::<B>(run.listener) else {
            return run.packets = PacketSet::NONE;
        };
        let (hasher, protocol) = (table.hasher.using(set), run.listener.service.protocol);
        for index in run.packets {
            let mut drawn = None;
            if let Some((template, counters)) = templates.in_slot(burst.members[index]) {
                let client = Tuple { protocol, ..burst.key::<A>(index).tuple() };
                let addresses = if IS_PAIRED {
                    addresses.paired_with(client.source.address)
                } else {
                    addresses
                };
                drawn = nat_ports.next(
                    cx,
                    &Replies::new(&client, template.nat_translation(), addresses),
                    counters,
                );
            }
            let Some((key, skipped)) = drawn else {
                std::hint::cold_path();
                run.packets.remove(index);
                continue;
            };
            let hash = hasher.hash(&key);
            table.prefetch_home(hash);
            (self.keys[index], self.hashes[index]) = (key, hash);
            self.skipped_ports[index] = skipped;
        }
    }

    /// For the packets of a run that have not opened flows.
    #[inline(always)]
    pub(super) fn give_back_ports<A: PerFamily>(
        &self,
        cx: &Context,
        run: &Run,
        burst: &Metadata,
        nat_ports: &NatPorts,
    ) {
        let Some(addresses) = Addresses::of::<B>(run.listener) else { return };
        for index in
            run.packets.rev().filter(|_| run.listener.is_nat() && !run.listener.preserves_source)
        {
            if let Some(target) = cx.target(burst.members[index]) {
                let client = burst.key::<A>(index).tuple();
                let addresses = addresses.for_client(run.listener, client.source.address);
                let replies = Replies::new(&client, target.template.nat_translation(), addresses);
                let drawn = (&self.keys[index], self.skipped_ports[index]);
                nat_ports.give_back(cx, &replies, drawn, target.counters);
            }
        }
    }
}

impl<A: PerFamily> Reverses<A> {
    /// With `preserveSource`. Only the flows whose replies come to this worker are opened here.
    #[inline(never)]
    pub(super) fn keep_ports(
        &mut self,
        cx: &Context,
        run: &mut Run,
        (templates, burst): (Templates, &Metadata),
        table: &FlowTable<A>,
    ) {
        for index in run.packets {
            let client = burst.key::<A>(index).tuple();
            let replies = templates.in_slot(burst.members[index]).map(|(template, _)| {
                template.nat_translation().of(&client, Mode::NatForward, client.source).reversed()
            });
            let Some(replies) = replies.filter(|replies| cx.other_owner(replies).is_none()) else {
                run.packets.remove(index);
                continue;
            };
            self.keys[index] = Key::new(&replies);
        }
        for index in run.packets {
            self.hashes[index] = table.hash(&self.keys[index]);
            table.prefetch_home(self.hashes[index]);
        }
    }
}
