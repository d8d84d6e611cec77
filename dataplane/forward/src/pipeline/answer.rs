//! The pipeline's replies to packets: resets, ICMP errors and pings.
//!
//! A reply goes back to the MAC address that the packet came from, so it needs no route.

use tenbin_slice::Protocol;

use super::{
    Egress, Outcome,
    budgets::{Budgets, Output},
    icmp,
};
use crate::{
    Buffer, DropReason, Mac, Origin, PacketSink, PortId,
    wire::{
        Family, Ip, Segment,
        compose::{self, IcmpError},
        ip_of, read, rewrite,
        tcp_flags::RST,
        write,
    },
};

/// `compose` is given the port's MAC address.
pub(super) fn send_back<S: PacketSink>(
    egress: &mut Egress<S>,
    asker: &S::Buffer,
    port: PortId,
    spend: impl FnOnce(&mut Budgets) -> bool,
    compose: impl FnOnce(&mut S::Buffer, Mac) -> Option<()>,
) -> Result<(), DropReason> {
    let to: Mac = read(asker.data(), 6).ok_or(DropReason::Truncated)?;
    let from = egress.cx.tables.router.mac_of(port).ok_or(DropReason::NoRoute)?;
    if to[0] & 1 != 0 {
        return Err(DropReason::BadSource);
    }
    if !spend(&mut egress.state.budgets) {
        return Err(DropReason::AnswerLimit);
    }
    let mut reply = egress.sink.allocate().ok_or(DropReason::NoBuffer)?;
    compose(&mut reply, from)
        .and_then(|()| write(reply.data_mut(), 0, [to, from].as_flattened()))
        .ok_or(DropReason::NoBuffer)?;
    egress.sink.transmit(port, reply, Origin::Generated);
    Ok(())
}

/// Within the budget of the label whose `address` the packet was for, or whose backend sent it to a client.
fn reply<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    asker: &S::Buffer,
    port: PortId,
    (address, kind): (A, Output),
    compose: impl FnOnce(&mut S::Buffer) -> Option<()>,
) -> Result<(), DropReason> {
    let (directory, sender) =
        (&egress.cx.tables.directory, A::read(ip_of(asker.data()), A::SOURCE_AT));
    let label = directory
        .label_of(address.into())
        .or_else(|| directory.preserving_labels(sender?.into()).next());
    let (label, now) = (label.ok_or(DropReason::NoListener)?, egress.cx.now);
    let spend = |budgets: &mut Budgets| budgets.spend(label, kind, now);
    send_back(egress, asker, port, spend, |reply, _| compose(reply))
}

/// Tells the sender of a packet that is dropped for `reason`, where trying again would not help.
#[cold]
pub(super) fn refuse<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    segment: Segment<A>,
    reason: DropReason,
    port: PortId,
) {
    let kind = match (reason, segment.tuple.protocol) {
        (DropReason::NoFlow, Protocol::Tcp) => Output::Stray,
        (DropReason::Rejected | DropReason::NoBackend, Protocol::Tcp) => Output::Refusal,
        (DropReason::Rejected | DropReason::NoBackend, Protocol::Udp) => {
            return error::<A, S>(egress, packet, IcmpError::PortUnreachable, port);
        }
        _ => return,
    };
    let (from, to) = (segment.tuple.source.address, segment.tuple.destination.address);
    if segment.tcp_at().is_some() && segment.flags & RST == 0 && from.is_one_host() {
        let compose = |reply: &mut _| compose::reset(reply, &segment, ip_of(packet.data()));
        let _ = reply(egress, packet, port, (to, kind), compose);
    }
}

#[cold]
pub(super) fn error<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    error: IcmpError,
    port: PortId,
) {
    let offender = ip_of(packet.data());
    let kind = match error {
        IcmpError::TooBig { .. } => Output::TooBig,
        IcmpError::PortUnreachable => Output::PortUnreachable,
        IcmpError::TimeExceeded => Output::TimeExceeded,
    };
    if let Ok(ip) = Ip::<A>::parse(offender)
        && icmp::may_provoke_error(&ip, offender)
    {
        let compose = |reply: &mut _| compose::icmp_error(reply, &ip, offender, error);
        let _ = reply(egress, packet, port, (ip.destination, kind), compose);
    }
}

/// Fails, and tells the sender, if the packet may cross no further hop.
#[inline(always)]
pub(super) fn require_hops_left<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    port: PortId,
) -> Result<(), DropReason> {
    if rewrite::has_hops_left::<A>(ip_of(packet.data())) {
        return Ok(());
    }
    error::<A, S>(egress, packet, IcmpError::TimeExceeded, port);
    Err(DropReason::HopLimit)
}

pub(super) fn ping<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &S::Buffer,
    ip: &Ip<A>,
    port: PortId,
) -> Outcome {
    if !ip.source.is_one_host() {
        return Err(DropReason::BadSource);
    }
    let compose = |reply: &mut _| compose::echo_reply(reply, ip, ip_of(packet.data()));
    reply(egress, packet, port, (ip.destination, Output::Ping), compose)?;
    Err(DropReason::PingAnswered)
}
