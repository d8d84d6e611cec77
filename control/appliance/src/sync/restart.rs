//! Carries the flows over a clean restart, through the state folder.

use std::{io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tenbin_forward::Millis;
use tenbin_sync::{COPIED_FRAME, Decoder, Frame};
use tracing::{info, warn};

use super::{Hub, LOSS_MEMORY, intake::Skew, outbound::Subscription};
use crate::{daemon::Daemon, tasks::unblocked};

/// Longer than a worker takes to finish its burst.
const LAST_BURST: Duration = Duration::from_millis(5);

impl Daemon {
    /// Stops the workers as soon as the copy is whole.
    pub(crate) async fn save_flows(self: &Arc<Self>, labels: Vec<String>) -> Result<()> {
        self.hub.keep_moving();
        let Subscription { opening, changes, bulk } = self.subscribe(labels.into_iter().collect());
        let changes = tokio::spawn(changes.collect::<Vec<_>>());
        let mut parts = vec![opening];
        parts.extend(bulk.inspect(|_| self.hub.keep_moving()).collect::<Vec<_>>().await);
        ensure!(parts.last().is_some_and(|last| last == COPIED_FRAME), "a worker is stuck");

        self.appliance().await.workers.control.stop();
        tokio::time::sleep(LAST_BURST).await;
        self.hub.pass_on_reports();
        self.hub.drop_subscribers();
        parts.extend(changes.await?);
        let store = self.store.clone().lock_owned().await;
        Ok(unblocked(move || store.save_flows(parts.iter().map(|part| &part[..]))).await?)
    }

    pub(super) async fn restore_flows(self: Arc<Self>) {
        let path = self.store.lock().await.flows_path();
        match self.hub.restore(path.clone()).await {
            Ok(0) => {}
            Ok(flows) => info!(flows, "restored what the last run saved"),
            Err(error) => warn!("cannot restore the flows in {}: {error:#}", path.display()),
        }
        self.hub.await_adoptions().await;
        self.hub.state().is_restoring = false;
    }
}

impl Hub {
    async fn restore(&self, path: PathBuf) -> Result<usize> {
        // Once only: after a later crash these flows would be out of date.
        let take = move || {
            std::fs::read(&path).and_then(|bytes| std::fs::remove_file(&path).map(|()| bytes))
        };
        let mut decoder = Decoder::default();
        match unblocked(take).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(0),
            bytes => decoder.feed(&bytes?),
        }
        let (mut skew, mut restored) = (None, 0);
        while let Some(frame) = decoder.next_frame()? {
            match frame {
                Frame::Beat(beat) if skew.is_none() => {
                    let age = Duration::from_millis(
                        super::unix_millis().saturating_sub(beat.unix_millis),
                    );
                    let theirs = Millis(beat.clock) + Millis::from(age.min(LOSS_MEMORY)).0;
                    skew = Some(Skew::new(theirs, self.clock.now()));
                }
                Frame::Flows(label, mut flows) => {
                    skew.context("it has no time")?.apply(&mut flows);
                    restored += flows.len() - self.adopt(&label, &flows).await.len();
                }
                _ => {}
            }
        }
        Ok(restored)
    }
}
