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
struct Entry {
    first_port: PortId,
    /// `None` if that takes every frame as it is.
    trunk: Option<Box<Trunk>>,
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

    /// Drops the packets that are not for the pipeline, and untags the rest. Notes each one's port,
    /// and returns the link's first.
    #[inline(always)]
    pub(crate) fn admit(
        &mut self,
        link: usize,
        burst: &mut ArrayVec<Packet, BURST>,
        ports: &mut [PortId; BURST],
        stats: &Stats,
    ) -> Option<PortId> {
        self.all.get_mut(link)?.admit(burst, stats);
        let Entry { first_port, trunk } = self.entries.get(link)?;
        match trunk {
            Some(trunk) => {
                stats.count_drops(DropReason::WrongVlan, trunk.untag(burst, ports) as u64)
            }
            None => ports.fill(*first_port),
        }
        Some(*first_port)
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
