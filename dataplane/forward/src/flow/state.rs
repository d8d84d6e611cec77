//! A flow's state, and how long each phase lasts.
//!
//! Until `renew_at`, a packet without SYN, FIN or RST is forwarded as it is. The first one after
//! that renews the flow.

use crate::Millis;

const HANDSHAKE_MILLIS: u32 = 20_000;
/// Linux's, so that a NAT port rests for as long as the backend remembers it.
const TIME_WAIT_MILLIS: u32 = 60_000;
/// Without a handshake to watch, a flow is established by traffic this long after its start.
const YOUNG_MILLIS: u32 = 1000;
/// Packets still under way when a flow closes must not revive it.
pub(super) const SETTLE_MILLIS: u32 = 1000;
/// Renewals come this many times in an idle timeout, which is therefore up to an eighth longer.
pub(super) const RENEWALS: u32 = 8;

/// Flow sync sends these by number, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
#[repr(u8)]
pub enum Phase {
    /// The client's SYN has passed.
    Opening,
    /// The backend's SYN-ACK has passed.
    Answered,
    /// UDP or direct return, with no traffic yet a second after its start.
    Young,
    Established,
    ClientFinished,
    BackendFinished,
    /// Comes back to life if the backend goes on talking.
    Reset,
    Closed,
}

impl Phase {
    #[inline(always)]
    pub(crate) fn is_half_open(self) -> bool {
        matches!(self, Self::Opening | Self::Answered)
    }

    #[inline(always)]
    pub(crate) fn is_established(self) -> bool {
        matches!(self, Self::Established | Self::ClientFinished | Self::BackendFinished)
    }

    #[inline(always)]
    pub(crate) fn is_over(self) -> bool {
        matches!(self, Self::Reset | Self::Closed)
    }

    /// From a packet to the next renewal.
    #[inline]
    pub(super) fn renewal_millis(self, idle_millis: u32) -> u32 {
        match self {
            Self::Opening | Self::Answered => 0,
            Self::Young => YOUNG_MILLIS,
            Self::Reset | Self::Closed => SETTLE_MILLIS,
            _ => idle_millis / RENEWALS,
        }
    }

    #[inline]
    pub(super) fn timeout_millis(self, idle_millis: u32) -> u32 {
        match self {
            Self::Opening | Self::Answered => HANDSHAKE_MILLIS,
            Self::Reset | Self::Closed => TIME_WAIT_MILLIS.min(idle_millis),
            _ => idle_millis,
        }
    }
}

/// Who last saw the flow's traffic. Flow sync sends these by number too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum SeenBy {
    Us,
    Peer,
    /// A peer that was lost, and may have seen more than it could say.
    Presumed,
}

/// How far a TCP flow's PROXY header has got. Also sent by number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, strum::FromRepr)]
#[repr(u8)]
pub enum ProxyHeader {
    #[default]
    None,
    Pending,
    Acknowledged,
}

/// Sequence numbers are the client's and the backend's own, whatever a PROXY header adds. Each is
/// 0 while it is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FlowState {
    pub(crate) phase: Phase,
    pub(crate) renew_at: Millis,
    pub(crate) seen_by: SeenBy,
    /// The flow may have begun on another chassis, with another backend.
    pub(crate) guessed: bool,
    pub(crate) started_at: Millis,
    pub(crate) proxy_header: ProxyHeader,
    /// Of the client's SYN.
    pub(crate) client_initial: u32,
    /// Of the backend's SYN-ACK, in `nat`.
    pub(crate) backend_initial: u32,
    /// With direct return, where the client's stream had got to when the slow path last saw it.
    pub(crate) client_next: u32,
    /// The latest acknowledgement from the side whose packets the entry matches.
    pub(crate) acknowledged: u32,
}

impl FlowState {
    /// When the flow's traffic was last noted.
    #[inline]
    pub(crate) fn seen_at(&self, idle_millis: u32) -> Millis {
        self.renew_at + self.phase.renewal_millis(idle_millis).wrapping_neg()
    }

    #[inline(always)]
    pub(crate) fn is_due(&self, now: Millis) -> bool {
        !now.is_before(self.renew_at)
    }

    #[inline]
    pub(crate) fn expires_at(&self, idle_millis: u32) -> Millis {
        self.renew_at + self.phase.timeout_millis(idle_millis)
    }

    /// Whether the flow is over, and its backend may still remember it.
    #[inline]
    pub(crate) fn holds_port(&self, now: Millis) -> bool {
        self.phase.is_over() && now.is_before(self.seen_at(0) + TIME_WAIT_MILLIS)
    }

    /// After traffic that this chassis has seen.
    #[inline]
    pub(crate) fn enter(self, phase: Phase, now: Millis, idle_millis: u32) -> Self {
        let renew_at = now + phase.renewal_millis(idle_millis);
        Self { phase, renew_at, seen_by: SeenBy::Us, ..self }
    }

    /// The forward entry takes over the flow's state, and keeps what its own side acknowledged.
    #[inline]
    pub(crate) fn following(self, leader: Self) -> Self {
        Self { acknowledged: self.acknowledged, ..leader }
    }
}
