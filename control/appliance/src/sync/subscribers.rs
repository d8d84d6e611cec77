//! A bounded queue for each reader of our flows.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{Stream, StreamExt};
use tenbin_forward::Described;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::warn;

/// About half a million changes.
const QUEUE_BYTES: usize = 16 << 20;

/// Flows as frames, by label.
pub(super) struct Batch<'a>(Vec<(&'a str, usize, Vec<u8>)>);

impl<'a> Batch<'a> {
    pub(super) fn new(flows: &[Described<'a>]) -> Self {
        let mut by_label = HashMap::<_, Vec<_>>::default();
        flows.iter().for_each(|found| by_label.entry(found.label).or_default().push(&found.flow));
        let encode = |(label, flows): (&'a str, Vec<_>)| {
            let mut frames = vec![];
            tenbin_sync::put_flows(&mut frames, label, &flows);
            (label, flows.len(), frames)
        };
        Self(by_label.into_iter().map(encode).collect())
    }

    /// The frames of these labels, and how many flows they hold.
    pub(super) fn of(&self, labels: &HashSet<String>) -> (Bytes, u64) {
        let (mut bytes, mut flows) = (vec![], 0);
        for (_, count, frames) in self.0.iter().filter(|(label, ..)| labels.contains(*label)) {
            bytes.extend(frames);
            flows += *count as u64;
        }
        (bytes.into(), flows)
    }
}

struct Subscriber {
    labels: Arc<HashSet<String>>,
    queue: mpsc::UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

#[derive(Default)]
pub(super) struct Subscribers {
    list: Vec<Subscriber>,
    pub(super) flows_sent: u64,
    /// Streams that were ended because changes could not all be sent.
    pub(super) overruns: u64,
}

impl Subscribers {
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn len(&self) -> usize {
        self.list.len()
    }

    /// The stream ends if its reader falls behind, who then asks for a fresh bulk copy.
    pub(super) fn add(
        &mut self,
        labels: Arc<HashSet<String>>,
    ) -> impl Stream<Item = Bytes> + use<> {
        let (queue, frames) = mpsc::unbounded_channel();
        self.list.push(Subscriber { labels, queue, room: Semaphore::new(QUEUE_BYTES).into() });
        UnboundedReceiverStream::new(frames).map(|(bytes, _room)| bytes)
    }

    pub(super) fn clear(&mut self) {
        self.list.clear();
    }

    pub(super) fn send_to_all(&mut self, frame: &Bytes) {
        self.send(|_| (frame.clone(), 0));
    }

    pub(super) fn send_flows(&mut self, flows: &[Described]) {
        let batch = Batch::new(flows);
        self.send(|labels| batch.of(labels));
    }

    fn send(&mut self, frames_for: impl Fn(&HashSet<String>) -> (Bytes, u64)) {
        self.list.retain(|Subscriber { labels, queue, room }| {
            let (bytes, flows) = frames_for(labels);
            let len = bytes.len().try_into().unwrap_or(u32::MAX);
            let Ok(room) = room.clone().try_acquire_many_owned(len) else {
                warn!("a peer has fallen behind, and will need a fresh bulk copy");
                self.overruns += 1;
                return false;
            };
            self.flows_sent += flows;
            bytes.is_empty() || queue.send((bytes, room)).is_ok()
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_reader_that_falls_behind_is_cut_off_and_the_others_go_on() {
        let mut subscribers = Subscribers::default();
        let [slow, mut quick] = [(); 2].map(|()| subscribers.add(Arc::default()));
        for _ in 0..40 {
            subscribers.send_to_all(&vec![0; 1 << 20].into());
            assert!(quick.next().now_or_never().flatten().is_some());
        }
        assert_eq!((subscribers.len(), subscribers.overruns), (1, 1));
        assert_eq!(slow.count().now_or_never(), Some(QUEUE_BYTES >> 20));
    }
}
