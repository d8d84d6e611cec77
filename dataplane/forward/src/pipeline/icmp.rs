//! ICMP. An error goes where the flow that it quotes goes.

use super::{
    Egress, Outcome, Verdict, answer,
    deliver::{self, Ingress},
    host, nat64, neighbour, path_mtu,
    tracking::{Found, Tracker, choice, proxy},
};
use crate::{
    Buffer,
    DropReason::{self, Malformed, NoFlow},
    PacketSink, PortId, Service, Tables,
    flow::{FlowFamily, Key, Side},
    tables::Role,
    wire::{
        Family, ICMP_LEN, Ip, Segment, Tuple,
        checksum::{self, Sum},
        compose::{ICMP_CHECKSUM_AT, icmp_pseudo_header},
        ip_of, ip_of_mut, protocol_of, proxy_header, read, rewrite,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Ping,
    Error,
    Discovery,
    Other,
}

impl Kind {
    pub(super) fn of<A: Family>(message: &[u8]) -> Option<Self> {
        Some(match (A::IS_V6, read::<ICMP_LEN>(message, 0)?[0]) {
            (false, 8) | (true, 128) => Self::Ping,
            // Unreachable, time exceeded and parameter problem; and for IPv6, too big.
            (false, 3 | 11 | 12) | (true, 1..=4) => Self::Error,
            (true, 133..=137) => Self::Discovery,
            _ => Self::Other,
        })
    }
}

pub(super) fn checksum_holds<A: Family>(ip: &Ip<A>, message: &[u8]) -> bool {
    icmp_pseudo_header(ip.source, ip.destination, message.len())
        .is_some_and(|pseudo_header| (pseudo_header + Sum::of(message)).checksum() == 0)
}

/// No error is sent about another error, a later fragment, or to a group (RFC 1122, 3.2.2).
pub(super) fn may_provoke_error<A: Family>(ip: &Ip<A>, packet: &[u8]) -> bool {
    let is_error = ip.protocol == A::ICMP && Kind::of::<A>(ip.payload(packet)) != Some(Kind::Ping);
    ip.starts_datagram() && ip.source.is_one_host() && !is_error
}

/// The TCP or UDP packet that starts `quote`.
pub(super) fn quoted<A: Family>(quote: &[u8]) -> Option<(Ip<A>, Segment<A>)> {
    let ip = Ip::parse_headers(quote).ok().filter(Ip::starts_datagram)?;
    let ports = read(ip.payload(quote), 0)?;
    let tuple = Tuple::new(ip.source, ip.destination, protocol_of(ip.protocol)?, ports);
    Some((ip, Segment::of_tuple(tuple, &ip)?))
}

pub(super) fn take<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    packet: &mut S::Buffer,
    ip: &Ip<A>,
    role: Option<Role>,
    port: PortId,
) -> Outcome {
    let message = ip.payload(ip_of(packet.data()));
    match (Kind::of::<A>(message).ok_or(Malformed)?, role) {
        (Kind::Discovery, _) => match neighbour::take_ndp(tracker.egress, packet, port) {
            Ok(_) if role.is_some() => Err(DropReason::NoListener),
            outcome => outcome,
        },
        (Kind::Ping, Some(Role::Vip)) => answer::ping(tracker.egress, packet, ip, port),
        (Kind::Error, Some(_)) => steer_error(tracker, packet, ip, port),
        (Kind::Error, None) if is_about_preserved(tracker.cx().tables, ip, message) => {
            steer_error(tracker, packet, ip, port)
        }
        (_, Some(_)) => Err(DropReason::NoListener),
        (_, None) => {
            path_mtu::learn(tracker.egress, ip, message);
            Ok(host::by_address(tracker.cx().tables, ip.destination))
        }
    }
}

/// Whether an error is for a client, about what a backend was sent from its address.
fn is_about_preserved<A: Family>(tables: &Tables, ip: &Ip<A>, message: &[u8]) -> bool {
    let backend = A::read(message, ICMP_LEN + A::SOURCE_AT + A::LEN);
    backend.is_some_and(|backend| host::reply_label(tables, backend, ip.destination).is_some())
}

/// For an error about a packet that the chassis or a direct-return backend has sent.
fn steer_error<A: FlowFamily, S: PacketSink>(
    tracker: &mut Tracker<A, S>,
    packet: &mut S::Buffer,
    ip: &Ip<A>,
    port: PortId,
) -> Outcome {
    let (cx, message) = (*tracker.cx(), ip.payload(ip_of(packet.data())));
    if !checksum_holds(ip, message) {
        return Err(Malformed);
    }
    let (_, sent) = message.get(ICMP_LEN..).and_then(quoted::<A>).ok_or(NoFlow)?;
    let tuple = sent.tuple.reversed();
    if tuple.destination.address != ip.destination {
        return Err(Malformed);
    }
    if let Some(owner) = cx.other_owner(&tuple) {
        return Ok(Verdict::HandOff(owner));
    }

    let key = Key::new(&tuple);
    let entropy = tracker.flows.table.hash(&key).entropy();
    let listener = cx.tables.directory.listener(&Service::of(&tuple));
    // Any backend may have sent that packet, so they learn of the path in turn.
    let turn =
        listener.filter(|of| of.is_per_packet()).map(|of| choice::in_turn(&cx, of)).transpose()?;
    let target = match tracker.flow_of_quote(&turn.map_or(key, |member| key.toward(member))) {
        Some(found @ Found { entry, target, .. }) if entry.is_nat() => {
            return match entry.foreign_endpoint() {
                Some(mapped) => {
                    nat64::send_error(tracker.egress, packet, ip, (&entry, target, mapped), entropy)
                }
                None => translate_error(tracker.egress, packet, ip, &sent, &found, entropy),
            };
        }
        Some(found) => found.target,
        None => {
            let listener = listener.filter(|listener| !listener.is_nat()).ok_or(NoFlow)?;
            listener.admits(tuple.source.address.into())?;
            turn.and_then(|member| cx.target(member))
                .map_or_else(|| cx.choose(listener, &tuple), Ok)?
        }
    };
    target.counters.inbound.count(ip.len);
    let backend = (&target.member.address, target.template);
    deliver::directly::<A, S>(tracker.egress, packet, ip.len, backend, Ingress { port, entropy })
}

/// The error leaves from the address that its receiver knows, whichever router made it.
fn translate_error<A: FlowFamily, S: PacketSink>(
    egress: &mut Egress<S>,
    packet: &mut S::Buffer,
    ip: &Ip<A>,
    sent: &Segment<A>,
    Found { entry, target, .. }: &Found<A>,
    entropy: u32,
) -> Outcome {
    let (onward, exit) = deliver::onward(egress, (entry, *target, entry.mapped), ip.len, entropy)?;
    if ip.len > exit.mtu {
        return Err(DropReason::TooBig);
    }
    let (from, to) = (onward.source.address, onward.destination.address);
    let translate = |bytes: &mut [u8]| {
        rewrite::set_addresses(bytes, from, to)?;
        let message = bytes.get_mut(ip.payload_at..ip.len)?;
        rewrite::translate(message.get_mut(ICMP_LEN..)?, sent, onward.reversed())?;
        let removed = proxy::restore_quote(
            message.get_mut(ICMP_LEN + sent.transport_at()?..)?,
            entry,
            *target,
        );
        if entry.side() == Side::Backend && deliver::has_proxy_headers(entry, *target) {
            path_mtu::lower_reported::<A>(message, proxy_header::len::<A>());
        }
        let len = ip.len - removed;
        let message = bytes.get_mut(ip.payload_at..len)?;
        checksum::refresh(message, ICMP_CHECKSUM_AT, icmp_pseudo_header(from, to, message.len())?)?;
        rewrite::set_len::<A>(bytes, len).map(|()| len)
    };
    let len = translate(ip_of_mut(packet.data_mut())).ok_or(Malformed)?;
    deliver::as_a_hop(egress, packet, len, &exit)
}
