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
    let counters = cx.tables.members.handshake_counters(entry.member, cx.worker)?;
    match (entry.state.seen_by, entry.state.phase) {
        (SeenBy::Us, Phase::Opening) => {
            counters.unanswered.add(1);
            counters.last_unanswered.set(cx.now.0);
        }
        (SeenBy::Us, _) => counters.abandoned.add(1),
        // The peer that has the traffic counts it.
        _ => {}
    }
    Some(())
}
