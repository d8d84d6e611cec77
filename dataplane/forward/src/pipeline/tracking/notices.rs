//! What is sent unasked to an end of a TCP connection in `nat`.
//!
//! A host accepts a reset only with the exact number that it expects next (RFC 5961), which is the
//! one that it last acknowledged. Where that may be out of date, the host gets what looks like a
//! keepalive probe instead. Its answer has the number.

use etherparse::TcpHeader;

use crate::{
    Duty, PacketSink, SeenBy,
    flow::{Entry, FlowFamily, FlowState, PendingReset},
    pipeline::{Context, Egress, budgets::Output},
    tables::LabelId,
    wire::Tuple,
};

/// How long an entry waits for the answer to its probe, at least.
const ANSWER_MILLIS: u32 = 500;

/// Tells the side whose packets the entry matches. Returns the entry if it must stay for that.
pub(super) fn flow_ended<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    entry @ Entry { key, state, reset, .. }: &Entry<A>,
    label: LabelId,
) -> Option<Entry<A>> {
    let (cx, is_exact) = (egress.cx, *reset == PendingReset::Exact);
    if *reset == PendingReset::Probed {
        return (cx.now.since(state.renew_at) < ANSWER_MILLIS).then_some(*entry);
    }
    if !state.phase.is_established() || !(is_exact || is_carried_here(&cx, state, label)) {
        return None;
    }
    let (tuple, expected) = (key.tuple().reversed(), state.acknowledged);
    let is_known = is_exact || (state.seen_by == SeenBy::Us && expected != 0);
    let needs_probe = !is_exact && (!is_known || has_lost_peer(&cx, state));
    // While flows are awaited, the answer to a probe would be dropped and not reset.
    if (needs_probe && cx.tables.awaits_flows_of(label))
        || !egress.state.budgets.spend(label, Output::Notice, cx.now)
    {
        return Some(Entry { reset: if is_exact { *reset } else { PendingReset::Due }, ..*entry });
    }
    if is_known {
        egress.send_tcp(
            &tuple,
            TcpHeader { rst: true, sequence_number: expected, ..<_>::default() },
            &[],
        );
    }
    needs_probe.then(|| {
        egress.send_tcp(&tuple, keepalive(expected, 0), &[]);
        let state = FlowState { renew_at: cx.now, ..*state };
        Entry { reset: PendingReset::Probed, state, ..*entry }
    })
}

/// The entry of a flow that has to end, once its host has sent this acknowledgement. That may be the
/// host's last word, so its reset must not be left to the budget for strays.
pub(super) fn after_acknowledgement<A: FlowFamily>(
    cx: &Context,
    entry: &Entry<A>,
    label: LabelId,
    acknowledged: u32,
) -> Option<Entry<A>> {
    let is_owed = entry.is_nat_tcp() && entry.state.phase.is_established() && !entry.has_successor;
    // A peer may yet send a later record of the flow, or carry on with a label that we have lost.
    let is_final = cx.tables.labels.get(label).is_some() && !cx.tables.awaits_flows_of(label);
    let state = FlowState { acknowledged, ..entry.state };
    (is_owed && is_final).then_some(Entry { reset: PendingReset::Exact, state, ..*entry })
}

/// Makes a client that has only shaken hands send an acknowledgement. Returns whether it did.
pub(super) fn ask_client<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    to_client: &Tuple<A>,
    state: &FlowState,
    label: LabelId,
) -> bool {
    let [expected, next] = [state.backend_initial, state.client_initial].map(|n| n.wrapping_add(1));
    is_carried_here(&egress.cx, state, label)
        && egress.state.budgets.spend(label, Output::Notice, egress.cx.now)
        && egress.send_tcp(to_client, keepalive(expected, next), &[]).is_some()
}

/// Spares keep quiet, and so does a chassis that has handed the label on.
fn is_carried_here(cx: &Context, state: &FlowState, label: LabelId) -> bool {
    match cx.tables.labels.get(label).map(|label| label.duty) {
        None | Some(Duty::Standby) => false,
        Some(Duty::Sole) => true,
        Some(Duty::Shared) => state.seen_by != SeenBy::Peer || has_lost_peer(cx, state),
    }
}

/// Whether a peer may have seen more of the flow than it could say.
fn has_lost_peer(cx: &Context, state: &FlowState) -> bool {
    cx.tables.sharing.peer_lost_at.is_some_and(|at| !at.is_before(state.started_at))
}

fn keepalive(expected: u32, acknowledgment_number: u32) -> TcpHeader {
    TcpHeader {
        ack: true,
        sequence_number: expected.wrapping_sub(1),
        acknowledgment_number,
        // Should it be taken for a real acknowledgement, it must not close the window.
        window_size: 1024,
        ..TcpHeader::default()
    }
}
