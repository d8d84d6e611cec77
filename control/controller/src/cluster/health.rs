//! Which watches fail, and which of those are stuck.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tracing::warn;

use crate::index::Kind;

/// A list that works is no recovery if the watch after it fails within this time.
const RECOVERY: Duration = Duration::from_secs(1);
/// Longer than the back-off, by which one watch may lag the others when the API server comes back.
const STUCK_AFTER: Duration = Duration::from_secs(6);

struct Trouble {
    why: String,
    since: Instant,
    listed: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct WatchHealth(BTreeMap<Kind, Trouble>);

impl WatchHealth {
    fn failing(&self, now: Instant) -> impl Iterator<Item = (Kind, &Trouble)> {
        let all = self.0.iter().map(|(&kind, trouble)| (kind, trouble));
        all.filter(move |(_, trouble)| trouble.listed.is_none_or(|at| now < at + RECOVERY))
    }

    pub(crate) fn is_failing(&self, kind: Kind, now: Instant) -> bool {
        self.failing(now).any(|(failing, _)| failing == kind)
    }

    pub(super) fn fail(&mut self, kind: Kind, why: String, now: Instant) {
        let before = self.failing(now).find(|(failing, _)| *failing == kind);
        if before.is_none_or(|(_, before)| before.why != why) {
            warn!(?why, "cannot watch {kind}");
        }
        let since = before.map_or(now, |(_, before)| before.since);
        self.0.insert(kind, Trouble { why, since, listed: None });
    }

    pub(super) fn succeed(&mut self, kind: Kind, now: Instant) {
        // The API server is back, and the others get their time to notice.
        if self.0.values().filter(|trouble| trouble.listed.is_none()).count() == Kind::ALL.len() {
            self.0.values_mut().for_each(|trouble| trouble.since = now);
        }
        self.0.entry(kind).and_modify(|trouble| _ = trouble.listed.get_or_insert(now));
    }

    /// Those that go on failing while others work, so that the API server is not just away.
    pub(crate) fn stuck(&self, now: Instant) -> impl Iterator<Item = (Kind, &str)> {
        let others_work = self.failing(now).count() < Kind::ALL.len();
        let stuck =
            self.failing(now).filter(move |(_, t)| others_work && now > t.since + STUCK_AFTER);
        stuck.map(|(kind, trouble)| (kind, trouble.why.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_is_stuck_only_while_others_work_and_even_if_its_lists_do() {
        let (mut health, start) = (WatchHealth::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        Kind::ALL.iter().for_each(|&kind| health.fail(kind, "away".into(), at(0)));
        assert_eq!(health.stuck(at(60)).count(), 0);

        Kind::ALL[1..].iter().for_each(|&kind| health.succeed(kind, at(60)));
        assert_eq!(health.stuck(at(63)).count(), 0);
        for second in 63..70 {
            health.succeed(Kind::ALL[0], at(second));
            health.fail(Kind::ALL[0], "forbidden".into(), at(second));
        }
        assert!(health.stuck(at(70)).eq([(Kind::ALL[0], "forbidden")]));
    }
}
