//! Finds the entries of a burst's plain packets.

use super::{
    Context,
    families::PerFamily,
    indexes::{PacketIndex, PacketSet, PerPacket},
    metadata::Metadata,
};
use crate::{
    BURST, Millis,
    flow::{FlowTable, Mode},
};

/// In place of a [mode's number](crate::flow::Hot::mode_number).
const NOT_ROUTINE: u8 = 0;
const MISSED: u8 = 0x80;
const ANY_MODE: u8 = 3;

/// For one family's plain packets. Those in none of the sets are the slow path's.
pub(super) struct Lookups {
    pub(super) direct: PacketSet,
    pub(super) to_backends: PacketSet,
    pub(super) to_clients: PacketSet,
    /// They have no flow.
    pub(super) unknown: PacketSet,
}

/// What the later stages will read of each flow is left on its way into the cache.
#[inline(always)]
pub(super) fn look_up<A: PerFamily>(
    cx: &Context,
    table: &FlowTable<A>,
    burst: &mut Metadata,
) -> Lookups {
    let (plain, mut modes) = (burst.plain::<A>(), PerPacket([NOT_ROUTINE; BURST]));
    let routine = plain.without(burst.control);
    if routine == PacketSet::first(BURST) {
        in_pairs(PacketIndex::all, table, cx.now, burst, &mut modes);
    } else {
        in_pairs(move || routine, table, cx.now, burst, &mut modes);
    }
    let (unready, mut unknown) = (plain.within(modes.lacking_bits(ANY_MODE)), PacketSet::NONE);
    if unready != PacketSet::NONE {
        let missed = modes.having(MISSED);
        unknown = by_tags(unready, missed, table, burst);
        if missed.without(unknown) != PacketSet::NONE {
            in_pairs(move || missed.without(unknown), table, cx.now, burst, &mut modes);
        }
    }
    if let Some(templates) = cx.templates().filter(|_| cx.tables.members.are_many()) {
        routine.without(unknown).for_each(|index| templates.prefetch::<A>(burst.members[index]));
    }
    let direct = modes.having(Mode::DirectReturn as u8);
    let in_nat = |mode| if direct == plain { PacketSet::NONE } else { modes.having(mode as u8) };
    let (to_backends, to_clients) = (in_nat(Mode::NatForward), in_nat(Mode::NatReverse));
    Lookups { direct, to_backends, to_clients, unknown }
}

/// Looks only in the pair of slots that each hash points to. `which` is called in the loop's own
/// function, so that the compiler can count a whole burst.
#[inline(always)]
fn in_pairs<A: PerFamily, I: Iterator<Item = PacketIndex>>(
    which: impl FnOnce() -> I,
    table: &FlowTable<A>,
    now: Millis,
    burst: &mut Metadata,
    modes: &mut PerPacket<u8>,
) {
    table.hasher.instruction_set.run(
        #[inline(always)]
        move |set| {
            let pairs = table.pairs();
            for index in which() {
                let Some(hot) = pairs.find(set, burst.key(index), burst.hashes[index]) else {
                    std::hint::cold_path();
                    modes[index] = MISSED;
                    continue;
                };
                (modes[index], burst.members[index]) = (hot.mode_number(), hot.member);
                if !now.is_before(hot.renew_at) {
                    std::hint::cold_path();
                    modes[index] = NOT_ROUTINE;
                }
            }
        },
    );
}

/// Starts loading each packet's entry, or else the room for one. Returns those that have none.
/// The packets that were `missed` get another pair of slots to try.
#[inline(always)]
fn by_tags<A: PerFamily>(
    which: PacketSet,
    missed: PacketSet,
    table: &FlowTable<A>,
    Metadata { hashes, .. }: &mut Metadata,
) -> PacketSet {
    table.hasher.instruction_set.run(
        #[inline(always)]
        move |set| {
            which.for_each(|index| table.prefetch_home(hashes[index]));
            let mut unknown = which;
            for index in which {
                let hash = &mut hashes[index];
                let Some(slot) = table.tagged(set, *hash) else {
                    table.prefetch_room(set, *hash);
                    continue;
                };
                unknown.remove(index);
                if missed.contains(index) {
                    *hash = hash.toward(slot);
                    table.pairs().prefetch(*hash);
                } else {
                    table.prefetch_entry(slot);
                }
            }
            unknown
        },
    )
}
