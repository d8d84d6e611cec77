//! The way of most packets: plain TCP or UDP that leaves its flow's state as it is, fits its path
//! and has a known next hop.
//!
//! It drops nothing, and takes only the padding from a packet that it passes over, so the slow path
//! alone decides what is wrong. It reads only a packet's metadata, the hot half of its entry and its
//! member's template. Each [`Shape`] of template has a loop of its own, in which every length and
//! offset is a constant.

mod packet;

use std::net::{Ipv4Addr, Ipv6Addr};

use self::packet::{Exit, Packet};
use super::{
    families::PerFamily,
    indexes::{PacketIndex, PacketSet, PerPacket},
    metadata::Metadata,
    screening,
};
use crate::{
    Buffer, InstructionSet, Tables,
    flow::{HotHalves, Mode},
    tables::{Action, RewriteTemplate, Routed, Shape, Templates},
    wire::tunnel::{Format, Outer},
};

pub(super) struct FastPath<'a, B> {
    pub(super) tables: &'a Tables,
    pub(super) templates: Templates<'a>,
    /// No entry is of a flow that was refused by then.
    pub(super) swept_epoch: u64,
    pub(super) instruction_set: InstructionSet,
    /// Outer IPv4 headers take their IDs from here on.
    pub(super) first_id: u16,
    pub(super) packets: &'a mut [B],
    pub(super) burst: &'a mut Metadata,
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
        mut which: PacketSet,
        mode: Mode,
        entries: &mut HotHalves<A>,
    ) -> PacketSet {
        let shape = self.template(first).shape();
        if shape.has_checks() {
            which = which.without(screening::refused(self, (which, shape), mode, entries));
        }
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
            (Mode::NatForward | Mode::NatReverse, Action::Translate) => {
                self.change_family(which, shape, mode, entries)
            }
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
            (&*self.tables.router, u32::from(self.first_id), self.burst.ready);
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
        let (router, mut entries) = (&*self.tables.router, entries.reborrow());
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
        let (mut routes, mut entries) =
            (A::routes(&self.tables.router).cursor(), entries.reborrow());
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

    #[inline(never)]
    fn change_family<A: PerFamily>(
        &mut self,
        which: PacketSet,
        shape: Shape,
        mode: Mode,
        entries: &mut HotHalves<A>,
    ) -> PacketSet {
        which.for_each(|index| entries.prefetch_foreign(self.burst.hashes[index]));
        let (router, first_id, mut entries) =
            (&*self.tables.router, self.first_id, entries.reborrow());
        if mode == Mode::NatForward {
            return self.each(
                (which, shape),
                #[inline(always)]
                move |packet, set| {
                    let hop = packet.template.hop::<A::Other>(router, packet.entropy())?;
                    let way = (hop, packet.template.room.into());
                    packet.change_family(Mode::NatForward, &mut entries, (set, first_id), |_| {
                        Some(way)
                    })
                },
            );
        }
        let mut routes = A::Other::routes(router).cursor();
        self.each(
            (which, shape),
            #[inline(always)]
            move |packet, set| {
                let entropy = packet.entropy();
                packet.change_family(
                    Mode::NatReverse,
                    &mut entries,
                    (set, first_id),
                    #[inline(always)]
                    |client| routes.resolved_hop(client, entropy),
                )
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
