//! Keeps a stream open from each peer.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tenbin_forward::Millis;
use tenbin_server::{Supervisor, WarnOnce};
use tenbin_sync::{LATEST_VERSION, Message, Reader};
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{sleep, timeout},
};
use tracing::info;

use super::{
    adopter::Adopter,
    connector::Connector,
    gaps::Gaps,
    losses::Backoff,
    moves::Moves,
    peers::{Link, Live, Peer, Peers},
    skew::Skew,
};
use crate::{labels, tables::Tables, workers::Clock};

/// Twenty beats.
const SILENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);

enum Ending {
    /// We have other labels or credentials now, or lack some of the flows.
    Resubscribe(Backoff),
    Itself,
}

pub(super) struct Inbound {
    pub(super) incarnation: u64,
    pub(super) clock: Clock,
    pub(super) labels: watch::Receiver<Arc<labels::Snapshot>>,
    pub(super) tables: Tables,
    pub(super) connector: Connector,
    pub(super) adopter: Arc<Adopter>,
    pub(super) moves: Arc<Moves>,
    pub(super) peers: watch::Sender<Peers>,
}

impl Inbound {
    /// The peers of the chassis file are known by the time that this returns.
    pub(super) fn start(self, supervisor: &Supervisor) {
        let (mut labels, this, mut tasks) = (self.labels.clone(), Arc::new(self), HashMap::new());
        let spawner = supervisor.clone();
        this.follow_list(&spawner, &mut tasks);
        supervisor.spawn("the list of peers", async move {
            loop {
                labels.changed().await?;
                this.follow_list(&spawner, &mut tasks);
            }
        });
    }

    fn follow_list(
        self: &Arc<Self>,
        supervisor: &Supervisor,
        tasks: &mut HashMap<String, AbortHandle>,
    ) {
        let chassis = self.labels.borrow().chassis.clone();
        let urls = chassis.sync.as_ref().map_or(&[][..], |sync| &sync.peers);
        self.peers.send_modify(|peers| {
            for (url, task) in tasks.extract_if(|url, _| !urls.contains(url)) {
                task.abort();
                peers.end_stream(&url, Link::Untried);
            }
            let peer = |url: &String| {
                peers.get_mut(url).cloned().unwrap_or_else(|| Peer::new(url.clone()))
            };
            peers.list = urls.iter().map(peer).collect();
        });
        for url in urls {
            let follow = || supervisor.spawn("a peer's stream", self.clone().follow(url.clone()));
            tasks.entry(url.clone()).or_insert_with(follow);
        }
    }

    fn update(&self, url: &str, update: impl FnOnce(&mut Peer)) {
        self.peers.send_modify(|peers| _ = peers.get_mut(url).map(update));
    }

    async fn follow(self: Arc<Self>, url: String) -> Result<()> {
        let (mut log, mut backoff) = (WarnOnce::default(), Backoff::default());
        loop {
            match self.read_stream(&url, backoff.clone(), &mut log).await {
                Ok(Ending::Resubscribe(next)) => backoff = next,
                Ok(Ending::Itself) => break,
                Err(error) => {
                    let why = format!("{error:#}");
                    log.warn(format!("no flow sync from {url}: {why:?}"));
                    self.peers.send_modify(|peers| peers.end_stream(&url, Link::Down(why)));
                    sleep(RETRY).await;
                }
            }
        }
        self.update(&url, |peer| peer.link = Link::Itself);
        Ok(())
    }

    /// Flows have no place here without a slice.
    fn labels_to_follow(&self) -> BTreeSet<String> {
        let labels = self.labels.borrow();
        labels
            .held
            .iter()
            .filter(|held| held.lacking.is_none())
            .map(|held| held.name().into())
            .collect()
    }

    /// `None` if the tables have yet to get them.
    fn installed_labels(&self) -> Option<Arc<labels::Snapshot>> {
        Some(self.labels.borrow().clone())
            .filter(|labels| self.tables.current().revision >= labels.revision)
    }

    async fn read_stream(&self, url: &str, backoff: Backoff, log: &mut WarnOnce) -> Result<Ending> {
        let chassis = self.labels.borrow().chassis.clone();
        let (client, followed) = (
            self.connector.client_for(chassis.clone(), url.into()).await?,
            Arc::new(self.labels_to_follow()),
        );
        let names = Vec::from_iter(followed.iter().cloned());
        let mut stream = timeout(SILENCE, client.sync(LATEST_VERSION, &names))
            .await
            .ok()
            .context("no answer")??;
        let (mut reader, mut gaps) = (Reader::default(), Gaps::new(&self.adopter, backoff));
        let (mut skew, mut is_copying) = (None, true);
        loop {
            let Some(message) = reader.next_message()? else {
                let piece = timeout(SILENCE, stream.next())
                    .await
                    .ok()
                    .context("its stream fell silent")??;
                reader.feed(&piece.context("it ended the stream")?);
                continue;
            };
            match (message, &mut skew) {
                (Message::Beat(beat), _) if beat.incarnation == self.incarnation => {
                    return Ok(Ending::Itself);
                }
                (Message::Beat(mut beat), skew) => {
                    beat.labels.sort_unstable_by(|a, b| a.name.cmp(&b.name));
                    let (theirs, ours) = (Millis(beat.clock), self.clock.now());
                    let lateness =
                        skew.get_or_insert(Skew::new(theirs, ours)).observe(theirs, ours);
                    let sent = Instant::now().checked_sub(lateness).unwrap_or(self.clock.0);
                    let needs_copy = gaps
                        .review(&self.adopter, self.installed_labels().as_deref(), &beat.labels)
                        .await
                        || self.labels_to_follow() != *followed
                        || !self.labels.borrow().chassis.has_sync_credentials_of(&chassis);
                    beat.asks.inspect(|&id| self.moves.hear_ask(id));
                    let (followed, is_copying) = (followed.clone(), is_copying || needs_copy);
                    self.update(url, |peer| {
                        peer.counters.version = reader.version().unwrap_or(0);
                        peer.name = Some(beat.chassis.clone());
                        peer.link = Link::Up(
                            Live { beat, sent, is_copying, followed, gaps: gaps.by_label() }.into(),
                        );
                    });
                    if needs_copy {
                        return Ok(Ending::Resubscribe(gaps.next_backoff()));
                    }
                }
                (Message::Flows(mut batch), Some(skew)) if followed.contains(&batch.label) => {
                    skew.apply(&mut batch.records);
                    gaps.adopt(&self.adopter, &batch).await;
                    // The next beat tells the watchers, who would else be woken for each batch.
                    self.peers.send_if_modified(|peers| {
                        if let Some(Peer { counters, .. }) = peers.get_mut(url) {
                            counters.flows_received += batch.records.len() as u64;
                            counters.flows_skipped += batch.skipped as u64;
                        }
                        false
                    });
                    // A bulk copy must not keep the beats to our own peers waiting.
                    tokio::task::yield_now().await;
                }
                (Message::Copied, Some(_)) => {
                    gaps.finish_copy(&self.adopter).await;
                    is_copying = false;
                    log.clear();
                    self.update(url, |peer| peer.counters.bulk_copies += 1);
                    info!(peer = url, labels = ?names, "the bulk copy is complete");
                }
                _ => bail!("it sent what was not asked for"),
            }
        }
    }
}
