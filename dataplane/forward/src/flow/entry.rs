//! One direction of a flow.
//!
//! A direct-return flow is one entry. A NAT flow has a forward entry for the client's packets and a
//! reverse entry for the backend's, each at the worker that owns its tuple. The reverse entry
//! reserves the NAT port and decides the flow's state, and the forward entry follows it. With
//! `translateFamily` the two may be in different families' tables.

use std::net::SocketAddr;

use super::{FlowFamily, FlowState, Key, SeenBy, Side};
use crate::{
    tables::{Handle, Translation},
    wire::{Endpoint, Family},
};

/// What is done to the packets that match an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Mode {
    DirectReturn = 1,
    NatForward,
    NatReverse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Flow(Mode),
    /// What is left of a reverse entry while the backend may still hold its port in TIME-WAIT.
    RestingPort,
}

/// For an entry whose flow has ended, and which stays only to reset the side that it matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum PendingReset {
    #[default]
    None,
    /// It waits for the budget.
    Due,
    /// The host was asked at `renew_at` which number it expects.
    Probed,
    /// The host has said so since the flow ended.
    Exact,
}

/// Both halves, put together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry<A: FlowFamily> {
    pub(crate) key: Key<A>,
    pub(crate) role: Role,
    pub(crate) member: Handle,
    /// What `nat` needs besides the key and the member: in a forward entry the NAT address and
    /// port, and in a reverse entry the client.
    pub(crate) mapped: Endpoint<A>,
    /// In place of the mapped address, where that is of the other family.
    pub(crate) foreign: Option<A::Other>,
    pub(crate) state: FlowState,
    /// Another connection on this tuple may be under the [successor](Key::successor) key.
    pub(crate) has_successor: bool,
    pub(crate) reset: PendingReset,
    /// How often a timer has been started or the client asked, to get the PROXY header through.
    pub(crate) header_attempts: u8,
    /// Whether it counts against its source's `perSource.maxFlows`.
    pub(crate) is_counted: bool,
}

impl<A: FlowFamily> Entry<A> {
    #[inline(always)]
    pub(crate) fn new(
        key: Key<A>,
        mode: Mode,
        member: Handle,
        mapped: Endpoint<impl Family>,
        state: FlowState,
    ) -> Self {
        let (mapped, foreign) = Self::parts_of(mapped.socket());
        Self {
            key,
            role: Role::Flow(mode),
            member,
            mapped,
            foreign,
            state,
            has_successor: false,
            reset: PendingReset::None,
            header_attempts: 0,
            is_counted: false,
        }
    }

    #[inline(always)]
    fn parts_of(mapped: SocketAddr) -> (Endpoint<A>, Option<A::Other>) {
        let address = A::from_ip(mapped.ip()).unwrap_or(A::UNSPECIFIED);
        (Endpoint { address, port: mapped.port() }, A::Other::from_ip(mapped.ip()))
    }

    #[inline(always)]
    pub(crate) fn map_to(&mut self, mapped: SocketAddr) {
        (self.mapped, self.foreign) = Self::parts_of(mapped);
    }

    #[inline(always)]
    pub(crate) fn foreign_endpoint(&self) -> Option<Endpoint<A::Other>> {
        Some(Endpoint { address: self.foreign?, port: self.mapped.port })
    }

    #[inline(always)]
    fn mapped_socket(&self) -> SocketAddr {
        self.foreign_endpoint().map_or(self.mapped.socket(), Endpoint::socket)
    }

    #[inline(always)]
    pub(crate) fn mode(&self) -> Mode {
        match self.role {
            Role::Flow(mode) => mode,
            Role::RestingPort => Mode::NatReverse,
        }
    }

    /// Whose packets it matches.
    #[inline(always)]
    pub(crate) fn side(&self) -> Side {
        if self.mode() == Mode::NatReverse { Side::Backend } else { Side::Client }
    }

    #[inline(always)]
    pub(crate) fn is_nat(&self) -> bool {
        self.mode() != Mode::DirectReturn
    }

    /// Whether both sides of a handshake are seen, which alone proves a flow.
    #[inline(always)]
    pub(crate) fn is_nat_tcp(&self) -> bool {
        self.is_nat() && self.key.is_tcp()
    }

    /// Whether this is the entry that decides its flow's state.
    #[inline(always)]
    pub(crate) fn leads(&self) -> bool {
        matches!(self.role, Role::Flow(Mode::DirectReturn | Mode::NatReverse))
    }

    #[inline(always)]
    pub(crate) fn client(&self) -> SocketAddr {
        if self.side() == Side::Client {
            self.key.tuple().source.socket()
        } else {
            self.mapped_socket()
        }
    }

    /// In `nat`, what the backend takes for the client.
    #[inline(always)]
    pub(crate) fn nat(&self) -> Option<SocketAddr> {
        match self.mode() {
            Mode::DirectReturn => None,
            Mode::NatForward => Some(self.mapped_socket()),
            Mode::NatReverse => Some(self.key.tuple().destination.socket()),
        }
    }

    /// How far into its listener's range the flow's port is, given where that starts at each end.
    #[inline(always)]
    pub(crate) fn port_offset(&self, at_vip: u16, at_backend: u16) -> u16 {
        match self.side() {
            Side::Client => self.key.tuple().destination.port.wrapping_sub(at_vip),
            Side::Backend => self.key.tuple().source.port.wrapping_sub(at_backend),
        }
    }

    /// The NAT flow's other entry, with this one's state. `mapped` is this one's, in either family.
    #[inline(always)]
    pub(crate) fn opposite<B: FlowFamily>(
        &self,
        translation: Translation,
        mapped: Endpoint<B>,
    ) -> Entry<B> {
        let tuple = self.key.tuple();
        let key = Key::new(&translation.of(&tuple, self.mode(), mapped).reversed());
        let (mode, mapped) = match self.side() {
            Side::Client => (Mode::NatReverse, tuple.source),
            Side::Backend => (Mode::NatForward, tuple.destination),
        };
        Entry::new(key, mode, self.member, mapped, FlowState { acknowledged: 0, ..self.state })
    }

    /// For two entries of one tuple.
    pub(crate) fn is_same_flow(&self, other: &Self) -> bool {
        (self.role, self.member, self.mapped, self.foreign)
            == (other.role, other.member, other.mapped, other.foreign)
    }

    /// Where it is if another flow has its key.
    pub(crate) fn second_key(&self) -> Key<A> {
        if self.key.is_tcp() { self.key.successor() } else { self.key.toward(self.member) }
    }

    /// Whether it stays only to hold a port or to send a reset.
    #[inline(always)]
    pub(crate) fn has_ended(&self) -> bool {
        self.role == Role::RestingPort || self.reset != PendingReset::None
    }

    /// Whether packets without SYN, FIN or RST can pass unexamined until the flow is due.
    #[inline(always)]
    pub(crate) fn is_routine(&self) -> bool {
        // Its first packet here makes this the chassis that must tell its ends when it is dropped.
        let is_copy = self.is_nat_tcp() && self.state.seen_by != SeenBy::Us;
        let is_contested = self.has_successor || self.key.is_successor();
        !(is_copy || is_contested || self.has_ended() || self.state.is_header_pending())
    }
}
