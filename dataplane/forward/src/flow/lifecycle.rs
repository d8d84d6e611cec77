//! How a flow is proven, kept alive and closed, as pure functions of the packets seen.
//!
//! Most packets never come here. Until `renew_at`, one without SYN, FIN or RST is forwarded as it
//! is; the first one after that renews the flow.

use super::Side;
use crate::{
    Millis,
    wire::{
        Family, Segment,
        tcp_flags::{FIN, RST, SYN},
    },
};

const HANDSHAKE_MILLIS: u32 = 20_000;
/// Linux's TIME-WAIT, so that a NAT port rests for as long as the backend remembers it.
const CLOSED_MILLIS: u32 = 60_000;
/// Without a handshake to watch, a flow is proven by traffic this long after its start.
const PROOF_MILLIS: u32 = 1000;
/// Packets still under way when a flow closes must not revive it.
const SETTLE_MILLIS: u32 = 1000;
/// How far past the backend's last acknowledgement a client's RST or FIN is believed. A FIN may
/// follow a whole send buffer, and alone it closes nothing.
const RESET_WINDOW: u32 = 1 << 20;
const FINISH_WINDOW: u32 = 1 << 24;
/// A challenged client may answer an acknowledgement that is a little old.
const WINDOW_BEHIND: u32 = 1 << 16;

/// Flow sync sends these by number, so new ones go at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr, strum::IntoStaticStr)]
#[strum(serialize_all = "camelCase")]
#[repr(u8)]
pub enum Phase {
    /// The client's SYN has passed; `sequence` is its number.
    Opening,
    /// The backend's SYN-ACK has passed; in its twin, `sequence` is that packet's number.
    Answered,
    /// Carrying traffic that nothing has proven real yet.
    Young,
    /// From here on, in a backend's twin, `sequence` is its latest acknowledgement.
    Established,
    ClientFinished,
    BackendFinished,
    /// Comes back to life if the backend goes on talking.
    Reset,
    /// With direct return, `sequence` is where the client's stream ended.
    Closed,
}

/// Who last saw the flow's traffic. Flow sync sends these by number too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Witness {
    Us,
    Peer,
    /// A peer that was lost, and may have seen more than it could say.
    Presumed,
}

/// What a packet tells about its flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    side: Side,
    flags: u8,
    /// `None` for UDP and for later fragments.
    sequence: Option<u32>,
    acknowledged: Option<u32>,
    payload_len: u32,
}

impl Report {
    #[inline]
    pub(crate) fn new<A: Family>(side: Side, segment: &Segment<A>, packet: &[u8]) -> Self {
        Self {
            side,
            flags: segment.flags,
            sequence: segment.sequence(packet),
            acknowledged: segment.acknowledgement(packet),
            payload_len: segment.tcp_payload_len(packet).unwrap_or(0),
        }
    }

    fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub phase: Phase,
    pub sequence: u32,
    pub renew_at: Millis,
    pub witness: Witness,
    /// The flow may have begun on another chassis, with another backend.
    pub guessed: bool,
}

impl State {
    pub(crate) const VACANT: Self = Self {
        phase: Phase::Closed,
        sequence: 0,
        renew_at: Millis(0),
        witness: Witness::Us,
        guessed: false,
    };
    /// Renewals come this many times in an idle timeout, which is therefore up to an eighth longer.
    pub(super) const RENEWALS: u32 = 8;

    /// The state after a flow's first packet.
    #[inline]
    pub(crate) fn begin(first: &Report, now: Millis, guessed: bool) -> Self {
        let phase = if first.has(SYN) { Phase::Opening } else { Phase::Young };
        Self { sequence: first.sequence.unwrap_or(0), guessed, ..Self::VACANT }.enter(phase, now, 0)
    }

    /// When the flow's traffic was last noted.
    pub(super) fn seen_at(&self, idle_millis: u32) -> Millis {
        self.renew_at + self.phase.undisturbed_millis(idle_millis).wrapping_neg()
    }

    /// Proven flows are never evicted.
    #[inline(always)]
    pub(crate) fn is_proven(&self) -> bool {
        matches!(self.phase, Phase::Established | Phase::ClientFinished | Phase::BackendFinished)
    }

    #[inline(always)]
    pub(crate) fn is_due(&self, now: Millis) -> bool {
        !now.is_before(self.renew_at)
    }

    #[inline]
    pub(crate) fn expires_at(&self, idle_millis: u32) -> Millis {
        self.renew_at + self.timeout(idle_millis)
    }

    #[inline]
    pub(super) fn timeout(&self, idle_millis: u32) -> u32 {
        match self.phase {
            Phase::Opening | Phase::Answered => HANDSHAKE_MILLIS,
            Phase::Reset | Phase::Closed => CLOSED_MILLIS.min(idle_millis),
            _ => idle_millis,
        }
    }

    /// Whether a client's SYN starts a new connection. Otherwise it is a retransmission, or a
    /// blind one that the backend will challenge.
    pub(crate) fn yields_to(&self, syn: &Report) -> bool {
        match self.phase {
            Phase::Opening | Phase::Answered => syn.sequence != Some(self.sequence),
            Phase::Reset | Phase::Closed => true,
            _ => false,
        }
    }

    /// For a backend's packets that are not [due](Self::is_due), and so past the handshake.
    #[inline(always)]
    pub(crate) fn note_acknowledged(&mut self, acknowledged: u32) {
        self.sequence = acknowledged;
    }

    /// The client's twin takes over the flow's state, and keeps its own sequence number.
    pub(crate) fn following(self, leader: Self) -> Self {
        Self { sequence: self.sequence, ..leader }
    }

    /// The next state where no handshake can be watched: direct return, and UDP.
    pub(crate) fn after_unwatched(self, packet: &Report, now: Millis, idle_millis: u32) -> Self {
        if packet.has(FIN | RST) {
            let end = packet.sequence.unwrap_or(0).wrapping_add(packet.payload_len);
            let sequence = end.wrapping_add(packet.has(FIN).into());
            return Self {
                phase: Phase::Closed,
                sequence,
                renew_at: now,
                witness: Witness::Us,
                ..self
            };
        }
        let next = match self.phase {
            Phase::Opening if packet.has(SYN) => Phase::Opening,
            Phase::Opening => Phase::Young,
            // The close was blind if the client's stream is somewhere else.
            Phase::Closed => match packet.sequence {
                Some(sequence) if self.sequence.wrapping_sub(sequence) > FINISH_WINDOW => {
                    Phase::Young
                }
                _ => return Self { renew_at: now, ..self },
            },
            _ if packet.has(SYN) || !self.is_due(now) => return self,
            _ => Phase::Established,
        };
        self.enter(next, now, idle_millis)
    }

    /// The next state of a TCP flow's backend twin in `nat`, where both sides are seen.
    pub(crate) fn after_watched(mut self, packet: &Report, now: Millis, idle_millis: u32) -> Self {
        use Phase::*;
        let from_backend = packet.side == Side::Backend;
        if matches!(self.phase, Opening | Answered) {
            self = self.shake_hands(packet);
            if self.phase != Established {
                return self.enter(self.phase, now, idle_millis);
            }
        }
        if from_backend && let Some(acknowledged) = packet.acknowledged {
            self.sequence = acknowledged;
        }
        // A sender who can't see the traffic doesn't know what the backend has acknowledged.
        let ahead =
            packet.sequence.map(|s| s.wrapping_sub(self.sequence).wrapping_add(WINDOW_BEHIND));
        let believed = |flag, window| {
            packet.has(flag) && (from_backend || ahead.is_some_and(|ahead| ahead < window))
        };
        let finishes = believed(FIN, FINISH_WINDOW);
        let next = match (self.phase, packet.side) {
            (Closed, _) => Closed,
            _ if believed(RST, RESET_WINDOW) => Reset,
            (Established, Side::Client) if finishes => ClientFinished,
            (Established, Side::Backend) if finishes => BackendFinished,
            (ClientFinished, Side::Backend) | (BackendFinished, Side::Client) if finishes => Closed,
            (Reset, _) if !self.is_due(now) => return self,
            (Reset, Side::Backend) if !finishes => Established,
            (Reset, _) => return Self { renew_at: now, ..self },
            (phase, _) => phase,
        };
        self.enter(next, now, idle_millis)
    }

    fn shake_hands(self, packet: &Report) -> Self {
        let answered = self.phase == Phase::Answered;
        let (phase, sequence) = match (packet.side, packet.sequence, packet.acknowledged) {
            (Side::Backend, ..) if packet.has(RST) => (Phase::Closed, 0),
            (Side::Backend, Some(sequence), Some(_)) if packet.has(SYN) => {
                (Phase::Answered, sequence)
            }
            // A backend that sends data has accepted an acknowledgement that we did not see.
            (Side::Backend, _, Some(acknowledged)) if answered && packet.payload_len > 0 => {
                (Phase::Established, acknowledged)
            }
            (Side::Client, Some(sequence), Some(acknowledged))
                if answered
                    && !packet.has(SYN | RST)
                    && acknowledged == self.sequence.wrapping_add(1) =>
            {
                (Phase::Established, sequence)
            }
            _ => return self,
        };
        Self { phase, sequence, ..self }
    }

    #[inline]
    fn enter(self, phase: Phase, now: Millis, idle_millis: u32) -> Self {
        let renew_at = now + phase.undisturbed_millis(idle_millis);
        Self { phase, renew_at, witness: Witness::Us, ..self }
    }
}

impl Phase {
    #[inline]
    fn undisturbed_millis(self, idle_millis: u32) -> u32 {
        match self {
            Self::Opening | Self::Answered => 0,
            Self::Young => PROOF_MILLIS,
            Self::Reset | Self::Closed => SETTLE_MILLIS,
            _ => idle_millis / State::RENEWALS,
        }
    }
}
