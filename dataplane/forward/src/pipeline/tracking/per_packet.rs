//! `perPacket` for a burst. With direct return there are no entries. In `nat` a sender has a flow with
//! each backend, under a [key](crate::flow::Key::toward) that names the backend.

use super::choice;
use crate::{
    Buffer, Service,
    flow::{FlowTable, Mode},
    pipeline::{
        Context,
        families::PerFamily,
        fast_path::FastPath,
        indexes::{PacketIndex, PacketSet},
        metadata::Metadata,
    },
    tables::Listener,
    wire::{ip_of, rewrite},
};

/// The packets that have had their turns, and so their backends.
#[derive(Clone, Copy)]
pub(super) struct InTurn {
    direct: PacketSet,
    in_nat: PacketSet,
}

impl InTurn {
    pub(super) const NONE: Self = Self { direct: PacketSet::NONE, in_nat: PacketSet::NONE };

    #[inline(always)]
    pub(super) fn all(self) -> PacketSet {
        self.direct.with(self.in_nat)
    }

    /// Takes this listener's packets from the front of `rest`, which starts with one.
    #[inline(never)]
    pub(super) fn take_run<A: PerFamily>(
        &mut self,
        cx: &Context,
        listener: &Listener,
        rest: &mut PacketSet,
        (packets, burst): (&[impl Buffer], &mut Metadata),
    ) {
        let (mut taken, is_nat) = (PacketSet::NONE, listener.is_nat());
        let has_hops_left = |index: PacketIndex| {
            let packet = packets.get(index.get()).map_or(&[][..], |packet| packet.data());
            !listener.lowers_hop_limit() || rewrite::has_hops_left::<A>(ip_of(packet))
        };
        while let Some(index) = rest.peek() {
            let tuple = burst.key::<A>(index).tuple();
            if !listener.serves(Service::of(&tuple)) {
                break;
            }
            rest.next();
            if cx.tables.admits(listener, tuple.source.address.into()).is_err()
                || !has_hops_left(index)
                || is_nat && cx.other_owner(&tuple).is_some()
            {
                std::hint::cold_path();
                continue;
            }
            let turn = choice::in_turn(cx, listener);
            burst.note_turn(index, turn);
            if turn.is_ok() {
                taken.insert(index);
            }
        }
        let all = if is_nat { &mut self.in_nat } else { &mut self.direct };
        *all = all.with(taken);
    }

    /// What it leaves, the slow path sends to the same backends.
    #[inline(never)]
    pub(super) fn rewrite<A: PerFamily>(
        self,
        cx: &Context,
        table: &mut FlowTable<A>,
        fast_path: &mut FastPath<impl Buffer>,
    ) {
        fast_path.rewrite(self.direct, Mode::DirectReturn, &mut table.hot_halves());
        if self.in_nat == PacketSet::NONE {
            return;
        }
        let known = look_up(cx, self.in_nat, table, fast_path.burst);
        fast_path.rewrite(known, Mode::NatForward, &mut table.hot_halves());
        for index in self.in_nat.without(fast_path.burst.ready) {
            let packet = fast_path.packets.get(index.get()).map(|packet| ip_of(packet.data()));
            if let Some(key) = packet.and_then(crate::flow::Key::of_plain) {
                A::keys_mut(fast_path.burst)[index] = key;
            }
        }
    }
}

/// Gives the packets the keys of their flows, and returns those that are routine.
#[inline(always)]
fn look_up<A: PerFamily>(
    cx: &Context,
    which: PacketSet,
    table: &FlowTable<A>,
    burst: &mut Metadata,
) -> PacketSet {
    table.hasher.instruction_set.run(
        #[inline(always)]
        move |set| {
            let (hasher, mut known) = (table.hasher.using(set), which);
            for index in which {
                A::keys_mut(burst)[index] = burst.key::<A>(index).toward(burst.members[index]);
            }
            // Apart, or each load of a key would wait for the narrower store into it.
            for index in which {
                burst.hashes[index] = hasher.hash(burst.key::<A>(index));
                table.pairs().prefetch(burst.hashes[index]);
            }
            for index in which {
                let (key, hash) = (*burst.key::<A>(index), &mut burst.hashes[index]);
                let hot = table.pairs().find(set, &key, *hash).or_else(|| {
                    let slot = table.find(&key, *hash)?;
                    *hash = hash.toward(slot);
                    table.hot(slot)
                });
                if !hot.is_some_and(|hot| {
                    (hot.mode_number(), hot.member)
                        == (Mode::NatForward as u8, burst.members[index])
                        && cx.now.is_before(hot.renew_at)
                }) {
                    known.remove(index);
                }
            }
            known
        },
    )
}
