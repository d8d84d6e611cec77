//! Carries the flows over a clean restart, as a sync stream in the state folder's `flows`.

use std::{path::PathBuf, pin::pin, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use tenbin_forward::Millis;
use tenbin_server::{files, unblocked, unix_millis};
use tenbin_sync::{Batch, COPIED_FRAME, Message, Reader};

use super::{adopter::Adopter, outbound::Outbound, sharing::LOSS_MEMORY, skew::Skew};
use crate::{config::Chassis, workers::Clock};

/// Longer than a worker takes to finish its burst.
const LAST_BURST: Duration = Duration::from_millis(5);

pub(crate) fn flows_path(chassis: &Chassis) -> PathBuf {
    chassis.state_dir.join("flows")
}

/// Stops the workers as soon as the copy is whole. `keep_moving` is called as long as it is not.
pub(super) async fn save(
    outbound: &Outbound,
    stream: impl Stream<Item = Bytes>,
    path: PathBuf,
    keep_moving: impl Fn(),
) -> Result<()> {
    let (mut stream, mut parts) = (pin!(stream), Vec::<Bytes>::new());
    while parts.last().is_none_or(|last| last != COPIED_FRAME) {
        keep_moving();
        parts.push(stream.next().await.context("a worker is stuck")?);
    }
    outbound.view.stop();
    tokio::time::sleep(LAST_BURST).await;
    outbound.pass_on_reports();
    outbound.subscribers.clear();
    parts.extend(stream.collect::<Vec<_>>().await);
    Ok(unblocked(move || files::replace(&path, parts.iter().map(|part| &part[..]))).await?)
}

/// Returns how many flows there were a place for.
pub(super) async fn restore(adopter: &Adopter, clock: Clock, path: PathBuf) -> Result<usize> {
    // Once only: after a later crash these flows would be out of date.
    let take = move || {
        let mut reader = Reader::default();
        reader.feed(&std::fs::read(&path)?);
        std::fs::remove_file(&path).map(|()| reader)
    };
    let Some(mut reader) = files::unless_missing(unblocked(take).await)? else { return Ok(0) };
    let (mut skew, mut restored) = (None, 0);
    while let Some(message) = reader.next_message()? {
        match message {
            Message::Beat(beat) if skew.is_none() => {
                let age = Duration::from_millis(unix_millis().saturating_sub(beat.unix_millis));
                let theirs = Millis(beat.clock) + Millis::from(age.min(LOSS_MEMORY)).0;
                skew = Some(Skew::new(theirs, clock.now()));
            }
            Message::Flows(Batch { label, mut records, .. }) => {
                skew.context("it has no time")?.apply(&mut records);
                restored += records.len() - adopter.adopt(&label, &records).await.len();
            }
            _ => {}
        }
    }
    Ok(restored)
}
