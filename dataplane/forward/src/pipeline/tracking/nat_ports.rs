//! Choosing a NAT address and port for a new flow.
//!
//! There is no pool to keep: a port is taken while the flow table has the entry for the backend's
//! replies to it. A worker uses only ports whose replies it owns, so workers never contend, and a
//! port need only be unique for its backend. Each member goes round the ports in a secret order, so
//! a port is the last to be used again even if its entry has been evicted.

use std::{cmp::Reverse, net::IpAddr, num::NonZeroU32};

use rand_chacha::{ChaCha8Rng, rand_core::Rng};
use tenbin_slice::Protocol;

use super::{
    Tracker,
    room::{self, Newcomer},
};
use crate::{
    DropReason, Millis, NAT_PORTS, PacketSink, Shortage,
    flow::{Class, FlowFamily, Hash, Hot, Key, Mode, Slot},
    maglev,
    pipeline::Context,
    tables::{Listener, MemberCounters, Target, Translation},
    wire::{Endpoint, Family, Tuple},
};

/// The round may run into a long stretch of open flows, so it is followed only for a few probes.
const PROBES_IN_ORDER: usize = 8;
/// With 60,000 of an address's 64,512 ports taken, a search this long fails once in 10^8.
const PROBES: usize = 256;
/// After a search has failed, a flood must not pay for a long one with every packet. For a while
/// the search then settles for a port that is not free after a few probes, and gives up sooner.
const CROWDED_MILLIS: u32 = 100;
const CROWDED_PROBES: usize = 64;
const CROWDED_PATIENCE: usize = 8;
/// How many of a listener's closed entries are looked at for one of this member's.
const OLDEST_LOOKED_AT: usize = 64;

/// A listener's NAT addresses of one family, or with `preserveSource` the client's own.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a> {
    all: &'a [IpAddr],
    count: NonZeroU32,
}

impl<'a> Addresses<'a> {
    #[inline(always)]
    pub(super) fn of<A: FlowFamily>(listener: &'a Listener) -> Option<Self> {
        Self::new(listener.nat_addresses_toward(A::UNSPECIFIED.into()))
    }

    #[inline(always)]
    pub(super) fn new(all: &'a [IpAddr]) -> Option<Self> {
        Some(Self { all, count: NonZeroU32::new(all.len().try_into().ok()?)? })
    }

    /// Those that a client's flows may have.
    #[inline(always)]
    pub(super) fn for_client(self, listener: &Listener, client: impl Family) -> Self {
        if listener.has_paired_pooling { self.paired_with(client) } else { self }
    }

    /// The one that every chassis and listener gives this client.
    #[inline(always)]
    pub(super) fn paired_with(self, client: impl Family) -> Self {
        let index = (maglev::source_hash(client.into()) & 0xffff_ffff) as u32 % self.count;
        let all = self.all.get(index as usize..=index as usize).unwrap_or_default();
        Self { all, count: NonZeroU32::MIN }
    }
}

/// All but the destination of the tuples that a new flow's replies could have.
pub(super) struct Replies<'a, A> {
    backend: Endpoint<A>,
    protocol: Protocol,
    addresses: Addresses<'a>,
}

impl<'a, A: FlowFamily> Replies<'a, A> {
    /// The client may be of either family.
    #[inline(always)]
    pub(super) fn new(
        client: &Tuple<impl Family>,
        translation: Translation,
        addresses: Addresses<'a>,
    ) -> Self {
        let backend = translation.of(client, Mode::NatForward, Endpoint::UNSPECIFIED).destination;
        Self { backend, protocol: client.protocol, addresses }
    }

    fn may_have(&self, Tuple { source, destination, .. }: Tuple<A>) -> bool {
        source == self.backend && self.addresses.all.contains(&destination.address.into())
    }
}

pub(super) struct NatPorts {
    secret: u64,
    random: ChaCha8Rng,
}

impl NatPorts {
    pub(super) fn new(mut random: ChaCha8Rng) -> Self {
        Self { secret: random.next_u64() | 1, random }
    }

    /// The key of a reverse entry with the member's next port, which another may have, and how many
    /// ports were skipped for it.
    #[inline(always)]
    pub(super) fn next<A: FlowFamily>(
        &mut self,
        cx: &Context,
        replies: &Replies<A>,
        member: &MemberCounters,
    ) -> Option<(Key<A>, usize)> {
        let draws = PROBES_IN_ORDER * cx.steering.workers();
        for skipped in 0..draws {
            let cursor = self.advance(member);
            if let Some(key) = self.key_at(cursor, cx, replies) {
                return Some((key, skipped));
            }
        }
        step_back(member, draws);
        None
    }

    /// Undoes [`next`](Self::next) if the member has drawn nothing since. Else packets that open no
    /// flow would bring used ports round sooner.
    #[cold]
    pub(super) fn give_back<A: FlowFamily>(
        &self,
        cx: &Context,
        replies: &Replies<A>,
        (key, skipped): (&Key<A>, usize),
        member: &MemberCounters,
    ) {
        let latest = member.port_cursor.get().wrapping_sub(1);
        if self.key_at(latest, cx, replies).is_some_and(|drawn| drawn.tuple() == key.tuple()) {
            step_back(member, skipped + 1);
        }
    }

    /// Returns the key of the new flow's reverse entry, which no entry has.
    #[inline(never)]
    pub(super) fn take<A: FlowFamily, S: PacketSink>(
        &mut self,
        tracker: &mut Tracker<A, S>,
        replies: &Replies<A>,
        newcomer: Newcomer,
        target @ Target { counters, .. }: Target,
    ) -> Result<(Key<A>, Hash), DropReason> {
        const EXHAUSTED: DropReason = DropReason::NatPortsExhausted;
        let (cx, ran_out) = (*tracker.cx(), counters.ports_ran_out.get());
        let crowded = ran_out != 0 && cx.now.since(Millis(ran_out)) < CROWDED_MILLIS;
        let (probes, patience) =
            if crowded { (CROWDED_PROBES, CROWDED_PATIENCE) } else { (PROBES, PROBES) };

        let (workers, mut probed, mut victim) = (cx.steering.workers(), 0, None);
        for draw in 0..probes * workers {
            if victim.is_some() && draw >= patience * workers {
                break;
            }
            // A stretch of other workers' ports is no reason to leave the round.
            let in_order = probed < PROBES_IN_ORDER;
            let cursor = if in_order { self.advance(counters) } else { self.random.next_u64() };
            let Some(key) = self.key_at(cursor, &cx, replies) else { continue };
            probed += 1;
            let hash = tracker.flows.table.hash(&key);
            let Some(slot) = tracker.flows.table.find(&key, hash) else { return Ok((key, hash)) };
            let holder = Holder::of(tracker, slot, newcomer, counters.flows.get());
            victim = victim.into_iter().chain(holder).reduce(Holder::less_valued);
        }

        if !crowded {
            counters.ports_ran_out.set(if cx.now.0 == 0 { u32::MAX } else { cx.now.0 });
        }
        let slot =
            longest_closed(tracker, newcomer, target, replies).or(victim.map(|victim| victim.slot));
        let key = slot.and_then(|slot| tracker.flows.table.entry(slot)).ok_or(EXHAUSTED)?.key;
        slot.and_then(|slot| room::evict(tracker, slot, Shortage::NatPorts)).ok_or(EXHAUSTED)?;
        Ok((key, tracker.flows.table.hash(&key)))
    }

    /// `None` for a port that is not this worker's to use.
    #[inline(always)]
    fn key_at<A: FlowFamily>(&self, cursor: u64, cx: &Context, to: &Replies<A>) -> Option<Key<A>> {
        let (order, position) = (cursor >> 32, (cursor & 0xffff_ffff) as u32);
        let (turn, which) = (position / to.addresses.count, position % to.addresses.count);
        let port = self.permute(order | u64::from(which) << 32, (turn & 0xffff) as u16);
        let address = A::from_ip(*to.addresses.all.get(which as usize)?)?;
        let tuple = Tuple {
            source: to.backend,
            destination: Endpoint { address, port },
            protocol: to.protocol,
        };
        (NAT_PORTS.contains(&port) && cx.other_owner(&tuple).is_none()).then(|| Key::new(&tuple))
    }

    /// The member's cursor: which order in the high half, and how far in the low.
    #[inline(always)]
    fn advance(&mut self, counters: &MemberCounters) -> u64 {
        let cursor = match counters.port_cursor.get() {
            0 => u64::from(self.random.next_u32()) << 32,
            cursor => cursor,
        };
        counters.port_cursor.set(cursor.wrapping_add(1));
        cursor
    }

    /// A Feistel network, so each port comes once in a round.
    #[inline(always)]
    fn permute(&self, order: u64, position: u16) -> u16 {
        let key = mix(order ^ self.secret, 0x9e37_79b9_7f4a_7c15);
        let halves = (0..4).fold(position.to_le_bytes(), |[left, right], round| {
            let [noise, ..] = mix(key ^ (round << 8 | u64::from(right)), self.secret).to_le_bytes();
            [right, left ^ noise]
        });
        u16::from_le_bytes(halves)
    }
}

#[inline(always)]
fn step_back(MemberCounters { port_cursor, .. }: &MemberCounters, draws: usize) {
    port_cursor.set(port_cursor.get().wrapping_sub(draws as u64));
}

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "each half is taken in turn")]
fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    (product >> 64) as u64 ^ product as u64
}

/// An entry that holds a port, and could give it up.
#[derive(Clone, Copy)]
struct Holder {
    slot: Slot,
    class: Class,
    /// If it is open, how many flows its listener has on this backend.
    flows: u64,
    renew_at: Millis,
}

impl Holder {
    /// Listeners that share a backend share its ports, and none takes from one that has fewer.
    fn of<A: FlowFamily, S: PacketSink>(
        tracker: &Tracker<A, S>,
        slot: Slot,
        newcomer: Newcomer,
        own_flows: u64,
    ) -> Option<Self> {
        let class = tracker.flows.class(slot).filter(|&class| class != Class::Proven)?;
        let &Hot { member, renew_at, .. } = tracker.flows.table.hot(slot)?;
        if class.is_transient() {
            return Some(Self { slot, class, flows: 0, renew_at });
        }
        let flows = tracker.cx().target(member).map_or(u64::MAX, |of| of.counters.flows.get());
        (newcomer.is_open && flows >= own_flows).then_some(Self { slot, class, flows, renew_at })
    }

    fn less_valued(self, other: Self) -> Self {
        let [value, other_value] =
            [self, other].map(|of| (!of.class.is_transient(), Reverse(of.flows), of.class));
        let is_older = value == other_value && self.renew_at.is_before(other.renew_at);
        if value < other_value || is_older { self } else { other }
    }
}

/// The member's reverse entry that has rested longest.
#[cold]
fn longest_closed<A: FlowFamily, S: PacketSink>(
    tracker: &Tracker<A, S>,
    Newcomer { owner, .. }: Newcomer,
    Target { member, .. }: Target,
    replies: &Replies<A>,
) -> Option<Slot> {
    let oldest = [Class::RestingPort, Class::Closed].into_iter().filter_map(|class| {
        tracker.flows.oldest_first(owner, class).take(OLDEST_LOOKED_AT).find_map(|slot| {
            let entry = tracker.flows.table.entry(slot)?;
            let is_of_use = (entry.member, entry.mode()) == (member.handle, Mode::NatReverse)
                && replies.may_have(entry.key.tuple());
            is_of_use.then_some(Holder {
                slot,
                class: Class::Closed,
                flows: 0,
                renew_at: entry.state.renew_at,
            })
        })
    });
    oldest.reduce(Holder::less_valued).map(|holder| holder.slot)
}
