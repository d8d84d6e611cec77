//! Applies a member's template to any packet, on the slow path.

use std::net::IpAddr;

use super::{Egress, Outcome, Verdict, egress::Exit, nat64, oversize, tunnel::Tunnel};
use crate::{
    Buffer,
    DropReason::{self, HopLimit, Malformed, NoRoute},
    PacketSink, PortId,
    flow::{Entry, FlowFamily, Side},
    tables::{Action, RewriteTemplate, Routed, Target},
    wire::{Endpoint, Ip, Segment, Tuple, ip_of, ip_of_mut, proxy_header, rewrite, tunnel::Outer},
};

/// What sending a packet on needs to know of how it came.
#[derive(Clone, Copy)]
pub(super) struct Ingress {
    /// Where an error about it goes.
    pub(super) port: PortId,
    /// Of its flow.
    pub(super) entropy: u32,
}

/// Sends `len` bytes of IP to a direct-return backend.
#[inline(always)]
pub(super) fn directly<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    len: usize,
    (backend, template): (&IpAddr, &RewriteTemplate),
    ingress: Ingress,
) -> Outcome {
    let outer = Outer { entropy: ingress.entropy, id: egress.state.take_ids(1).into() };
    let Some(port) = template.apply::<A>(packet, len, &egress.cx.tables.router, outer) else {
        return directly_with_care::<A, S>(egress, packet, len, (backend, template), ingress);
    };
    if template.leaves_checksum() {
        egress.finish_udp6_checksum(port, packet);
    }
    Ok(Verdict::Transmit(port))
}

/// For a packet that may have to be split, wait or be dropped.
#[inline(never)]
fn directly_with_care<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    len: usize,
    (backend, template): (&IpAddr, &RewriteTemplate),
    Ingress { port, entropy }: Ingress,
) -> Outcome {
    let backend = *backend;
    match (template.shape().action(), backend) {
        (Action::Tunnel(format), IpAddr::V4(backend)) => {
            let exit = egress.exit(backend, template.path, entropy)?;
            Tunnel::new(template, format, exit)?.send::<A, S>(egress, packet, len, port)
        }
        (Action::Tunnel(format), IpAddr::V6(backend)) => {
            let exit = egress.exit(backend, template.path, entropy)?;
            Tunnel::new(template, format, exit)?.send::<A, S>(egress, packet, len, port)
        }
        _ => {
            let exit = egress.exit(A::from_ip(backend).ok_or(NoRoute)?, template.path, entropy)?;
            // A router would send a packet for the VIP straight back.
            if exit.hop.gateway.is_some() {
                return Err(DropReason::NotOnLink);
            }
            if len > exit.mtu {
                oversize::permit_splitting::<A, S>(egress, packet, exit.mtu, port)?;
            }
            as_a_hop(egress, packet, len, &exit)
        }
    }
}

/// The tuple and the exit with which `len` bytes from one side of a NAT flow go on. It counts them.
/// `mapped` is the entry's, in either family.
#[inline(always)]
pub(super) fn onward<'a, A: FlowFamily, B: Routed, S: PacketSink>(
    egress: &Egress<'a, S>,
    (entry, Target { template, counters, .. }, mapped): (&Entry<A>, Target, Endpoint<B>),
    len: usize,
    entropy: u32,
) -> Result<(Tuple<B>, Exit<'a, B>), DropReason> {
    let translation = template.translation().ok_or(Malformed)?;
    let tuple = translation.of(&entry.key.tuple(), entry.mode(), mapped);
    let exit = if entry.side() == Side::Client {
        counters.inbound.count(len);
        egress.exit(tuple.destination.address, template.path, entropy)
    } else {
        counters.outbound.count(len);
        egress.route(tuple.destination.address, entropy)
    };
    Ok((tuple, exit?))
}

#[inline(always)]
pub(super) fn through_nat<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    segment: &Segment<A>,
    (entry, target): (&Entry<A>, Target),
    ingress @ Ingress { port, entropy }: Ingress,
) -> Outcome {
    if let Some(mapped) = entry.foreign_endpoint() {
        return nat64::send(egress, packet, segment, (entry, target, mapped), ingress);
    }
    let (tuple, exit) = onward(egress, (entry, target, entry.mapped), segment.len(), entropy)?;
    let mut len = segment.len();
    // An error must quote the packet as its sender knows it, so the size is settled first.
    if has_proxy_headers(entry, target) && entry.side() == Side::Client {
        len = add_proxy_header(egress, packet, segment.tuple, exit.mtu, port)?;
    } else if len > exit.mtu {
        oversize::permit_splitting::<A, S>(egress, packet, exit.mtu, port)?;
    }
    rewrite::translate(ip_of_mut(packet.data_mut()), segment, tuple).ok_or(Malformed)?;
    as_a_hop(egress, packet, len, &exit)
}

/// Whether each of the client's datagrams gets one.
#[inline(always)]
pub(super) fn has_proxy_headers<A: FlowFamily>(entry: &Entry<A>, target: Target) -> bool {
    target.member.listener.sends_proxy_header && !entry.key.is_tcp()
}

/// For a client's datagram, or a fragment of one. Returns the packet's new length.
#[inline(never)]
fn add_proxy_header<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    client: Tuple<A>,
    mtu: usize,
    port: PortId,
) -> Result<usize, DropReason> {
    let ip = Ip::<A>::parse(ip_of(packet.data()))?;
    let growth = proxy_header::packet_growth(&ip);
    // A sender that fits the path, and fragments already or can't go lower, has done all it can.
    let is_ours_to_split = ip.len <= mtu && (ip.fragment.is_some() || ip.is_ipv6_minimum());
    if ip.len + growth > mtu && !is_ours_to_split {
        oversize::permit_splitting::<A, S>(egress, packet, mtu.saturating_sub(growth), port)?;
    }
    proxy_header::add_to_datagram(packet, &ip, &client).ok_or(DropReason::TooBig)?;
    Ok(ip.len + growth)
}

/// For a packet that fits, or may be split.
#[inline(always)]
pub(super) fn as_a_hop<A: Routed, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    len: usize,
    exit: &Exit<A>,
) -> Outcome {
    rewrite::lower_hop_limit::<A>(ip_of_mut(packet.data_mut())).ok_or(HopLimit)?;
    if len > exit.mtu {
        oversize::send_in_pieces(egress, packet, len, *exit)
    } else {
        egress.address(packet, len, exit)
    }
}
