//! Takes a newer slice from a peer, so that a chassis is useful while the controller is away.

use std::{
    cmp::Ordering,
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tenbin_api::{LabelState, LabelStatus, SliceVersion, Written};
use tenbin_server::every;
use tokio::sync::watch;
use tracing::warn;

use crate::{
    labels::{
        Change, Labels, Origin, Write,
        version::{latest, merged, supersedes},
    },
    readiness,
    sync::FlowSync,
};

const POLL: Duration = Duration::from_millis(100);
/// A push that has reached a peer is usually on its way here too, and should not be raced.
const PUSH_GRACE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);

fn version_of(label: &LabelStatus) -> Option<&SliceVersion> {
    label.sync.as_ref()?.version.as_ref()
}

fn slice_of(label: &LabelStatus) -> Written {
    let LabelStatus { name, digest, owner, generation, .. } = label.clone();
    Written { label: name, digest, owner, generation, warnings: vec![] }
}

/// `Equal` if nothing tells.
fn compare(this: (&LabelStatus, &SliceVersion), that: (&LabelStatus, &SliceVersion)) -> Ordering {
    let ((a, a_version), (b, b_version)) = (this, that);
    let is_fresh =
        |label: &LabelStatus| label.sync.as_ref().is_some_and(|sync| sync.freshly_pushed);
    let has_one_history = a.owner == b.owner && a_version.takeovers == b_version.takeovers;
    let time = |version| latest(version).map(|(time, _)| time).filter(|_| !is_fresh(a));
    let generations =
        if has_one_history { a.generation.cmp(&b.generation) } else { Ordering::Equal };
    // Each was written without knowledge of the other.
    let concurrent = generations
        .then(is_fresh(a).cmp(&is_fresh(b)))
        .then(a_version.takeovers.cmp(&b_version.takeovers))
        .then(time(a_version).cmp(&time(b_version)));
    let is_winner_blind = if concurrent.is_gt() { a_version.blind } else { b_version.blind };
    let concurrent = if is_winner_blind { Ordering::Equal } else { concurrent };
    supersedes(a_version, b_version).cmp(&supersedes(b_version, a_version)).then(concurrent)
}

/// A file's slice has no version, nor has that of an earlier release. Both ends must then go by that
/// release's rule, or each might take the other's.
fn is_newer_without_versions(theirs: &LabelStatus, ours: &LabelStatus, is_vouched: bool) -> bool {
    let was_pushed_later = theirs.pushed_at > ours.pushed_at;
    if ours.owner == theirs.owner && ours.generation != theirs.generation {
        // A takeover may have lowered ours on purpose.
        return theirs.generation > ours.generation
            && (was_pushed_later || ours.pushed_at.is_none());
    }
    was_pushed_later && !is_vouched
}

fn is_newer(theirs: &LabelStatus, ours: &LabelStatus, is_vouched: bool) -> bool {
    match version_of(theirs).zip(version_of(ours)) {
        _ if ours.state == LabelState::Empty => true,
        _ if slice_of(theirs) == slice_of(ours) => false,
        Some((their_version, our_version)) => {
            compare((theirs, their_version), (ours, our_version)).is_gt()
        }
        None => is_newer_without_versions(theirs, ours, is_vouched),
    }
}

/// Of the slices that are newer than ours, the best that no other holder overrules.
fn choose<'a>(
    ours: &LabelStatus,
    is_vouched: bool,
    holders: &'a [(String, LabelStatus)],
) -> Option<&'a (String, LabelStatus)> {
    let is_overruled = |offer: &LabelStatus| {
        let mut others = holders
            .iter()
            .map(|(_, other)| other)
            .filter(|other| slice_of(other) != slice_of(offer));
        others.any(|other| match (version_of(other), version_of(offer)) {
            (Some(theirs), Some(offered)) => supersedes(theirs, offered),
            // Our copy would supersede that holder's slice, though it refuses the offer itself.
            (Some(_), None) => {
                slice_of(other) == slice_of(ours) && !is_newer_without_versions(offer, other, false)
            }
            (None, _) => false,
        })
    };
    let offers = holders
        .iter()
        .filter(|(_, theirs)| is_newer(theirs, ours, is_vouched) && !is_overruled(theirs));
    offers.max_by_key(|(_, theirs)| (theirs.confirmed, theirs.generation))
}

pub(crate) struct CatchUp {
    pub(crate) labels: Labels,
    pub(crate) sync: FlowSync,
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
}

impl CatchUp {
    pub(crate) async fn run(self) -> Result<()> {
        // For each label: our slice, and when to act if it is still the same.
        let (mut poll, mut due) = (every(POLL), HashMap::<String, (Written, Instant)>::new());
        loop {
            poll.tick().await;
            let mut before = std::mem::take(&mut due);
            for ours in self.sync.own_labels().into_iter().filter(|ours| !ours.file_owned) {
                let (slice, holders) = (slice_of(&ours), self.sync.elsewhere(&ours.name));
                if self.merge_versions(&ours, &holders).await {
                    continue;
                }
                let is_vouched = self
                    .readiness
                    .borrow()
                    .labels
                    .get(&ours.name)
                    .is_some_and(|label| label.is_vouched);
                let Some((url, theirs)) = choose(&ours, is_vouched, &holders) else { continue };
                let (now, known) = (
                    Instant::now(),
                    before.remove(&ours.name).filter(|(known, _)| *known == slice),
                );
                let mut at =
                    known.map_or(if is_vouched { now + PUSH_GRACE } else { now }, |(_, at)| at);
                if at <= now
                    && let Err(error) = self.take_slice(&ours, url, theirs).await
                {
                    warn!(label = ours.name, peer = url, why = ?format!("{error:#}"), "cannot take the peer's slice");
                    at = Instant::now() + RETRY;
                }
                due.insert(ours.name, (slice, at));
            }
        }
    }

    /// The same push is a write of its own on each holder. After this, a later one supersedes them all.
    /// Returns whether our version has changed.
    async fn merge_versions(&self, ours: &LabelStatus, holders: &[(String, LabelStatus)]) -> bool {
        let Some(own) = version_of(ours) else { return false };
        let equals = holders.iter().filter(|(_, theirs)| slice_of(theirs) == slice_of(ours));
        let all = equals
            .filter_map(|(_, theirs)| version_of(theirs))
            .fold(own.clone(), |all, one| merged(&all, one));
        let is_news = all != *own;
        if is_news {
            self.labels.merge_version(slice_of(ours), all).await;
        }
        is_news
    }

    async fn take_slice(&self, ours: &LabelStatus, url: &str, theirs: &LabelStatus) -> Result<()> {
        let client = self.sync.client_for(url).await?;
        let (slice, _) = client.slice(&ours.name).await?;
        ensure!(
            slice.owner == theirs.owner && slice.generation >= theirs.generation,
            "it has just changed hands"
        );
        let origin = Origin::Peer {
            expected: version_of(ours).cloned(),
            version: version_of(theirs).cloned(),
        };
        let caller = format!("copied from the peer {url:?}");
        self.labels
            .write(Write {
                label: ours.name.clone(),
                change: Change::Replace(slice),
                origin,
                caller,
            })
            .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The digest is that of a slice which differs from any other's.
    fn label(owner: &str, generation: u64, more: Value) -> LabelStatus {
        let mut label = json!({
            "name": "a", "preference": 1, "vipRanges": [], "natAddresses": [], "digest": more.to_string(),
            "owner": owner, "generation": generation, "instances": 0, "fileOwned": false,
            "confirmed": true, "state": "unconfirmed", "reason": "",
        });
        label.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        serde_json::from_value(label).unwrap()
    }

    fn written(generation: u64, writes: Value, takeovers: u64, is_fresh: bool) -> LabelStatus {
        let version = json!({"writes": writes, "takeovers": takeovers});
        label("me", generation, json!({"sync": {"version": version, "freshlyPushed": is_fresh}}))
    }

    #[test]
    fn of_two_slices_at_most_one_is_the_newer() {
        #[rustfmt::skip]
        let cases = [
            ("a write that saw the other", written(0, json!({"a": 1, "b": 2}), 0, false), written(0, json!({"a": 1}), 0, true)),
            ("a restore", written(5, json!({"a": 7, "c": 6}), 1, false), written(6, json!({"c": 6}), 0, true)),
            ("a restore that had not heard", written(5, json!({"a": 2}), 1, false), written(6, json!({"c": 6}), 0, false)),
            ("a higher generation", written(7, json!({"a": 1}), 0, false), written(6, json!({"b": 9}), 0, true)),
            ("a push since the other's", written(0, json!({"a": 1}), 0, true), written(0, json!({"b": 9}), 3, false)),
            ("more writes", written(0, json!({"a": 3}), 0, false), written(0, json!({"b": 2}), 0, false)),
        ];
        for (why, newer, older) in cases {
            assert!(is_newer(&newer, &older, true) && !is_newer(&older, &newer, false), "{why}");
        }
        let [one, other] =
            [json!({"a": 3}), json!({"b": 2})].map(|writes| written(0, writes, 0, true));
        assert!(!is_newer(&one, &other, true) && !is_newer(&other, &one, true));
    }

    #[test]
    fn a_blind_patch_wins_only_over_the_slice_that_it_was_made_to() {
        let mut blind = written(7, json!({"a": 1, "b": 2}), 0, false);
        blind.sync.as_mut().unwrap().version.as_mut().unwrap().blind = true;
        let [base, later] = [1, 5].map(|time| written(6, json!({"a": time}), 0, true));
        assert!(is_newer(&blind, &base, true));
        assert!(!is_newer(&blind, &later, true) && !is_newer(&later, &blind, false));
    }

    #[test]
    fn an_earlier_releases_slice_is_not_taken_while_a_holder_of_ours_refuses_it() {
        let restarted = written(5, json!({"a": 7}), 1, false);
        let (keeper, stale) =
            (LabelStatus { pushed_at: Some(9), ..restarted.clone() }, label("me", 6, json!({})));
        let holders = [("stale".into(), stale), ("keeper".into(), keeper)];
        assert!(choose(&restarted, false, &holders[..1]).is_some());
        assert!(choose(&restarted, false, &holders).is_none());
    }

    #[test]
    fn a_slice_that_a_third_holder_has_superseded_is_not_taken() {
        let (stale, restored) =
            (written(6, json!({"c": 6}), 0, false), written(5, json!({"b": 7, "c": 6}), 1, false));
        let holders = [("stale".into(), stale), ("restored".into(), restored)];
        let blank = label("", 0, json!({"state": "empty"}));
        assert_eq!(choose(&blank, false, &holders).unwrap().0, "restored");
    }

    #[test]
    fn without_versions_the_earlier_releases_rule_holds() {
        let pushed =
            |owner, generation, at: Option<u64>| label(owner, generation, json!({"pushedAt": at}));
        let ours = pushed("a", 5, Some(2));
        for (theirs, unvouched, vouched) in [
            (pushed("a", 6, Some(3)), true, true),
            (pushed("a", 6, None), false, false),
            (pushed("a", 4, Some(3)), false, false),
            (LabelStatus { digest: ours.digest.clone(), ..pushed("a", 5, Some(3)) }, false, false),
            (pushed("a", 5, Some(3)), true, false),
            (pushed("a", 5, Some(1)), false, false),
            (pushed("b", 1, Some(3)), true, false),
            (pushed("b", 9, None), false, false),
        ] {
            assert_eq!(
                [false, true].map(|is_vouched| is_newer(&theirs, &ours, is_vouched)),
                [unvouched, vouched],
                "{theirs:?}"
            );
        }
        assert!(is_newer(&pushed("a", 6, None), &pushed("a", 5, None), false));
    }
}
