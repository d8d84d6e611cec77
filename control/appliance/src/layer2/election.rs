//! Which holder answers for a label in one address family. It has no I/O and no clock.
//!
//! The one that answers stops before the next starts. That costs nothing, since it goes on
//! forwarding.

use std::time::Duration;

use super::advert::Claim;
use crate::readiness::Band;

/// Another holder that is being heard.
#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub(super) incarnation: u64,
    pub(super) claim: Claim,
    pub(super) are_its_flows_here: bool,
}

pub(super) struct Observation<'a> {
    pub(super) incarnation: u64,
    /// `None` if this chassis can't serve, or has not listened for long enough.
    pub(super) metric: Option<u32>,
    pub(super) idle_millis: u32,
    pub(super) others: &'a [Holder],
    pub(super) elapsed: Duration,
    /// For a worse holder to stop answering. After that it is taken to be deaf.
    pub(super) patience: Duration,
}

#[derive(Default)]
pub(super) struct Election {
    pub(super) claim: Claim,
    waited: Duration,
    /// The others, and whether each answered, at the last step.
    known: Vec<(u64, bool)>,
}

/// The least is the best. A better band goes first even if it loses flows, as with BGP.
fn rank<T>(claim: Claim, handicap: T) -> Option<(Band, T, u32)> {
    claim.metric.map(|metric| (Band::of(metric), handicap, metric))
}

impl Election {
    /// Returns whether the network must be told that this chassis answers.
    pub(super) fn advance(&mut self, seen: &Observation) -> bool {
        let &Observation { incarnation, metric, others, .. } = seen;
        let answered = self.claim.answers;
        let mut incumbents = others.iter().filter(|other| other.claim.answers).peekable();
        let has_incumbent = incumbents.peek().is_some();
        self.claim.metric = metric;
        // It must stand still while two that answer compare it.
        if !has_incumbent {
            self.claim.idle_millis = seen.idle_millis;
        }
        if answered {
            self.claim.answers = !self.must_give_way(seen);
        }
        // Between two holders' turns it stays as it was, or the one that was kept waiting would win.
        if has_incumbent {
            self.claim.lacks_flows = incumbents.any(|other| !other.are_its_flows_here);
        }
        if !answered {
            let standing =
                |claim: Claim, id| Some((rank(claim, claim.lacks_flows)?, !claim.answers, id));
            let mut theirs = others.iter().filter_map(|it| standing(it.claim, it.incarnation));
            let is_best =
                standing(self.claim, incarnation).is_some_and(|own| theirs.all(|it| own < it));
            self.waited = if is_best { self.waited + seen.elapsed } else { Duration::ZERO };
            self.claim.answers = is_best && (!has_incumbent || self.waited > seen.patience);
            // One that overrules a deaf holder draws the traffic, and must not give way to it next.
            if self.claim.answers && has_incumbent {
                self.claim.idle_millis = 0;
            }
        }
        if self.claim.answers {
            (self.claim.lacks_flows, self.waited) = (false, Duration::ZERO);
        }

        // One that was out of hearing may have answered meanwhile, and stopped before we heard it.
        let known = Vec::from_iter(others.iter().map(|it| (it.incarnation, it.claim.answers)));
        let is_news = known.iter().any(|other| !self.known.contains(other));
        self.known = known;
        self.claim.answers && (!answered || is_news)
    }

    fn must_give_way(&self, seen: &Observation) -> bool {
        let (own, incarnation) = (self.claim, seen.incarnation);
        let is_better = |other: &Holder| match other.claim {
            Claim { metric: None, .. } => false,
            // After a partition, the one that had the traffic has the flows.
            claim if claim.answers => {
                (rank(claim, claim.idle_millis), other.incarnation)
                    < (rank(own, own.idle_millis), incarnation)
            }
            claim => rank(claim, claim.lacks_flows) < rank(own, false),
        };
        own.metric.is_none() || seen.others.iter().any(is_better)
    }

    /// Whether this chassis would take over with that metric, but for the flows that it lacks.
    pub(super) fn awaits_flows(&self, metric: u32, others: &[Holder]) -> bool {
        let mut incumbents =
            others.iter().filter(|it| it.claim.answers).flat_map(|it| it.claim.metric);
        self.claim.lacks_flows
            && incumbents.any(|theirs| Band::of(theirs) == Band::Upper && metric < theirs)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[derive(Default)]
    struct Chassis {
        election: Election,
        metric: Option<u32>,
        is_idle: bool,
        lacks_flows: bool,
        /// Chassis hear only those on their own side.
        side: u8,
        announcements: u32,
    }

    fn fleet<const N: usize>(metrics: [u32; N]) -> [Chassis; N] {
        metrics.map(|metric| Chassis { metric: Some(metric), ..Chassis::default() })
    }

    fn step(fleet: &mut [Chassis], index: usize) {
        let own = &fleet[index];
        let heard = (0..).zip(&*fleet).filter(|&(n, it)| n != index as u64 && it.side == own.side);
        let others = Vec::from_iter(heard.map(|(incarnation, it)| Holder {
            incarnation,
            claim: it.election.claim,
            are_its_flows_here: !own.lacks_flows,
        }));
        let seen = Observation {
            incarnation: index as u64,
            metric: own.metric,
            idle_millis: own.is_idle.into(),
            others: &others,
            elapsed: Duration::from_millis(1),
            patience: Duration::from_secs(1),
        };
        fleet[index].announcements += u32::from(fleet[index].election.advance(&seen));
    }

    fn answering(fleet: &[Chassis]) -> Vec<usize> {
        (0..fleet.len()).filter(|&index| fleet[index].election.claim.answers).collect()
    }

    fn settle(fleet: &mut [Chassis]) -> Vec<usize> {
        (0..5 * fleet.len()).for_each(|turn| step(fleet, turn % fleet.len()));
        answering(fleet)
    }

    #[test]
    fn one_that_returns_takes_over_only_with_the_flows_or_from_one_that_is_drained() {
        let mut fleet = fleet([801, 901, 851]);
        (fleet[0].metric, fleet[2].metric) = (None, None);
        assert_eq!(settle(&mut fleet), [1]);
        (fleet[0].metric, fleet[0].lacks_flows) = (Some(801), true);
        assert_eq!(settle(&mut fleet), [1]);
        fleet[2].metric = Some(851);
        assert_eq!(settle(&mut fleet), [2]);
        fleet[0].lacks_flows = false;
        assert_eq!(settle(&mut fleet), [0]);
        (fleet[0].metric, fleet[1].metric, fleet[2].lacks_flows) = (Some(1801), None, true);
        assert_eq!(settle(&mut fleet), [2]);
    }

    #[test]
    fn of_equals_the_one_that_answers_goes_on() {
        let mut fleet = fleet([901; 2]);
        fleet[0].metric = None;
        settle(&mut fleet);
        fleet[0].metric = Some(901);
        assert_eq!(settle(&mut fleet), [1]);
    }

    #[test]
    fn after_a_partition_the_one_with_the_traffic_stays_and_says_so_whoever_hears_first() {
        for (cut_off, first) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let mut fleet = fleet([801, 901]);
            settle(&mut fleet);
            (fleet[cut_off].side, fleet[cut_off].is_idle) = (1, true);
            fleet.iter_mut().for_each(|chassis| chassis.lacks_flows = true);
            assert_eq!(settle(&mut fleet), [0, 1]);
            (fleet[cut_off].side, fleet[1 - cut_off].announcements) = (0, 0);
            step(&mut fleet, first);
            assert_eq!(settle(&mut fleet), [1 - cut_off]);
            assert!(fleet[1 - cut_off].announcements > 0);
        }
    }

    #[test]
    fn a_deaf_holder_is_overruled_in_the_end() {
        let mut fleet = fleet([801, 1901]);
        step(&mut fleet, 1);
        (0..1000).for_each(|_| step(&mut fleet, 0));
        assert_eq!(answering(&fleet), [1]);
        step(&mut fleet, 0);
        assert_eq!(answering(&fleet), [0, 1]);
    }

    #[test]
    fn holders_that_hear_each_other_never_answer_together_and_one_that_can_always_does() {
        let (mut random, mut fleet) = (StdRng::seed_from_u64(18), fleet([901; 4]));
        for _ in 0..2000 {
            let changed = &mut fleet[random.random_range(0..4)];
            changed.metric = [None, Some(801), Some(901), Some(1801)][random.random_range(0..4)];
            (changed.is_idle, changed.lacks_flows) = random.random();
            for _ in 0..random.random_range(0..8) {
                step(&mut fleet, random.random_range(0..4));
                assert!(answering(&fleet).len() <= 1);
            }
            if random.random_ratio(1, 4) {
                let best = fleet.iter().filter_map(|it| it.metric).map(Band::of).min();
                let chosen = settle(&mut fleet).pop().and_then(|index| fleet[index].metric);
                assert_eq!(chosen.map(Band::of), best);
            }
        }
    }
}
