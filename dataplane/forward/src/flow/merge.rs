//! Which flows a peer is told of, and whose word counts when two chassis differ.

use super::{
    FlowState,
    Phase::{self, *},
    SeenBy,
    state::RENEWALS,
};
use crate::Millis;

/// Our own record may look this much newer when a peer passes it back.
const ECHO_MILLIS: u32 = 1000;

/// Whether peers have a flow outside a planned move. A direct-return connection counts from the end
/// of its handshake, since it may fall silent at once.
#[inline]
pub(super) fn is_shared(phase: Phase, guessed: bool, is_tcp: bool) -> bool {
    phase.is_established() || phase.is_over() || (phase == Young && is_tcp && !guessed)
}

impl FlowState {
    #[inline]
    pub(crate) fn is_shared(&self, is_tcp: bool) -> bool {
        is_shared(self.phase, self.guessed, is_tcp)
    }

    /// Whether this state, which follows `old`, is worth a record. Some flows are renewed by every
    /// packet, so renewals count once in each period.
    #[inline]
    pub(crate) fn is_news_after(&self, old: &Self, idle_millis: u32) -> bool {
        let period = (self.phase.timeout_millis(idle_millis) / RENEWALS).max(1);
        (self.phase, self.proxy_header) != (old.phase, old.proxy_header)
            || self.renew_at.0 / period != old.renew_at.0 / period
    }

    /// Whether a peer's record is a later state of the flow that is `held`.
    pub(crate) fn updates(&self, held: &Self, idle_millis: u32) -> bool {
        let is_echo = self.seen_by == SeenBy::Peer && held.seen_by == SeenBy::Us;
        let margin = if is_echo { ECHO_MILLIS } else { 0 };
        let is_newer = !self.seen_at(idle_millis).is_before(held.seen_at(idle_millis) + margin);
        let progress =
            |phase: Phase| [Opening, Answered].iter().take_while(|&&p| p != phase).count();
        let (ends, has_ended) = (self.phase.is_over(), held.phase.is_over());
        match (progress(self.phase), progress(held.phase)) {
            _ if self.seen_by == SeenBy::Presumed => false,
            _ if ends && !has_ended && self.seen_by == SeenBy::Us => {
                // A close is never older than the traffic before it, whatever its lease says.
                !self.renew_at.is_before(held.seen_at(idle_millis))
            }
            // While routes move, the two directions of a handshake may cross different chassis.
            (told, known) if told != known && !ends && !has_ended => told > known,
            _ => is_newer,
        }
    }

    /// A peer's state of the flow that is `held`, with what only this chassis knows.
    pub(crate) fn merged_with(self, held: &Self) -> Self {
        let known = |told, held| if told == 0 { held } else { told };
        Self {
            guessed: self.guessed && held.guessed,
            started_at: held.started_at,
            proxy_header: self.proxy_header.max(held.proxy_header),
            client_initial: known(self.client_initial, held.client_initial),
            backend_initial: known(self.backend_initial, held.backend_initial),
            ..self.as_copy()
        }
    }

    /// Whether a peer's record takes a tuple from another flow. Each comes with its idle timeout.
    pub(crate) fn displaces(&self, idle_millis: u32, (held, held_idle): (&Self, u32)) -> bool {
        if self.guessed != held.guessed {
            return held.guessed;
        }
        let is_second_hand = self.seen_by == SeenBy::Presumed
            || (self.seen_by == SeenBy::Peer && held.seen_by == SeenBy::Us);
        let is_weaker =
            self.phase.is_over() || (self.phase.is_half_open() && held.phase.is_established());
        let is_older = self.seen_at(idle_millis).is_before(held.seen_at(held_idle));
        !is_second_hand && !is_weaker && !is_older
    }

    /// A peer's state as it is kept here.
    pub(crate) fn as_copy(self) -> Self {
        let seen_by = if self.seen_by == SeenBy::Us { SeenBy::Peer } else { self.seen_by };
        Self { seen_by, ..self }
    }

    /// A lost peer can't renew its flows, so each copy gets one full timeout from the loss. Only
    /// one, or a peer that flaps would keep dead flows for ever.
    pub(crate) fn after_losing_peer(self, lost_at: Millis) -> Option<Self> {
        let is_open = !self.phase.is_over() && !self.phase.is_half_open();
        (self.seen_by == SeenBy::Peer && is_open && self.renew_at.is_before(lost_at))
            .then_some(Self { renew_at: lost_at, seen_by: SeenBy::Presumed, ..self })
    }
}
