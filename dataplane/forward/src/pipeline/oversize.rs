//! Packets that don't fit their path: they are split, or their senders are told.

use super::{Egress, Outcome, answer, egress::Exit};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoBuffer},
    Origin, PacketSink, PortId,
    tables::Routed,
    wire::{ETHERNET_LEN, Ip, compose::IcmpError, fragment, ip_of},
};

/// Fails, and tells the sender that only `room` bytes fit, unless the packet may be split.
#[cold]
pub(super) fn permit_splitting<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    room: usize,
    port: PortId,
) -> Result<(), DropReason> {
    if Ip::<A>::parse(ip_of(packet.data()))?.may_fragment {
        return Ok(());
    }
    answer::error::<A, S>(egress, packet, IcmpError::TooBig { mtu: room }, port);
    Err(DropReason::TooBig)
}

#[cold]
pub(super) fn send_in_pieces<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    mut len: usize,
    exit: Exit<A>,
) -> Outcome {
    if A::IS_V6 && Ip::<A>::parse(ip_of(packet.data()))?.fragment.is_none() {
        packet.reframe(0, ETHERNET_LEN + len).ok_or(NoBuffer)?;
        fragment::add_ipv6_header(packet, egress.state.fragment_id()).ok_or(NoBuffer)?;
        len = ip_of(packet.data()).len();
    }
    split::<A, S>(egress, packet, len, exit.mtu, |egress, piece, len| {
        egress.address(piece, len, &exit)
    })
}

/// Sends pieces off the front of the packet until the rest fits, and finishes that last.
pub(super) fn split<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    len: usize,
    room: usize,
    finish: impl Fn(&mut Egress<S>, &mut S::Buffer, usize) -> Outcome,
) -> Outcome {
    let len_of = |frame: &S::Buffer| ip_of(frame.data()).len();
    packet.reframe(0, ETHERNET_LEN + len).ok_or(NoBuffer)?;
    while len_of(packet) > room {
        let mut piece = egress.sink.allocate().ok_or(NoBuffer)?;
        fragment::cut_front::<A, _>(packet, &mut piece, room).ok_or(Malformed)?;
        let len = len_of(&piece);
        let verdict = finish(egress, &mut piece, len)?;
        egress.send(piece, verdict, Origin::Generated);
    }
    finish(egress, packet, len_of(packet))
}
