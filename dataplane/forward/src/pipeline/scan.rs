//! Lists a worker's flows, a little at a time.

use std::net::SocketAddr;

use super::Pipeline;
use crate::{
    FlowRecord, Service, Tables,
    flow::{FlowFamily, FlowTable, Key},
    wire::{Endpoint, Tuple},
};

/// Reading an entry and passing it on, against reading a bucket's tags.
const ENTRY_COST: usize = 2;
const PREFETCH_AHEAD: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    All,
    /// Those that are not established.
    Unproven,
    One {
        client: SocketAddr,
        service: Service,
    },
}

/// Entries stay in their slots, so a flow that lasts from start to end is listed once. The
/// exception is a second connection that takes over its tuple, which is reported instead.
#[derive(Clone, Copy, Debug)]
pub struct FlowScan {
    wanted: Wanted,
    /// IPv4's and IPv6's.
    next_buckets: [u32; 2],
}

impl FlowScan {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, next_buckets: [0; 2] }
    }
}

impl<B> Pipeline<B> {
    /// Does about `effort` cache misses' worth, which finds fewer flows than that if it is over
    /// 64. Returns whether the scan is complete.
    pub fn scan(
        &mut self,
        FlowScan { wanted, next_buckets: [next_v4, next_v6] }: &mut FlowScan,
        tables: &Tables,
        mut effort: usize,
        mut found: impl FnMut(FlowRecord),
    ) -> bool {
        let (v4, v6) = (&self.families.v4.flows.table, &self.families.v6.flows.table);
        if let Wanted::One { client, service } = *wanted {
            let record = record_of(v4, client, service).or_else(|| record_of(v6, client, service));
            record.filter(|record| tables.describe(record).is_some()).map(found);
            return true;
        }
        walk(v4, *wanted, next_v4, &mut effort, &mut found)
            && walk(v6, *wanted, next_v6, &mut effort, &mut found)
    }

    #[deprecated = "renamed to `scan`"]
    pub fn survey(
        &mut self,
        scan: &mut FlowScan,
        tables: &Tables,
        effort: usize,
        found: impl FnMut(FlowRecord),
    ) -> bool {
        self.scan(scan, tables, effort, found)
    }
}

fn walk<A: FlowFamily>(
    table: &FlowTable<A>,
    wanted: Wanted,
    bucket: &mut u32,
    effort: &mut usize,
    found: &mut impl FnMut(FlowRecord),
) -> bool {
    let slots = |bucket| table.occupied(bucket, wanted == Wanted::Unproven);
    while *bucket < table.bucket_count() && table.len() > 0 {
        if *effort == 0 {
            return false;
        }
        table.prefetch_tags(*bucket + PREFETCH_AHEAD);
        slots(*bucket + 2).for_each(|slot| table.prefetch_entry(slot));
        for entry in slots(*bucket).filter_map(|slot| table.entry(slot)) {
            *effort = effort.saturating_sub(ENTRY_COST);
            if entry.leads() && !entry.has_ended() {
                found(FlowRecord::new(entry));
            }
        }
        (*bucket, *effort) = (*bucket + 1, effort.saturating_sub(1));
    }
    true
}

fn record_of<A: FlowFamily>(
    table: &FlowTable<A>,
    client: SocketAddr,
    to: Service,
) -> Option<FlowRecord> {
    let (source, destination) = (Endpoint::of(client)?, Endpoint::of(to.endpoint())?);
    let key = Key::new(&Tuple { source, destination, protocol: to.protocol });
    let find = |key| table.entry(table.find(&key, table.hash(&key))?);
    let entry = find(key).map(|first| {
        // Any packet of the first would have ended the second.
        let is_succeeded = first.has_successor && !first.is_nat();
        is_succeeded.then(|| find(key.successor())).flatten().unwrap_or(first)
    });
    entry.filter(|entry| !entry.has_ended()).map(FlowRecord::new)
}
