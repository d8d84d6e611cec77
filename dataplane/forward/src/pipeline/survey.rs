//! Lists a worker's flows, a little at a time.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use super::{Pipeline, Stack};
use crate::{
    Pin, Service, Tables, cpu,
    flow::Slot,
    wire::{Endpoint, Tuple},
};

/// Reading an entry and passing it on, against reading a bucket's tags.
const ENTRY_COST: usize = 2;
const PREFETCH_AHEAD: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    All,
    Unproven,
    One { client: SocketAddr, service: Service },
}

/// Flows never move within the table, so one that lasts from start to end is listed once.
#[derive(Clone, Copy, Debug)]
pub struct Survey {
    wanted: Wanted,
    /// IPv4's and IPv6's.
    next_buckets: [u32; 2],
}

impl Survey {
    pub fn new(wanted: Wanted) -> Self {
        Self { wanted, next_buckets: [0; 2] }
    }
}

impl<B> Pipeline<B> {
    /// Does about `effort` cache misses' worth, which finds fewer flows than that if it is over
    /// 64. Returns whether the survey is complete.
    pub fn survey(
        &mut self,
        Survey { wanted, next_buckets: [v4, v6] }: &mut Survey,
        tables: &Tables,
        mut effort: usize,
        mut found: impl FnMut(Pin),
    ) -> bool {
        if let Wanted::One { client, service } = *wanted {
            let pin = self.pin_of::<Ipv4Addr>(tables, client, service);
            pin.or_else(|| self.pin_of::<Ipv6Addr>(tables, client, service)).map(found);
            return true;
        }
        self.walk::<Ipv4Addr>(*wanted, v4, &mut effort, &mut found)
            && self.walk::<Ipv6Addr>(*wanted, v6, &mut effort, &mut found)
    }

    fn walk<A: Stack>(
        &mut self,
        wanted: Wanted,
        bucket: &mut u32,
        effort: &mut usize,
        found: &mut impl FnMut(Pin),
    ) -> bool {
        let table = &A::flows(self).table;
        let slots = |bucket| table.occupied_unless_protected(bucket, wanted == Wanted::Unproven);
        let entry = |slot: Slot| table.get(slot);
        while *bucket < table.bucket_count() && table.len() > 0 {
            if *effort == 0 {
                return false;
            }
            table.prefetch_tags(*bucket + PREFETCH_AHEAD);
            slots(*bucket + 1).filter_map(entry).for_each(|entry| cpu::prefetch(entry));
            for entry in slots(*bucket).filter_map(entry) {
                *effort = effort.saturating_sub(ENTRY_COST);
                if entry.leads() {
                    found(A::pin(*entry));
                }
            }
            (*bucket, *effort) = (*bucket + 1, effort.saturating_sub(1));
        }
        true
    }

    fn pin_of<A: Stack>(
        &mut self,
        tables: &Tables,
        client: SocketAddr,
        to: Service,
    ) -> Option<Pin> {
        let (source, destination) = (Endpoint::of(client)?, Endpoint::of(to.endpoint())?);
        let tuple = Tuple { source, destination, protocol: to.protocol };
        let table = &A::flows(self).table;
        let slot = table.find(table.hash(&tuple), |entry| {
            tables.members.get(entry.member).is_some_and(|member| entry.matches(member, &tuple))
        });
        table.get(slot?).copied().map(A::pin)
    }
}
