//! Which flows are this chassis's to log, and when it has taken some over.
//!
//! Most packets of a copied flow leave no mark on it. So the label's duty decides, and not the flow.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tenbin_forward::{Duty, SeenBy};

use crate::tables::Sharing;

/// A drain or a lost peer keeps a label waiting for flows for longer, and a late beat does not.
const SHORTEST_MOVE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Duties(BTreeMap<String, Label>);

struct Label {
    duty: Duty,
    /// Since when its traffic may have been ahead of its flows' records.
    awaits_flows_since: Option<Instant>,
    may_have_gained_flows: bool,
}

impl Duties {
    /// Returns the labels that may have taken flows over, once all those flows are here.
    pub(super) fn follow(&mut self, sharing: &Sharing, now: Instant) -> Vec<String> {
        self.0.retain(|name, _| sharing.duties.contains_key(name));
        let mut taken_over = vec![];
        for (name, &duty) in &sharing.duties {
            let new = Label { duty, awaits_flows_since: None, may_have_gained_flows: true };
            let label = self.0.entry(name.clone()).or_insert(new);
            label.may_have_gained_flows |= std::mem::replace(&mut label.duty, duty) != duty;
            if sharing.chassis.awaits_flows || sharing.awaiting.contains(name) {
                label.awaits_flows_since.get_or_insert(now);
                continue;
            }
            // One of three equals takes over from another with no change of duty.
            let has_moved =
                label.awaits_flows_since.take().is_some_and(|since| now - since >= SHORTEST_MOVE);
            let has_gained = std::mem::take(&mut label.may_have_gained_flows)
                || (has_moved && duty == Duty::Shared);
            if has_gained && duty != Duty::Standby {
                taken_over.push(name.clone());
            }
        }
        taken_over
    }

    fn of(&self, label: &str) -> Duty {
        self.0.get(label).map_or(Duty::Standby, |label| label.duty)
    }

    /// Whether no other chassis is more likely to log the flow.
    pub(super) fn is_ours(&self, label: &str, seen_by: SeenBy) -> bool {
        match seen_by {
            SeenBy::Us => true,
            SeenBy::Presumed => self.may_carry(label),
            SeenBy::Peer => self.of(label) == Duty::Sole,
        }
    }

    pub(super) fn may_carry(&self, label: &str) -> bool {
        self.of(label) != Duty::Standby
    }
}

#[cfg(test)]
mod tests {
    use Duty::{Shared, Sole, Standby};

    use super::*;

    /// A step is 600 ms with a duty, and whether flows are awaited. Returns those that list flows.
    fn listings(steps: &[(Duty, bool)]) -> Vec<u32> {
        let (mut duties, start) = (Duties::default(), Instant::now());
        let lists = |&(step, &(duty, awaits)): &(u32, &(Duty, bool))| {
            let sharing = Sharing {
                duties: [("a".into(), duty)].into(),
                awaiting: awaits.then(|| "a".into()).into_iter().collect(),
                ..Sharing::default()
            };
            !duties.follow(&sharing, start + step * Duration::from_millis(600)).is_empty()
        };
        (0..).zip(steps).filter(lists).map(|(step, _)| step).collect()
    }

    #[test]
    fn flows_are_listed_once_after_a_move_to_this_chassis_and_after_no_other() {
        let through_move = |from, to| {
            listings(&[(from, false), (from, true), (to, true), (to, false), (to, false)])
        };
        assert_eq!(through_move(Standby, Sole), [3]);
        assert_eq!(through_move(Standby, Standby), [0; 0]);
        assert_eq!(through_move(Sole, Sole), [0]);
        assert_eq!(through_move(Sole, Standby), [0]);
        assert_eq!(through_move(Shared, Shared), [0, 3]);
        assert_eq!(listings(&[(Shared, false), (Shared, true), (Shared, false)]), [0]);
    }

    #[test]
    fn a_copy_is_logged_only_where_its_traffic_would_come() {
        for (duty, expected) in [
            (Sole, [true, true, true]),
            (Shared, [true, true, false]),
            (Standby, [true, false, false]),
        ] {
            let mut duties = Duties::default();
            let sharing = Sharing { duties: [("a".into(), duty)].into(), ..Sharing::default() };
            duties.follow(&sharing, Instant::now());
            let witnesses = [SeenBy::Us, SeenBy::Presumed, SeenBy::Peer];
            assert_eq!(witnesses.map(|seen_by| duties.is_ours("a", seen_by)), expected);
        }
    }
}
