//! Counts the `nat` handshakes that never finish. A health check can pass while all of them fail,
//! since its answers don't have to find their way back to a NAT address.

use crate::{
    Phase, SeenBy,
    flow::{Entry, FlowFamily},
    pipeline::Context,
};

/// TCP's first retransmission timeout. A flow that a flood evicts sooner has not had its chance.
const FAIR_CHANCE_MILLIS: u32 = 1000;

/// For a client's entry that has ended half-open.
#[inline(always)]
pub(super) fn ended<A: FlowFamily>(cx: &Context, entry: &Entry<A>) {
    if cx.now.since(entry.state.started_at) >= FAIR_CHANCE_MILLIS {
        count(cx, entry);
    }
}

#[inline(never)]
fn count<A: FlowFamily>(cx: &Context, entry: &Entry<A>) -> Option<()> {
    // The peer that has the traffic counts a copy's.
    let member =
        cx.tables.members.get(entry.member).filter(|_| entry.state.seen_by == SeenBy::Us)?;
    let of_label = &cx.counters_of(member.listener.label_id)?.handshakes;
    for counters in [cx.tables.members.handshake_counters(member, cx.worker)?, of_label] {
        if entry.state.phase == Phase::Opening {
            counters.unanswered.add(1);
            counters.last_unanswered.set(cx.now.0);
        } else {
            counters.abandoned.add(1);
        }
    }
    Some(())
}
