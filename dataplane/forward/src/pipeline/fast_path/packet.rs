//! One packet in a loop of the fast path, and `nat`'s rewrites of it.

use tenbin_slice::Protocol;

use crate::{
    Buffer, InstructionSet, PortId,
    flow::{HotHalves, Mode},
    pipeline::{families::PerFamily, indexes::PacketIndex, metadata::Metadata},
    tables::{Hop, MemberCounters, RewriteTemplate},
    wire::{
        DONT_FRAGMENT, ETHERNET_LEN, IPV6_MIN_MTU, ip_of, ip_of_mut,
        nat64::{self, Headers},
        read, read_u16, read_u32,
        rewrite::{self, TcpNumber},
        set_ethernet,
        tcp_flags::ACK,
    },
};

pub(super) struct Packet<'a, B> {
    pub(super) buffer: &'a mut B,
    pub(super) index: PacketIndex,
    pub(super) burst: &'a Metadata,
    pub(super) template: &'a RewriteTemplate,
    pub(super) counters: &'a MemberCounters,
}

/// The port that a rewritten packet leaves by.
pub(super) enum Exit {
    OfShape,
    Own(PortId),
}

impl<B: Buffer> Packet<'_, B> {
    #[inline(always)]
    pub(super) fn entropy(&self) -> u32 {
        self.burst.hashes[self.index].entropy()
    }

    /// The way to its backend.
    #[inline(always)]
    pub(super) fn fits<A: PerFamily>(&self) -> bool {
        self.burst.len::<A>(self.index) <= self.template.room.into()
    }

    /// `way_to` gets the entry's mapped address and the packet's length, and gives the Ethernet header.
    #[inline(always)]
    pub(super) fn translate<'e, A: PerFamily>(
        self,
        mode: Mode,
        entries: &mut HotHalves<A>,
        set: InstructionSet,
        way_to: impl FnOnce(A, usize) -> Option<&'e [u8; ETHERNET_LEN]>,
    ) -> Option<()> {
        let Self { buffer, index, burst, template, counters } = self;
        let len = burst.len::<A>(index);
        // Nothing is loaded before it is needed, or the loop would run out of registers.
        let frame = buffer.reframe(0, ETHERNET_LEN + len)?;
        rewrite::has_hops_left::<A>(ip_of(frame)).then_some(())?;
        let (hot, acknowledged) = entries.found(set, burst.key(index), burst.hashes[index])?;
        set_ethernet(frame, way_to(hot.mapped().address, len)?);
        let volume = if mode == Mode::NatReverse { &counters.outbound } else { &counters.inbound };
        volume.count(len);

        let packet = ip_of_mut(frame);
        let translation = template.nat_translation();
        let change = rewrite::readdress_as_a_hop(
            packet,
            translation.addresses::<A, A>(mode, hot.mapped().address),
        )?;
        let (is_tcp, transport) = (
            packet.get(A::PROTOCOL_AT) == Some(&(Protocol::Tcp as u8)),
            packet.get_mut(A::HEADER_LEN..)?,
        );
        let ports = translation.ports(read(transport, 0)?, mode, hot.mapped().port);
        rewrite::set_ports(transport, is_tcp, ports, change);
        if is_tcp && burst.tcp_flags[index] & ACK != 0 {
            hot.note_acknowledged(
                acknowledged,
                read_u32(transport, TcpNumber::Acknowledgement as usize).unwrap_or(0),
            );
        }
        Some(())
    }

    /// The same into the other family. `way_to` gives the next hop, and the MTU over it.
    #[inline(always)]
    pub(super) fn change_family<'h, A: PerFamily>(
        self,
        mode: Mode,
        entries: &mut HotHalves<A>,
        (set, first_id): (InstructionSet, u16),
        way_to: impl FnOnce(A::Other) -> Option<(&'h Hop<A::Other>, usize)>,
    ) -> Option<Exit>
    where
        A::Other: 'h,
    {
        let Self { buffer, index, burst, template, counters } = self;
        let (len, key, packet) =
            (burst.len::<A>(index), burst.key::<A>(index), ip_of(buffer.data()));
        let mut headers = Headers::plain::<A>(packet, len)?;
        headers.hop_limit = headers.hop_limit.checked_sub(1).filter(|&left| left > 0)?;
        let ((hot, acknowledged), mapped) = entries.found_foreign(set, key, burst.hashes[index])?;
        let (hop, mtu) = way_to(mapped.address)?;
        let (new_len, transport) = (headers.packet_len::<A::Other>(), packet.get(A::HEADER_LEN..)?);
        let needs_care = !A::IS_V6
            && (new_len > IPV6_MIN_MTU && read_u16(packet, 6)? & DONT_FRAGMENT == 0
                || !key.is_tcp() && nat64::lacks_udp_checksum(transport));
        (new_len <= mtu && !needs_care).then_some(())?;
        if burst.tcp_flags[index] & ACK != 0 {
            hot.note_acknowledged(
                acknowledged,
                read_u32(transport, TcpNumber::Acknowledgement as usize)?,
            );
        }
        let tuple = template.nat_translation().of(&key.tuple(), mode, mapped);
        let id = ((u32::from(first_id) + index.number()) & 0xffff) as u16;
        set_ethernet(headers.replace(buffer, &tuple, id)?, &hop.ethernet)?;
        if mode == Mode::NatReverse { &counters.outbound } else { &counters.inbound }.count(len);
        Some(Exit::Own(hop.port))
    }
}
