//! Which flows a peer is told of, and whose word counts when two chassis differ.

use super::{
    Phase::{self, *},
    State, Witness,
};
use crate::Millis;

impl State {
    fn is_half_open(&self) -> bool {
        matches!(self.phase, Opening | Answered)
    }

    pub(crate) fn is_over(&self) -> bool {
        matches!(self.phase, Reset | Closed)
    }

    /// Whether peers have the flow outside a planned move. A direct-return connection counts from
    /// the end of its handshake, since it may fall silent before it is proven.
    pub fn is_shared(&self, is_tcp: bool) -> bool {
        self.is_proven() || self.is_over() || (self.phase == Young && is_tcp && !self.guessed)
    }

    /// Whether this state, which follows `old`, is worth a record. Some flows are renewed by every
    /// packet, such as those handed between workers, so renewals count once in each period.
    #[inline]
    pub(crate) fn is_news_after(&self, old: &Self, idle_millis: u32) -> bool {
        let period = (self.timeout(idle_millis) / Self::RENEWALS).max(1);
        self.phase != old.phase || self.renew_at.0 / period != old.renew_at.0 / period
    }

    /// Whether a peer's record is a later state of the flow that is `held`.
    pub(crate) fn updates(&self, held: &Self, idle_millis: u32) -> bool {
        let is_newer = !self.seen_at(idle_millis).is_before(held.seen_at(idle_millis));
        let progress =
            |phase: Phase| [Opening, Answered].iter().take_while(|&&p| p != phase).count();
        match (progress(self.phase), progress(held.phase)) {
            _ if self.witness == Witness::Presumed => false,
            _ if self.is_over() && !held.is_over() && self.witness == Witness::Us => {
                // A close is never older than the traffic before it, whatever its lease says.
                !self.renew_at.is_before(held.seen_at(idle_millis))
            }
            // While routes move, the two directions of a handshake may cross different chassis.
            (told, known) if told != known && !self.is_over() && !held.is_over() => told > known,
            _ => is_newer,
        }
    }

    /// Whether a peer's record takes a tuple from another flow. Each comes with its idle timeout.
    pub(crate) fn displaces(&self, idle_millis: u32, (held, held_idle): (&Self, u32)) -> bool {
        if self.guessed != held.guessed {
            return held.guessed;
        }
        let is_hearsay = self.witness == Witness::Presumed
            || (self.witness == Witness::Peer && held.witness == Witness::Us);
        let is_weaker = self.is_over() || (self.is_half_open() && held.is_proven());
        !is_hearsay && !is_weaker && !self.seen_at(idle_millis).is_before(held.seen_at(held_idle))
    }

    /// A peer's state as it is kept here.
    pub(crate) fn as_copy(self) -> Self {
        let witness = if self.witness == Witness::Us { Witness::Peer } else { self.witness };
        Self { witness, ..self }
    }

    /// A lost peer can't renew its flows, so each copy gets one full timeout from the loss. Only
    /// one, or a peer that flaps would keep dead flows for ever.
    pub(crate) fn after_losing_peer(self, lost_at: Millis) -> Option<Self> {
        let is_open = !self.is_over() && !self.is_half_open();
        (self.witness == Witness::Peer && is_open && self.renew_at.is_before(lost_at))
            .then_some(Self { renew_at: lost_at, witness: Witness::Presumed, ..self })
    }
}
