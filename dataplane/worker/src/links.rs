//! Between the pipeline's ports and a worker's links: VLAN tags, and the choice of a bond's member.

use std::ops::Range;

use arrayvec::ArrayVec;
use tenbin_forward::{
    BURST, Buffer, DropReason, Millis, Origin, PortId,
    link::flow_hash,
    vlan::{self, Trunk},
};

use crate::{
    Link, Stats,
    bond::{Distribution, Member},
    link::Packet,
};

/// The way out of one port.
#[derive(Clone, Copy)]
struct Exit {
    /// The link, or a bond's first.
    link: usize,
    bond: Option<usize>,
    vlan: Option<u16>,
}

/// The way in from one link.
pub(crate) struct Entry {
    pub(crate) first_port: PortId,
    /// `None` if that takes every frame as it is.
    pub(crate) trunk: Option<Box<Trunk>>,
}

impl Entry {
    /// Drops the frames of other VLANs, and returns the port of each that is left.
    #[inline(always)]
    pub(crate) fn untag(
        &self,
        burst: &mut ArrayVec<Packet, BURST>,
        stats: &Stats,
    ) -> [PortId; BURST] {
        let mut ports = [self.first_port; _];
        if let Some(trunk) = &self.trunk {
            stats.count_drops(DropReason::WrongVlan, trunk.untag(burst, &mut ports) as u64);
        }
        ports
    }
}

pub(crate) struct Links {
    all: Box<[Link]>,
    entries: Box<[Entry]>,
    exits: Box<[Exit]>,
    bonds: Box<[(Range<usize>, Distribution)]>,
}

impl Links {
    pub(crate) fn new(all: Vec<Link>) -> Self {
        let (mut entries, mut exits, mut bonds) = (vec![], vec![], vec![]);
        for group in all.chunk_by(|_, next| next.vlans.is_empty()) {
            let Some(Link { vlans, member, .. }) = group.first() else { continue };
            let (link, first_port) = (entries.len(), exits.len().try_into().unwrap_or(PortId::MAX));
            let bond = member.as_ref().map(|_| bonds.len());
            bonds.extend(bond.map(|_| (link..link + group.len(), Distribution::new())));
            exits.extend(vlans.iter().map(|&vlan| Exit { link, bond, vlan }));
            let trunk = || Trunk::new((first_port..=PortId::MAX).zip(vlans.iter().copied())).into();
            let entry = |_| Entry { first_port, trunk: (vlans[..] != [None]).then(trunk) };
            entries.extend(group.iter().map(entry));
        }
        Self { all: all.into(), entries: entries.into(), exits: exits.into(), bonds: bonds.into() }
    }

    pub(crate) fn len(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub(crate) fn get(&mut self, link: usize) -> Option<&mut Link> {
        self.all.get_mut(link)
    }

    /// Drops the packets that are not for the pipeline.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        link: usize,
        burst: &mut ArrayVec<Packet, BURST>,
        stats: &Stats,
    ) -> Option<&Entry> {
        self.all.get_mut(link)?.admit(burst, stats);
        self.entries.get(link)
    }

    /// For an untagged frame.
    #[inline(always)]
    fn choose(
        &mut self,
        port: PortId,
        frame: &[u8],
    ) -> Result<(&mut Link, Option<u16>), DropReason> {
        let Exit { link, bond, vlan } =
            *self.exits.get(usize::from(port)).ok_or(DropReason::NoRoute)?;
        let member = match bond.and_then(|bond| self.bonds.get(bond)) {
            Some((_, members)) => {
                members.member(flow_hash(frame)).ok_or(DropReason::NotAggregated)?
            }
            None => 0,
        };
        Ok((self.all.get_mut(link + member).ok_or(DropReason::NoRoute)?, vlan))
    }

    /// Tags the packet, and returns its link.
    #[inline(always)]
    fn route(&mut self, port: PortId, packet: &mut Packet) -> Result<&mut Link, DropReason> {
        let (link, vlan) = self.choose(port, packet.data())?;
        vlan.map_or(Some(()), |id| vlan::insert(packet, id)).ok_or(DropReason::NoBuffer)?;
        Ok(link)
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, port: PortId, mut packet: Packet, origin: Origin, stats: &Stats) {
        match self.route(port, &mut packet) {
            Ok(link) => link.send(packet, origin, stats),
            Err(reason) => stats.count_drops(reason, (origin == Origin::Forwarded).into()),
        }
    }

    /// For received packets. It leaves `packets` empty.
    #[inline(always)]
    pub(crate) fn send_burst(
        &mut self,
        port: PortId,
        packets: &mut ArrayVec<Packet, BURST>,
        stats: &Stats,
    ) {
        if let Some(&Exit { link, bond: None, vlan }) = self.exits.get(usize::from(port))
            && let Some(link) = self.all.get_mut(link)
        {
            vlan.into_iter().for_each(|id| tag_all(packets, id, stats));
            return link.send_burst(packets, stats);
        }
        self.send_each(port, packets, stats);
    }

    #[inline(never)]
    pub(crate) fn send_each(
        &mut self,
        port: PortId,
        packets: &mut ArrayVec<Packet, BURST>,
        stats: &Stats,
    ) {
        packets.drain(..).for_each(|packet| self.send(port, packet, Origin::Forwarded, stats));
    }

    /// As [`PacketSink::transmit_with_gaps`](tenbin_forward::PacketSink::transmit_with_gaps).
    #[inline(always)]
    pub(crate) fn send_with_gaps(
        &mut self,
        ports: &[PortId; BURST],
        packets: &mut ArrayVec<Packet, BURST>,
        stats: &Stats,
    ) {
        let [first, ..] = *ports;
        let is_uniform =
            ports.iter().take(packets.len()).fold(true, |all, &port| all & (port == first));
        if let Some(&Exit { link, bond: None, vlan: Some(id) }) =
            self.exits.get(usize::from(first)).filter(|_| is_uniform)
            && let Some(link) = self.all.get_mut(link)
        {
            packets.iter_mut().for_each(|packet| _ = vlan::fill_gap(packet.data_mut(), id));
            return link.send_burst(packets, stats);
        }
        for (mut packet, &port) in packets.drain(..).zip(ports) {
            match self.choose(port, packet.data().get(vlan::TAG_LEN.into()..).unwrap_or_default()) {
                Ok((link, id)) => {
                    match id {
                        Some(id) => vlan::fill_gap(packet.data_mut(), id),
                        None => packet.move_start(vlan::TAG_LEN.into()).map(drop),
                    };
                    link.send(packet, Origin::Forwarded, stats);
                }
                Err(reason) => stats.count_drops(reason, 1),
            }
        }
    }

    pub(crate) fn copy_in(&self, port: PortId, parts: [&[u8]; 2]) -> Option<Packet> {
        Packet::copy_of(self.all.get(self.exits.get(usize::from(port))?.link)?.pool, parts)
    }

    pub(crate) fn allocate(&self) -> Option<Packet> {
        self.all.iter().find_map(|link| link.pool.allocate()).map(Packet)
    }

    /// Sends a frame of the kernel's or the control side's.
    pub(crate) fn send_urgently(&mut self, port: PortId, mut packet: Packet) -> Option<()> {
        self.route(port, &mut packet).ok()?.send_urgently(packet)
    }

    pub(crate) fn offload_udp6_checksum(&mut self, port: PortId, packet: &mut Packet) -> bool {
        self.choose(port, packet.data()).is_ok_and(|(link, vlan)| {
            link.offload_udp6_checksum(packet, vlan.map_or(0, |_| vlan::TAG_LEN))
        })
    }

    /// The frames that wait to be sent, each with its port and the length of its tag.
    pub(crate) fn outgoing(&self) -> impl Iterator<Item = (PortId, &[u8], usize)> {
        self.all.iter().zip(&self.entries).flat_map(|(link, Entry { first_port, trunk })| {
            link.outgoing().map(move |frame| {
                match trunk.as_ref().and_then(|it| it.port_of(frame)) {
                    Some((port, tag_len)) => (port, frame, tag_len),
                    None => (*first_port, frame, 0),
                }
            })
        })
    }

    #[inline]
    pub(crate) fn flush(&mut self, stats: &Stats) {
        self.all.iter_mut().for_each(|link| link.flush(stats));
    }

    /// Call this every millisecond.
    pub(crate) fn maintain(&mut self, now: Millis) {
        for (links, distribution) in &mut self.bonds {
            let members = self.all.get(links.clone()).unwrap_or_default().iter();
            distribution
                .follow(members.map(|link| link.member.as_ref().is_some_and(Member::distributes)));
        }
        self.all.iter_mut().for_each(|link| link.maintain(now));
    }
}

#[inline(never)]
fn tag_all(packets: &mut ArrayVec<Packet, BURST>, id: u16, stats: &Stats) {
    let mut from = 0;
    while let Some(rest) = packets.get_mut(from..)
        && let Some(failed) = rest.iter_mut().position(|packet| vlan::insert(packet, id).is_none())
    {
        std::hint::cold_path();
        from += failed;
        packets.pop_at(from);
        stats.count_drops(DropReason::NoBuffer, 1);
    }
}
