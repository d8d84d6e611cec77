//! Which backend a packet with no flow goes to.

use tenbin_slice::Balance;

use super::admission;
use crate::{
    DropReason,
    flow::{FlowFamily, Flows, Key},
    pipeline::Context,
    tables::{Handle, Listener, Target},
    wire::{Family, Ip, Segment, Tuple, UDP_LEN, ports_on_wire},
};

/// What has been settled for a packet before, so that it isn't settled again in another way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chosen {
    pub(in crate::pipeline) member: Result<Handle, DropReason>,
    pub(in crate::pipeline) source_port: SourcePort,
}

/// With `preserveSource`: whether the backend can be given the client's own port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::pipeline) enum SourcePort {
    Unasked,
    /// The packet is on its way to the worker that would get the replies.
    Asking,
    /// That worker has the flow's reverse entry.
    Reserved,
    Taken,
}

impl Chosen {
    pub(in crate::pipeline) fn member(member: Result<Handle, DropReason>) -> Self {
        Self { member, source_port: SourcePort::Unasked }
    }
}

/// `packet` starts at its IP header.
#[inline(always)]
pub(super) fn backend_for<'a, A: FlowFamily>(
    cx: &Context<'a>,
    (listener, flows): (&Listener, &Flows<A>),
    (segment, packet): (&Segment<A>, &[u8]),
    chosen: Option<Chosen>,
) -> Result<Target<'a>, DropReason> {
    if !listener.has_extra_steps {
        return cx.choose(listener, &segment.tuple);
    }
    let member = match chosen {
        Some(chosen) => chosen.member,
        None => named(listener, segment, packet)
            .map_or_else(|| balanced(cx, (listener, flows), segment, packet), Ok),
    };
    cx.target(member?).ok_or(DropReason::NoBackend)
}

#[inline(never)]
fn balanced<A: FlowFamily>(
    cx: &Context,
    (listener, flows): (&Listener, &Flows<A>),
    segment: &Segment<A>,
    packet: &[u8],
) -> Result<Handle, DropReason> {
    let (maglev, Tuple { source, destination, protocol }) = (listener.maglev(), segment.tuple);
    match listener.balancer.balance {
        _ if goes_by_load(cx, flows, listener, segment.flags) => {
            listener.balancer.least_flows(&cx.tables.members, maglev.slot_for(&segment.tuple))
        }
        Balance::PerPacket => match Ip::<A>::parse(packet)?.fragment {
            // All of a datagram must go one way, and its ID is all that sets it apart.
            Some(fragment) => {
                let ports = u32::from_be_bytes(ports_on_wire(source.port, destination.port));
                let ports = (ports ^ fragment.id).to_be_bytes();
                let tuple = Tuple::new(source.address, destination.address, protocol, ports);
                maglev.backend_at(maglev.slot_for(&tuple))
            }
            None => in_turn(cx, listener),
        },
        _ => maglev.backend_at(maglev.slot_for(&segment.tuple)),
    }
}

/// Without its entry, a direct-return flow can be found only by the hash. So that also chooses for
/// one that began elsewhere, and for one whose entry may soon be evicted.
#[inline]
pub(super) fn goes_by_load<A: FlowFamily>(
    cx: &Context,
    flows: &Flows<A>,
    listener: &Listener,
    flags: u8,
) -> bool {
    let is_losing_flows =
        || listener.owner::<A>(cx.worker).is_some_and(|owner| flows.is_losing_flows(owner, cx.now));
    listener.balancer.balance == Balance::LeastFlows
        && !admission::is_guess(cx, listener, flags)
        && (listener.is_nat() || !is_losing_flows())
}

/// With `quic` in `nat`: whether a tuple's flow to this backend has outlived the tuple's first.
#[inline]
pub(super) fn has_flow_toward<A: FlowFamily>(
    flows: &Flows<A>,
    listener: &Listener,
    (key, member): (&Key<A>, Handle),
) -> bool {
    let key = key.toward(member);
    listener.balancer.server_ids.is_some()
        && listener.is_nat()
        && flows.table.find(&key, flows.table.hash(&key)).is_some()
}

/// With `perPacket`. Each worker has its own round.
#[inline(always)]
pub(in crate::pipeline) fn in_turn(
    cx: &Context,
    listener: &Listener,
) -> Result<Handle, DropReason> {
    let turn = &listener.flow_count.of_worker(cx.worker).ok_or(DropReason::NoBackend)?.turn;
    listener.maglev().backend_at(listener.maglev().next_slot(turn))
}

/// The backend that a client's QUIC packet names. Later fragments could name none, so none does.
#[inline(always)]
pub(super) fn named<A: Family>(
    listener: &Listener,
    segment: &Segment<A>,
    packet: &[u8],
) -> Option<Handle> {
    let (ids, at) = (listener.balancer.server_ids.as_ref()?, segment.transport_at()?);
    let named = ids.named_in(packet.get(at + UDP_LEN..segment.len())?)?;
    (Segment::<A>::is_plain(packet) || Ip::<A>::parse(packet).ok()?.fragment.is_none())
        .then_some(named)
}
