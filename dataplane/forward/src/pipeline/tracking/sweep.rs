//! Goes round a flow table a little at a time, and ends the flows whose time has come.

use super::{Tracker, proxy, tracker::Notify};
use crate::{
    Millis, PacketSink,
    flow::{FlowFamily, Role, Slot},
    pipeline::Context,
    tables::Member,
};

/// About a thousandth of a worker's time: a million entries are visited every two seconds.
const MOST_BUCKETS_PER_MILLI: u64 = 24;
/// A small table is gone through no more often than this.
const SHORTEST_ROUND_MILLIS: u64 = 1000;
const PUBLISH_MILLIS: u32 = 100;

#[derive(Default)]
pub(super) struct Sweep {
    bucket: u32,
    moved_at: Millis,
    /// The tables' epoch when the round began, and how many buckets it has yet to visit.
    round: (u64, u32),
    swept_epoch: u64,
    /// When the labels' usage was last published, and for which tables.
    published: (Millis, u64),
}

impl Sweep {
    #[inline(always)]
    pub(super) fn swept_epoch(&self) -> u64 {
        self.swept_epoch
    }

    pub(super) fn advance<A: FlowFamily, S: PacketSink>(&mut self, tracker: &mut Tracker<A, S>) {
        let (tables, now) = (tracker.cx().tables, tracker.cx().now);
        let (buckets, elapsed) = (tracker.flows.table.bucket_count(), now.since(self.moved_at));
        let due = (u64::from(elapsed) * u64::from(buckets) / SHORTEST_ROUND_MILLIS)
            .min(u64::from(elapsed) * MOST_BUCKETS_PER_MILLI)
            .min(buckets.into());
        if due > 0 {
            self.moved_at = now;
        }
        // A round is never begun again, or changes that keep coming would let none end.
        if self.round.1 == 0 && self.swept_epoch != tables.epoch {
            self.round = (tables.epoch, buckets);
        }

        for _ in 0..due {
            let table = &tracker.flows.table;
            if table.len() == 0 {
                self.round.1 = 0;
                break;
            }
            self.bucket = (self.bucket + 1) % buckets;
            table.prefetch_tags(self.bucket + 2);
            table.occupied(self.bucket + 1, false).for_each(|slot| table.prefetch_hot(slot));
            for slot in table.occupied(self.bucket, false) {
                if !self.is_surely_alive(tracker, slot) {
                    visit(tracker, slot);
                }
            }
            self.round.1 = self.round.1.saturating_sub(1);
        }
        if let (epoch, 0) = self.round {
            self.swept_epoch = epoch;
        }
        if now.since(self.published.0) >= PUBLISH_MILLIS || self.published.1 != tables.version() {
            self.published = (now, tables.version());
            publish_usage(tracker);
        }
    }

    /// Reads only the hot half.
    #[inline(always)]
    fn is_surely_alive<A: FlowFamily, S: PacketSink>(
        &self,
        tracker: &Tracker<A, S>,
        slot: Slot,
    ) -> bool {
        tracker.flows.table.hot(slot).is_some_and(|hot| {
            let Context { tables, now, .. } = tracker.cx();
            let is_swept = |member: &Member| {
                self.swept_epoch == tables.epoch || member.listener.narrowed_in <= self.swept_epoch
            };
            hot.mode().is_some()
                && now.is_before(hot.renew_at)
                && tables.members.get(hot.member).is_some_and(is_swept)
        })
    }
}

fn visit<A: FlowFamily, S: PacketSink>(tracker: &mut Tracker<A, S>, slot: Slot) -> Option<()> {
    let entry = tracker.flows.table.entry(slot)?;
    if entry.role == Role::RestingPort {
        return (!entry.state.holds_port(tracker.cx().now)).then(|| tracker.flows.remove(slot))?;
    }
    if entry.has_ended() {
        tracker.go_on_resetting(slot, &entry);
        return Some(());
    }
    match tracker.review(slot, entry) {
        Ok(found) if entry.leads() && entry.state.is_header_pending() => {
            proxy::ask_client(tracker, found);
        }
        Ok(_) => {}
        // The cause may be gone by the time the sweep comes to a NAT flow's other entry.
        Err(cause) => tracker.end(slot, &entry, cause, Notify::Both),
    }
    Some(())
}

fn publish_usage<A: FlowFamily, S: PacketSink>(tracker: &Tracker<A, S>) -> Option<()> {
    let family = usize::from(A::IS_V6);
    for (label, _) in tracker.cx().tables.labels.iter() {
        let (counters, usage) = (tracker.cx().counters_of(label)?, tracker.flows.usage_of(label));
        counters.entries.get(family)?.set(usage.0.into());
        counters.shares.get(family)?.set(usage.1.into());
    }
    Some(())
}
