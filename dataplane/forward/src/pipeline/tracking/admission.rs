//! Opens a flow for a packet that has none.

use tenbin_slice::Protocol;

use super::{
    Tracker, events,
    nat_ports::NatPorts,
    room::{self, Newcomer},
};
use crate::{
    DropReason, PacketSink, ProxyHeader,
    flow::{Entry, FlowFamily, FlowState, Hash, Key, Mode, Observation},
    tables::{Listener, Target},
    wire::{
        Endpoint, Segment,
        tcp_flags::{FIN, RST},
    },
};

pub(super) struct FirstPacket<'p, A: FlowFamily> {
    /// For the flow's entry.
    pub(super) key: Key<A>,
    pub(super) hash: Hash,
    pub(super) segment: &'p Segment<A>,
    pub(super) seen: Observation,
}

/// With direct return, the entry that it returns may have found no room in the table.
#[inline(always)]
pub(super) fn open<'a, A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<'_, 'a, A, S>,
    nat_ports: &mut NatPorts,
    listener: &Listener,
    first @ FirstPacket { key, segment, seen, .. }: &FirstPacket<A>,
) -> Result<(Entry<A>, Target<'a>), DropReason> {
    let (cx, is_tcp) = (*tracker.cx(), segment.tuple.protocol == Protocol::Tcp);
    let is_first =
        if is_tcp { segment.opens_connection() } else { segment.transport_at().is_some() };
    let awaits_flows = || cx.tables.awaits_flows_of(listener.label_id);
    // The sender tries again, whereas a reset or a wrong backend would end the connection.
    if is_tcp && !is_first && awaits_flows() {
        return Err(DropReason::AwaitingSync);
    }
    if listener.is_nat() && !is_first {
        return Err(DropReason::NoFlow);
    }
    let target = cx.choose(listener, segment.tuple.source)?;
    let guessed = if is_tcp { !is_first } else { awaits_flows() };
    let state = FlowState { guessed, ..FlowState::begin(seen, cx.now) };
    let owner = listener.owner(cx.worker).ok_or(DropReason::FlowTableFull)?;
    let newcomer = Newcomer { owner, is_open: !state.phase.is_half_open() };
    if listener.is_nat() {
        let entry = open_in_nat(tracker, nat_ports, first, state, (newcomer, target))?;
        return Ok((entry, target));
    }

    let member = target.member.handle;
    let entry = Entry::new(*key, Mode::DirectReturn, member, Endpoint::UNSPECIFIED, state);
    if seen.has(FIN | RST) {
        return Ok((entry, target));
    }
    let has_room =
        room::under_max_flows(tracker, listener, newcomer) && room::in_table(tracker, newcomer, 1);
    if has_room && tracker.insert(first.hash, &entry, target).is_some() {
        events::opened(tracker.egress, &entry, target);
    } else if !key.is_successor() {
        // The hash alone keeps a direct-return flow in place while the backends stay the same.
        tracker.flows.unpinned += 1;
        target.counters.new_flows.add(segment.opens_connection().into());
    }
    Ok((entry, target))
}

#[inline(never)]
fn open_in_nat<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    nat_ports: &mut NatPorts,
    &FirstPacket { key, hash, segment, .. }: &FirstPacket<A>,
    mut state: FlowState,
    (newcomer, target): (Newcomer, Target),
) -> Result<Entry<A>, DropReason> {
    use DropReason::{FlowTableFull, MaxFlows};
    let (member, listener) = (target.member.handle, &target.member.listener);
    if key.is_tcp() && listener.sends_proxy_header {
        state.proxy_header = ProxyHeader::Pending;
    }
    // It is better refused now than evicted once it is open.
    if key.is_tcp() && !tracker.flows.admits_proven(newcomer.owner, 2) {
        return Err(FlowTableFull);
    }
    room::under_max_flows(tracker, listener, newcomer).then_some(()).ok_or(MaxFlows)?;
    room::in_table(tracker, newcomer, 2).then_some(()).ok_or(FlowTableFull)?;
    let (reverse_key, reverse_hash) = nat_ports.take(tracker, &segment.tuple, newcomer, target)?;

    let reverse = Entry::new(reverse_key, Mode::NatReverse, member, segment.tuple.source, state);
    let forward = Entry::new(key, Mode::NatForward, member, reverse.nat_endpoint(), state);
    tracker.insert(reverse_hash, &reverse, target).ok_or(FlowTableFull)?;
    tracker.insert(hash, &forward, target).ok_or(FlowTableFull)?;
    events::opened(tracker.egress, &forward, target);
    Ok(forward)
}
