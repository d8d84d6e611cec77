//! A ring in which no flood can take the room of others.
//!
//! An item gets in while its label, its VIP and its listener together have fewer items queued than
//! the ring has free slots. So one listener can fill a quarter of the ring and one label half, and
//! whoever has little queued always finds room.

use std::{collections::VecDeque, hash::BuildHasher};

use foldhash::quality::RandomState;
use rtrb::{Consumer, Producer};
use tenbin_forward::Service;

const BUCKET_BITS: u32 = 14;
/// So that one push never takes long, however much has been read since the last.
const RELEASES_PER_PUSH: usize = 64;

/// The buckets that an item counts in.
type Buckets = [u16; 3];

/// No hash leads to these.
const BULK: Buckets = [1 << BUCKET_BITS, (1 << BUCKET_BITS) + 1, (1 << BUCKET_BITS) + 2];

/// The writer's end. It does all the counting, so the reader's is a plain ring's.
pub struct FairQueue<T> {
    ring: Producer<T>,
    /// Of the items that are not yet known to have been read, oldest first.
    queued: VecDeque<Buckets>,
    counts: Box<[usize]>,
    hasher: RandomState,
}

impl<T> FairQueue<T> {
    pub fn new(len: usize) -> (Self, Consumer<T>) {
        let (ring, reader) = crate::rings::resident(len);
        // Written once, for the same reason as the ring.
        let mut queued = VecDeque::from(vec![BULK; len]);
        queued.clear();
        let (counts, hasher) =
            (vec![0; (1 << BUCKET_BITS) + BULK.len()].into(), RandomState::default());
        (Self { ring, queued, counts, hasher }, reader)
    }

    /// Returns whether the item got in.
    pub fn push(&mut self, label: &str, service: &Service, item: T) -> bool {
        let hashes = [
            self.hasher.hash_one(label),
            self.hasher.hash_one(service.address),
            self.hasher.hash_one(service),
        ];
        self.push_fairly(hashes.map(|hash| (hash >> (u64::BITS - BUCKET_BITS)) as u16), item)
    }

    /// For items that share one listener's room among them, whoever they belong to.
    pub fn push_bulk(&mut self, item: T) -> bool {
        self.push_fairly(BULK, item)
    }

    /// Takes any free slot.
    pub fn push_unfairly(&mut self, item: T) -> bool {
        self.release() > 0 && self.enqueue(BULK, item)
    }

    fn push_fairly(&mut self, buckets: Buckets, item: T) -> bool {
        // Asking how far the reader is may cost a cache miss, so it is not done for every item.
        let is_due = self.queued.len().is_multiple_of(RELEASES_PER_PUSH / 2);
        if is_due || !self.has_room_for(buckets) {
            self.release();
        }
        self.has_room_for(buckets) && self.enqueue(buckets, item)
    }

    fn has_room_for(&self, buckets: Buckets) -> bool {
        let counts = buckets.iter().filter_map(|&bucket| self.counts.get(usize::from(bucket)));
        counts.sum::<usize>() + self.queued.len() < self.ring.buffer().capacity()
    }

    fn enqueue(&mut self, buckets: Buckets, item: T) -> bool {
        let has_room = self.ring.push(item).is_ok();
        if has_room {
            self.queued.push_back(buckets);
            self.count(buckets, 1);
        }
        has_room
    }

    /// Forgets items that have been read, and returns how many slots are then known to be free.
    fn release(&mut self) -> usize {
        let len = self.ring.buffer().capacity();
        let read = (self.queued.len() + self.ring.slots()).saturating_sub(len);
        for _ in 0..read.min(RELEASES_PER_PUSH) {
            if let Some(buckets) = self.queued.pop_front() {
                self.count(buckets, -1);
            }
        }
        len.saturating_sub(self.queued.len())
    }

    fn count(&mut self, buckets: Buckets, change: isize) {
        for bucket in buckets {
            if let Some(count) = self.counts.get_mut(usize::from(bucket)) {
                *count = count.wrapping_add_signed(change);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tenbin_slice::Protocol;

    use super::*;

    const LEN: usize = 1200;

    /// How many get in, of `count` to the listeners that `to` gives as VIP and port.
    fn offer(
        queue: &mut FairQueue<()>,
        label: &str,
        count: u16,
        to: impl Fn(u16) -> (u16, u16),
    ) -> usize {
        let services = (0..count).map(to).map(|(vip, port)| Service {
            address: [0x2001, 0xdb8, 0, 0, 0, 0, 0, vip].into(),
            protocol: Protocol::Udp,
            port,
        });
        services.filter(|service| queue.push(label, service, ())).count()
    }

    /// With a hash under which the few keys that the tests repeat share no bucket.
    fn new_queue() -> (FairQueue<()>, Consumer<()>) {
        loop {
            let (mut trial, _reader) = FairQueue::new(LEN);
            let keys = [("flooded", 1, 1), ("flooded", 1, 2), ("flooded", 2, 1), ("other", 3, 1)];
            for (label, vip, port) in keys {
                offer(&mut trial, label, 1, |_| (vip, port));
            }
            if trial.counts.iter().filter(|&&count| count > 0).count() == 2 + 3 + 4 {
                let (queue, reader) = FairQueue::new(LEN);
                return (FairQueue { hasher: trial.hasher, ..queue }, reader);
            }
        }
    }

    #[test]
    fn a_flooded_listener_leaves_room_for_its_neighbours_and_gets_its_own_back() {
        let (mut queue, mut reader) = new_queue();
        assert_eq!(offer(&mut queue, "flooded", 5000, |_| (1, 1)), LEN / 4);
        for (label, listener) in [("flooded", (1, 2)), ("flooded", (2, 1)), ("other", (3, 1))] {
            assert_eq!(offer(&mut queue, label, 50, |_| listener), 50);
        }
        while reader.pop().is_ok() {}
        offer(&mut queue, "other", 10, |_| (3, 1));
        while reader.pop().is_ok() {}
        assert_eq!(offer(&mut queue, "flooded", 5000, |_| (1, 1)), LEN / 4);
    }

    #[test]
    fn a_flood_on_every_vip_and_port_of_a_label_leaves_half() {
        let (mut queue, _reader) = new_queue();
        let flooded = offer(&mut queue, "flooded", 5000, |n| (100 + n, n));
        assert!((LEN / 3..=LEN / 2).contains(&flooded), "{flooded}");
        assert_eq!(offer(&mut queue, "other", 100, |_| (3, 1)), 100);
    }

    #[test]
    fn bulk_gets_a_quarter_and_only_unfair_pushes_fill_the_ring() {
        let (mut queue, _reader) = new_queue();
        assert_eq!((0..LEN).filter(|_| queue.push_bulk(())).count(), LEN / 4);
        assert_eq!((0..LEN).filter(|_| queue.push_unfairly(())).count(), LEN / 4 * 3);
        assert_eq!(offer(&mut queue, "other", 1, |_| (3, 1)), 0);
    }
}
