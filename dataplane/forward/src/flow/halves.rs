//! The two halves in which an entry is stored.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{
    Class, Entry, FlowFamily, FlowState, Key, Mode, PendingReset, Phase, ProxyHeader, Role, SeenBy,
    Slot, list::Links,
};
use crate::{
    Millis,
    tables::Handle,
    wire::{Endpoint, Family},
};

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
        // An IPv4 address fits in the place of an IPv6 one.
        let foreign = entry.foreign.filter(|_| A::IS_V6).and_then(|at| A::from_u128(at.to_u128()));
        self.mapped_address = foreign.unwrap_or(entry.mapped.address);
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

    /// The same for an entry whose mapped address is of the other family. `apart` is that address's
    /// place if there is none here.
    #[inline(always)]
    pub(crate) fn foreign(&self, apart: Option<&u128>) -> Option<Endpoint<A::Other>> {
        let bits =
            if A::IS_V6 { self.mapped_address.to_u128() & u128::from(u32::MAX) } else { *apart? };
        Some(Endpoint { address: A::Other::from_u128(bits)?, port: self.key.gaps().1 })
    }
}

const GUESSED: u8 = 1;
const HAS_SUCCESSOR: u8 = 2;
const RESET_AT: u8 = 2;
const SEEN_BY_AT: u8 = 4;
const PROXY_HEADER_AT: u8 = 6;
// In the second byte.
const HEADER_ATTEMPTS: u8 = 0x3f;
const IS_FOREIGN: u8 = 0x40;
const IS_COUNTED: u8 = 0x80;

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
    more_flags: u8,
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
        more_flags: 0,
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
        self.more_flags = (entry.header_attempts & HEADER_ATTEMPTS)
            | (IS_FOREIGN * u8::from(entry.foreign.is_some()))
            | (IS_COUNTED * u8::from(entry.is_counted));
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
    pub(super) fn mark_counted(&mut self) {
        self.more_flags |= IS_COUNTED;
    }

    #[inline(always)]
    pub(super) fn is_foreign(&self) -> bool {
        self.more_flags & IS_FOREIGN != 0
    }

    /// Without any foreign address.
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
            foreign: None,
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
            header_attempts: self.more_flags & HEADER_ATTEMPTS,
            is_counted: self.more_flags & IS_COUNTED != 0,
        }
    }
}
