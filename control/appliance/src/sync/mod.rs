//! Flow sync. Each chassis reads a stream from each of its peers: all the flows of the labels
//! that it holds, and then their changes.
//!
//! | Module | Does |
//! |---|---|
//! | `outbound`, `frames`, `subscribers`, `beats` | Our flows and our labels' states, to whoever asks |
//! | `inbound`, `connector`, `gaps`, `losses`, `adopter`, `skew` | The peers' flows, to our workers |
//! | `peers`, `holders`, `spare`, `duties` | What the peers say, and what that means for a label |
//! | `moves` | The hand-over before routes change |
//! | `sharing` | What the workers must do for all this |
//! | `restart` | The same stream, to the state folder and back |

mod adopter;
mod beats;
mod connector;
mod duties;
mod frames;
mod gaps;
mod holders;
mod inbound;
mod losses;
mod moves;
mod outbound;
mod peers;
mod restart;
mod sharing;
mod skew;
mod spare;
mod subscribers;

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::Stream;
use tenbin_api::{Client, Holder, LabelStatus, PeerStatus, Problem};
use tenbin_forward::Steering;
use tenbin_server::{Access, Supervisor};
use tenbin_slice::Invalid;
use tenbin_sync::Format;
use tenbin_worker::{Adoptions, Reports, View};
use tokio::sync::{Notify, watch};
use tracing::{info, warn};

use self::{
    adopter::Adopter, beats::Beats, connector::Connector, inbound::Inbound, outbound::Outbound,
    peers::Peers, sharing::Policy, subscribers::Subscribers,
};
pub(crate) use self::{
    holders::Holders,
    moves::{Ask, Moves},
    peers::PeerCounters,
    restart::flows_path,
    spare::Spare,
};
use crate::{
    counters::Counters,
    labels::{self, Held},
    readiness,
    tables::Tables,
    workers::{Clock, Scanner},
};

const MOST_SUBSCRIBERS: usize = 128;

pub(crate) struct Setup {
    pub(crate) clock: Clock,
    pub(crate) view: View,
    pub(crate) steering: Arc<Steering>,
    pub(crate) reports: Reports,
    pub(crate) adoptions: Adoptions,
    pub(crate) scanner: Scanner,
    pub(crate) bulk_scanner: Scanner,
    pub(crate) labels: watch::Receiver<Arc<labels::Snapshot>>,
    pub(crate) tables: Tables,
    /// What the beats should claim.
    pub(crate) readiness: watch::Receiver<readiness::Snapshot>,
}

#[derive(Clone)]
pub(crate) struct FlowSync {
    beats: Arc<Beats>,
    outbound: Arc<Outbound>,
    connector: Connector,
}

impl FlowSync {
    pub(crate) fn start(supervisor: &Supervisor, setup: Setup, counters: &Counters) -> Self {
        let Setup { clock, view, labels, tables, readiness, .. } = setup;
        let (incarnation, (known, peers)) = (rand::random(), watch::channel(Peers::default()));
        let moves = Arc::new(Moves::new(peers.clone()));
        let subscribers = Arc::new(Subscribers::new(
            counters.sync_sent_flows.clone(),
            counters.sync_overruns.clone(),
        ));
        let adopter = Arc::new(Adopter::new(view.clone(), setup.steering, setup.adoptions));
        let policy = Arc::new(Policy {
            clock,
            labels: labels.clone(),
            tables: tables.clone(),
            readiness: readiness.clone(),
            peers: peers.clone(),
            moves: moves.clone(),
            subscribers: subscribers.clone(),
            is_restoring: true.into(),
            told: watch::Sender::default(),
        });
        let outbound = Arc::new(Outbound {
            subscribers: subscribers.clone(),
            policy: policy.clone(),
            view,
            reports: (setup.reports, 0).into(),
            copy_wanted: Notify::new(),
            resends: counters.sync_resends.clone(),
        });
        let path = flows_path(&labels.borrow().chassis);
        let beats = Arc::new(Beats {
            incarnation,
            clock,
            labels: labels.clone(),
            readiness,
            peers,
            moves: moves.clone(),
            subscribers,
        });
        let connector = Connector::default();
        Inbound {
            incarnation,
            connector: connector.clone(),
            clock,
            labels,
            tables,
            adopter: adopter.clone(),
            moves: moves.clone(),
            peers: known,
        }
        .start(supervisor);

        let beat_wanted = Arc::new(Notify::new());
        supervisor.spawn("beats", beats.clone().run(beat_wanted.clone()));
        supervisor.spawn("flow sharing", policy.clone().run());
        supervisor.spawn("flow reports", outbound.clone().pump_reports());
        supervisor.spawn("bulk copies", outbound.clone().copy_in_bulk(setup.bulk_scanner));
        supervisor.spawn(
            "hand-overs",
            outbound.clone().flush_before_moves(moves, setup.scanner, beat_wanted),
        );
        supervisor.spawn("restoring flows", async move {
            match restart::restore(&adopter, clock, path.clone()).await {
                Ok(0) => {}
                Ok(flows) => info!(flows, "restored what the last run saved"),
                Err(error) => warn!("cannot restore the flows in {}: {error:#}", path.display()),
            }
            adopter.await_backlog().await;
            policy.is_restoring.store(false, Relaxed);
            Ok(())
        });
        Self { beats, outbound, connector }
    }

    pub(crate) async fn client_for(&self, url: &str) -> Result<Client> {
        let chassis = self.beats.labels.borrow().chassis.clone();
        self.connector.client_for(chassis, url.into()).await
    }

    pub(crate) fn is_restoring(&self) -> bool {
        self.outbound.policy.is_restoring.load(Relaxed)
    }

    pub(crate) fn moves(&self) -> &Moves {
        &self.beats.moves
    }

    pub(crate) fn holders(&self, held: &Held) -> Holders {
        let chassis = self.beats.labels.borrow().chassis.clone();
        holders::assess(
            &self.beats.peers.borrow(),
            &chassis.name,
            held.name(),
            &held.edition.digest().to_string(),
        )
    }

    /// What tells this process from its peers.
    pub(crate) fn incarnation(&self) -> u64 {
        self.beats.incarnation
    }

    pub(crate) fn has_peers(&self) -> bool {
        self.beats.peers.borrow().others().next().is_some()
    }

    /// Whether this chassis has a peer's flows of a label. `None` unless the peer has just said
    /// that it holds the label.
    pub(crate) fn has_flows_of(&self, incarnation: u64, label: &str) -> Option<bool> {
        let peers = self.beats.peers.borrow();
        let (live, _) = (peers.holders(label))
            .find(|(live, _)| live.beat.incarnation == incarnation && live.is_current())?;
        Some(live.shortfall_in(label).is_none())
    }

    /// Whether a peer has just said that it can serve a label.
    pub(crate) fn serves(&self, incarnation: u64, label: &str) -> bool {
        self.beats.peers.borrow().holders(label).any(|(live, theirs)| {
            live.beat.incarnation == incarnation && live.is_current() && theirs.state.has_routes()
        })
    }

    /// A label as each of its other holders has it now, with that peer's URL.
    pub(crate) fn elsewhere(&self, label: &str) -> Vec<(String, LabelStatus)> {
        let peers = self.beats.peers.borrow();
        let current = peers
            .list
            .iter()
            .filter_map(|peer| Some((peer, peer.live().filter(|live| live.is_current())?)));
        current
            .filter_map(|(peer, live)| Some((peer.url.clone(), live.label(label)?.clone())))
            .collect()
    }

    /// With those that have been lost since this chassis started.
    pub(crate) fn other_holders(&self, label: &str) -> Vec<Holder> {
        self.beats.peers.borrow().others().filter_map(|peer| peer.as_holder(label)).collect()
    }

    /// As beats have them, without their spares.
    pub(crate) fn own_labels(&self) -> Vec<LabelStatus> {
        self.beats.statuses()
    }

    pub(crate) fn label_statuses(&self) -> Vec<LabelStatus> {
        self.beats.statuses().into_iter().map(|label| self.beats.with_spare(label)).collect()
    }

    pub(crate) fn spare_of(&self, label: &LabelStatus) -> Spare {
        self.beats.spare_of(label)
    }

    pub(crate) fn peer_statuses(&self) -> Vec<(PeerStatus, PeerCounters)> {
        let peers = self.beats.peers.borrow();
        peers.list.iter().filter_map(|peer| Some((peer.status()?, peer.counters))).collect()
    }

    fn subscribe(
        &self,
        labels: BTreeSet<String>,
        access: Access,
        format: Format,
    ) -> impl Stream<Item = Bytes> + use<> {
        let stream = self.outbound.subscribers.add(labels, access, format, &self.beats.next());
        self.outbound.copy_wanted.notify_one();
        stream
    }

    pub(crate) fn serve_peer(
        &self,
        version: u16,
        labels: BTreeSet<String>,
        access: Access,
    ) -> Result<impl Stream<Item = Bytes> + use<>, Problem> {
        let format = Format::for_reader(version)
            .ok_or_else(|| Invalid::new("version", "must be at least 1"))?;
        if self.outbound.subscribers.len() >= MOST_SUBSCRIBERS {
            let detail = format_args!("the limit of {MOST_SUBSCRIBERS} streams has been reached");
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail));
        }
        Ok(self.subscribe(labels, access, format))
    }

    /// Stops the workers, and writes their flows to the state folder.
    pub(crate) async fn save_flows(&self) -> Result<()> {
        let labels = self.beats.labels.borrow().clone();
        // The copy must not wait behind one that a slow reader is taking.
        self.outbound.subscribers.remove_copying();
        let stream = self.subscribe(labels.names().collect(), Access::full(), Format::Stored);
        restart::save(&self.outbound, stream, flows_path(&labels.chassis), || {
            self.moves().extend(labels.names())
        })
        .await
    }
}
