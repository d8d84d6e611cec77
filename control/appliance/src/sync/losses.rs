//! Flows of one peer's stream that reached this chassis and are not in its tables.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use tenbin_forward::{LabelUsage, ShareUsage};
use tenbin_worker::View;

use super::peers::Gap;

/// Between bulk copies that make up for losses.
const RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(320);
/// A copy can't mend this, only show that such flows have ended.
const UNREADABLE_RETRY: Duration = Duration::from_secs(60);

/// What the workers have lost, of any peer's flows.
#[derive(Clone, Default)]
pub(super) struct Counts {
    /// For lack of room, by label.
    copies: HashMap<String, u64>,
    /// Only a copy can have its two entries on different workers.
    updates: u64,
}

impl Counts {
    pub(super) fn of(view: &View) -> Self {
        let tables = view.tables();
        let losers = tables.label_usage().filter(|usage| usage.lost_copies > 0);
        Self {
            copies: losers.map(|usage| (usage.label.into(), usage.lost_copies)).collect(),
            updates: view.stats().map(|stats| stats.lost_updates.get()).sum(),
        }
    }
}

/// Whether a fifth is free: of every flow table, or else of the label's shares.
pub(super) fn has_room(view: &View, label: &str) -> bool {
    let is_roomy = |used: u64, limit: u64| 5 * used <= 4 * limit;
    let has_share = |usage: LabelUsage| {
        let is_under = |ShareUsage { entries, share, .. }| is_roomy(entries, share);
        usage.label == label && is_under(usage.ipv4) && is_under(usage.ipv6)
    };
    let mut tables = view.stats().flat_map(|stats| [&stats.ipv4, &stats.ipv6]);
    tables.all(|table| is_roomy(table.entries.get(), table.capacity.get()))
        || view.tables().label_usage().any(has_share)
}

/// How old a stream must be before a label's lack of room calls for a new one. A bulk copy puts every
/// label out of sync for a moment, so one that doesn't help is repeated less and less often.
#[derive(Clone, Default)]
pub(super) struct Backoff(HashMap<String, Duration>);

impl Backoff {
    fn of(&self, label: &str) -> Duration {
        self.0.get(label).copied().unwrap_or(RETRY)
    }
}

pub(super) struct Losses {
    /// The labels of which the stream has had flows.
    pub(super) labels: HashSet<String>,
    /// The worst of each label.
    pub(super) gaps: HashMap<String, Gap>,
    counts: Counts,
    began: Instant,
    backoff: Backoff,
}

impl Losses {
    pub(super) fn new(counts: Counts, began: Instant, backoff: Backoff) -> Self {
        Self { labels: HashSet::new(), gaps: HashMap::new(), counts, began, backoff }
    }

    pub(super) fn note(&mut self, label: &str, gap: Gap) {
        let worst = self.gaps.entry(label.into()).or_insert(gap);
        *worst = gap.max(*worst);
    }

    pub(super) fn observe(&mut self, counts: Counts) {
        let before = std::mem::replace(&mut self.counts, counts);
        for label in self.labels.clone() {
            if before.copies.get(&label) != self.counts.copies.get(&label) {
                self.note(&label, Gap::NoRoom);
            } else if before.updates != self.counts.updates {
                self.note(&label, Gap::LostUpdate);
            }
        }
    }

    /// For the stream that follows this one.
    pub(super) fn next_backoff(&self, now: Instant) -> Backoff {
        let waits = self.gaps.iter().filter_map(|(label, gap)| {
            let longer = 2 * self.backoff.of(label);
            (*gap == Gap::NoRoom && now - self.began < longer)
                .then(|| (label.clone(), longer.min(LONGEST_RETRY)))
        });
        Backoff(waits.collect())
    }

    /// Whether it is time for a fresh bulk copy.
    pub(super) fn calls_for_copy(&self, now: Instant, has_room: impl Fn(&str) -> bool) -> bool {
        let age = now - self.began;
        self.gaps.iter().any(|(label, gap)| match gap {
            Gap::Unreadable => age > UNREADABLE_RETRY,
            Gap::NoRoom => age > self.backoff.of(label) && has_room(label),
            _ => age > RETRY,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(copies: &[(&str, u64)], updates: u64) -> Counts {
        Counts { copies: copies.iter().map(|&(label, n)| (label.into(), n)).collect(), updates }
    }

    /// Of a stream with flows of `a` and `b`, which began after some losses.
    fn after(later: Counts) -> Losses {
        let mut losses = Losses::new(counts(&[("a", 5)], 7), Instant::now(), Backoff::default());
        losses.labels.extend(["a", "b"].map(String::from));
        losses.observe(later.clone());
        losses.observe(later);
        losses
    }

    fn retries(losses: &Losses, has_room: bool) -> [bool; 3] {
        let at = |seconds| losses.began + Duration::from_secs(seconds);
        [1, 6, 61].map(|seconds| losses.calls_for_copy(at(seconds), |_| has_room))
    }

    #[test]
    fn a_lack_of_room_marks_only_its_own_label_until_there_is_room() {
        assert_eq!(retries(&after(counts(&[("a", 5), ("c", 1)], 7)), true), [false; 3]);
        let losses = after(counts(&[("a", 5), ("b", 1)], 7));
        assert_eq!(losses.gaps, [("b".into(), Gap::NoRoom)].into());
        assert_eq!(
            [false, true].map(|room| retries(&losses, room)),
            [[false; 3], [false, true, true]]
        );
    }

    #[test]
    fn a_copy_that_finds_no_room_again_is_repeated_later_each_time() {
        let mut losses = after(counts(&[("a", 6)], 7));
        let waits = [(); 8].map(|()| {
            let at = |seconds| losses.began + Duration::from_secs(seconds);
            let wait = (1..).find(|&seconds| losses.calls_for_copy(at(seconds), |_| true)).unwrap();
            losses.backoff = losses.next_backoff(at(wait));
            wait - 1
        });
        assert_eq!(waits, [5, 10, 20, 40, 80, 160, 320, 320]);
        losses.gaps.clear();
        assert_eq!(losses.next_backoff(losses.began).of("a"), RETRY);
    }

    #[test]
    fn another_label_does_not_wait_the_longer_for_it() {
        let mut losses = after(counts(&[("a", 6)], 7));
        losses.backoff = losses.next_backoff(losses.began);
        assert_eq!(retries(&losses, true), [false, false, true]);
        losses.note("b", Gap::NoRoom);
        assert_eq!(retries(&losses, true), [false, true, true]);
    }

    #[test]
    fn a_lost_update_marks_every_label_and_calls_for_a_copy() {
        let losses = after(counts(&[("a", 5)], 8));
        assert_eq!(losses.gaps, ["a", "b"].map(|label| (label.into(), Gap::LostUpdate)).into());
        assert_eq!(retries(&losses, false), [false, true, true]);
    }

    #[test]
    fn unreadable_flows_are_asked_for_again_only_once_a_minute() {
        let mut losses = after(counts(&[("a", 5)], 7));
        losses.note("a", Gap::Unreadable);
        assert_eq!(retries(&losses, true), [false, false, true]);
    }
}
