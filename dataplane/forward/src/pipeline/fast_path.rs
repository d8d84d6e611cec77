//! The way of most packets: plain TCP or UDP that leaves its flow's state as it is, fits its path
//! and has a known next hop.
//!
//! It drops nothing, and changes no packet that it passes over, so the slow path alone decides what
//! is wrong. It reads only the hot half of an entry and its member's template, and works in each
//! buffer's [`Window`], whose fixed size spares it nearly every bounds check.

use arrayvec::ArrayVec;

use super::{
    BURST, Context,
    indexes::{PacketIndex, PacketSet, PerPacket},
};
use crate::{
    Buffer, Millis, PortId,
    buffer::{WINDOW_FRONT, Window, frame_in},
    flow::{FlowFamily, FlowTable, Hash, Hot, Key, Mode, Slot},
    tables::{MemberCounters, RewriteTemplate, Router, Templates},
    wire::{
        ETHERNET_LEN, Endpoint, Family, Plain, ip_of, ip_of_mut, rewrite, set_ethernet,
        tcp_flags::CONTROL, tunnel::Outer,
    },
};

/// What the stages have found out about a burst.
pub(super) struct Progress {
    pub(super) hashes: PerPacket<Hash>,
    /// For those that are ready.
    pub(super) exits: PerPacket<PortId>,
    /// Rewritten.
    pub(super) ready: PacketSet,
    /// In UDP tunnels over IPv6, whose checksums cover whole packets.
    pub(super) lack_checksums: PacketSet,
    /// Outer IPv4 headers take their IDs from here on.
    pub(super) first_id: u16,
}

/// A packet whose flow needs no attention.
#[derive(Clone, Copy)]
struct Match<'a, A: FlowFamily> {
    hot: &'a Hot<A>,
    /// What is in the slot of the entry's member. It may be another's by now.
    template: &'a RewriteTemplate,
    counters: &'a MemberCounters,
    index: PacketIndex,
}

type Matches<'a, A> = ArrayVec<Match<'a, A>, BURST>;

pub(super) struct FastPath<'a, A: FlowFamily> {
    pub(super) cx: &'a Context<'a>,
    pub(super) keys: &'a PerPacket<Key<A>>,
    pub(super) checks_nat_addresses: bool,
}

impl<A: FlowFamily> FastPath<'_, A> {
    /// Returns the packets for which `find` had no entry. Their buckets' tags are on the way into
    /// the cache.
    #[inline(always)]
    pub(super) fn rewrite(
        &self,
        which: PacketSet,
        packets: &mut [impl Buffer],
        table: &mut FlowTable<A>,
        find: impl for<'t> Fn(&'t FlowTable<A>, &Key<A>, Hash) -> Option<&'t Hot<A>>,
        progress: &mut Progress,
    ) -> PacketSet {
        let Context { tables, worker, now, .. } = *self.cx;
        let (templates, mut matches) = (tables.members.templates(worker), Matches::new());
        let lookups = (self.keys, &progress.hashes);
        let (missed, unready) = look_up(which, table, find, lookups, templates, now, &mut matches);
        progress.ready = progress.ready.with(which.without(missed.with(unready)));

        let in_nat = return_directly(&matches, packets, progress, &tables.router);
        if in_nat {
            let mut acknowledgements = ArrayVec::new();
            self.translate(&matches, packets, table, progress, &mut acknowledgements);
            drop(matches);
            for &(slot, number) in &acknowledgements {
                table.note_acknowledged(slot, number);
            }
        }
        missed
    }

    #[inline(never)]
    fn translate(
        &self,
        matches: &[Match<A>],
        packets: &mut [impl Buffer],
        table: &FlowTable<A>,
        progress: &mut Progress,
        acknowledgements: &mut ArrayVec<(Slot, u32), BURST>,
    ) {
        let (routes, mut last_route) = (A::routes(&self.cx.tables.router), 0);
        for &Match { hot, template, counters, index } in matches {
            let Some(mode @ (Mode::NatForward | Mode::NatReverse)) = hot.mode else { continue };
            let mut forward = || {
                let packet = packets.get_mut(index.get())?;
                let frame_len = packet.data().len();
                let window = packet.window()?;
                let plain = routine::<A>(window, frame_len)?;
                let translation =
                    template.translation().filter(|_| template.handle == hot.member)?;
                let frame = window.get_mut(WINDOW_FRONT..)?;
                let segment = plain.segment::<A>(ip_of(frame))?;
                let tuple = translation.of(&segment.tuple, mode, hot.mapped());
                if self.checks_nat_addresses {
                    let nat = if mode == Mode::NatForward {
                        tuple.source
                    } else {
                        segment.tuple.destination
                    };
                    self.check_nat_address(hot, nat)?;
                }

                let entropy = progress.hashes[index].entropy();
                let (ethernet, port, room, volume) = if mode == Mode::NatReverse {
                    let path = routes.path_near(tuple.destination.address, &mut last_route);
                    let hop = routes.hop(path, entropy).ok().filter(|hop| hop.resolved)?;
                    (&hop.ethernet, hop.port, path.mtu_over(hop), &counters.outbound)
                } else if template.has_several_hops {
                    let hop = routes.hop(template.path, entropy).ok()?;
                    (&hop.ethernet, hop.port, template.room.into(), &counters.inbound)
                } else {
                    (&template.ethernet, template.port, template.room.into(), &counters.inbound)
                };
                if plain.len > room {
                    return None;
                }
                rewrite::lower_hop_limit::<A>(ip_of_mut(frame))?;
                rewrite::translate(ip_of_mut(frame), &segment, tuple);
                set_ethernet(frame, ethernet);
                if let Some(number) = segment.acknowledgement(ip_of(frame)) {
                    let _ = acknowledgements.try_push((table.slot_of(hot), number));
                }
                volume.count(plain.len);
                progress.exits[index] = port;
                packet.reframe(0, ETHERNET_LEN + plain.len);
                Some(())
            };
            if forward().is_none() {
                std::hint::cold_path();
                progress.ready.remove(index);
            }
        }
    }

    #[cold]
    fn check_nat_address(&self, hot: &Hot<A>, nat: Endpoint<A>) -> Option<()> {
        let listener = &self.cx.tables.members.get(hot.member)?.listener;
        listener.has_nat_address(nat.address.into()).then_some(())
    }
}

/// Follows each packet's entry to its template, in a loop short enough for the misses to overlap.
/// Returns the packets without an entry, and those whose entries need attention.
#[inline(never)]
fn look_up<'a, A: FlowFamily>(
    which: PacketSet,
    table: &'a FlowTable<A>,
    find: impl for<'t> Fn(&'t FlowTable<A>, &Key<A>, Hash) -> Option<&'t Hot<A>>,
    (keys, hashes): (&PerPacket<Key<A>>, &PerPacket<Hash>),
    templates: Templates<'a>,
    now: Millis,
    matches: &mut Matches<'a, A>,
) -> (PacketSet, PacketSet) {
    let (mut missed, mut unready) = (PacketSet::NONE, PacketSet::NONE);
    matches.extend(which.filter_map(|index| {
        let Some(hot) = find(table, &keys[index], hashes[index]) else {
            missed.insert(index);
            return None;
        };
        let is_routine = hot.mode.is_some() && now.is_before(hot.renew_at);
        let member = is_routine.then(|| templates.in_slot::<A>(hot.member)).flatten();
        let Some((template, counters)) = member else {
            std::hint::cold_path();
            table.prefetch_entry(table.slot_of(hot));
            unready.insert(index);
            return None;
        };
        Some(Match { hot, template, counters, index })
    }));
    missed.for_each(|index| table.prefetch_home(hashes[index]));
    (missed, unready)
}

#[inline(always)]
fn routine<A: Family>(window: &Window, frame_len: usize) -> Option<Plain> {
    Plain::check::<A>(ip_of(frame_in(window)), frame_len).filter(|plain| plain.flags & CONTROL == 0)
}

/// For the direct-return modes. Returns whether any of the matches is in `nat` instead.
#[inline(never)]
fn return_directly<A: FlowFamily>(
    matches: &[Match<A>],
    packets: &mut [impl Buffer],
    progress: &mut Progress,
    router: &Router,
) -> bool {
    let mut in_nat = false;
    for &Match { hot, template, counters, index, .. } in matches {
        if hot.mode != Some(Mode::DirectReturn) {
            in_nat = true;
            continue;
        }
        let mut forward = || {
            let packet = packets.get_mut(index.get())?;
            let frame_len = packet.data().len();
            let window = packet.window()?;
            let len = routine::<A>(window, frame_len)?.len;
            if template.handle != hot.member || len > template.room.into() {
                return None;
            }
            let id = progress.first_id.wrapping_add(index.number());
            let outer = Outer { entropy: progress.hashes[index].entropy(), id };
            let lacks_checksum = || progress.lack_checksums.insert(index);
            let (growth, port) = template.apply::<A>(window, len, router, outer, lacks_checksum)?;
            counters.inbound.count(len);
            progress.exits[index] = port;
            packet.reframe(-growth.cast_signed(), ETHERNET_LEN + growth + len);
            Some(())
        };
        if forward().is_none() {
            std::hint::cold_path();
            progress.ready.remove(index);
        }
    }
    in_nat
}
