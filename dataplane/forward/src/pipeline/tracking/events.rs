//! The one stream of events. The flow counters read it here, and the sink gets it next.

use super::Tracker;
use crate::{
    Counter, FlowChange, FlowEvent, FlowRecord, PacketSink, Reports,
    flow::{Entry, FlowFamily, FlowState, Flows},
    pipeline::{Egress, budgets::Output, tracking::Found},
    tables::{LabelId, MemberCounters, Target},
};

/// One worker's counts of the flows of a member and of its listener.
#[derive(Clone, Copy)]
pub(super) struct FlowCounts<'a> {
    pub(super) member: &'a MemberCounters,
    pub(super) listener: &'a Counter,
}

impl<'a> FlowCounts<'a> {
    #[inline(always)]
    pub(super) fn of(Target { member, counters, .. }: Target<'a>, worker: usize) -> Option<Self> {
        let listener = &member.listener.flow_count.of_worker(worker)?.flows;
        Some(Self { member: counters, listener })
    }

    #[inline(always)]
    fn count(self, change: FlowChange) {
        let flows = [&self.member.flows, self.listener];
        match change {
            FlowChange::Opened | FlowChange::Adopted => flows.iter().for_each(|flows| flows.add(1)),
            FlowChange::Ended(_) => flows.iter().for_each(|flows| flows.decrement()),
            FlowChange::Changed => {}
        }
        if change == FlowChange::Opened {
            self.member.new_flows.add(1);
        }
    }
}

/// `counts` is `None` once the flow's backend is gone, and its counts with it.
#[inline(always)]
pub(super) fn publish<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    change: FlowChange,
    entry: &Entry<A>,
    counts: Option<FlowCounts>,
    is_for_peers: bool,
) {
    if let Some(counts) = counts {
        counts.count(change);
    }
    egress.sink.flow_event(FlowEvent { change, record: FlowRecord::new(*entry), is_for_peers });
}

#[inline(always)]
pub(super) fn opened<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    entry: &Entry<A>,
    label: LabelId,
    counts: Option<FlowCounts>,
) {
    let is_for_peers = egress.cx.tables.sharing.reports == Reports::Everything
        && may_report_forgeable(egress, label, false);
    publish(egress, FlowChange::Opened, entry, counts, is_for_peers);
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
        let owner = target.member.listener.owner::<A>(cx.worker);
        !old.is_shared(is_tcp) && owner.is_some_and(|owner| flows.is_overrun(owner, cx.now))
    };
    let is_for_peers = is_wanted
        && (is_proven
            || may_report_forgeable(
                tracker.egress,
                target.member.listener.label_id,
                is_futile(tracker.flows),
            ));
    publish(tracker.egress, FlowChange::Changed, entry, None, is_for_peers);
}

/// All labels share the streams to peers, so forged flows must not fill them.
#[inline(never)]
fn may_report_forgeable<S: PacketSink>(
    egress: &mut Egress<S>,
    label: LabelId,
    is_futile: bool,
) -> bool {
    let may = !is_futile && egress.state.budgets.spend(label, Output::Report, egress.cx.now);
    if let Some(counters) = egress.cx.counters_of(label).filter(|_| !may) {
        counters.withheld_reports.add(1);
    }
    may
}
