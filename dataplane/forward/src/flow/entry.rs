//! One direction of a flow.
//!
//! A direct-return flow is one entry. A NAT flow is twins, one for each side's packets, each at
//! the owner of its own tuple. The backend's twin reserves the NAT port and decides the flow's
//! state; the client's twin follows it by [`Note`]s.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Report, State};
use crate::{
    tables::{Handle, Member},
    wire::{Endpoint, Family, Tuple},
};

/// Whose packets an entry matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Backend,
}

/// The VIP, the backend and the protocol are the member's, so the entry doesn't repeat them, and
/// the entries of a removed member match nothing.
#[derive(Clone, Copy, Debug)]
#[repr(align(32))]
pub(crate) struct Entry<A> {
    pub(crate) client: Endpoint<A>,
    /// Unspecified with direct return.
    pub(crate) nat: Endpoint<A>,
    pub(crate) member: Handle,
    pub(crate) side: Side,
    pub(crate) state: State,
    /// The table's: a copy of its lane's tag.
    pub(crate) tag: u16,
}

const _: () = assert!(size_of::<Entry<Ipv4Addr>>() == 32 && size_of::<Entry<Ipv6Addr>>() == 64);

impl<A: Family> Entry<A> {
    pub(crate) const VACANT: Self = Self {
        client: Endpoint::UNSPECIFIED,
        nat: Endpoint::UNSPECIFIED,
        member: Handle::NONE,
        side: Side::Client,
        state: State::VACANT,
        tag: 0,
    };

    /// The tuple of the packets that arrive for this entry.
    #[inline(always)]
    pub(crate) fn tuple(&self, member: &Member) -> Option<Tuple<A>> {
        let service = &member.service;
        let endpoint = |address, port| Some(Endpoint { address: A::from_ip(address)?, port });
        let (source, destination) = match self.side {
            Side::Client => (self.client, endpoint(service.address, service.port)?),
            Side::Backend => (endpoint(member.address, member.port)?, self.nat),
        };
        Some(Tuple { source, destination, protocol: service.protocol })
    }

    /// The same as comparing with [`tuple`](Self::tuple), without building it.
    #[inline(always)]
    pub(crate) fn matches(&self, member: &Member, tuple: &Tuple<A>) -> bool {
        let service = &member.service;
        let is = |end: Endpoint<A>, address, port| {
            A::from_ip(address) == Some(end.address) && end.port == port
        };
        tuple.protocol == service.protocol
            && match self.side {
                Side::Client => {
                    tuple.source == self.client
                        && is(tuple.destination, service.address, service.port)
                }
                Side::Backend => {
                    tuple.destination == self.nat && is(tuple.source, member.address, member.port)
                }
            }
    }

    /// The tuple with which a NAT flow's packets leave.
    #[inline(always)]
    pub(crate) fn translated(&self, member: &Member) -> Option<Tuple<A>> {
        self.twin().tuple(member).map(Tuple::reversed)
    }

    #[inline(always)]
    pub(crate) fn twin(&self) -> Self {
        let side = if self.side == Side::Client { Side::Backend } else { Side::Client };
        Self { side, ..*self }
    }

    /// Whether this is the entry that decides its flow's state.
    pub(crate) fn leads(&self) -> bool {
        self.side == Side::Backend || self.nat.port == 0
    }

    pub(crate) fn is_same_flow(&self, other: &Self) -> bool {
        (self.client, self.nat, self.member) == (other.client, other.nat, other.member)
    }
}

/// A copy of an entry, on its way between a worker and the control side. The
/// [tables](crate::Tables::describe) turn it into a flow, and back.
#[derive(Clone, Copy, Debug)]
pub struct Pin(pub(crate) Twin);

#[derive(Clone, Copy, Debug)]
pub(crate) enum Twin {
    V4(Entry<Ipv4Addr>),
    V6(Entry<Ipv6Addr>),
}

/// Word for one twin from the other. A lost note is made good by the next packet's.
#[derive(Clone, Copy)]
pub(crate) struct Note<A> {
    pub(crate) from: Entry<A>,
    pub(crate) event: Event,
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    ClientSent(Report),
    /// The sender's state is the flow's.
    Moved,
    /// The sender's state is a peer's, and the recipient may not exist yet.
    Adopted,
    Removed,
}
