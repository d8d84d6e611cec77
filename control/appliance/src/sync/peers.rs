//! What is known of each peer, and what that means for a label.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use tenbin_api::{LabelState, LabelStatus, PeerStatus};
use tenbin_slice::Digest;
use tenbin_sync::Beat;
use tokio::task::AbortHandle;

use super::Hub;
use crate::announce::Company;

/// Past two missed beats, the peer may be dead and its traffic on the way here.
const OVERDUE: Duration = Duration::from_millis(250);
/// A stream that is further behind says nothing about the present.
const CURRENT: Duration = Duration::from_secs(1);

pub(super) struct Peer {
    pub(super) url: String,
    pub(super) name: Option<String>,
    pub(super) link: Link,
    pub(super) flows_received: u64,
    pub(super) bulk_copies: u64,
    pub(super) task: AbortHandle,
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(super) enum Link {
    Untried,
    Down(String),
    /// So that one list of peers can serve a whole fleet.
    Itself,
    Up(Live),
}

pub(super) struct Live {
    pub(super) beat: Beat,
    /// When the beat was sent, by our clock.
    pub(super) sent: Instant,
    pub(super) is_copying: bool,
    /// The labels that the stream is for.
    pub(super) labels: Vec<String>,
    /// Those with flows that our slice has no place for yet.
    pub(super) incomplete: HashSet<String>,
}

impl Live {
    pub(super) fn label(&self, name: &str) -> Option<&LabelStatus> {
        self.beat.labels.iter().find(|label| label.name == name && label.state != LabelState::Empty)
    }

    pub(super) fn is_current(&self) -> bool {
        self.sent.elapsed() < CURRENT
    }

    fn has_copied(&self, label: &str) -> bool {
        !self.is_copying && self.labels.iter().any(|name| name == label)
    }

    fn has_given_all(&self, label: &str) -> bool {
        self.is_current()
            && (self.label(label).is_none()
                || (self.has_copied(label) && !self.incomplete.contains(label)))
    }
}

impl Peer {
    pub(super) fn live(&self) -> Option<&Live> {
        if let Link::Up(live) = &self.link { Some(live) } else { None }
    }

    /// Whether packets may come here before their flows' records.
    pub(super) fn may_be_ahead(&self) -> bool {
        matches!(self.link, Link::Untried)
            || self.live().is_some_and(|live| live.is_copying || live.sent.elapsed() > OVERDUE)
    }

    fn status(&self) -> Option<PeerStatus> {
        let (in_sync, reason) = match &self.link {
            Link::Itself => return None,
            Link::Untried => (false, "connecting"),
            Link::Down(why) => (false, why.as_str()),
            Link::Up(live) if live.is_copying => (false, "copying its flows"),
            Link::Up(live) if !live.incomplete.is_empty() => {
                (false, "its flows need a slice that we lack")
            }
            Link::Up(live) if !live.is_current() => (false, "its stream is behind"),
            Link::Up(_) => (true, "in sync"),
        };
        let lag = self.live().map(|live| live.sent.elapsed().saturating_sub(crate::daemon::BEAT));
        Some(PeerStatus {
            url: self.url.clone(),
            name: self.name.clone(),
            in_sync,
            lag_millis: lag.map(|lag| lag.as_millis().try_into().unwrap_or(u32::MAX)),
            reason: reason.into(),
        })
    }
}

impl Hub {
    pub(super) fn update_peer(&self, url: &str, update: impl FnOnce(&mut Peer)) {
        self.state().peers.iter_mut().find(|peer| peer.url == url).map(update);
    }

    pub(crate) fn peer_statuses(&self) -> Vec<PeerStatus> {
        self.state().peers.iter().filter_map(Peer::status).collect()
    }

    /// With the flows received from each, and its bulk copies.
    pub(crate) fn inbound_counts(&self) -> Vec<(PeerStatus, u64, u64)> {
        let counts = |peer: &Peer| Some((peer.status()?, peer.flows_received, peer.bulk_copies));
        self.state().peers.iter().filter_map(counts).collect()
    }

    /// For a label of ours that has this digest.
    pub(crate) fn company(&self, label: &str, digest: Digest) -> Company {
        let state = self.state();
        let peers = || state.peers.iter().filter(|peer| !matches!(peer.link, Link::Itself));
        let holders =
            || peers().filter_map(Peer::live).filter_map(|live| Some((live, live.label(label)?)));
        let current = || holders().filter(|(live, _)| live.is_current());
        let vouchers = || {
            current().filter(|(_, theirs)| theirs.confirmed && theirs.digest == digest.to_string())
        };
        Company {
            has_peers: peers().next().is_some(),
            is_awaited: peers().any(|peer| matches!(peer.link, Link::Untried))
                || holders().any(|(live, _)| !live.has_copied(label)),
            // A confirmed peer has everyone's flows. Without one, it takes all of them to be sure.
            has_flows: holders()
                .any(|(live, theirs)| theirs.confirmed && live.has_given_all(label))
                || peers().all(|peer| peer.live().is_some_and(|live| live.has_given_all(label))),
            vouches: vouchers().next().is_some(),
            pushed_at: vouchers().filter_map(|(_, theirs)| theirs.pushed_at).max(),
            is_shared: holders().next().is_some(),
            is_announced: current().any(|(_, theirs)| theirs.state == LabelState::Announced),
        }
    }
}
