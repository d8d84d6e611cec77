//! Two bounded queues for each reader of our flows: one for changes, and one for bulk copies.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard},
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use prometheus::IntCounter;
use strum::EnumCount;
use tenbin_server::Access;
use tenbin_sync::{Beat, Format};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tracing::warn;

use super::frames::Frames;

/// About half a million changes.
const CHANGE_BYTES: u32 = 32 << 20;
const BULK_BYTES: u32 = 2 << 20;

#[derive(Clone)]
pub(super) struct Queue {
    sender: mpsc::UnboundedSender<(Bytes, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
    size: u32,
}

impl Queue {
    fn new(size: u32) -> (Self, impl Stream<Item = Bytes>) {
        let ((sender, receiver), room) =
            (mpsc::unbounded_channel(), Semaphore::new(size as usize).into());
        (
            Self { sender, room, size },
            UnboundedReceiverStream::new(receiver).map(|(bytes, _room)| bytes),
        )
    }

    /// A piece that is larger than the queue has it to itself.
    fn cost(&self, bytes: &Bytes) -> u32 {
        self.size.min(bytes.len().try_into().unwrap_or(u32::MAX))
    }

    /// Returns whether there was room.
    fn try_send(&self, bytes: &Bytes) -> bool {
        let room = self.room.clone().try_acquire_many_owned(self.cost(bytes));
        room.map(|room| self.sender.send((bytes.clone(), room))).is_ok()
    }

    /// A reader that has gone has freed all the room.
    pub(super) async fn send(&self, bytes: &Bytes) {
        if let Ok(room) = self.room.clone().acquire_many_owned(self.cost(bytes)).await {
            let _ = self.sender.send((bytes.clone(), room));
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.sender.is_closed()
    }
}

/// A reader, as a bulk copy sees it.
#[derive(Clone)]
pub(super) struct Recipient {
    pub(super) id: u64,
    pub(super) labels: Arc<BTreeSet<String>>,
    pub(super) format: Format,
    pub(super) bulk: Queue,
    pub(super) has_had_a_copy: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum BulkCopy {
    Due,
    Running,
    Sent,
}

struct Subscriber {
    recipient: Recipient,
    access: Access,
    /// The labels that it asked for and may not have.
    refused: BTreeSet<String>,
    changes: Queue,
    copy: BulkCopy,
}

pub(super) struct Subscribers {
    list: Mutex<Vec<Subscriber>>,
    pub(super) flows_sent: IntCounter,
    overruns: IntCounter,
}

fn beat_frame(beat: &Beat, format: Format, access: &Access, refused: &BTreeSet<String>) -> Bytes {
    let mut beat = beat.clone();
    let hidden = beat.labels.extract_if(.., |label| !access.covers(&label.name));
    beat.withheld = hidden.map(|label| label.name).filter(|name| refused.contains(name)).collect();
    let mut frame = vec![];
    format.put_beat(&mut frame, &beat);
    frame.into()
}

impl Subscribers {
    pub(super) fn new(flows_sent: IntCounter, overruns: IntCounter) -> Self {
        Self { list: Mutex::default(), flows_sent, overruns }
    }

    fn list(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        let mut list = self.list.lock().expect("nothing panics under this lock");
        list.retain(|subscriber| !subscriber.changes.is_closed());
        list
    }

    pub(super) fn len(&self) -> usize {
        self.list().len()
    }

    /// The stream ends if its reader falls behind, who then asks for a fresh one.
    pub(super) fn add(
        &self,
        labels: BTreeSet<String>,
        access: Access,
        format: Format,
        beat: &Beat,
    ) -> impl Stream<Item = Bytes> + use<> {
        let (labels, refused): (BTreeSet<_>, _) =
            labels.into_iter().partition(|label| access.covers(label));
        let opening = [format.preamble().into(), beat_frame(beat, format, &access, &refused)];
        let ((changes, changed), (bulk, copied)) =
            (Queue::new(CHANGE_BYTES), Queue::new(BULK_BYTES));
        let (id, labels) = (rand::random(), labels.into());
        let recipient = Recipient { id, labels, format, bulk, has_had_a_copy: false };
        self.list().push(Subscriber { recipient, access, refused, changes, copy: BulkCopy::Due });
        // After the opening, the two may be mixed in any order.
        let both = stream::select(changed.map(Some).chain(stream::iter([None])), copied.map(Some));
        stream::iter(opening).chain(tokio_stream::StreamExt::map_while(both, |bytes| bytes))
    }

    pub(super) fn clear(&self) {
        self.list().clear();
    }

    pub(super) fn remove(&self, id: u64) {
        self.list().retain(|subscriber| subscriber.recipient.id != id);
    }

    pub(super) fn remove_copying(&self) {
        self.list().retain(|subscriber| subscriber.copy == BulkCopy::Sent);
    }

    pub(super) fn count_overrun(&self) {
        warn!("a peer has fallen behind, and will need a fresh bulk copy");
        self.overruns.inc();
    }

    fn send(&self, mut send: impl FnMut(&Subscriber) -> bool) {
        self.list().retain(|subscriber| send(subscriber) || (self.count_overrun(), false).1);
    }

    pub(super) fn send_beat(&self, beat: &Beat) {
        let mut whole = [const { None }; Format::COUNT];
        self.send(|Subscriber { recipient, access, refused, changes, .. }| {
            let frame = || beat_frame(beat, recipient.format, access, refused);
            if beat.labels.iter().all(|label| access.covers(&label.name)) {
                changes.try_send(whole[recipient.format as usize].get_or_insert_with(frame))
            } else {
                changes.try_send(&frame())
            }
        });
    }

    pub(super) fn send_flows(&self, frames: &Frames) {
        self.send(|Subscriber { recipient, changes, .. }| {
            let mut pieces = frames
                .of(&recipient.labels, recipient.format)
                .inspect(|&(_, count)| self.flows_sent.inc_by(count));
            pieces.all(|(bytes, _)| changes.try_send(bytes))
        });
    }

    /// Changes have been lost, so every reader needs all the flows again.
    pub(super) fn make_copies_due(&self) {
        self.list().iter_mut().for_each(|subscriber| subscriber.copy = BulkCopy::Due);
    }

    pub(super) fn begin_copies(&self) -> Vec<Recipient> {
        let begin = |subscriber: &mut Subscriber| {
            subscriber.copy = BulkCopy::Running;
            subscriber.recipient.clone()
        };
        self.list()
            .iter_mut()
            .filter(|subscriber| subscriber.copy == BulkCopy::Due)
            .map(begin)
            .collect()
    }

    pub(super) fn finish_copy(&self, id: u64) {
        for subscriber in self.list().iter_mut().filter(|subscriber| subscriber.recipient.id == id)
        {
            subscriber.recipient.has_had_a_copy = true;
            if subscriber.copy == BulkCopy::Running {
                subscriber.copy = BulkCopy::Sent;
            }
        }
    }

    /// How many readers of a label have had a bulk copy, and whether any of those needs another.
    pub(super) fn streams_of(&self, label: &str) -> (usize, bool) {
        let list = self.list();
        let readers = list
            .iter()
            .filter(|s| s.recipient.has_had_a_copy && s.recipient.labels.contains(label));
        (readers.clone().count(), readers.into_iter().any(|reader| reader.copy != BulkCopy::Sent))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn subscribers() -> Subscribers {
        let counter = || IntCounter::new("a", "a").unwrap();
        Subscribers::new(counter(), counter())
    }

    fn add(subscribers: &Subscribers) -> impl Stream<Item = Bytes> + Unpin + use<> {
        let mut stream = Box::pin(subscribers.add(
            ["a".into()].into(),
            Access::full(),
            Format::Version2,
            &Beat::default(),
        ));
        assert_eq!(stream.by_ref().take(2).count().now_or_never(), Some(2));
        stream
    }

    #[test]
    fn a_reader_that_falls_behind_is_cut_off_and_the_others_go_on() {
        let subscribers = subscribers();
        let [slow, mut quick] = [(); 2].map(|()| add(&subscribers));
        let piece = Bytes::from(vec![0; 1 << 20]);
        for _ in 0..40 {
            subscribers.send(|subscriber| subscriber.changes.try_send(&piece));
            assert!(quick.next().now_or_never().flatten().is_some());
        }
        assert_eq!((subscribers.len(), subscribers.overruns.get()), (1, 1));
        assert_eq!(slow.count().now_or_never(), Some(32));
    }

    #[test]
    fn a_change_that_is_lost_during_a_copy_calls_for_another_on_the_same_stream() {
        let subscribers = subscribers();
        let _stream = add(&subscribers);
        let first = subscribers.begin_copies().remove(0);
        subscribers.make_copies_due();
        subscribers.finish_copy(first.id);
        assert_eq!(subscribers.streams_of("a"), (1, true));
        let second = subscribers.begin_copies().remove(0);
        subscribers.finish_copy(second.id);
        assert_eq!((first.has_had_a_copy, second.has_had_a_copy), (false, true));
        assert_eq!(
            (subscribers.streams_of("a"), subscribers.begin_copies().len()),
            ((1, false), 0)
        );
    }
}
