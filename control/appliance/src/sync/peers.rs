//! What is known of each peer, from its stream.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use tenbin_api::{Holder, LabelState, LabelStatus, PeerStatus};
use tenbin_sync::Beat;

pub(super) const BEAT: Duration = Duration::from_millis(100);
/// Past two missed beats, the peer may be dead and its traffic on the way here.
const OVERDUE: Duration = Duration::from_millis(250);
/// A stream that is further behind says nothing about the present.
pub(super) const CURRENT: Duration = Duration::from_secs(1);
/// How long after losing a peer its traffic may still be on its way here.
const LOSS_WINDOW: Duration = Duration::from_secs(3);

const WITHHELD: &str = "its credential for this chassis leaves a shared label out of `labels`";

/// Why this chassis lacks some of a peer's flows, from the least serious to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    Backlog,
    NoSlice,
    Unreadable,
    LostUpdate,
    NoRoom,
}

/// Over all of a peer's streams.
#[derive(Clone, Copy, Default)]
pub(crate) struct PeerCounters {
    pub(crate) flows_received: u64,
    pub(crate) flows_skipped: u64,
    pub(crate) bulk_copies: u64,
    /// Of the latest stream, or 0.
    pub(crate) version: u16,
}

#[derive(Clone, Default)]
pub(super) struct Peers {
    pub(super) list: Vec<Peer>,
    /// For each label: when a peer that held it was last lost.
    losses: BTreeMap<String, Instant>,
}

#[derive(Clone)]
pub(super) struct Peer {
    pub(super) url: String,
    pub(super) name: Option<String>,
    pub(super) link: Link,
    /// What it was like when its last stream ended.
    pub(super) lost: Option<Arc<Live>>,
    pub(super) counters: PeerCounters,
}

#[derive(Clone)]
pub(super) enum Link {
    Untried,
    Down(String),
    /// So that one list of peers can serve a whole fleet.
    Itself,
    Up(Arc<Live>),
}

pub(super) struct Live {
    /// With its labels in order of name.
    pub(super) beat: Beat,
    /// When the beat was sent, by our clock.
    pub(super) sent: Instant,
    pub(super) is_copying: bool,
    /// The labels that the stream is for.
    pub(super) followed: Arc<BTreeSet<String>>,
    pub(super) gaps: HashMap<String, Gap>,
}

impl Live {
    pub(super) fn label(&self, name: &str) -> Option<&LabelStatus> {
        let index =
            self.beat.labels.binary_search_by(|label| label.name.as_str().cmp(name)).ok()?;
        Some(&self.beat.labels[index]).filter(|label| label.state != LabelState::Empty)
    }

    /// Those that both chassis hold.
    fn shared_labels(&self) -> impl Iterator<Item = &String> {
        let held = self.beat.labels.iter().filter(|label| label.state != LabelState::Empty);
        held.map(|label| &label.name).filter(|name| self.followed.contains(*name))
    }

    pub(super) fn is_current(&self) -> bool {
        self.sent.elapsed() < CURRENT
    }

    pub(super) fn has_copied(&self, label: &str) -> bool {
        !self.is_copying && self.followed.contains(label)
    }

    fn shortfall(&self, has_copied: bool, gap: Option<&Gap>) -> Option<&'static str> {
        match gap {
            Some(Gap::NoRoom) => Some("the flow table has no room for its flows"),
            Some(Gap::LostUpdate) => Some("an update to its flows was lost between workers"),
            Some(Gap::Unreadable) => Some("some of its flows need a later release"),
            _ if !has_copied => Some("copying its flows"),
            Some(Gap::NoSlice) => Some("its flows need a slice that we lack"),
            Some(Gap::Backlog) => Some("its flows are waiting for a worker"),
            None => (!self.is_current()).then_some("its stream is behind"),
        }
    }

    /// Why this chassis may lack some of the peer's flows of a label.
    pub(super) fn shortfall_in(&self, label: &str) -> Option<&'static str> {
        self.shortfall(self.has_copied(label), self.gaps.get(label))
    }
}

impl Peer {
    pub(super) fn new(url: String) -> Self {
        Self { url, name: None, link: Link::Untried, lost: None, counters: PeerCounters::default() }
    }

    pub(super) fn live(&self) -> Option<&Live> {
        if let Link::Up(live) = &self.link { Some(live) } else { None }
    }

    /// Also of a label that it has no slice of.
    pub(super) fn as_holder(&self, label: &str) -> Option<Holder> {
        let Beat { chassis, labels, .. } = &self.live().or(self.lost.as_deref())?.beat;
        let theirs = &labels[labels.binary_search_by(|it| it.name.as_str().cmp(label)).ok()?];
        let in_touch = self.live().is_some_and(Live::is_current);
        Some(Holder { name: chassis.clone(), digest: theirs.digest.clone(), in_touch })
    }

    pub(super) fn status(&self) -> Option<PeerStatus> {
        let shortfall = match &self.link {
            Link::Itself => return None,
            Link::Untried => Some("connecting"),
            Link::Down(why) => Some(why.as_str()),
            Link::Up(live) if !live.beat.withheld.is_empty() => Some(WITHHELD),
            Link::Up(live) => live.shortfall(!live.is_copying, live.gaps.values().max()),
        };
        let lag = self.live().map(|live| live.sent.elapsed().saturating_sub(BEAT));
        Some(PeerStatus {
            url: self.url.clone(),
            name: self.name.clone(),
            in_sync: shortfall.is_none(),
            lag_millis: lag.map(|lag| lag.as_millis().try_into().unwrap_or(u32::MAX)),
            reason: shortfall.unwrap_or("in sync").into(),
        })
    }
}

impl Peers {
    pub(super) fn get_mut(&mut self, url: &str) -> Option<&mut Peer> {
        self.list.iter_mut().find(|peer| peer.url == url)
    }

    pub(super) fn others(&self) -> impl Iterator<Item = &Peer> {
        self.list.iter().filter(|peer| !matches!(peer.link, Link::Itself))
    }

    pub(super) fn live(&self) -> impl Iterator<Item = &Live> + Clone {
        self.list.iter().filter_map(Peer::live)
    }

    pub(super) fn holders<'a>(
        &'a self,
        label: &'a str,
    ) -> impl Iterator<Item = (&'a Live, &'a LabelStatus)> + Clone {
        self.live().filter_map(move |live| Some((live, live.label(label)?)))
    }

    pub(super) fn has_untried(&self) -> bool {
        self.list.iter().any(|peer| matches!(peer.link, Link::Untried))
    }

    pub(super) fn end_stream(&mut self, url: &str, link: Link) {
        let Some(peer) = self.list.iter_mut().find(|peer| peer.url == url) else { return };
        if let Link::Up(live) = std::mem::replace(&mut peer.link, link) {
            self.losses.extend(live.shared_labels().map(|label| (label.clone(), Instant::now())));
            peer.lost = Some(live);
        }
    }

    pub(super) fn last_loss(&self) -> Option<Instant> {
        self.losses.values().max().copied()
    }

    /// The labels whose packets may come here before their flows' records.
    pub(super) fn labels_in_flux(&self) -> impl Iterator<Item = &String> {
        let is_ahead = |live: &&Live| {
            live.is_copying || live.sent.elapsed() > OVERDUE || live.beat.asks.is_some()
        };
        let lost =
            self.losses.iter().filter(|(_, at)| at.elapsed() < LOSS_WINDOW).map(|(label, _)| label);
        self.live().filter(is_ahead).flat_map(Live::shared_labels).chain(lost)
    }
}
