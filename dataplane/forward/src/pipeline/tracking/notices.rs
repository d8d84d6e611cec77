//! What is sent unasked to an end of a TCP connection in `nat`.
//!
//! A host accepts a reset only with the exact number that it expects next (RFC 5961), which is the
//! one that it last acknowledged. Where that may be out of date, the host gets what looks like a
//! keepalive probe instead. Its answer has the number, and is reset as a stray.

use etherparse::TcpHeader;

use crate::{
    Duty, PacketSink, SeenBy,
    flow::{Entry, FlowFamily, FlowState},
    pipeline::{Context, Egress, budgets::Output},
    tables::LabelId,
    wire::{Tuple, compose},
};

/// Tells the side whose packets the entry matches. Returns `false` if that must wait.
pub(super) fn flow_ended<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    Entry { key, state, .. }: &Entry<A>,
    label: LabelId,
) -> bool {
    if !state.phase.is_established() || !is_carried_here(&egress.cx, state, label) {
        return true;
    }
    let (tuple, expected) = (key.tuple().reversed(), state.acknowledged);
    let is_known = state.seen_by == SeenBy::Us && expected != 0;
    let needs_probe = !is_known || has_lost_peer(&egress.cx, state);
    // While flows are awaited, the answer to a probe would be dropped and not reset.
    if (needs_probe && egress.cx.tables.awaits_flows_of(label))
        || !egress.state.budgets.spend(label, Output::Notice, egress.cx.now)
    {
        return false;
    }
    if is_known {
        send(egress, &tuple, TcpHeader { rst: true, sequence_number: expected, ..<_>::default() });
    }
    if needs_probe {
        send(egress, &tuple, keepalive(expected, 0));
    }
    true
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
        && send(egress, to_client, keepalive(expected, next)).is_some()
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

fn send<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    tuple: &Tuple<A>,
    header: TcpHeader,
) -> Option<()> {
    egress.originate(tuple.destination.address, |packet| compose::tcp(packet, tuple, header, &[]))
}
