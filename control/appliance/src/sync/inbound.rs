//! Keeps a stream open from each peer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use tenbin_api::{Client, LabelState};
use tenbin_forward::Millis;
use tenbin_sync::{Decoder, Frame};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::{
    Hub,
    intake::{Parking, Skew},
    peers::{Link, Live, Peer},
};
use crate::{config, daemon::Daemon};

/// Twenty beats.
const SILENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(250);

enum Ending {
    /// We hold other labels now, or lack some of the flows.
    Resubscribe,
    Itself,
}

impl Daemon {
    pub(crate) fn follow_peers(&self, settings: Option<&config::FlowSync>) {
        let mut state = self.hub.state();
        let (urls, mut old) =
            (settings.iter().flat_map(|s| &s.peers), std::mem::take(&mut state.peers));
        for url in urls {
            let known = old.extract_if(.., |peer| peer.url == *url).next();
            state.peers.push(known.unwrap_or_else(|| Peer {
                url: url.clone(),
                name: None,
                link: Link::Untried,
                flows_received: 0,
                bulk_copies: 0,
                task: tokio::spawn(self.hub.clone().follow(url.clone())).abort_handle(),
            }));
        }
        if old.iter().any(|peer| peer.live().is_some()) {
            state.peer_lost = Some(Instant::now());
        }
        state.settings = settings.cloned();
    }
}

impl Hub {
    pub(super) fn client_for(&self, url: &str) -> Result<Client> {
        let settings = self.state().settings.clone().context("flow sync is off")?;
        Ok(Client::new(url, &super::credentials(&settings)?)?)
    }

    async fn follow(self: Arc<Self>, url: String) {
        loop {
            match self.read_stream(&url).await {
                Ok(Ending::Resubscribe) => {}
                Ok(Ending::Itself) => {
                    return self.update_peer(&url, |peer| peer.link = Link::Itself);
                }
                Err(error) => {
                    self.lose(&url, format!("{error:#}"));
                    sleep(RETRY).await;
                }
            }
        }
    }

    fn lose(&self, url: &str, why: String) {
        let mut was_up = false;
        self.update_peer(url, |peer| {
            was_up = peer.live().is_some();
            if !matches!(&peer.link, Link::Down(before) if *before == why) {
                warn!(peer = url, ?why, "no flow sync");
            }
            peer.link = Link::Down(why);
        });
        if was_up {
            self.state().peer_lost = Some(Instant::now());
        }
    }

    /// Flows have no place here without a slice.
    fn labels_to_follow(&self) -> Vec<String> {
        let state = self.state();
        let with_slices = state.labels.iter().filter(|label| label.state != LabelState::Empty);
        with_slices.map(|label| label.name.clone()).collect()
    }

    async fn read_stream(&self, url: &str) -> Result<Ending> {
        let (client, labels) = (self.client_for(url)?, self.labels_to_follow());
        let mut stream = timeout(SILENCE, client.sync(tenbin_sync::VERSION, &labels))
            .await
            .ok()
            .context("no answer")??;
        let (mut decoder, mut parking) = (Decoder::default(), Parking::default());
        let (mut skew, mut is_copying) = (None, true);
        loop {
            let Some(frame) = decoder.next_frame()? else {
                let piece = timeout(SILENCE, stream.next())
                    .await
                    .ok()
                    .context("its stream fell silent")??;
                decoder.feed(&piece.context("it ended the stream")?);
                continue;
            };
            match (frame, &mut skew) {
                (Frame::Beat(beat), _) if beat.incarnation == self.incarnation => {
                    return Ok(Ending::Itself);
                }
                (Frame::Beat(beat), skew) => {
                    let (theirs, ours) = (Millis(beat.clock), self.clock.now());
                    let lateness =
                        skew.get_or_insert(Skew::new(theirs, ours)).observe(theirs, ours);
                    let sent = Instant::now().checked_sub(lateness).unwrap_or(self.clock.0);
                    let needs_copy = parking.retry(self, &beat.labels).await;
                    beat.asks.inspect(|&id| self.hear_ask(id));
                    let needs_copy = needs_copy || self.labels_to_follow() != labels;
                    let (labels, incomplete) = (labels.clone(), parking.incomplete_labels());
                    self.update_peer(url, |peer| {
                        peer.name = Some(beat.chassis.clone());
                        let is_copying = is_copying || needs_copy;
                        peer.link = Link::Up(Live { beat, sent, is_copying, labels, incomplete });
                    });
                    if needs_copy {
                        return Ok(Ending::Resubscribe);
                    }
                }
                (Frame::Flows(label, mut flows), Some(skew)) if labels.contains(&label) => {
                    skew.apply(&mut flows);
                    parking.park(&label, self.adopt(&label, &flows).await);
                    self.update_peer(url, |peer| peer.flows_received += flows.len() as u64);
                }
                (Frame::Copied, Some(_)) => {
                    self.await_adoptions().await;
                    is_copying = false;
                    self.update_peer(url, |peer| peer.bulk_copies += 1);
                    info!(peer = url, ?labels, "the bulk copy is complete");
                }
                _ => bail!("it sent what was not asked for"),
            }
        }
    }
}
