//! How a listener chooses a backend for a new flow.

use std::{net::SocketAddr, sync::Arc};

use foldhash::HashMap;
use tenbin_slice::{Affinity, Balance, Protocol};

use super::{Counter, Handle, Members, recipe::Recipe};
use crate::{
    DropReason, maglev,
    wire::{
        Family, Tuple,
        quic::{self, ServerId},
    },
};

/// `leastFlows` compares all of a listener's backends up to this many, and otherwise a few.
const MOST_COMPARED: usize = 16;
const SAMPLED: usize = 3;

pub(crate) struct Balancer {
    pub(crate) balance: Balance,
    affinity: Affinity,
    pub(super) table: Arc<maglev::Table>,
    /// The backend behind each of the table's contenders; `None` refuses.
    contenders: Box<[Option<Handle>]>,
    /// With the contenders' weights.
    recipe: Arc<Recipe>,
    pub(crate) server_ids: Option<Box<ServerIds>>,
}

impl Balancer {
    pub(super) fn new(
        spec: &tenbin_slice::Listener,
        (recipe, table): (Arc<Recipe>, Arc<maglev::Table>),
        contenders: Box<[Option<Handle>]>,
        server_ids: Option<Box<ServerIds>>,
    ) -> Self {
        let (balance, affinity) = (spec.balance, spec.affinity);
        Self { balance, affinity, table, contenders, recipe, server_ids }
    }

    #[inline(always)]
    pub(crate) fn maglev(&self) -> Maglev<'_> {
        Maglev { slots: self.table.slots(), affinity: self.affinity, contenders: &self.contenders }
    }

    /// The backend with the fewest open flows for its weight. In a tie it is the slot's, so that
    /// chassis agree while they can.
    #[inline]
    pub(crate) fn least_flows(&self, members: &Members, slot: usize) -> Result<Handle, DropReason> {
        let (maglev, slots) = (self.maglev(), self.table.slots());
        let by_hash = maglev.backend_at(slot)?;
        let load = |contender: usize| {
            let (handle, (_, weight)) =
                ((*self.contenders.get(contender)?)?, self.recipe.shares.get(contender)?);
            Some((handle, members.open_flows(handle) + 1, u64::from(*weight)))
        };
        let lighter = |best @ (_, flows, weight),
                       next @ (_, other_flows, other_weight): (_, u64, u64)| {
            if other_flows.wrapping_mul(weight) < u64::wrapping_mul(flows, other_weight) {
                next
            } else {
                best
            }
        };
        let Some(first) = slots.winner(slot).and_then(load) else { return Ok(by_hash) };
        let count = self.contenders.len();
        let (best, ..) = if count <= MOST_COMPARED {
            (0..count).filter_map(load).fold(first, lighter)
        } else {
            // Neighbouring slots have unrelated winners, and mostly share a cache line.
            let sample = (1..=SAMPLED).filter_map(|distance| slots.winner(slot ^ distance));
            sample.filter_map(load).fold(first, lighter)
        };
        Ok(best)
    }
}

/// It is a copy, which a loop can keep in registers.
#[derive(Clone, Copy)]
pub(crate) struct Maglev<'a> {
    slots: maglev::Slots<'a>,
    affinity: Affinity,
    contenders: &'a [Option<Handle>],
}

impl Maglev<'_> {
    #[inline(always)]
    pub(crate) fn slot_for<A: Family>(self, tuple: &Tuple<A>) -> usize {
        self.slot_between(tuple.protocol, tuple.source.socket(), tuple.destination.socket())
    }

    #[inline(always)]
    pub(crate) fn slot_between(
        self,
        protocol: Protocol,
        client: SocketAddr,
        vip: SocketAddr,
    ) -> usize {
        self.slots.of(maglev::flow_hash(self.affinity, protocol, client, vip))
    }

    /// With `perPacket`, whose table has the backends in the order of their turns.
    #[inline(always)]
    pub(crate) fn next_slot(self, turn: &Counter) -> usize {
        let slot = usize::try_from(turn.get()).ok().filter(|&slot| slot < self.slots.len());
        turn.set(slot.unwrap_or(0) as u64 + 1);
        slot.unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn prefetch(self, slot: usize) {
        self.slots.prefetch(slot);
    }

    #[inline(always)]
    pub(crate) fn backend_at(self, slot: usize) -> Result<Handle, DropReason> {
        let winner = self.slots.winner(slot).and_then(|index| self.contenders.get(index));
        winner.ok_or(DropReason::NoBackend)?.ok_or(DropReason::Rejected)
    }
}

/// The backends that QUIC connection IDs may name.
pub(crate) struct ServerIds {
    pub(super) len: u8,
    /// Each with whether it takes new flows.
    pub(super) backends: HashMap<ServerId, (Handle, bool)>,
}

impl ServerIds {
    /// A client makes up its first ID, which may name a backend by chance. So a long header leads
    /// only to one that takes new flows.
    #[inline]
    pub(crate) fn named_in(&self, datagram: &[u8]) -> Option<Handle> {
        let &(handle, takes_new_flows) =
            self.backends.get(&ServerId::in_packet(datagram, self.len)?)?;
        (takes_new_flows || !quic::has_long_header(datagram)).then_some(handle)
    }
}
