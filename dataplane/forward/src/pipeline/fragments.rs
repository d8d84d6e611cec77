//! Fragments meet at one worker until their datagram is complete. Then each goes on to its flow's
//! owner, carrying the ports that only the first one has. Their bytes are never joined.

use std::net::{Ipv4Addr, Ipv6Addr};

use rand_chacha::rand_core::Rng;
use tenbin_slice::Protocol;

use super::{
    Arrival, Pass, Stack, Verdict,
    icmp::Kind,
    reassembly::{Head, Key, Piece},
};
use crate::{
    Buffer, DropReason, Outlet, PortId, Service,
    tables::Role,
    wire::{
        ETHER_TYPE_AT, Family, Ip, Segment, Tuple, fragment, ip_of, ip_of_mut, protocol_of, read,
        read_u16,
    },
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

impl<O: Outlet> Pass<'_, O> {
    /// Sends a fragment to where its datagram's fragments meet.
    pub(super) fn gather<A: Stack>(&self, ip: &Ip<A>) -> Verdict {
        let Key { protocol, id, .. } = key_of(ip);
        let stand_in_ports = (id ^ u32::from(protocol) << 16).to_be_bytes();
        let tuple = Tuple::new(ip.source, ip.destination, Protocol::Udp, stand_in_ports);
        self.other_owner(&tuple).map_or(Verdict::Reassemble, Verdict::HandOff)
    }

    pub(super) fn reassemble(&mut self, packet: O::Buffer, port: PortId) {
        if read_u16(packet.data(), ETHER_TYPE_AT) == Some(Ipv6Addr::ETHER_TYPE) {
            self.hold::<Ipv6Addr>(packet, port);
        } else {
            self.hold::<Ipv4Addr>(packet, port);
        }
    }

    fn hold<A: Stack>(&mut self, packet: O::Buffer, port: PortId) {
        let bytes = ip_of(packet.data());
        let described = Ip::<A>::parse(bytes).ok().and_then(|ip| {
            let head = if ip.starts_datagram() { Some(head(&ip, bytes)?) } else { None };
            Some((ip, place(&ip)?, head))
        });
        let Some((ip, (start, end, is_last), head)) = described else {
            return self.outlet.discard(packet, DropReason::Malformed);
        };
        let piece = Piece { packet, port, start, end, is_last, head };
        let Some(mut complete) =
            self.pipeline.reassembly.add(key_of(&ip), piece, self.now, self.outlet)
        else {
            return;
        };

        let datagram = complete.pieces.first().and_then(|first| first.head);
        // Translation merges many senders into one, whose fragment IDs must not collide.
        let new_id = self.will_translate(&ip, datagram).then(|| self.pipeline.random.next_u32());
        for Piece { mut packet, port, .. } in complete.pieces.drain(..) {
            let bytes = ip_of_mut(packet.data_mut());
            if let Some(id) = new_id
                && let Ok(Ip { fragment: Some(fragment), .. }) = Ip::<A>::parse(bytes)
            {
                fragment::set_id::<A>(bytes, &fragment, id);
            }
            self.single(packet, Arrival { port, datagram });
        }
        self.pipeline.reassembly.recycle(complete);
    }

    fn will_translate<A: Stack>(&self, ip: &Ip<A>, head: Option<Head>) -> bool {
        let Some(Head::Flow(protocol, ports)) = head else { return false };
        let service = Service::of(&Tuple::new(ip.source, ip.destination, protocol, ports));
        match self.tables.directory.listener(&service) {
            Some(listener) => listener.is_nat(),
            None => self.tables.directory.role(service.address) == Some(Role::Nat),
        }
    }
}
