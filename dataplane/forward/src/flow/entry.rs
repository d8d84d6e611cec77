//! One direction of a flow, and the two halves in which it is stored.
//!
//! A direct-return flow is one entry. A NAT flow has a forward entry for the client's packets and a
//! reverse entry for the backend's, each at the worker that owns its tuple. The reverse entry
//! reserves the NAT port and decides the flow's state, and the forward entry follows it.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{
    Class, FlowFamily, FlowState, Key, Phase, ProxyHeader, SeenBy, Side, Slot, list::Links,
};
use crate::{
    Millis,
    tables::{Handle, Translation},
    wire::Endpoint,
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
    pub(crate) state: FlowState,
    /// Another connection on this tuple may be under the [successor](Key::successor) key.
    pub(crate) has_successor: bool,
    pub(crate) reset: PendingReset,
    /// How often a timer has been started or the client asked, to get the PROXY header through.
    pub(crate) header_attempts: u8,
}

impl<A: FlowFamily> Entry<A> {
    #[inline(always)]
    pub(crate) fn new(
        key: Key<A>,
        mode: Mode,
        member: Handle,
        mapped: Endpoint<A>,
        state: FlowState,
    ) -> Self {
        Self {
            key,
            role: Role::Flow(mode),
            member,
            mapped,
            state,
            has_successor: false,
            reset: PendingReset::None,
            header_attempts: 0,
        }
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
    pub(crate) fn client(&self) -> Endpoint<A> {
        if self.side() == Side::Client { self.key.tuple().source } else { self.mapped }
    }

    /// In `nat`, what the backend takes for the client.
    #[inline(always)]
    pub(crate) fn nat_endpoint(&self) -> Endpoint<A> {
        if self.side() == Side::Client { self.mapped } else { self.key.tuple().destination }
    }

    /// The NAT flow's other entry, with this one's state.
    #[inline(always)]
    pub(crate) fn opposite(&self, translation: Translation) -> Self {
        let tuple = self.key.tuple();
        let key = Key::new(&translation.of(&tuple, self.mode(), self.mapped).reversed());
        let (mode, mapped) = match self.side() {
            Side::Client => (Mode::NatReverse, tuple.source),
            Side::Backend => (Mode::NatForward, tuple.destination),
        };
        Self::new(key, mode, self.member, mapped, FlowState { acknowledged: 0, ..self.state })
    }

    /// For two entries of one tuple.
    pub(crate) fn is_same_flow(&self, other: &Self) -> bool {
        (self.role, self.member, self.mapped) == (other.role, other.member, other.mapped)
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

/// All that a routine packet needs.
#[derive(Clone, Copy)]
#[repr(C, align(32))]
pub(crate) struct Hot<A: FlowFamily> {
    /// Its gaps hold the [mode](Self::mode) and the mapped port.
    pub(super) key: Key<A>,
    pub(crate) member: Handle,
    pub(crate) renew_at: Millis,
    mapped_address: A,
    pub(super) acknowledged: A::SpareWord,
}

const _: () = assert!(size_of::<Hot<Ipv4Addr>>() == 32 && size_of::<Hot<Ipv6Addr>>() == 64);

impl<A: FlowFamily> Hot<A> {
    pub(super) const ACKNOWLEDGED_IS_APART: bool = size_of::<A::SpareWord>() == 0;

    pub(super) fn vacant() -> Self {
        Self {
            key: Key::NONE,
            member: Handle::NONE,
            renew_at: Millis(0),
            mapped_address: A::UNSPECIFIED,
            acknowledged: Default::default(),
        }
    }

    /// All but the acknowledgement.
    #[inline(always)]
    pub(super) fn set(&mut self, entry: &Entry<A>) {
        let mode = if entry.is_routine() { entry.mode() as u8 } else { 0 };
        self.key = entry.key;
        self.key.set_gaps(mode, entry.mapped.port);
        (self.member, self.renew_at) = (entry.member, entry.state.renew_at);
        self.mapped_address = entry.mapped.address;
    }

    /// `None` while every packet must take the slow path.
    #[inline(always)]
    pub(crate) fn mode(&self) -> Option<Mode> {
        Mode::from_repr(self.key.gaps().0)
    }

    /// The same as a number, with 0 for `None`.
    #[inline(always)]
    pub(crate) fn mode_number(&self) -> u8 {
        self.key.gaps().0
    }

    #[inline(always)]
    pub(super) fn is_vacant(&self) -> bool {
        self.key.protocol() == 0
    }

    /// `apart` is its place if there is none here.
    #[inline(always)]
    pub(crate) fn note_acknowledged(&mut self, apart: Option<&mut u32>, number: u32) {
        if let Some(word) = self.acknowledged.as_mut().first_mut().or(apart) {
            *word = number;
        }
    }

    #[inline(always)]
    pub(crate) fn mapped(&self) -> Endpoint<A> {
        Endpoint { address: self.mapped_address, port: self.key.gaps().1 }
    }
}

const GUESSED: u8 = 1;
const HAS_SUCCESSOR: u8 = 2;
const RESET_AT: u8 = 2;
const SEEN_BY_AT: u8 = 4;
const PROXY_HEADER_AT: u8 = 6;

/// What only changes of state read.
#[derive(Clone, Copy)]
#[repr(align(32))]
pub(super) struct Cold {
    /// Among its account's entries of the same class.
    pub(super) links: Links,
    /// See [`prefetch`](super::prefetch).
    pub(super) follower: Slot,
    account_and_class: u32,
    role: Role,
    phase: Phase,
    header_attempts: u8,
    flags: u8,
    started_at: Millis,
    client_initial: u32,
    /// `nat` has no use for the one, nor direct return for the other.
    backend_initial_or_client_next: u32,
}

const _: () = assert!(size_of::<Cold>() == 32);

impl Cold {
    pub(super) const VACANT: Self = Self {
        links: Links::NONE,
        follower: Slot(0),
        account_and_class: 0,
        role: Role::RestingPort,
        phase: Phase::Closed,
        header_attempts: 0,
        flags: 0,
        started_at: Millis(0),
        client_initial: 0,
        backend_initial_or_client_next: 0,
    };

    #[inline(always)]
    pub(super) fn account(&self) -> u32 {
        self.account_and_class >> u8::BITS
    }

    #[inline(always)]
    pub(super) fn class(&self) -> Class {
        Class::from_repr(self.account_and_class.to_le_bytes()[0]).unwrap_or(Class::Proven)
    }

    #[inline(always)]
    pub(super) fn set_account(&mut self, account: u32, class: Class) {
        self.account_and_class = account << u8::BITS | class as u32;
    }

    /// See [`Entry::has_ended`].
    #[inline(always)]
    pub(super) fn has_ended(&self) -> bool {
        self.role == Role::RestingPort || self.flags >> RESET_AT & 3 != 0
    }

    /// Leaves its place in its account alone.
    #[inline(always)]
    pub(super) fn set<A: FlowFamily>(&mut self, entry: &Entry<A>) {
        let state = &entry.state;
        (self.role, self.phase) = (entry.role, state.phase);
        self.header_attempts = entry.header_attempts;
        self.flags = (GUESSED * u8::from(state.guessed))
            | (HAS_SUCCESSOR * u8::from(entry.has_successor))
            | (entry.reset as u8) << RESET_AT
            | (state.seen_by as u8) << SEEN_BY_AT
            | (state.proxy_header as u8) << PROXY_HEADER_AT;
        (self.started_at, self.client_initial) = (state.started_at, state.client_initial);
        self.backend_initial_or_client_next =
            if entry.is_nat() { state.backend_initial } else { state.client_next };
    }

    #[inline(always)]
    pub(super) fn join<A: FlowFamily>(&self, hot: &Hot<A>, acknowledged: u32) -> Entry<A> {
        let number = self.backend_initial_or_client_next;
        let is_direct = self.role == Role::Flow(Mode::DirectReturn);
        let (backend_initial, client_next) = if is_direct { (0, number) } else { (number, 0) };
        Entry {
            key: hot.key,
            role: self.role,
            member: hot.member,
            mapped: hot.mapped(),
            state: FlowState {
                phase: self.phase,
                renew_at: hot.renew_at,
                seen_by: SeenBy::from_repr(self.flags >> SEEN_BY_AT & 3)
                    .unwrap_or(SeenBy::Presumed),
                guessed: self.flags & GUESSED != 0,
                started_at: self.started_at,
                proxy_header: ProxyHeader::from_repr(self.flags >> PROXY_HEADER_AT)
                    .unwrap_or_default(),
                client_initial: self.client_initial,
                backend_initial,
                client_next,
                acknowledged,
            },
            has_successor: self.flags & HAS_SUCCESSOR != 0,
            reset: PendingReset::from_repr(self.flags >> RESET_AT & 3).unwrap_or_default(),
            header_attempts: self.header_attempts,
        }
    }
}
