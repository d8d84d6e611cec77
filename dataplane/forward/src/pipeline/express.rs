//! The way of most packets: plain TCP or UDP that leaves its flow's state as it is, fits its path
//! and has a known next hop.
//!
//! It drops nothing, and changes no packet that it passes over. So the long way alone decides what
//! is right, and this only has to agree with it. It works in each buffer's [`Window`], whose fixed
//! size spares it nearly every bounds check.

use std::net::{Ipv4Addr, Ipv6Addr};

use arrayvec::ArrayVec;

use super::{
    BURST, Stack,
    burst::Progress,
    places::{ByPlace, Place, Places},
};
use crate::{
    Buffer, Millis, PortId, Tables,
    buffer::{WINDOW_FRONT, Window, frame_in},
    flow::{Entry, FlowTable, Hash, Side},
    tables::{MemberCounters, Router, Shortcut, Shortcuts, Target, Wrapping},
    wire::{
        ETHERNET_LEN, Family, Plain,
        checksum::Sum,
        ip_of, ip_of_mut, read, read_u16, rewrite,
        tcp_flags::{FIN, RST, SYN},
        tunnel::{self, Outer},
        write,
    },
};

/// A direct-return flow that a packet is likely of.
#[derive(Clone, Copy)]
pub(super) struct Lead<'a, A> {
    entry: &'a Entry<A>,
    shortcut: &'a Shortcut,
    counters: &'a MemberCounters,
    place: Place,
}

/// The packets that [`follow`] gives no lead for.
pub(super) struct Sorted {
    /// No entry was found. Their buckets' tags are on the way into the cache.
    pub(super) strays: Places,
    /// Their entries are of `nat`, or are due to be renewed.
    pub(super) others: Places,
}

/// Follows each packet's entry to its shortcut, in a loop short enough for the misses to overlap.
#[inline(never)]
pub(super) fn follow<'a, A: Family>(
    places: Places,
    table: &'a FlowTable<A>,
    find: impl Fn(&FlowTable<A>, Hash) -> Option<&Entry<A>>,
    hashes: &ByPlace<Hash>,
    shortcuts: Shortcuts<'a>,
    now: Millis,
    leads: &mut ArrayVec<Lead<'a, A>, BURST>,
) -> Sorted {
    let (mut strays, mut others) = (Places::NONE, Places::NONE);
    for place in places {
        let Some(entry) = find(table, hashes[place]) else {
            strays.insert(place);
            continue;
        };
        let is_direct = entry.nat.port == 0 && !entry.state.is_due(now);
        let Some((shortcut, counters)) =
            is_direct.then(|| shortcuts.in_slot::<A>(entry.member)).flatten()
        else {
            others.insert(place);
            continue;
        };
        if leads.try_push(Lead { entry, shortcut, counters, place }).is_err() {
            others.insert(place);
        }
    }
    strays.for_each(|place| table.prefetch_both_buckets(hashes[place]));
    Sorted { strays, others }
}

#[inline(always)]
fn routine<A: Family>(window: &Window, frame_len: usize) -> Option<Plain> {
    let plain = Plain::check::<A>(ip_of(frame_in(window)), frame_len);
    plain.filter(|plain| plain.flags & (SYN | FIN | RST) == 0)
}

/// Compares the handle's generation, and the whole tuple.
#[inline(always)]
fn is_its_flow<A: Family>(window: &Window, entry: &Entry<A>, shortcut: &Shortcut) -> Option<()> {
    let packet = ip_of(frame_in(window));
    let is_same = shortcut.handle == entry.member
        && *packet.get(A::PROTOCOL_AT)? == shortcut.protocol
        && A::read(packet, A::SOURCE_AT)? == entry.client.address
        && A::read(packet, A::SOURCE_AT + A::LEN)? == shortcut.vip::<A>()?
        && read_u16(packet, A::HEADER_LEN)? == entry.client.port
        && read(packet, A::HEADER_LEN + 2)? == shortcut.vip_port;
    is_same.then_some(())
}

/// For the direct-return modes. Outer IPv4 headers take the [`BURST`] IDs from `first_id`.
#[inline(never)]
pub(super) fn return_directly<A: Stack>(
    leads: &[Lead<A>],
    packets: &mut [impl Buffer],
    progress: &mut Progress,
    router: &Router,
    first_id: u16,
) {
    for &Lead { entry, shortcut, counters, place } in leads {
        let mut forward = || {
            let packet = packets.get_mut(place.index())?;
            let frame_len = packet.data().len();
            let window = packet.window()?;
            is_its_flow(window, entry, shortcut)?;
            let (len, growth) = (routine::<A>(window, frame_len)?.len, shortcut.growth());
            if len > shortcut.room.into() {
                return None;
            }
            counters.inbound.count(len);
            progress.exits[place] = shortcut.port;
            let id = first_id.wrapping_add(place.number());
            let outer = Outer { entropy: progress.hashes[place].entropy(), id };
            let exit = &mut progress.exits[place];
            match shortcut.wrapping {
                Wrapping::Ipv4 => {
                    wrap::<A, Ipv4Addr>(window, (len, growth), shortcut, router, outer, exit)
                }
                Wrapping::Ipv6 => {
                    if shortcut.is_udp {
                        progress.lack_checksums.insert(place);
                    }
                    wrap::<A, Ipv6Addr>(window, (len, growth), shortcut, router, outer, exit)
                }
                Wrapping::None => shortcut.stamp(window),
            };
            packet.reframe(-growth.cast_signed(), ETHERNET_LEN + growth + len);
            Some(())
        };
        if forward().is_none() {
            std::hint::cold_path();
            progress.ready.remove(place);
        }
    }
}

/// A shortcut is made only if each of its hops is of use, so this never gives `None`.
#[inline(always)]
fn wrap<A: Family, T: Stack>(
    window: &mut Window,
    (len, growth): (usize, usize),
    shortcut: &Shortcut,
    router: &Router,
    outer: Outer,
    exit: &mut PortId,
) -> Option<()> {
    let mut constants = Sum::default() + shortcut.constants;
    shortcut.stamp(window);
    let inner = read(window, WINDOW_FRONT + ETHERNET_LEN)?;
    let frame = window.get_mut(WINDOW_FRONT - growth..)?;
    if shortcut.has_several_hops {
        let hop = T::routes(router).hop(shortcut.path, outer.entropy).ok()?;
        let source = hop.source?.bytes();
        write(frame, 0, hop.ethernet)?;
        write(frame, ETHERNET_LEN + T::SOURCE_AT, source)?;
        (*exit, constants) = (hop.port, constants + Sum::of(source));
    }
    tunnel::fill_in::<A, T>(
        ip_of_mut(frame),
        (inner, len),
        (growth, shortcut.is_udp, constants),
        outer,
    )
}

/// For `nat`.
#[inline(never)]
pub(super) fn translate<A: Stack>(
    places: Places,
    packets: &mut [impl Buffer],
    table: &mut FlowTable<A>,
    progress: &mut Progress,
    tables: &Tables,
    (worker, now): (usize, Millis),
) {
    let routes = A::routes(&tables.router);
    for place in places {
        let mut forward = || {
            let (packet, hash) = (packets.get_mut(place.index())?, progress.hashes[place]);
            let (frame_len, entry) = (packet.data().len(), table.guess_mut(hash)?);
            let window = packet.window()?;
            let plain = routine::<A>(window, frame_len).filter(|_| !entry.state.is_due(now))?;
            let Target { member, counters } = tables.members.target(entry.member, worker)?;
            let frame = window.get_mut(WINDOW_FRONT..)?;
            let segment = plain.segment(ip_of(frame))?;
            if entry.nat.port == 0 || !entry.matches(member, &segment.tuple) {
                return None;
            }
            let tuple = entry.translated(member)?;
            let (path, volume) = match entry.side {
                Side::Client => (member.path, &counters.inbound),
                Side::Backend => {
                    if let Some(number) = segment.acknowledgement(ip_of(frame)) {
                        entry.state.note_acknowledged(number);
                    }
                    (routes.path_to(tuple.destination.address), &counters.outbound)
                }
            };
            let hop = routes.hop(path, hash.entropy()).ok()?;
            if !hop.resolved || plain.len > path.mtu_over(hop) {
                return None;
            }
            rewrite::translate(ip_of_mut(frame), &segment, tuple)?;
            write(frame, 0, hop.ethernet)?;
            volume.count(plain.len);
            progress.exits[place] = hop.port;
            packet.reframe(0, ETHERNET_LEN + plain.len);
            Some(())
        };
        if forward().is_none() {
            progress.ready.remove(place);
        }
    }
}
