//! Clears ended flows a little at a time, so that the table's counts stay true.

use super::{Pass, Stack};
use crate::{Millis, Outlet};

/// About a thousandth of a worker's time: a million flows are visited every two seconds.
const MOST_BUCKETS_PER_MILLI: u64 = 32;
/// A small table is gone through no more often than this.
const SHORTEST_ROUND_MILLIS: u64 = 1000;

#[derive(Default)]
pub(super) struct Cursor {
    bucket: u32,
    moved: Millis,
}

impl<O: Outlet> Pass<'_, O> {
    pub(super) fn sweep<A: Stack>(&mut self) {
        let now = self.now;
        let flows = self.flows::<A>();
        let (buckets, elapsed) =
            (flows.table.bucket_count(), u64::from(now.since(flows.cursor.moved)));
        let due = (elapsed * u64::from(buckets) / SHORTEST_ROUND_MILLIS)
            .min(elapsed * MOST_BUCKETS_PER_MILLI)
            .min(buckets.into());
        if due > 0 {
            flows.cursor.moved = now;
        }

        for _ in 0..due {
            let flows = self.flows::<A>();
            if flows.table.len() == 0 {
                return;
            }
            flows.cursor.bucket = (flows.cursor.bucket + 1) % buckets;
            for slot in flows.table.occupied(flows.cursor.bucket) {
                // Twins end at the same moment, so neither needs to tell the other.
                if self.live_flow_at::<A>(slot).is_none() {
                    self.remove_entry::<A>(slot);
                }
            }
        }
    }
}
