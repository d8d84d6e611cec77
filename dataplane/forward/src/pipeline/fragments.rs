//! Fragments meet at one worker until their datagram is complete. Then each goes on to its flow's
//! owner, carrying the ports that only the first one has. Their bytes are never joined.

use tenbin_slice::Protocol;

use super::{
    Context, Egress, Verdict,
    icmp::Kind,
    reassembly::{Complete, Head, Key, Piece, Reassembly},
};
use crate::{
    Buffer, DropReason, PacketSink, PortId, Service, Tables,
    tables::Role,
    wire::{Family, Ip, Segment, Tuple, fragment, ip_of, ip_of_mut, nat64, protocol_of, read},
};

/// The most that a length field can describe once the pieces are joined.
const MAX_DATAGRAM: usize = 65_535;

fn key_of<A: Family>(ip: &Ip<A>) -> Key {
    Key {
        source: ip.source.into(),
        destination: ip.destination.into(),
        // In IPv6 only the first fragment's protocol counts (RFC 8200, 4.5).
        protocol: if A::IS_V6 { 0 } else { ip.protocol },
        id: ip.fragment.map_or(0, |fragment| fragment.id),
    }
}

/// Checks a fragment by itself, and gives its range in the datagram and whether it is the last.
fn place<A: Family>(ip: &Ip<A>) -> Option<(usize, usize, bool)> {
    let fragment = ip.fragment?;
    let len = ip.len.checked_sub(fragment.data_at).filter(|&len| len > 0)?;
    let headers_counted = fragment.data_at - if A::IS_V6 { A::HEADER_LEN + 8 } else { 0 };
    let end = fragment.offset + len;
    ((len.is_multiple_of(8) || !fragment.more) && headers_counted + end <= MAX_DATAGRAM)
        .then_some((fragment.offset, end, !fragment.more))
}

/// A first fragment must hold the whole TCP or UDP header (RFC 1858 and RFC 7112).
fn head<A: Family>(ip: &Ip<A>, packet: &[u8]) -> Option<Head> {
    let payload = ip.payload(packet);
    Some(match protocol_of(ip.protocol) {
        Some(protocol) => Head::Flow(protocol, Segment::after(ip, packet).and(read(payload, 0))?),
        None if ip.protocol == A::ICMP && Kind::of::<A>(payload)? == Kind::Ping => Head::Ping,
        None => Head::Other,
    })
}

/// Sends a fragment to where its datagram's fragments meet.
pub(super) fn gather<A: Family>(cx: &Context, ip: &Ip<A>) -> Verdict {
    let Key { protocol, id, .. } = key_of(ip);
    let stand_in_ports = (id ^ u32::from(protocol) << 16).to_be_bytes();
    let tuple = Tuple::new(ip.source, ip.destination, Protocol::Udp, stand_in_ports);
    cx.other_owner(&tuple).map_or(Verdict::Reassemble, Verdict::HandOff)
}

/// Returns the datagram's pieces if this was the last that it lacked.
pub(super) fn hold<A: Family, S: PacketSink>(
    egress: &mut Egress<S>,
    reassembly: &mut Reassembly<S::Buffer>,
    packet: S::Buffer,
    port: PortId,
) -> Option<Complete<S::Buffer>> {
    let bytes = ip_of(packet.data());
    let described = Ip::<A>::parse(bytes).ok().and_then(|ip| {
        let head = if ip.starts_datagram() { Some(head(&ip, bytes)?) } else { None };
        Some((ip, place(&ip)?, head))
    });
    let Some((ip, (start, end, is_last), head)) = described else {
        egress.sink.discard(packet, DropReason::Malformed);
        return None;
    };
    let piece = Piece { packet, port, start, end, is_last, head };
    let mut complete = reassembly.add(key_of(&ip), piece, egress.cx.now, egress.sink)?;

    let (will_translate, may_change_family) = nat_of(egress.cx.tables, &ip, complete.head());
    // IPv6 needs one, and only here are all the parts together.
    if let [first, later @ ..] = &mut complete.pieces[..]
        && may_change_family
        && !A::IS_V6
        && ip.protocol == Protocol::Udp as u8
    {
        nat64::add_udp_checksum::<A>(
            first.packet.data_mut(),
            later.iter().map(|piece| piece.packet.data()),
        );
    }
    // Translation merges many senders into one, whose fragment IDs must not collide.
    if will_translate {
        let id = egress.state.fragment_id();
        for piece in &mut complete.pieces {
            let bytes = ip_of_mut(piece.packet.data_mut());
            if let Ok(Ip { fragment: Some(fragment), .. }) = Ip::<A>::parse(bytes) {
                fragment::set_id::<A>(bytes, &fragment, id);
            }
        }
    }
    Some(complete)
}

/// Whether a datagram is of a flow in `nat`, and whether it may leave in the other family.
fn nat_of<A: Family>(tables: &Tables, ip: &Ip<A>, head: Option<Head>) -> (bool, bool) {
    let Some(Head::Flow(protocol, ports)) = head else { return (false, false) };
    let service = Service::of(&Tuple::new(ip.source, ip.destination, protocol, ports));
    match (tables.directory.listener(&service), tables.directory.role(service.address)) {
        (Some(listener), _) => (listener.is_nat(), listener.translates_family),
        // A backend's reply, whose flow is known only to its owner.
        (None, role) => (matches!(role, Some(Role::Nat) | None), role == Some(Role::Nat)),
    }
}
