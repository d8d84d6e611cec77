//! The one stream of events. The flow counters read it here, and the sink gets it next.

use super::Tracker;
use crate::{
    FlowChange, FlowEvent, FlowRecord, PacketSink, Reports,
    flow::{Entry, FlowFamily, FlowState, Flows},
    pipeline::{Egress, budgets::Output, tracking::Found},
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
    let is_for_peers = egress.cx.tables.sharing.reports == Reports::Everything
        && may_report_forgeable(egress, target, false);
    publish(egress, FlowChange::Opened, entry, Some(target), is_for_peers);
}

/// For the entry that decides its flow's state, which was `old`.
#[inline]
pub(super) fn changed<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    Found { entry, target, .. }: &Found<A>,
    old: &FlowState,
) {
    let (cx, state, is_tcp) = (*tracker.cx(), &entry.state, entry.key.is_tcp());
    let is_wanted = match cx.tables.sharing.reports {
        Reports::Nothing => false,
        // The end of a flow that no peer has is no news.
        Reports::Established => {
            state.is_shared(is_tcp) && (old.is_shared(is_tcp) || !state.phase.is_over())
        }
        Reports::Everything => true,
    };
    let is_proven =
        entry.is_nat_tcp() && (state.phase.is_established() || old.phase.is_established());
    // It would push a flow out of a peer's table, only to be evicted here in a moment.
    let is_futile = |flows: &Flows<A>| {
        let owner = target.member.listener.owner(cx.worker);
        !old.is_shared(is_tcp) && owner.is_some_and(|owner| flows.is_overrun(owner, cx.now))
    };
    let is_for_peers = is_wanted
        && (is_proven || may_report_forgeable(tracker.egress, *target, is_futile(tracker.flows)));
    publish(tracker.egress, FlowChange::Changed, entry, None, is_for_peers);
}

/// All labels share the streams to peers, so forged flows must not fill them.
#[inline(never)]
fn may_report_forgeable<S: PacketSink>(
    egress: &mut Egress<S>,
    target: Target,
    is_futile: bool,
) -> bool {
    let label = target.member.listener.label_id;
    let may = !is_futile && egress.state.budgets.spend(label, Output::Report, egress.cx.now);
    if let Some(counters) = egress.cx.counters_of(label).filter(|_| !may) {
        counters.withheld_reports.add(1);
    }
    may
}
