//! What this chassis says of its labels, to its peers and to the API alike.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tenbin_api::{LabelState, LabelStatus, LabelSync, SpareStatus};
use tenbin_server::unix_millis;
use tenbin_sync::Beat;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    moves::Moves,
    peers::{BEAT, Peers},
    spare::{Own, Spare, spare},
    subscribers::Subscribers,
};
use crate::{
    labels::{self, Held},
    readiness::{self, LabelReadiness},
    workers::Clock,
};

/// Any change brings a beat, but no sooner than this after the last.
const SHORTEST_GAP: Duration = Duration::from_millis(10);
/// For each label, so that a beat of the most labels still fits its frame.
const MOST_DOWN_VIPS: usize = 128;

pub(super) struct Beats {
    pub(super) incarnation: u64,
    pub(super) clock: Clock,
    pub(super) labels: watch::Receiver<Arc<labels::Snapshot>>,
    pub(super) readiness: watch::Receiver<readiness::Snapshot>,
    pub(super) peers: watch::Receiver<Peers>,
    pub(super) moves: Arc<Moves>,
    pub(super) subscribers: Arc<Subscribers>,
}

impl Beats {
    fn status_of(
        &self,
        held: &Held,
        readiness: Option<&LabelReadiness>,
        peers: &Peers,
    ) -> LabelStatus {
        let (Held { settings, edition, .. }, name) = (held, held.name());
        let (state, reason) = match (&held.lacking, readiness) {
            (Some(why), _) => (LabelState::Empty, why.clone()),
            (None, Some(readiness)) => (readiness.state, readiness.reason.clone()),
            (None, None) => (LabelState::Withdrawn, "the workers are not ready".into()),
        };
        let flows_from = peers.holders(name).map(|(live, _)| {
            (live.beat.chassis.clone(), live.shortfall_in(name).map(String::from))
        });
        let down_vips = readiness.into_iter().flat_map(|readiness| readiness.down_vips.keys());
        LabelStatus {
            name: name.into(),
            preference: settings.preference,
            vip_ranges: settings.vip_ranges.clone(),
            backend_ranges: settings.backend_ranges.clone(),
            nat_addresses: settings.nat_addresses.clone(),
            digest: edition.digest().to_string(),
            owner: edition.owner().clone(),
            generation: edition.generation(),
            instances: edition.instance_count(),
            file_owned: settings.slice.is_some(),
            confirmed: readiness.is_some_and(|readiness| readiness.is_confirmed),
            pushed_at: readiness.and_then(|readiness| readiness.pushed_at).max(held.pushes.1),
            state,
            reason,
            families: readiness.map_or(vec![], |readiness| readiness.families.clone()),
            withdrawn_vips: vec![],
            withdrawn_vip_count: 0,
            unserved_listeners: vec![],
            unserved_listener_count: 0,
            seconds_since_unanswered: None,
            pushes: Some(held.pushes.0),
            other_holders: vec![],
            spare: None,
            sync: Some(LabelSync {
                version: held.version.clone(),
                freshly_pushed: readiness.is_some_and(|readiness| readiness.is_freshly_pushed),
                drain_pending: self.moves.is_drain_pending(name),
                flows_from: flows_from.collect(),
                down_vips: down_vips.take(MOST_DOWN_VIPS).copied().collect(),
                down_vip_count: readiness.map_or(0, |readiness| readiness.down_vips.len()),
            }),
        }
    }

    /// Without their spares. A peer takes each beat to describe every flow that came before it, so
    /// the slices are the latest, whatever readiness has seen.
    pub(super) fn statuses(&self) -> Vec<LabelStatus> {
        let (labels, readiness) = (self.labels.borrow().clone(), self.readiness.borrow().clone());
        let peers = self.peers.borrow().clone();
        labels
            .held
            .iter()
            .map(|held| self.status_of(held, readiness.labels.get(held.name()), &peers))
            .collect()
    }

    pub(super) fn spare_of(&self, label: &LabelStatus) -> Spare {
        let (chassis, peers) = (self.labels.borrow().chassis.clone(), self.peers.borrow().clone());
        let streams = self.subscribers.streams_of(&label.name);
        spare(&peers, &Own { name: &chassis.name, incarnation: self.incarnation, label, streams })
    }

    pub(super) fn with_spare(&self, label: LabelStatus) -> LabelStatus {
        let has_peers = self.peers.borrow().others().next().is_some();
        let spare =
            (has_peers && label.state != LabelState::Empty).then(|| match self.spare_of(&label) {
                Spare::Ready(reason) => SpareStatus { ready: true, reason },
                Spare::Contended { name, .. } => {
                    SpareStatus { ready: false, reason: format!("{name} is being drained") }
                }
                Spare::NotReady(reason) => SpareStatus { ready: false, reason },
            });
        LabelStatus { spare, ..label }
    }

    pub(super) fn next(&self) -> Beat {
        let ((asks, grants), chassis) =
            (self.moves.asks_and_grants(), self.labels.borrow().chassis.name.clone());
        let (incarnation, clock, labels) = (self.incarnation, self.clock.now().0, self.statuses());
        Beat {
            chassis,
            incarnation,
            clock,
            unix_millis: unix_millis(),
            labels,
            asks,
            grants,
            withheld: vec![],
        }
    }

    pub(super) async fn run(self: Arc<Self>, wanted: Arc<Notify>) -> Result<()> {
        let (mut labels, mut readiness) = (self.labels.clone(), self.readiness.clone());
        loop {
            tokio::select! {
                () = sleep(BEAT - SHORTEST_GAP) => {}
                () = wanted.notified() => {}
                Ok(()) = labels.changed() => {}
                Ok(()) = readiness.changed() => {}
            }
            if self.subscribers.len() > 0 {
                self.subscribers.send_beat(&self.next());
            }
            sleep(SHORTEST_GAP).await;
        }
    }
}
