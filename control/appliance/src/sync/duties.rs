//! Which holder of a label has its traffic, and so speaks for its flows.

use tenbin_api::{Family, LabelState};
use tenbin_forward::Duty;

use super::peers::Peers;
use crate::readiness::LabelReadiness;

/// Routers choose the highest. `None` has no routes.
type Rank = Option<(bool, u16)>;

fn rank(state: LabelState, preference: u16) -> Rank {
    state.has_routes().then_some((state == LabelState::Announced, preference))
}

/// From our rank and the best of the peers', in each family.
fn decide(ranks: impl Iterator<Item = (Rank, Rank)>) -> Duty {
    let duties = ranks.map(|(ours, theirs)| match ours.cmp(&theirs) {
        std::cmp::Ordering::Greater => Duty::Sole,
        std::cmp::Ordering::Equal => Duty::Shared,
        std::cmp::Ordering::Less => Duty::Standby,
    });
    duties.reduce(|one, other| if one == other { one } else { Duty::Shared }).unwrap_or_default()
}

pub(super) fn duty(label: &str, preference: u16, ours: &LabelReadiness, peers: &Peers) -> Duty {
    let holders = peers.holders(label).filter(|(live, _)| live.is_current());
    let ranks = |family, state| {
        let ranks = holders.clone().map(|(_, it)| rank(it.state_in(family), it.preference));
        (rank(state, preference), ranks.max().flatten())
    };
    if ours.families.is_empty() {
        // Its last VIP has gone, and the flows that end with it must still be reset.
        return decide(Family::ALL.into_iter().map(|family| ranks(family, ours.state)));
    }
    decide(ours.families.iter().map(|status| match status.answered_by {
        // The election has the last word, also among equals.
        Some(_) => {
            let (answers, rank) = (ours.answers[status.family as usize], (true, preference));
            (answers.then_some(rank), (!answers).then_some(rank))
        }
        None => ranks(status.family, status.state),
    }))
}

#[cfg(test)]
mod tests {
    use tenbin_api::LabelState::{Announced, Draining, Unconfirmed, Withdrawn};

    use super::*;

    #[test]
    fn the_duty_follows_the_routers_choice() {
        let [active, spare] = [200, 100].map(|preference| rank(Announced, preference));
        for (ranks, expected) in [
            (&[(active, spare)][..], Duty::Sole),
            (&[(spare, active)], Duty::Standby),
            (&[(spare, spare)], Duty::Shared),
            (&[(rank(Unconfirmed, 1), None)], Duty::Sole),
            (&[(rank(Draining, 200), spare)], Duty::Standby),
            (&[(spare, rank(Withdrawn, 200))], Duty::Sole),
            // A static route may lead here.
            (&[(None, None)], Duty::Shared),
            (&[(active, spare), (None, spare)], Duty::Shared),
        ] {
            assert_eq!(decide(ranks.iter().copied()), expected, "{ranks:?}");
        }
    }
}
