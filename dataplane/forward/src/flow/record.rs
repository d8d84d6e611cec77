//! Flows as they leave a worker, and as they come to one.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::{Entry, FlowFamily, FlowState, Mode, Phase, ProxyHeader, SeenBy, merge};
use crate::Millis;

/// A copy of an entry, on its way between a worker and the control side. The
/// [tables](crate::Tables::describe) turn it into a flow, and back.
#[derive(Clone, Copy, Debug)]
pub struct FlowRecord(pub(crate) EitherEntry);

#[derive(Clone, Copy, Debug)]
pub(crate) enum EitherEntry {
    V4(Entry<Ipv4Addr>),
    V6(Entry<Ipv6Addr>),
}

impl FlowRecord {
    #[inline(always)]
    pub(crate) fn new<A: FlowFamily>(mut entry: Entry<A>) -> Self {
        if entry.mode() == Mode::NatForward {
            // That is the client's number, and a record has the backend's.
            entry.state.acknowledged = 0;
        }
        Self(A::wrap(entry))
    }

    #[inline]
    pub fn detail(&self) -> FlowDetail {
        let state = match &self.0 {
            EitherEntry::V4(entry) => &entry.state,
            EitherEntry::V6(entry) => &entry.state,
        };
        FlowDetail {
            started_at: state.started_at,
            client_initial: state.client_initial,
            backend_initial: state.backend_initial,
            client_next: state.client_next,
            acknowledged: state.acknowledged,
            proxy_header: state.proxy_header,
        }
    }

    /// Replaces what [`Tables::place`](crate::Tables::place) made of the flow's [`State`].
    #[inline]
    pub fn with_detail(mut self, detail: FlowDetail) -> Self {
        let (is_nat_tcp, state) = match &mut self.0 {
            EitherEntry::V4(entry) => (entry.is_nat_tcp(), &mut entry.state),
            EitherEntry::V6(entry) => (entry.is_nat_tcp(), &mut entry.state),
        };
        *state = FlowState {
            started_at: detail.started_at,
            client_initial: detail.client_initial,
            backend_initial: detail.backend_initial,
            client_next: detail.client_next,
            acknowledged: detail.acknowledged,
            proxy_header: if is_nat_tcp { detail.proxy_header } else { ProxyHeader::None },
            ..*state
        };
        self
    }
}

/// What a flow has besides its [`State`]. A sequence number is 0 while it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowDetail {
    pub started_at: Millis,
    /// Of the client's SYN.
    pub client_initial: u32,
    /// Of the backend's SYN-ACK, in `nat`.
    pub backend_initial: u32,
    /// With direct return, how far the client's stream had got.
    pub client_next: u32,
    /// The latest acknowledgement: the backend's in `nat`, and otherwise the client's.
    pub acknowledged: u32,
    pub proxy_header: ProxyHeader,
}

/// A flow's state as version 1 of flow sync has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    /// One of the [detail](FlowDetail)'s numbers: `client_initial` while opening,
    /// `backend_initial` when answered, and then `acknowledged` in `nat` or else `client_next`.
    pub sequence: u32,
    pub renew_at: Millis,
    pub witness: SeenBy,
    /// The flow may have begun on another chassis, with another backend.
    pub guessed: bool,
}

impl State {
    /// Whether peers have the flow outside a planned move.
    pub fn is_shared(&self, is_tcp: bool) -> bool {
        merge::is_shared(self.phase, self.guessed, is_tcp)
    }

    #[inline]
    pub(crate) fn of(mut state: FlowState, is_nat: bool) -> Self {
        let FlowState { phase, renew_at, seen_by, guessed, .. } = state;
        Self { phase, sequence: *sequence(&mut state, is_nat), renew_at, witness: seen_by, guessed }
    }

    #[inline]
    pub(crate) fn expand(self, is_nat: bool, idle_millis: u32) -> FlowState {
        let mut state = FlowState {
            phase: self.phase,
            renew_at: self.renew_at,
            seen_by: self.witness,
            guessed: self.guessed,
            started_at: Millis(0),
            proxy_header: ProxyHeader::None,
            client_initial: 0,
            backend_initial: 0,
            client_next: 0,
            acknowledged: 0,
        };
        state.started_at = state.seen_at(idle_millis);
        *sequence(&mut state, is_nat) = self.sequence;
        state
    }
}

#[inline]
fn sequence(state: &mut FlowState, is_nat: bool) -> &mut u32 {
    match state.phase {
        Phase::Opening => &mut state.client_initial,
        Phase::Answered => &mut state.backend_initial,
        _ if is_nat => &mut state.acknowledged,
        _ => &mut state.client_next,
    }
}
