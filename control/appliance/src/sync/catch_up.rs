//! Takes a newer slice from a peer, so that a chassis is useful while the controller is away.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tenbin_api::{LabelState, LabelStatus};
use tracing::warn;

use crate::{
    daemon::{BEAT, Daemon},
    labels::write::{Change, Write},
    tasks::every,
};

/// A push that has reached a peer is usually on its way here too, and should not be raced.
const PUSH_GRACE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_secs(10);

/// After how long `theirs` should replace `ours`, if at all.
fn delay_before_taking(
    ours: &LabelStatus,
    is_vouched: bool,
    theirs: &LabelStatus,
) -> Option<Duration> {
    let has_same_owner = ours.owner == theirs.owner;
    let was_pushed_later = theirs.pushed_at > ours.pushed_at;
    let is_better = match ours.state {
        _ if ours.file_owned || theirs.state == LabelState::Empty => false,
        LabelState::Empty => true,
        _ if has_same_owner && ours.generation != theirs.generation => {
            // A takeover may have lowered ours on purpose.
            theirs.generation > ours.generation && (was_pushed_later || ours.pushed_at.is_none())
        }
        // Generations can't tell, but the peer has had a push while we were out of touch.
        _ => was_pushed_later && !is_vouched && (ours.digest != theirs.digest || !has_same_owner),
    };
    is_better.then_some(if is_vouched { PUSH_GRACE } else { Duration::ZERO })
}

impl Daemon {
    pub(super) async fn catch_up(self: Arc<Self>) {
        // For each label: our digest and generation, and when to act if they are still the same.
        let (mut poll, mut due) = (every(BEAT), HashMap::new());
        loop {
            poll.tick().await;
            let mut before = std::mem::take(&mut due);
            for (ours, url, theirs, delay) in self.better_slices().await {
                let (key, now) =
                    ((ours.name.clone(), ours.digest.clone(), ours.generation), Instant::now());
                let mut at = before.remove(&key).unwrap_or(now + delay);
                if at <= now
                    && let Err(error) = self.take_slice(&ours, &url, &theirs).await
                {
                    warn!(label = ours.name, peer = url, why = ?format!("{error:#}"), "cannot take the peer's slice");
                    at = Instant::now() + RETRY;
                }
                due.insert(key, at);
            }
        }
    }

    /// For each label of ours, the best peer's if it is better.
    async fn better_slices(&self) -> Vec<(LabelStatus, String, LabelStatus, Duration)> {
        if self.hub.state().peers.is_empty() {
            return vec![];
        }
        let appliance = self.appliance().await;
        let (labels, state) = (appliance.label_statuses(), self.hub.state());
        let best = |ours: LabelStatus| {
            let is_vouched = appliance.announcer.is_vouched(&ours.name);
            let offers = state.peers.iter().filter_map(|peer| {
                let theirs = peer.live().filter(|live| live.is_current())?.label(&ours.name)?;
                Some((&peer.url, theirs, delay_before_taking(&ours, is_vouched, theirs)?))
            });
            let (url, theirs, delay) =
                offers.max_by_key(|(_, theirs, _)| (theirs.confirmed, theirs.generation))?;
            Some((ours, url.clone(), theirs.clone(), delay))
        };
        labels.into_iter().filter_map(best).collect()
    }

    async fn take_slice(
        self: &Arc<Self>,
        ours: &LabelStatus,
        url: &str,
        theirs: &LabelStatus,
    ) -> Result<()> {
        let (slice, _) = self.hub.client_for(url)?.slice(&ours.name).await?;
        ensure!(slice.owner == theirs.owner, "it has just changed hands");
        let write = Write {
            label: ours.name.clone(),
            takeover: slice.owner != ours.owner,
            change: Change::Replace(slice),
            if_match: Some(vec![ours.digest.clone()]),
            is_push: false,
        };
        Ok(self.clone().write(write).await.map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn label(owner: &str, generation: u64, digest: &str, pushed_at: Option<u64>) -> LabelStatus {
        let state = if digest.is_empty() { "empty" } else { "unconfirmed" };
        serde_json::from_value(serde_json::json!({
            "name": "a", "preference": 1, "vipRanges": [], "natAddresses": [], "digest": digest,
            "owner": owner, "generation": generation, "instances": 0, "fileOwned": false,
            "confirmed": true, "pushedAt": pushed_at, "state": state, "reason": "",
        }))
        .unwrap()
    }

    #[test]
    fn only_a_better_slice_is_taken_and_a_push_is_never_raced() {
        let (ours, now, later) =
            (label("a", 5, "x", Some(2)), Some(Duration::ZERO), Some(PUSH_GRACE));
        for (theirs, unvouched, vouched) in [
            (label("a", 6, "y", Some(3)), now, later),
            (label("a", 6, "y", None), None, None),
            (label("a", 6, "x", Some(3)), now, later),
            (label("a", 4, "y", Some(3)), None, None),
            (label("a", 5, "x", Some(3)), None, None),
            (label("a", 5, "y", Some(3)), now, None),
            (label("a", 5, "y", Some(1)), None, None),
            (label("b", 1, "y", Some(3)), now, None),
            (label("b", 9, "y", None), None, None),
            (label("a", 9, "", None), None, None),
        ] {
            let delays =
                [false, true].map(|is_vouched| delay_before_taking(&ours, is_vouched, &theirs));
            assert_eq!(delays, [unvouched, vouched], "{theirs:?}");
        }
        assert_eq!(delay_before_taking(&label("", 0, "", None), false, &ours), now);
        assert_eq!(
            delay_before_taking(&label("a", 5, "x", None), false, &label("a", 6, "y", None)),
            now
        );
        let file_owned = LabelStatus { file_owned: true, ..label("a", 1, "y", None) };
        assert_eq!(delay_before_taking(&file_owned, false, &ours), None);
    }
}
