//! Opens a flow for a packet that has none.

use tenbin_slice::Protocol;

use super::{
    Tracker,
    events::{self, FlowCounts},
    nat_ports::NatPorts,
    room::{self, Newcomer},
};
use crate::{
    DropReason, PacketSink, ProxyHeader,
    flow::{Entry, FlowFamily, FlowState, Hash, Key, Mode, Observation},
    pipeline::Context,
    tables::{Listener, Target},
    wire::{
        Endpoint, Segment,
        tcp_flags::{self, FIN, RST},
    },
};

pub(super) struct FirstPacket<'p, A: FlowFamily> {
    /// For the flow's entry.
    pub(super) key: Key<A>,
    pub(super) hash: Hash,
    pub(super) segment: &'p Segment<A>,
    pub(super) seen: Observation,
}

/// Fails for a packet that can't begin a flow of this listener's.
#[inline(always)]
pub(super) fn may_open<A: FlowFamily>(
    cx: &Context,
    listener: &Listener,
    segment: &Segment<A>,
) -> Result<(), DropReason> {
    let is_tcp = segment.tuple.protocol == Protocol::Tcp;
    if if is_tcp { segment.opens_connection() } else { segment.transport_at().is_some() } {
        return Ok(());
    }
    // The sender tries again, whereas a reset or a wrong backend would end the connection.
    if is_tcp && cx.tables.awaits_flows_of(listener.label_id) {
        return Err(DropReason::AwaitingSync);
    }
    if listener.is_nat() { Err(DropReason::NoFlow) } else { Ok(()) }
}

/// Whether a flow whose first packet has these flags may have begun on another chassis.
#[inline(always)]
pub(super) fn is_guess(cx: &Context, listener: &Listener, flags: u8) -> bool {
    match listener.service.protocol {
        Protocol::Tcp => !tcp_flags::open_connection(flags),
        Protocol::Udp => cx.tables.awaits_flows_of(listener.label_id),
    }
}

/// With direct return, the entry that it returns may have found no room in the table.
#[inline(always)]
pub(super) fn open<'a, A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<'_, 'a, A, S>,
    nat_ports: &mut NatPorts,
    listener: &Listener,
    FirstPacket { key, hash, segment, seen }: &FirstPacket<A>,
) -> Result<(Entry<A>, Target<'a>), DropReason> {
    let cx = *tracker.cx();
    may_open(&cx, listener, segment)?;
    let target = cx.choose(listener, &segment.tuple)?;
    let guessed = is_guess(&cx, listener, segment.flags);
    let state = FlowState { guessed, ..FlowState::begin(seen, cx.now) };
    let owner = listener.owner(cx.worker).ok_or(DropReason::FlowTableFull)?;
    let newcomer = Newcomer { owner, is_open: !state.phase.is_half_open() };
    let member = target.member.handle;
    if listener.is_nat() {
        let forward = Entry::new(*key, Mode::NatForward, member, Endpoint::UNSPECIFIED, state);
        return Ok((open_in_nat(tracker, nat_ports, forward, *hash, newcomer, target)?, target));
    }

    let entry = Entry::new(*key, Mode::DirectReturn, member, Endpoint::UNSPECIFIED, state);
    if seen.has(FIN | RST) {
        return Ok((entry, target));
    }
    let has_room =
        room::under_max_flows(tracker, listener, newcomer) && room::in_table(tracker, newcomer, 1);
    if has_room && tracker.flows.insert(*hash, &entry, owner).is_some() {
        events::opened(
            tracker.egress,
            &entry,
            listener.label_id,
            FlowCounts::of(target, cx.worker),
        );
    } else if !key.is_successor() {
        // The hash alone keeps a direct-return flow in place while the backends stay the same.
        tracker.flows.unpinned += 1;
        target.counters.new_flows.add(segment.opens_connection().into());
    }
    Ok((entry, target))
}

/// Gives the forward entry its NAT address and port.
#[inline(always)]
fn open_in_nat<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    nat_ports: &mut NatPorts,
    mut forward: Entry<A>,
    hash: Hash,
    newcomer: Newcomer,
    target: Target,
) -> Result<Entry<A>, DropReason> {
    use DropReason::{FlowTableFull, MaxFlows};
    let (key, listener) = (forward.key, &target.member.listener);
    if key.is_tcp() && listener.sends_proxy_header {
        forward.state.proxy_header = ProxyHeader::Pending;
    }
    // It is better refused now than evicted once it is open.
    if key.is_tcp() && !tracker.flows.admits_proven(newcomer.owner, 2) {
        return Err(FlowTableFull);
    }
    room::under_max_flows(tracker, listener, newcomer).then_some(()).ok_or(MaxFlows)?;
    room::in_table(tracker, newcomer, 2).then_some(()).ok_or(FlowTableFull)?;
    let (reverse_key, reverse_hash) = nat_ports.take(tracker, key.tuple(), newcomer, target)?;

    let (member, client) = (forward.member, key.tuple().source);
    let reverse = Entry::new(reverse_key, Mode::NatReverse, member, client, forward.state);
    forward.mapped = reverse.nat_endpoint();
    tracker.flows.insert(reverse_hash, &reverse, newcomer.owner).ok_or(FlowTableFull)?;
    tracker.flows.insert(hash, &forward, newcomer.owner).ok_or(FlowTableFull)?;
    let counts = FlowCounts::of(target, tracker.cx().worker);
    events::opened(tracker.egress, &forward, listener.label_id, counts);
    Ok(forward)
}
