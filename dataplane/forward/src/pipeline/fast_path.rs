//! The way of most packets: plain TCP or UDP that leaves its flow's state as it is, fits its path
//! and has a known next hop.
//!
//! It drops nothing, and takes only the padding from a packet that it passes over, so the slow path
//! alone decides what is wrong. It reads only a packet's metadata, the hot half of its entry and its
//! member's template. Each [`Shape`] of template has a loop of its own, in which every length and
//! offset is a constant.

use std::net::{Ipv4Addr, Ipv6Addr};

use tenbin_slice::Protocol;

use super::{
    families::PerFamily,
    indexes::{PacketIndex, PacketSet, PerPacket},
    metadata::Metadata,
};
use crate::{
    Buffer, InstructionSet, PortId,
    flow::{HotHalves, Mode},
    tables::{Action, MemberCounters, RewriteTemplate, Routed, Router, Shape, Templates},
    wire::{
        ETHERNET_LEN, ip_of, ip_of_mut, read, read_u32,
        rewrite::{self, TcpNumber},
        set_ethernet,
        tcp_flags::ACK,
        tunnel::{Format, Outer},
    },
};

pub(super) struct FastPath<'a, B> {
    pub(super) router: &'a Router,
    pub(super) templates: Templates<'a>,
    pub(super) instruction_set: InstructionSet,
    /// Outer IPv4 headers take their IDs from here on.
    pub(super) first_id: u16,
    pub(super) packets: &'a mut [B],
    pub(super) burst: &'a mut Metadata,
}

/// One packet, for the body of a loop.
struct Packet<'a, B> {
    buffer: &'a mut B,
    index: PacketIndex,
    burst: &'a Metadata,
    template: &'a RewriteTemplate,
    counters: &'a MemberCounters,
}

/// The port that a rewritten packet leaves by.
enum Exit {
    OfShape,
    Own(PortId),
}

impl<B: Buffer> FastPath<'_, B> {
    /// For packets whose entries have this mode.
    #[inline(always)]
    pub(super) fn rewrite<A: PerFamily>(
        &mut self,
        which: PacketSet,
        mode: Mode,
        entries: &mut HotHalves<A>,
    ) {
        // Most bursts are of one shape, so only what is left of the first's loop is sorted.
        let Some(first) = which.peek() else { return };
        let mut rest = self.like(first, which, mode, entries);
        if rest == PacketSet::NONE {
            return;
        }
        let mut kinds = PerPacket([0; _]);
        rest.for_each(|index| kinds[index] = self.template(index).shape().kind());
        while let Some(first) = rest.peek() {
            let alike = rest.within(kinds.having(kinds[first]));
            rest = rest.without(alike).with(self.like(first, alike, mode, entries));
        }
    }

    #[inline(always)]
    fn template(&self, index: PacketIndex) -> &RewriteTemplate {
        self.templates.in_slot(self.burst.members[index]).map_or(&RewriteTemplate::NONE, |of| of.0)
    }

    /// Takes the packets that have the shape of `first`, and returns the others.
    #[inline(never)]
    fn like<A: PerFamily>(
        &mut self,
        first: PacketIndex,
        which: PacketSet,
        mode: Mode,
        entries: &mut HotHalves<A>,
    ) -> PacketSet {
        let shape = self.template(first).shape();
        macro_rules! wrap {
            ($format:ident, $outer:ty) => {
                self.wrap::<A, $outer, { Format::$format as u8 }>(which, shape)
            };
        }
        let mut others = match (mode, shape.action()) {
            (Mode::DirectReturn, Action::Tunnel(format)) => match format {
                Format::IpipOverIpv4 => wrap!(IpipOverIpv4, Ipv4Addr),
                Format::GreOverIpv4 => wrap!(GreOverIpv4, Ipv4Addr),
                Format::GueOverIpv4 => wrap!(GueOverIpv4, Ipv4Addr),
                Format::VxlanOverIpv4 => wrap!(VxlanOverIpv4, Ipv4Addr),
                Format::IpipOverIpv6 => wrap!(IpipOverIpv6, Ipv6Addr),
                Format::GreOverIpv6 => wrap!(GreOverIpv6, Ipv6Addr),
                Format::GueOverIpv6 => wrap!(GueOverIpv6, Ipv6Addr),
                Format::VxlanOverIpv6 => wrap!(VxlanOverIpv6, Ipv6Addr),
            },
            (Mode::DirectReturn, Action::Link) => self.relink::<A>(which, shape),
            (Mode::NatForward, Action::Nat) => self.translate_requests(which, shape, entries),
            (Mode::NatReverse, Action::Nat) => self.translate_replies(which, shape, entries),
            _ => which,
        };
        // Its member may have been removed.
        others.remove(first);
        others
    }

    #[inline(always)]
    fn relink<A: PerFamily>(&mut self, which: PacketSet, shape: Shape) -> PacketSet {
        self.each(
            (which, shape),
            #[inline(always)]
            |Packet { buffer, index, burst, template, counters }, _| {
                let len = burst.len::<A>(index);
                template.relink::<A>(buffer, len)?;
                counters.inbound.count(len);
                Some(Exit::OfShape)
            },
        )
    }

    /// Over the family `T`.
    #[inline(always)]
    fn wrap<A: PerFamily, T: Routed, const FORMAT: u8>(
        &mut self,
        which: PacketSet,
        shape: Shape,
    ) -> PacketSet {
        let (router, first_id, was_ready) =
            (self.router, u32::from(self.first_id), self.burst.ready);
        let headers = move |burst: &Metadata, index: PacketIndex| {
            let outer =
                Outer { entropy: burst.hashes[index].entropy(), id: first_id + index.number() };
            (burst.len::<A>(index), outer)
        };
        let others = if shape.has_several_hops() {
            self.each(
                (which, shape),
                #[inline(always)]
                move |Packet { buffer, index, burst, template, counters }, _| {
                    let (format, (len, outer)) =
                        (Format::from_repr(FORMAT)?, headers(burst, index));
                    let port = template.wrap_by_hop::<A, T>(format, buffer, len, router, outer)?;
                    counters.inbound.count(len);
                    Some(Exit::Own(port))
                },
            )
        } else {
            self.each(
                (which, shape),
                #[inline(always)]
                move |Packet { buffer, index, burst, template, counters }, _| {
                    let (format, (len, outer)) =
                        (Format::from_repr(FORMAT)?, headers(burst, index));
                    template.wrap::<A, T>(format, buffer, len, outer)?;
                    counters.inbound.count(len);
                    Some(Exit::OfShape)
                },
            )
        };
        if Format::from_repr(FORMAT).is_some_and(Format::lacks_checksum) {
            let Metadata { lack_checksums, ready, .. } = self.burst;
            *lack_checksums = lack_checksums.with(ready.without(was_ready));
        }
        others
    }

    #[inline(always)]
    fn translate_requests<A: PerFamily>(
        &mut self,
        which: PacketSet,
        shape: Shape,
        entries: &mut HotHalves<A>,
    ) -> PacketSet {
        let (router, mut entries) = (self.router, entries.reborrow());
        if !shape.has_several_hops() {
            return self.each(
                (which, shape),
                #[inline(always)]
                move |packet, set| {
                    let ethernet =
                        packet.fits::<A>().then_some(packet.template.headers.ethernet())?;
                    packet.translate(Mode::NatForward, &mut entries, set, |_, _| Some(ethernet))?;
                    Some(Exit::OfShape)
                },
            );
        }
        self.each(
            (which, shape),
            #[inline(always)]
            move |packet, set| {
                let hop = packet.template.hop::<A>(router, packet.entropy())?;
                let ethernet = packet.fits::<A>().then_some(&hop.ethernet)?;
                packet.translate(Mode::NatForward, &mut entries, set, |_, _| Some(ethernet))?;
                Some(Exit::Own(hop.port))
            },
        )
    }

    #[inline(always)]
    fn translate_replies<A: PerFamily>(
        &mut self,
        which: PacketSet,
        shape: Shape,
        entries: &mut HotHalves<A>,
    ) -> PacketSet {
        let (mut routes, mut entries) = (A::routes(self.router).cursor(), entries.reborrow());
        self.each(
            (which, shape),
            #[inline(always)]
            move |packet, set| {
                let (entropy, mut port) = (packet.entropy(), 0);
                packet.translate(
                    Mode::NatReverse,
                    &mut entries,
                    set,
                    #[inline(always)]
                    |client, len| {
                        let (hop, mtu) = routes.resolved_hop(client, entropy)?;
                        port = hop.port;
                        (len <= mtu).then_some(&hop.ethernet)
                    },
                )?;
                Some(Exit::Own(port))
            },
        )
    }

    /// One shape's loop. `apply` gives `None` to pass a packet over. Returns the packets of other
    /// shapes.
    #[inline(always)]
    fn each(
        &mut self,
        (which, shape): (PacketSet, Shape),
        mut apply: impl FnMut(Packet<B>, InstructionSet) -> Option<Exit>,
    ) -> PacketSet {
        let (templates, packets, burst) = (self.templates, &mut *self.packets, &mut *self.burst);
        burst.exits.fill(which, shape.port());
        (burst.ready, burst.of_other_shapes) = (burst.ready.with(which), PacketSet::NONE);
        self.instruction_set.run(
            #[inline(always)]
            move |set| {
                // So that the loop needn't ask for each packet.
                if !templates.are_sound() {
                    return burst.ready = burst.ready.without(which);
                }
                for index in which {
                    burst.upcoming.prefetch(index);
                    let Some(buffer) = packets.get_mut(index.get()) else { break };
                    let Some((template, counters)) =
                        templates.of_shape(burst.members[index], shape)
                    else {
                        std::hint::cold_path();
                        burst.of_other_shapes.insert(index);
                        burst.ready.remove(index);
                        continue;
                    };
                    match apply(Packet { buffer, index, burst, template, counters }, set) {
                        Some(Exit::OfShape) => {}
                        Some(Exit::Own(port)) => burst.exits[index] = port,
                        None => {
                            std::hint::cold_path();
                            burst.ready.remove(index);
                        }
                    }
                }
            },
        );
        self.burst.of_other_shapes
    }
}

impl<B: Buffer> Packet<'_, B> {
    #[inline(always)]
    fn entropy(&self) -> u32 {
        self.burst.hashes[self.index].entropy()
    }

    /// The way to its backend.
    #[inline(always)]
    fn fits<A: PerFamily>(&self) -> bool {
        self.burst.len::<A>(self.index) <= self.template.room.into()
    }

    /// `way_to` gets the entry's mapped address and the packet's length, and gives the Ethernet header.
    #[inline(always)]
    fn translate<'e, A: PerFamily>(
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
        let change =
            rewrite::readdress_as_a_hop(packet, translation.addresses(mode, hot.mapped().address))?;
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
}
