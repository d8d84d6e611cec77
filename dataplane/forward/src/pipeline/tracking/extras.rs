//! The steps of a [`Run`] that only some listeners have. They are loops of their own, so that the
//! others' cost nothing more.

use arrayvec::ArrayVec;

use super::{choice, plan::Run};
use crate::{
    BURST, Buffer,
    flow::{Entry, FlowFamily, Flows},
    pipeline::{
        Context,
        families::PerFamily,
        indexes::{PacketSet, PerPacket},
        metadata::Metadata,
    },
    tables::{SourceKey, SourceLimits},
    wire::ip_of,
};

/// Replaces the backends that the hash chose, from these slots. Returns the packets that it has
/// counted as flows meanwhile, so that those which follow go elsewhere.
#[inline(never)]
pub(super) fn choose_again<A: PerFamily>(
    cx: &Context,
    run: &mut Run,
    (flows, slots): (&Flows<A>, &PerPacket<usize>),
    (packets, burst): (&[impl Buffer], &mut Metadata),
) -> PacketSet {
    let (listener, members, mut counted) = (run.listener, &cx.tables.members, PacketSet::NONE);
    let (balancer, templates) = (&listener.balancer, cx.templates());
    let by_load = choice::goes_by_load(cx, flows, listener, run.flags);
    if !by_load && balancer.server_ids.is_none() && !listener.translates_family {
        return counted;
    }
    for index in run.packets {
        let packet = packets.get(index.get()).map_or(&[][..], |packet| ip_of(packet.data()));
        let least = || by_load.then(|| balancer.least_flows(members, slots[index]).ok())?;
        let named = choice::named(listener, &burst.segment::<A>(index), packet);
        if named.is_some_and(|to| choice::has_flow_toward(flows, listener, (burst.key(index), to)))
        {
            run.packets.remove(index);
            continue;
        }
        let member = named.or_else(least).unwrap_or(burst.members[index]);
        burst.members[index] = member;
        let is_foreign = || members.get(member).is_some_and(|of| of.address.is_ipv6() != A::IS_V6);
        if listener.translates_family && is_foreign() {
            run.packets.remove(index);
            run.translated.insert(index);
        }
        if by_load && let Some(counters) = templates.and_then(|all| all.counters_in_slot(member)) {
            counters.flows.add(1);
            counted.insert(index);
        }
    }
    counted
}

/// For what [`choose_again`] has counted, once the whole burst has its backends.
#[inline(never)]
pub(super) fn uncount(cx: &Context, counted: PacketSet, burst: &Metadata) {
    let Some(templates) = cx.templates() else { return };
    let counters = counted.filter_map(|index| templates.counters_in_slot(burst.members[index]));
    counters.for_each(|counters| counters.flows.decrement());
}

/// `perSource` for a run. Its packets are admitted ahead, and refunded if they open no flow.
pub(super) struct Sources {
    keys: PerPacket<SourceKey>,
    /// Of flows that a batch has evicted. Their buckets are on their way into the cache.
    evicted: ArrayVec<SourceKey, BURST>,
}

impl Sources {
    pub(super) fn new() -> Self {
        Self { keys: PerPacket([SourceKey::BLANK; _]), evicted: ArrayVec::new() }
    }

    #[inline(never)]
    pub(super) fn prefetch<A: PerFamily>(&mut self, cx: &Context, run: &Run, burst: &Metadata) {
        let Some(usage) = run.listener.source_limits.and(cx.tables.source_usage.as_ref()) else {
            return;
        };
        for index in run.packets {
            let client = burst.key::<A>(index).tuple().source.address;
            self.keys[index] = usage.key(run.listener.flow_count.serial, client.into());
        }
    }

    /// Returns the packets that are within their sources' limits.
    #[inline(never)]
    pub(super) fn admit(
        &self,
        cx: &Context,
        packets: PacketSet,
        limits: SourceLimits,
    ) -> PacketSet {
        let (Some(usage), mut admitted) = (cx.tables.source_usage.as_deref(), packets) else {
            return packets;
        };
        for index in packets {
            if usage.admit(self.keys[index], limits, cx.now).is_err() {
                admitted.remove(index);
            }
        }
        admitted
    }

    #[inline(never)]
    pub(super) fn refund(&self, cx: &Context, unopened: PacketSet, limits: SourceLimits) {
        if let Some(usage) = &cx.tables.source_usage {
            unopened.for_each(|index| usage.refund(self.keys[index], limits));
        }
    }

    #[inline(always)]
    pub(super) fn note_evicted<A: FlowFamily>(
        &mut self,
        cx: &Context,
        run: &Run,
        victim: &Entry<A>,
    ) {
        if victim.is_counted {
            std::hint::cold_path();
            self.note_client(cx, run, victim.key.tuple().source.address);
        }
    }

    #[inline(never)]
    fn note_client(&mut self, cx: &Context, run: &Run, client: impl Into<std::net::IpAddr>) {
        if let Some(usage) = &cx.tables.source_usage
            && let Err(full) =
                self.evicted.try_push(usage.key(run.listener.flow_count.serial, client.into()))
        {
            usage.release(full.element());
        }
    }

    #[inline(always)]
    pub(super) fn release_evicted(&mut self, cx: &Context) {
        if !self.evicted.is_empty()
            && let Some(usage) = &cx.tables.source_usage
        {
            self.evicted.drain(..).for_each(|key| usage.release(key));
        }
    }
}
