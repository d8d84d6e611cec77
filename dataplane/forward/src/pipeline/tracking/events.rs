//! The one stream of events. The flow counters read it here, and the sink gets it next.

use super::Tracker;
use crate::{
    FlowChange, FlowEvent, FlowRecord, PacketSink, Reports,
    flow::{Class, Entry, FlowFamily, FlowState},
    pipeline::{Egress, tracking::Found},
    tables::Target,
};

/// `target` is `None` once the flow's backend is gone, and its counts with it.
#[inline(always)]
pub(super) fn publish<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    change: FlowChange,
    entry: &Entry<A>,
    target: Option<Target>,
    is_for_peers: bool,
) {
    if let Some(target) = target {
        count(change, target, egress.cx.worker);
    }
    egress.sink.flow_event(FlowEvent { change, record: FlowRecord::new(*entry), is_for_peers });
}

#[inline(always)]
fn count(change: FlowChange, Target { member, counters, .. }: Target, worker: usize) -> Option<()> {
    let flows = [&counters.flows, &member.listener.flow_count.of_worker(worker)?.flows];
    match change {
        FlowChange::Opened | FlowChange::Adopted => flows.iter().for_each(|flows| flows.add(1)),
        FlowChange::Ended(_) => flows.iter().for_each(|flows| flows.decrement()),
        FlowChange::Changed => {}
    }
    if change == FlowChange::Opened {
        counters.new_flows.add(1);
    }
    Some(())
}

#[inline(always)]
pub(super) fn opened<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    entry: &Entry<A>,
    target: Target,
) {
    let is_for_peers = egress.cx.tables.sharing.reports == Reports::Everything;
    publish(egress, FlowChange::Opened, entry, Some(target), is_for_peers);
}

/// For the entry that decides its flow's state, which was `old`.
#[inline]
pub(super) fn changed<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    Found { slot, entry, target }: &Found<A>,
    old: &FlowState,
) {
    let (cx, is_tcp) = (*tracker.cx(), entry.key.is_tcp());
    // A flood would push forged flows to peers as fast as they are evicted here.
    let is_doubtful = || {
        let owner = target.member.listener.owner(cx.worker);
        tracker.flows.class(*slot) != Some(Class::Proven)
            && owner.is_some_and(|owner| tracker.flows.is_overrun(owner, cx.now))
    };
    let is_for_peers = match cx.tables.sharing.reports {
        Reports::Nothing => false,
        // The end of a flow that no peer has is no news.
        Reports::Established => {
            entry.state.is_shared(is_tcp)
                && (old.is_shared(is_tcp) || !(entry.state.phase.is_over() || is_doubtful()))
        }
        Reports::Everything => true,
    };
    publish(tracker.egress, FlowChange::Changed, entry, None, is_for_peers);
}
