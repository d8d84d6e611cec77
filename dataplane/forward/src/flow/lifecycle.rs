//! How a flow opens, is kept alive and closes, as pure functions of the packets seen.

use super::{FlowState, Phase, ProxyHeader, SeenBy, state::SETTLE_MILLIS};
use crate::{
    Millis,
    wire::{
        Family, Segment, proxy_header,
        tcp_flags::{FIN, RST, SYN},
    },
};

/// How far past the backend's last acknowledgement a client's RST or FIN is believed. A FIN may
/// follow a whole send buffer, and alone it closes nothing.
const RESET_WINDOW: u32 = 1 << 20;
const FINISH_WINDOW: u32 = 1 << 24;
/// A challenged client may answer an acknowledgement that is a little old.
const WINDOW_BEHIND: u32 = 1 << 16;
/// How far a successor's packets may be from its last: an initial window, and later a large one.
const OPENING_REACH: u32 = 1 << 14;
const OPEN_REACH: u32 = 1 << 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Backend,
}

/// What a packet tells about its flow.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Observation {
    side: Side,
    flags: u8,
    /// `None` for UDP and for later fragments.
    pub(crate) sequence: Option<u32>,
    pub(crate) acknowledged: Option<u32>,
    pub(crate) payload_len: u32,
}

impl Observation {
    #[inline(always)]
    pub(crate) fn new<A: Family>(side: Side, segment: &Segment<A>, packet: &[u8]) -> Self {
        Self {
            side,
            flags: segment.flags,
            sequence: segment.sequence(packet),
            acknowledged: segment.acknowledgement(packet),
            payload_len: segment.tcp_payload_len(packet).unwrap_or(0),
        }
    }

    #[inline(always)]
    pub(crate) fn has(&self, flags: u8) -> bool {
        self.flags & flags != 0
    }

    /// The sequence number that follows it.
    #[inline(always)]
    fn end(&self) -> Option<u32> {
        let len = self.payload_len + u32::from(self.has(SYN | FIN));
        self.sequence.map(|sequence| sequence.wrapping_add(len))
    }
}

fn distance(a: u32, b: u32) -> u32 {
    a.wrapping_sub(b).cast_signed().unsigned_abs()
}

impl FlowState {
    /// The state after a flow's first packet.
    #[inline(always)]
    pub(crate) fn begin(first: &Observation, now: Millis) -> Self {
        let phase = if first.has(SYN) { Phase::Opening } else { Phase::Young };
        Self {
            phase,
            renew_at: now + phase.renewal_millis(0),
            seen_by: SeenBy::Us,
            guessed: false,
            started_at: now,
            proxy_header: ProxyHeader::None,
            client_initial: first.sequence.filter(|_| first.has(SYN)).unwrap_or(0),
            backend_initial: 0,
            client_next: first.end().unwrap_or(0),
            acknowledged: 0,
        }
    }

    /// Whether a client's SYN replaces this flow at once.
    pub(crate) fn yields_to(&self, syn: &Observation) -> bool {
        self.phase.is_over()
            || (self.phase.is_half_open() && syn.sequence != Some(self.client_initial))
    }

    /// In `nat`, whether a client's packet shows that it has seen the backend's SYN-ACK.
    pub(crate) fn is_answered_by(&self, packet: &Observation) -> bool {
        (self.phase == Phase::Answered || self.phase.is_established())
            && !packet.has(SYN | RST)
            && packet.acknowledged == Some(self.backend_initial.wrapping_add(1))
    }

    /// Whether a client's packet gives up on this flow's handshake.
    pub(crate) fn is_aborted_by(&self, packet: &Observation) -> bool {
        packet.has(RST) && packet.sequence == Some(self.client_initial.wrapping_add(1))
    }

    /// With direct return, whether a packet is of this successor. Only the client's numbers can tell.
    pub(crate) fn claims_from(&self, earlier: &Self, packet: &Observation) -> bool {
        let reach = if self.phase.is_half_open() { OPENING_REACH } else { OPEN_REACH };
        // The two streams may cross, but hardly in both directions at once.
        let gap = |flow: &Self, sequence| {
            let acknowledged = packet.acknowledged.filter(|_| flow.acknowledged != 0);
            let downstream = acknowledged.map_or(0, |number| distance(number, flow.acknowledged));
            distance(sequence, flow.client_next).saturating_add(downstream)
        };
        packet.sequence.is_some_and(|sequence| {
            distance(sequence, self.client_next) < reach
                && gap(self, sequence) < gap(earlier, sequence)
        })
    }

    #[inline(always)]
    pub(crate) fn is_header_pending(&self) -> bool {
        self.proxy_header == ProxyHeader::Pending
    }

    /// Whether a backend's acknowledgement falls short of the PROXY header's end.
    pub(crate) fn is_within_header(&self, acknowledged: u32) -> bool {
        (self.client_initial.wrapping_sub(acknowledged) as usize) < proxy_header::MAX_LEN
    }

    /// The next state where no handshake can be watched: direct return, and UDP.
    pub(crate) fn after_unverified(self, packet: &Observation, now: Millis, idle: u32) -> Self {
        use Phase::*;
        let advanced = Self {
            client_next: packet.end().unwrap_or(self.client_next),
            acknowledged: packet.acknowledged.unwrap_or(self.acknowledged),
            ..self
        };
        let repeats_fin = self.phase == ClientFinished && packet.end() == Some(self.client_next);
        if packet.has(RST) || (packet.has(FIN) && !repeats_fin) {
            // It is due at once, so that what follows is seen.
            return Self { phase: Closed, renew_at: now, seen_by: SeenBy::Us, ..advanced };
        }
        let next = match self.phase {
            Opening if packet.has(SYN) => Opening,
            Opening => Young,
            _ if packet.has(SYN) => return self,
            Closed => match self.reopened_by(packet, now) {
                Some(phase) => phase,
                None => return self,
            },
            _ if !self.is_due(now) => return advanced,
            ClientFinished => ClientFinished,
            _ => Established,
        };
        advanced.enter(next, now, idle)
    }

    /// With direct return, what a packet after the client's FIN or RST shows the flow to be.
    fn reopened_by(&self, packet: &Observation, now: Millis) -> Option<Phase> {
        // The close was blind if the client's stream is somewhere else.
        if self.client_next.wrapping_sub(packet.sequence?) > FINISH_WINDOW {
            return Some(Phase::Young);
        }
        let is_downloading =
            match packet.acknowledged?.wrapping_sub(self.acknowledged).cast_signed() {
                // Only the backend's FIN.
                1 => false,
                2.. => true,
                _ => !now.is_before(self.renew_at + SETTLE_MILLIS),
            };
        is_downloading.then_some(Phase::ClientFinished)
    }

    /// The next state of a TCP flow's reverse entry in `nat`, where both sides are seen.
    pub(crate) fn after_nat_tcp(mut self, packet: &Observation, now: Millis, idle: u32) -> Self {
        use Phase::*;
        let from_backend = packet.side == Side::Backend;
        if from_backend && let Some(acknowledged) = packet.acknowledged {
            self.acknowledged = acknowledged;
            // Before its SYN-ACK, a backend may be speaking of an earlier connection.
            let is_past_header = self.phase != Opening && !self.is_within_header(acknowledged);
            if self.is_header_pending() && is_past_header {
                self.proxy_header = ProxyHeader::Acknowledged;
            }
        }
        if self.phase.is_half_open() {
            self = self.shake_hands(packet);
            if self.phase != Established {
                return self.enter(self.phase, now, idle);
            }
        }
        // A sender who can't see the traffic doesn't know what the backend has acknowledged.
        let ahead =
            packet.sequence.map(|s| s.wrapping_sub(self.acknowledged).wrapping_add(WINDOW_BEHIND));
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
        self.enter(next, now, idle)
    }

    fn shake_hands(self, packet: &Observation) -> Self {
        let is_answered = self.phase == Phase::Answered;
        match (packet.side, packet.sequence, packet.acknowledged) {
            (Side::Backend, ..) if packet.has(RST) => Self { phase: Phase::Closed, ..self },
            (Side::Backend, Some(backend_initial), Some(_)) if packet.has(SYN) => {
                Self { phase: Phase::Answered, backend_initial, ..self }
            }
            // A backend that sends data has accepted an acknowledgement that we did not see.
            (Side::Backend, _, Some(_)) if is_answered && packet.payload_len > 0 => {
                Self { phase: Phase::Established, ..self }
            }
            (Side::Client, Some(sequence), _) if self.is_answered_by(packet) => {
                // Version 1 of flow sync doesn't say what a SYN-ACK acknowledged.
                let acknowledged =
                    if self.acknowledged == 0 { sequence } else { self.acknowledged };
                Self { phase: Phase::Established, acknowledged, ..self }
            }
            _ => self,
        }
    }
}
