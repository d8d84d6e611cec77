//! Opens a flow for a packet that has none.

use tenbin_slice::{Balance, Protocol};

use super::{
    Tracker,
    choice::SourcePort,
    events::{self, FlowCounts},
    nat_ports::{Addresses, NatPorts},
    open_flows, preserve,
    room::{self, Newcomer},
};
use crate::{
    DropReason::{self, FlowTableFull, MaxFlows, NatPortsExhausted},
    PacketSink, ProxyHeader,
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
    pub(super) source_port: SourcePort,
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

#[inline(always)]
pub(super) fn first_state(
    cx: &Context,
    listener: &Listener,
    flags: u8,
    seen: &Observation,
) -> FlowState {
    let has_header = listener.sends_proxy_header && listener.service.protocol == Protocol::Tcp;
    let proxy_header = if has_header { ProxyHeader::Pending } else { ProxyHeader::None };
    FlowState {
        guessed: is_guess(cx, listener, flags),
        proxy_header,
        ..FlowState::begin(seen, cx.now)
    }
}

/// For a packet that [may open](may_open) one. With direct return, the entry that it returns may have
/// found no room in the table, and the target is then the hash's.
#[inline(always)]
pub(super) fn open<'a, A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<'_, 'a, A, S>,
    nat_ports: &mut NatPorts,
    mut target: Target<'a>,
    first @ FirstPacket { key, hash, segment, seen, .. }: &FirstPacket<A>,
) -> Result<(Entry<A>, Target<'a>), DropReason> {
    let (cx, listener) = (*tracker.cx(), &*target.member.listener);
    let state = first_state(&cx, listener, segment.flags, seen);
    let owner = listener.owner::<A>(cx.worker).ok_or(FlowTableFull)?;
    let newcomer = Newcomer { owner, is_open: !state.phase.is_half_open() };
    let mode = if listener.is_nat() { Mode::NatForward } else { Mode::DirectReturn };
    let mut entry = Entry::new(*key, mode, target.member.handle, Endpoint::<A>::UNSPECIFIED, state);
    if seen.has(FIN | RST) {
        return Ok((entry, target));
    }
    let limits = open_flows::limits_for(&cx, tracker.flows, listener, segment.flags);
    if let Some(limits) = limits
        && let Err(reason) = open_flows::admit(&cx, (owner.listener, limits), &mut entry)
    {
        // Without its SYN, which the limit holds back, no connection can begin.
        let is_under_way = key.is_tcp() && !segment.opens_connection();
        tracker.flows.unpinned += u64::from(is_under_way);
        return if is_under_way { Ok((entry, target)) } else { Err(reason) };
    }
    let has_room = if listener.is_nat() {
        insert_reverse(tracker, nat_ports, &mut entry, (first.source_port, newcomer), target)
    } else {
        room_for(tracker, listener, newcomer, 1)
    };
    let slot =
        has_room.and_then(|()| tracker.flows.insert(*hash, &entry, owner).ok_or(FlowTableFull));
    let Err(reason) = slot else {
        events::opened(
            tracker.egress,
            &entry,
            listener.label_id,
            FlowCounts::of(target, cx.worker),
        );
        return Ok((entry, target));
    };
    if let Some(limits) = limits {
        // A SYN that goes by hash begins a connection all the same.
        let is_passed_syn = !listener.is_nat() && segment.opens_connection();
        let limits = if is_passed_syn { limits.without_rate() } else { limits };
        open_flows::refund(&cx, (owner.listener, limits), &entry);
    }
    if listener.is_nat() {
        return Err(reason);
    }
    // The hash alone keeps a direct-return flow in place while the backends stay the same.
    if listener.balancer.balance == Balance::LeastFlows && listener.balancer.server_ids.is_none() {
        target = cx.choose(listener, &segment.tuple)?;
    }
    if !key.is_successor() {
        tracker.flows.unpinned += 1;
        target.counters.new_flows.add(segment.opens_connection().into());
    }
    Ok((entry, target))
}

#[inline(always)]
fn room_for<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    listener: &Listener,
    newcomer: Newcomer,
    entries: u8,
) -> Result<(), DropReason> {
    room::under_max_flows(tracker, listener, newcomer).then_some(()).ok_or(MaxFlows)?;
    room::in_table(tracker, newcomer, entries.into()).then_some(()).ok_or(FlowTableFull)
}

/// Gives the forward entry its NAT address and port, and leaves room for it.
#[inline(always)]
fn insert_reverse<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    nat_ports: &mut NatPorts,
    forward: &mut Entry<A>,
    (mut source_port, newcomer): (SourcePort, Newcomer),
    target @ Target { member, .. }: Target,
) -> Result<(), DropReason> {
    let (client, listener) = (forward.key.tuple(), &*member.listener);
    let is_foreign = member.address.is_ipv6() != A::IS_V6;
    let entries = if is_foreign || source_port == SourcePort::Reserved { 1 } else { 2 };
    // It is better refused now than evicted once it is open.
    if forward.key.is_tcp() && !tracker.flows.admits_proven(newcomer.owner, entries.into()) {
        return Err(FlowTableFull);
    }
    room_for(tracker, listener, newcomer, entries)?;
    if is_foreign {
        return insert_foreign_reverse(&mut tracker.across(), nat_ports, forward, newcomer, target);
    }
    let own = [client.source.address.into()];
    let mut addresses = Addresses::of::<A>(listener);
    if listener.preserves_source {
        if source_port == SourcePort::Unasked {
            let reverse = preserve::reverse_entry(&client, target, forward.state);
            source_port = preserve::reserve(tracker, &reverse, target)?;
        }
        if source_port == SourcePort::Reserved {
            forward.mapped = client.source;
            return Ok(());
        }
        addresses = Addresses::new(&own);
    }
    with_nat_port(tracker, nat_ports, forward, (addresses, newcomer), target)
}

/// `tracker` is of the backend's family.
#[inline(never)]
fn insert_foreign_reverse<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A::Other, S>,
    nat_ports: &mut NatPorts,
    forward: &mut Entry<A>,
    Newcomer { is_open, .. }: Newcomer,
    target: Target,
) -> Result<(), DropReason> {
    let listener = &target.member.listener;
    let owner = listener.owner::<A::Other>(tracker.cx().worker).ok_or(FlowTableFull)?;
    let newcomer = Newcomer { owner, is_open };
    let may_be_proven = !forward.key.is_tcp() || tracker.flows.admits_proven(owner, 1);
    (may_be_proven && room::in_table(tracker, newcomer, 1)).then_some(()).ok_or(FlowTableFull)?;
    with_nat_port(
        tracker,
        nat_ports,
        forward,
        (Addresses::of::<A::Other>(listener), newcomer),
        target,
    )
}

/// Picks a port of one of the `addresses`, which are of the family `B`, and stores its reverse entry.
#[inline(always)]
fn with_nat_port<A: FlowFamily, B: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<B, S>,
    nat_ports: &mut NatPorts,
    forward: &mut Entry<A>,
    (addresses, newcomer): (Option<Addresses>, Newcomer),
    target: Target,
) -> Result<(), DropReason> {
    let (client, addresses) = (forward.key.tuple(), addresses.ok_or(NatPortsExhausted)?);
    let addresses = addresses.for_client(&target.member.listener, client.source.address);
    let replies =
        super::nat_ports::Replies::new(&client, target.template.nat_translation(), addresses);
    let (key, hash) = nat_ports.take(tracker, &replies, newcomer, target)?;
    let reverse = Entry::new(key, Mode::NatReverse, forward.member, client.source, forward.state);
    forward.map_to(key.tuple().destination.socket());
    tracker.flows.insert(hash, &reverse, newcomer.owner).map(drop).ok_or(FlowTableFull)
}
